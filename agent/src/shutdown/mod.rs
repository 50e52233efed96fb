//! The teardown that a node starts for itself when it powers off.
//!
//! This process replaces the running agent: it stops the agent and opens its own link. So it works even if no agent
//! is running, and it finds out immediately whether the controller is reachable.

mod shim;

use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_protocol::message::{RefusalCause, Report};
use lastrites_protocol::metadata::NoticesFrom;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

pub use self::shim::{SHIM, run_shim};
use crate::daemon::{Daemon, LinkEnd, PoweroffLink};
use crate::host::systemd;
use crate::link::{Connector, LinkError, Proxy};
use crate::offline::{self, Occasion, journal_report, open_attempts, wait_for_open_attempts};
use crate::state::{self, assignment};
use crate::{Error, Location, RunOptions, steps};

/// How long the running agent may take to unlock the state directory.
const AGENT_STOP_TIMEOUT: Duration = Duration::from_secs(10);
const AGENT_STOP_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long the node tries to connect or reconnect before it runs its steps without the controller.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a step that is cancelled at the deadline. The step is killed after 10 s.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs the teardown if the host is powering off and its runbook sets `on_shutdown`. Takes at most a little longer
/// than `limit`.
pub async fn shut_down(
    location: Location,
    proxy: Option<Proxy>,
    trusted_signers: Option<PathBuf>,
    limit: Duration,
) -> Result<(), Error> {
    let assigned = match assignment::read(&location) {
        Err(Error::NoVars | Error::NoStateDir(_)) => None,
        stored => stored?.on_shutdown,
    };
    let Some(assigned) = assigned else { return Ok(()) };
    if !systemd::is_powering_off()? {
        return Ok(());
    }
    stop_running_agent(&location).await?;
    // Start with the stored instance id, even if the host now reports another. A new node would have an empty
    // journal, and would run every step again.
    let instance_id = Some(state::instance_id(&location)?);
    let options = RunOptions {
        location: location.clone(),
        name: Some(assigned.node_name),
        instance_id,
        token: None,
        proxy: None,
        trusted_signers,
        release_keys: None,
        notices: NoticesFrom::Off,
        metadata_url: None,
    };
    let mut daemon = Daemon::start(options)?;

    let (teardown, others) = open_attempts(&daemon.journal);
    if teardown.iter().any(steps::expects_disconnect) {
        info!("a teardown's last step is powering the host off");
        return Ok(());
    }
    // Cancel the steps of other runs. They would delay the teardown, and then be killed by the poweroff anyway.
    others.iter().for_each(steps::cancel);
    let shim_dir = shim::install(&location)
        .inspect_err(|error| warn!("cannot set up the systemctl shim, so `systemctl stop` will hang in steps: {error}"))
        .ok();
    let poweroff = PoweroffLink { first_on_path: shim_dir.as_deref(), deadline: Instant::now() + limit };
    if let Some(summary) = tear_down(&mut daemon, Connector::new(proxy), &location, poweroff).await? {
        info!("{summary}");
        return Ok(());
    }
    warn!("the teardown has not ended after {}: cancelling it", humantime::format_duration(limit));
    // A cancelled step has a known outcome. A step that is killed by the poweroff does not.
    open_attempts(&daemon.journal).0.iter().for_each(steps::cancel);
    let _ = timeout(CANCEL_TIMEOUT, wait_for_open_attempts(&daemon.journal)).await;
    Ok(())
}

/// Stops the running agent. systemd does not restart it, because the unit's stop job is already queued.
async fn stop_running_agent(location: &Location) -> Result<(), Error> {
    let terminate = || systemd::systemctl(&["kill", "--kill-who=main", "--signal=TERM", systemd::AGENT_UNIT]);
    if location.is_locked()? {
        terminate()?;
    }
    let released = async {
        let mut signalled = Instant::now();
        while location.is_locked().unwrap_or(false) {
            // An agent that is restarting as its new program can miss a signal.
            if signalled.elapsed() > AGENT_STOP_TIMEOUT / 2 {
                let _ = terminate();
                signalled = Instant::now();
            }
            sleep(AGENT_STOP_POLL_INTERVAL).await;
        }
    };
    timeout(AGENT_STOP_TIMEOUT, released).await.map_err(|_| Error::InUse(location.state_dir.clone()))
}

/// Returns a summary of the result, or `None` if the deadline passed before there was a result.
async fn tear_down(
    daemon: &mut Daemon,
    mut connector: Connector,
    location: &Location,
    poweroff: PoweroffLink<'_>,
) -> Result<Option<String>, Error> {
    // An attempt from this boot that the controller has not recorded counts as part of this poweroff. So if it
    // failed, it is run again only if the step has retries left.
    let Report { boot, entries, .. } = journal_report(&daemon.journal);
    let known = entries.into_iter().filter(|entry| entry.outcome.is_some() || entry.boot != boot);
    let earlier: Vec<_> = known.map(|entry| entry.attempt).collect();

    let mut connect_deadline = Instant::now() + CONNECT_TIMEOUT;
    while let Ok(result) =
        timeout_at(connect_deadline.min(poweroff.deadline), connector.connect(&daemon.credentials())).await
    {
        let link_error = match result {
            // Keep the link open after the deadline, to report the outcome of the step that is cancelled at the
            // deadline.
            Ok(link) => match timeout_at(
                poweroff.deadline + CANCEL_TIMEOUT,
                daemon.serve(link, Some(poweroff), &mut pending(), &mut |_| {}),
            )
            .await
            {
                Ok(Ok(LinkEnd::ShutdownEnded(summary))) => return Ok(Some(summary)),
                Ok(Err(link_error)) => {
                    connect_deadline = Instant::now() + CONNECT_TIMEOUT;
                    link_error
                }
                Ok(Ok(LinkEnd::Stopped | LinkEnd::Upgrade(..))) | Err(_) => return Ok(None),
            },
            Err(link_error) => link_error,
        };
        if matches!(&link_error, LinkError::Refused(refusal) if refusal.cause == RefusalCause::Clone) {
            return Ok(Some(format!("{link_error}, so nothing is run")));
        }
        daemon.handle_link_error(link_error)?;
    }
    if Instant::now() >= poweroff.deadline {
        return Ok(None);
    }
    // The node never connects after this point, so no start request can race with a step that the node starts itself.
    info!("the controller is unreachable: running the node's steps without it");
    let (stored, trusted_signers) = (assignment::read(location)?, daemon.trusted_signers.as_deref());
    let occasion =
        Occasion { assigned: stored.on_shutdown.clone(), reason: "shutdown", deadline: None, earlier: &earlier };
    let settings = steps::StepSettings { first_on_path: poweroff.first_on_path, trusted_signers };
    let run = offline::run(daemon.state.identity(), &mut daemon.journal, settings, stored, occasion);
    Ok(timeout_at(poweroff.deadline, run).await.ok())
}
