//! Confirms with the EC2 API a spot interruption that a group's instance has reported itself. Only then does its
//! teardown get secrets, and run the controller's steps under `on_notice = "node-steps"`.

use std::time::Duration;

use lastrites_model::api::{Notice, NoticeAction, NoticeSource, Problem, Reason};
use tokio::time::Instant;

use super::{Source, Watched};
use crate::aws::ec2;
use crate::error::Result;
use crate::service::notices::NewNotice;
use crate::store::notices;

/// For the same instances. A node could otherwise make the controller call AWS without a pause.
const SHORTEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SpotInterruptions {
    /// The instances of the last call, and when it was made.
    last_call: Option<(Vec<String>, Instant)>,
}

impl Source for SpotInterruptions {
    const FOLLOWS_NOTICES: bool = true;

    async fn poll(&mut self, watched: &Watched<'_>) -> Result<Vec<NewNotice>> {
        let reported = unconfirmed(watched).await?;
        let ids: Vec<_> = reported.iter().map(|notice| notice.instance_id.as_str()).collect();
        let is_repeat = |(last, at): &(Vec<String>, Instant)| *last == ids && at.elapsed() < SHORTEST_GAP;
        if ids.is_empty() || self.last_call.as_ref().is_some_and(is_repeat) {
            return Ok(Vec::new());
        }
        self.last_call = Some((ids.iter().map(|id| (*id).to_owned()).collect(), Instant::now()));
        let marked = ec2::marked_for_termination(&*watched.client().await?, &ids).await.map_err(Problem::from)?;
        let confirm = |notice: &Notice| NewNotice {
            reason: Reason::Preempt,
            cloud: notice.cloud.clone(),
            deadline: notice.deadline,
            hold_ms: notice.hold_ms,
            ..NewNotice::new(NoticeSource::Ec2, event(notice), NoticeAction::Terminate, notice.instance_id.clone())
        };
        Ok(reported.iter().filter(|notice| marked.contains(&notice.instance_id)).map(confirm).collect())
    }
}

fn event(notice: &Notice) -> String {
    format!("spot {}", notice.instance_id)
}

async fn unconfirmed(watched: &Watched<'_>) -> Result<Vec<Notice>> {
    let (conn, mut found) = (&mut watched.context.store.read().await?, Vec::new());
    let is_member = |id: &str| watched.groups.iter().flat_map(|group| &group.members).any(|it| it.instance_id == id);
    for (namespace, notice) in notices::open(conn).await? {
        let is_reported = (notice.source, notice.reason) == (NoticeSource::Host, Reason::Preempt);
        if is_reported
            && namespace == *watched.namespace
            && is_member(&notice.instance_id)
            && notices::of_event(conn, &namespace, NoticeSource::Ec2, &event(&notice)).await?.is_none()
        {
            found.push(notice);
        }
    }
    Ok(found)
}
