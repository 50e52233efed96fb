//! Keeps a terminating lifecycle hook on each Auto Scaling group, and holds each instance until its notice has ended.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{
    Group, GroupRequest, Key, Member, Notice, NoticeAction, NoticeId, NoticeSource, Problem, Reason,
};
use tokio::time::Instant;

use super::{Source, Watched};
use crate::aws::Client;
use crate::aws::auto_scaling::{self, Described};
use crate::error::{Error, Result};
use crate::service::groups::{termination_event, update};
use crate::service::notices::NewNotice;
use crate::store::groups;

/// A third of the shortest heartbeat timeout.
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(10);
/// Checking a hook takes a call for each group, so it is done less often than the poll.
const POLLS_PER_HOOK_CHECK: u32 = 6;
const STATUS_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct LifecycleHooks {
    polls: u32,
    /// When each instance that is now entering a warm pool was first seen. It may do that many times.
    entering_since: HashMap<String, Time>,
    next_heartbeats: HashMap<NoticeId, Instant>,
    /// Another hook may keep such an instance waiting.
    released: HashSet<NoticeId>,
    /// For each group, why its last heartbeat or release failed.
    hold_errors: HashMap<Key, Problem>,
}

impl Source for LifecycleHooks {
    async fn poll(&mut self, watched: &Watched<'_>) -> Result<Vec<NewNotice>> {
        let (client, described) = match describe(watched).await {
            Err(Error::Refused(problem)) => {
                for group in watched.groups.iter().filter(|group| !has_same_error(group, Some(&problem))) {
                    update(watched.context, watched.namespace, group, |it| it.error = Some(problem.clone())).await?;
                }
                return Err(problem.into());
            }
            result => result?,
        };
        self.polls = self.polls.wrapping_add(1);
        let (now, entering_before) = (watched.context.store.now(), std::mem::take(&mut self.entering_since));
        let mut events = Vec::new();
        for group in &watched.groups {
            let found = described.iter().find(|found| found.name == group.auto_scaling_group);
            let error = match found {
                Some(found) => self.keep_hook(watched, &client, group, found).await?.or(found.error.clone()),
                None => Some(auto_scaling::missing(&client, &group.auto_scaling_group)),
            };
            record_status(watched, group, found, error.or_else(|| self.hold_errors.get(&group.id).cloned())).await?;
            for member in found.iter().flat_map(|found| &found.members) {
                if auto_scaling::is_terminating(member) {
                    events.push(notice(group, member, NoticeAction::Terminate, termination_event(group, member), now));
                } else if auto_scaling::is_entering_warm_pool(member) {
                    let since = entering_before.get(&member.instance_id).copied().unwrap_or(now);
                    self.entering_since.insert(member.instance_id.clone(), since);
                    let event = format!("{} {}", termination_event(group, member), since.as_millis());
                    events.push(notice(group, member, NoticeAction::Stop, event, now));
                }
            }
        }
        Ok(events)
    }

    async fn settle(&mut self, watched: &Watched<'_>, notices: &[Notice]) -> Result<()> {
        let current: HashSet<_> = notices.iter().map(|notice| &notice.id).collect();
        self.next_heartbeats.retain(|id, _| current.contains(id));
        self.released.retain(|id| current.contains(id));
        self.hold_errors.clear();
        let is_due = |notice: &&Notice| match notice.ended_at {
            Some(_) => !self.released.contains(&notice.id),
            None => self.next_heartbeats.get(&notice.id).is_none_or(|due| *due <= Instant::now()),
        };
        let mut due: Vec<_> = notices.iter().filter(is_due).collect();
        if due.is_empty() {
            return Ok(());
        }
        // A late release only costs time. A late heartbeat costs the teardown.
        due.sort_by_key(|notice| (notice.ended_at.is_some(), self.next_heartbeats.get(&notice.id).copied()));
        let client = watched.client().await?;
        for notice in due {
            let group = watched.groups.iter().find(|group| notice.group.as_ref() == Some(&group.name));
            let Some(group) = group else { continue };
            if let Err(error) = self.hold_or_release(&client, group, notice).await {
                let is_transient = error.is_transient;
                self.hold_errors.insert(group.id.clone(), error.into());
                // More calls would only prolong the throttling.
                if is_transient {
                    break;
                }
            }
        }
        self.hold_errors.values().next().map_or(Ok(()), |problem| Err(problem.clone().into()))
    }
}

