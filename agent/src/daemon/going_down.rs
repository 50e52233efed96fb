//! When the agent is stopped, tells the controller if the cause is a poweroff or a reboot.
//!
//! Without this report, the controller cannot conclude anything from a closed link, because a crash or a restart of
//! the agent looks the same.

use std::time::Duration;

use lastrites_protocol::AttemptId;
use lastrites_protocol::message::{ToAgent, ToController};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::host::systemd;
use crate::journal::{AttemptStatus, Journal};
use crate::link::Link;
use crate::steps;

/// How long to wait for the controller to store the report.
const TIMEOUT: Duration = Duration::from_secs(5);

/// `open` lists the attempts whose results the controller has not recorded yet. The caller must keep following them
/// during this call.
pub(crate) async fn report(link: &mut Link, journal: &Journal, mut open: Vec<AttemptId>) {
    let open_attempt = |id: &AttemptId| {
        if let AttemptStatus::Open(attempt) = journal.status(id) { Some(attempt) } else { None }
    };
    let may_have_caused_shutdown = |id: &AttemptId| {
        open_attempt(id).is_some_and(|attempt| attempt.has_started() && steps::expects_disconnect(&attempt))
    };
    // Also wait for attempts that have ended, because their results are still being sent.
    open.retain(|id| {
        may_have_caused_shutdown(id) || open_attempt(id).is_some_and(|attempt| !steps::is_running(&attempt))
    });
    if open.is_empty() || !systemd::is_going_down().inspect_err(|error| warn!("{error}")).unwrap_or(false) {
        return;
    }
    let send_report = async {
        for id in open.iter().filter(|id| may_have_caused_shutdown(id)) {
            steps::span(id).in_scope(|| info!("the system is going down while the step is running"));
            link.outbox().send(&ToController::GoingDown(id.clone())).await;
        }
        while !open.is_empty() {
            match link.next().await {
                Ok(ToAgent::Proceed(id) | ToAgent::Recorded(id)) => open.retain(|other| *other != id),
                Ok(_) => {}
                Err(_) => break,
            }
        }
    };
    let _ = timeout(TIMEOUT, send_report).await;
}
