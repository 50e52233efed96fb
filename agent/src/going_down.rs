//! What an agent that is being stopped tells its controller, if that is because the system is going down.
//!
//! Without this report a closed link proves nothing, since a crash or a restart of the agent looks
//! the same.

use std::time::Duration;

use lastrites_protocol::AttemptId;
use lastrites_protocol::message::{ToAgent, ToController};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::journal::{Answer, Journal};
use crate::link::Link;
use crate::{steps, systemd};

/// For the controller to have the news in its store.
const TIMEOUT: Duration = Duration::from_secs(5);

/// `open` are the attempts whose results the controller has yet to record. They must still be followed.
pub(crate) async fn report(link: &mut Link, journal: &Journal, mut open: Vec<AttemptId>) {
    let attempt = |id: &AttemptId| if let Answer::Follow(attempt) = journal.answer(id) { Some(attempt) } else { None };
    let may_be_the_cause =
        |id: &AttemptId| attempt(id).is_some_and(|it| it.has_begun() && steps::expects_disconnect(&it));
    // One that has ended has a result on its way, which says more.
    open.retain(|id| may_be_the_cause(id) || attempt(id).is_some_and(|it| !steps::is_running(&it)));
    if open.is_empty() || !systemd::is_going_down().inspect_err(|error| warn!("{error}")).unwrap_or(false) {
        return;
    }
    let tell = async {
        for id in open.iter().filter(|id| may_be_the_cause(id)) {
            info!("the system is going down under {id}");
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
    let _ = timeout(TIMEOUT, tell).await;
}