impl LifecycleHooks {
    /// Returns why the hook may be missing.
    async fn keep_hook(
        &self,
        watched: &Watched<'_>,
        client: &Client,
        group: &Group,
        found: &Described,
    ) -> Result<Option<Problem>> {
        let is_due = self.polls % POLLS_PER_HOOK_CHECK == 1 || group.error.is_some() || group.arn != found.arn;
        if !is_due || group.is_being_removed || found.is_being_deleted {
            return Ok(None);
        }
        match auto_scaling::has_hook(client, group).await {
            Ok(true) => return Ok(None),
            Ok(false) => {}
            Err(error) => return Ok(Some(error.into())),
        }
        if let Err(error) = auto_scaling::put_hook(client, group).await {
            return Ok(Some(error.into()));
        }
        // The group may have been removed in the meantime, and nobody would release what this hook holds.
        let current = groups::get(&mut watched.context.store.read().await?, watched.namespace, &group.name).await?;
        if current.is_none_or(|current| current.id != group.id || current.is_being_removed) {
            return Ok(auto_scaling::delete_hook(client, group).await.err().map(Problem::from));
        }
        tracing::info!(group = %group.name, "restored the lifecycle hook");
        Ok(None)
    }

    async fn hold_or_release(
        &mut self,
        client: &Client,
        group: &Group,
        notice: &Notice,
    ) -> Result<(), crate::aws::Error> {
        if notice.ended_at.is_some() {
            auto_scaling::complete(client, group, &notice.instance_id).await?;
            self.released.insert(notice.id.clone());
            return Ok(());
        }
        if !auto_scaling::send_heartbeat(client, group, &notice.instance_id).await? {
            tracing::warn!(group = %group.name, instance = notice.instance_id, "only another hook holds the instance");
        }
        let due = Instant::now() + Duration::from_millis(group.heartbeat_timeout_ms / 3);
        self.next_heartbeats.insert(notice.id.clone(), due);
        Ok(())
    }
}

async fn describe(watched: &Watched<'_>) -> Result<(std::sync::Arc<Client>, Vec<Described>)> {
    let client = watched.client().await?;
    let mut names: Vec<_> = watched.groups.iter().map(|group| group.auto_scaling_group.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let described = auto_scaling::describe(&client, &names).await.map_err(Problem::from)?;
    Ok((client, described))
}

fn has_same_error(group: &Group, error: Option<&Problem>) -> bool {
    group.error.as_ref() == error
}

/// Writes only if something has changed, or once in [`STATUS_INTERVAL`].
async fn record_status(
    watched: &Watched<'_>,
    group: &Group,
    found: Option<&Described>,
    error: Option<Problem>,
) -> Result<()> {
    let now = watched.context.store.now();
    let members = found.map(|found| found.members.clone()).unwrap_or_default();
    // A new Auto Scaling group of the same name is not suspended.
    let new_arn = found.map(|found| &found.arn).filter(|arn| **arn != group.arn);
    let is_unchanged = members == group.members && new_arn.is_none() && has_same_error(group, error.as_ref());
    if is_unchanged && now.since(group.checked_at) < STATUS_INTERVAL {
        return Ok(());
    }
    let change = |group: &mut Group| {
        (group.members, group.error, group.checked_at) = (members, error, now);
        if let Some(arn) = new_arn.filter(|arn| **arn != group.arn) {
            (group.arn, group.is_suspended) = (arn.clone(), false);
        }
    };
    update(watched.context, watched.namespace, group, change).await.map(drop)
}

fn notice(group: &Group, member: &Member, action: NoticeAction, event: String, now: Time) -> NewNotice {
    // The instance may have been waiting for up to one heartbeat timeout, while no controller ran.
    let limit = (group.heartbeat_timeout_ms * GroupRequest::TIMEOUTS_PER_HOLD).min(GroupRequest::HOOK_LIMIT_MS);
    NewNotice {
        reason: Reason::ScaleIn,
        cloud: Some("aws".to_owned()),
        group: Some(group.name.clone()),
        deadline: Some(now + Duration::from_millis(limit - group.heartbeat_timeout_ms)),
        wait: Duration::from_millis(group.wait_ms),
        hold_ms: group.hold_ms,
        ..NewNotice::new(NoticeSource::LifecycleHook, event, action, member.instance_id.clone())
    }
}
