//! The teardown that a node starts for itself when it powers off.
//!
//! It takes the running agent's place: that one is told to stop, and this process dials afresh. So
//! it needs no agent to be running, and learns at once whether the controller is within reach.

mod alone;
mod next;
mod shim;

use std::path::Path;
use std::time::Duration;

use lastrites_protocol::AttemptId;
use lastrites_protocol::message::HostDetails;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub use self::shim::{SHIM, shim};
use crate::daemon::{Daemon, LastLink};
use crate::journal::{Answer, Attempt, Journal};
use crate::link::{Dialler, Link};
use crate::state::assignment;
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
pub async fn shut_down(options: Options, limit: Duration) -> Result<(), Error> {
    let location = options.location.clone();
    let wanted = match assignment::read(&location) {
        Err(Error::NoVars | Error::NoStateFolder(_)) => false,
        stored => stored?.on_shutdown.is_some(),
    };
    if !wanted || !systemd::is_powering_off()? {
        return Ok(());
    }
    take_over(&location).await?;
    let mut dialler = Dialler::new(options.proxy.clone());
    let mut daemon = Daemon::start(options)?;
    if open_attempts(&daemon.journal).iter().any(steps::expects_disconnect) {
        info!("a teardown's last step is powering the host off");
        return Ok(());
    }
    let shims = shim::install(&location).inspect_err(|error| warn!("steps cannot stop units: {error}")).ok();

    match timeout(limit, tear_down(&mut daemon, &mut dialler, &location, shims.as_deref())).await {
        Ok(verdict) => info!("{}", verdict?),
        Err(_) => {
            warn!("the teardown is not over after {}: cancelling it", humantime::format_duration(limit));
            // A step that is cancelled has an outcome. One that dies with the host has none.
            let running = open_attempts(&daemon.journal);
            running.iter().for_each(steps::cancel);
            let _ = timeout(CANCELLING, await_all(&running)).await;
        }
    }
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

/// Returns how it went, in words.
async fn tear_down(
    daemon: &mut Daemon,
    dialler: &mut Dialler,
    location: &Location,
    shims: Option<&Path>,
) -> Result<String, Error> {
    let earlier = attempt_ids(&daemon.journal);
    while let Ok(link) = timeout(REACH, reach(daemon, dialler)).await {
        match daemon.serve(link?, Some(LastLink { first_on_path: shims }), &mut |_| {}).await {
            Ok(verdict) => return Ok(verdict),
            Err(failure) => daemon.weigh(failure)?,
        }
    }
    // From here on it never dials again, so no order can cross a step that it starts itself.
    info!("the controller is out of reach: running the node's steps alone");
    Ok(alone::run(daemon, assignment::read(location)?, &earlier, shims).await)
}

async fn reach(daemon: &mut Daemon, dialler: &mut Dialler) -> Result<Link, Error> {
    loop {
        match daemon.dial(dialler).await {
            Ok(link) => return Ok(link),
            Err(failure) => daemon.weigh(failure)?,
        }
    }
}

fn attempt_ids(journal: &Journal) -> Vec<AttemptId> {
    journal.report(host::uptime(), HostDetails::default()).entries.into_iter().map(|entry| entry.attempt).collect()
}

/// Those that may still be running.
fn open_attempts(journal: &Journal) -> Vec<Attempt> {
    let open = |id: AttemptId| match journal.answer(&id) {
        Answer::Follow(attempt) => Some(attempt),
        Answer::Finished(_) => None,
    };
    attempt_ids(journal).into_iter().filter_map(open).collect()
}

async fn await_all(attempts: &[Attempt]) {
    for attempt in attempts {
        steps::await_end(attempt).await;
    }
}
