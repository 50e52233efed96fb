//! The teardown that a node starts for itself when it powers off.
//!
//! It takes the running agent's place: that one is told to stop, and this process dials afresh. So
//! it needs no agent to be running, and learns at once whether the controller is within reach.

mod alone;
mod history;
mod shim;

use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_protocol::message::{HostDetails, RefusalCause, Report};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

pub use self::shim::{SHIM, shim};
use crate::daemon::{Daemon, LastLink, Parting};
use crate::journal::{Answer, Attempt, Journal};
use crate::link::{Connector, Failure, Proxy};
use crate::state::{self, assignment};
use crate::{Error, Location, Options, host, steps, systemd};

/// For the running agent to let go of the state folder.
const HANDOVER: Duration = Duration::from_secs(10);
const HANDOVER_POLL: Duration = Duration::from_millis(20);
/// For each spell without a link, before the node goes on alone.
const REACH: Duration = Duration::from_secs(10);
/// For a step that is cancelled at the limit. It is killed after 10 s.
const CANCELLING: Duration = Duration::from_secs(15);

/// Does nothing unless the host is powering off and its runbook says so. Takes little more than
/// `limit`.
pub async fn shut_down(
    location: Location,
    proxy: Option<Proxy>,
    trusted_signers: Option<PathBuf>,
    limit: Duration,
) -> Result<(), Error> {
    let told = match assignment::read(&location) {
        Err(Error::NoVars | Error::NoStateFolder(_)) => None,
        stored => stored?.on_shutdown,
    };
    let Some(told) = told else { return Ok(()) };
    if !systemd::is_powering_off()? {
        return Ok(());
    }
    take_over(&location).await?;
    // As the node that the agent was, whatever the host would call itself now. A new node would
    // have an empty journal, and run every step again.
    let instance_id = Some(state::instance_id(&location)?);
    let options = Options {
        location: location.clone(),
        name: Some(told.node_name),
        instance_id,
        token: None,
        proxy: None,
        trusted_signers,
    };
    let mut daemon = Daemon::start(options)?;

    let (teardown, others) = open_attempts(&daemon.journal);
    if teardown.iter().any(steps::expects_disconnect) {
        info!("a teardown's last step is powering the host off");
        return Ok(());
    }
    // They would die with the host, after keeping the teardown waiting.
    others.iter().for_each(steps::cancel);
    let shims = shim::install(&location).inspect_err(|error| warn!("steps cannot stop units: {error}")).ok();
    let last = LastLink { first_on_path: shims.as_deref(), deadline: Instant::now() + limit };
    if let Some(verdict) = tear_down(&mut daemon, Connector::new(proxy), &location, last).await? {
        info!("{verdict}");
        return Ok(());
    }
    warn!("the teardown is not over after {}: cancelling it", humantime::format_duration(limit));
    // A step that is cancelled has an outcome. One that dies with the host has none.
    open_attempts(&daemon.journal).0.iter().for_each(steps::cancel);
    let _ = timeout(CANCELLING, await_all(&daemon.journal)).await;
    Ok(())
}

/// systemd does not start the agent again, since its stop is already queued.
async fn take_over(location: &Location) -> Result<(), Error> {
    if location.is_claimed()? {
        systemd::systemctl(&["kill", "--kill-who=main", "--signal=TERM", systemd::AGENT_UNIT])?;
    }
    let released = async {
        while location.is_claimed().unwrap_or(false) {
            sleep(HANDOVER_POLL).await;
        }
    };
    timeout(HANDOVER, released).await.map_err(|_| Error::InUse(location.state_dir.clone()))
}

/// Returns how it went, in words, or `None` if the time ran out with no word from the controller.
async fn tear_down(
    daemon: &mut Daemon,
    mut connector: Connector,
    location: &Location,
    last: LastLink<'_>,
) -> Result<Option<String>, Error> {
    // A failure that no controller has heard of is this shutdown's own, and no cause to try again.
    let Report { boot, entries, .. } = report(&daemon.journal);
    let known = entries.into_iter().filter(|entry| entry.outcome.is_some() || entry.boot != boot);
    let earlier: Vec<_> = known.map(|entry| entry.attempt).collect();

    let mut patience = Instant::now() + REACH;
    while let Ok(dialled) = timeout_at(patience.min(last.deadline), daemon.connect(&mut connector)).await {
        let failure = match dialled {
            // The link outlasts the deadline, for the outcome of the step that is cancelled then.
            Ok(link) => match timeout_at(
                last.deadline + CANCELLING,
                daemon.serve(link, Some(last), &mut pending(), &mut |_| {}),
            )
            .await
            {
                Ok(Ok(Parting::ShutdownEnded(verdict))) => return Ok(Some(verdict)),
                Ok(Err(failure)) => {
                    patience = Instant::now() + REACH;
                    failure
                }
                Ok(Ok(Parting::Stopped)) | Err(_) => return Ok(None),
            },
            Err(failure) => failure,
        };
        if matches!(&failure, Failure::Refused(refusal) if refusal.cause == RefusalCause::Clone) {
            return Ok(Some(format!("{failure}, so nothing is run")));
        }
        daemon.weigh(failure)?;
    }
    if Instant::now() >= last.deadline {
        return Ok(None);
    }
    // From here on it never dials again, so no order can cross a step that it starts itself.
    info!("the controller is out of reach: running the node's steps alone");
    let alone = alone::run(daemon, assignment::read(location)?, &earlier, last.first_on_path);
    Ok(timeout_at(last.deadline, alone).await.ok())
}

fn report(journal: &Journal) -> Report {
    journal.report(host::uptime(), HostDetails::default())
}

/// Those that may still be running: this round's teardown's, and all others.
fn open_attempts(journal: &Journal) -> (Vec<Attempt>, Vec<Attempt>) {
    let (Report { generation, entries, .. }, mut open) = (report(journal), (Vec::new(), Vec::new()));
    for entry in entries {
        if let Answer::Follow(attempt) = journal.answer(&entry.attempt) {
            if entry.generation == Some(generation) { &mut open.0 } else { &mut open.1 }.push(attempt);
        }
    }
    open
}

async fn await_all(journal: &Journal) {
    let (teardown, others) = open_attempts(journal);
    for attempt in teardown.iter().chain(&others) {
        steps::await_end(attempt).await;
    }
}
