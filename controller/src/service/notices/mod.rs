//! Records removal notices, and shows and releases them. Nothing here knows a cloud: the sources in
//! [`crate::sources`], the API and the agents all give a [`NewNotice`].

mod from_host;
mod matching;
mod progress;

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::{
    Code, GroupName, Key, NamespaceName, Node, Notice, NoticeAction, NoticeId, NoticeQuery, NoticeRequest,
    NoticeSource, NoticeState, Page, Problem, Reason,
};
use lastrites_model::{Time, printable};
use lastrites_protocol::message::Introduce;
use tokio::time::timeout;

pub(crate) use self::from_host::record_from_host;
pub(crate) use self::progress::advance;
use super::access::{Action, Scope, authorize};
use super::{transaction, transaction_as};
use crate::context::Context;
use crate::error::Result;
use crate::store::wakeup::Topic;
use crate::store::{Actor, Caller, Conn, Lock, Tx, notices};

/// Longer than a dead host's link stays open.
const DEFAULT_WAIT: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(48 * 60 * 60);
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// A notice as its source gives it.
#[derive(Debug, Clone)]
pub(crate) struct NewNotice {
    pub(crate) source: NoticeSource,
    /// The same for duplicates from this source.
    pub(crate) event: String,
    pub(crate) action: NoticeAction,
    pub(crate) reason: Reason,
    pub(crate) instance_id: String,
    pub(crate) cloud: Option<String>,
    pub(crate) group: Option<GroupName>,
    pub(crate) deadline: Option<Time>,
    /// See [`Notice::wait_until`].
    pub(crate) wait: Duration,
    pub(crate) hold_ms: u64,
}

impl NewNotice {
    pub(crate) fn new(source: NoticeSource, event: String, action: NoticeAction, instance_id: String) -> Self {
        let reason = if action == NoticeAction::Terminated { Reason::Terminated } else { Reason::Unknown };
        let (cloud, group, deadline) = (None, None, None);
        Self { source, event, action, reason, instance_id, cloud, group, deadline, wait: DEFAULT_WAIT, hold_ms: 0 }
    }
}

/// Records a notice from one of the controller's own sources. For a duplicate, returns the first notice as it is now.
pub(crate) async fn record(context: &Context, namespace: &NamespaceName, new: &NewNotice) -> Result<Notice> {
    if let Some(first) = notices::of_event(&mut context.store.read().await?, namespace, new.source, &new.event).await? {
        return Ok(first);
    }
    transaction_as(context, &Actor::Controller, Lock::Fleet, async |tx| {
        record_in(tx, namespace, new.clone(), None, None).await
    })
    .await
}

/// `node` is the notice's node, if the source has named it. With `ignored_because`, no teardown is requested.
async fn record_in(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    new: NewNotice,
    node: Option<&Node>,
    ignored_because: Option<Problem>,
) -> Result<Notice> {
    let NewNotice { source, event, action, reason, instance_id, cloud, group, deadline, wait, hold_ms } = new;
    if let Some(first) = notices::of_event(tx, namespace, source, &event).await? {
        return Ok(first);
    }
    let notice = Notice {
        id: NoticeId::random(),
        source,
        action,
        reason,
        state: NoticeState::Waiting,
        instance_id,
        cloud,
        group,
        node_id: node.map(|node| node.id.clone()),
        node_name: node.map(|node| node.name.clone()),
        run_id: None,
        deadline,
        wait_until: tx.now() + wait,
        hold_ms,
        held_until: None,
        error: None,
        created_by: tx.actor(),
        created_at: tx.now(),
        ended_at: None,
    };
    notices::insert(tx, namespace, &event, &notice).await?;
    let what = format!("{} from {source} says {action} for {}", notice.id, printable(&notice.instance_id));
    tx.audit(namespace, notice.node_id.as_ref(), what);
    match ignored_because {
        Some(why) => progress::enter(tx, namespace, notice, NoticeState::Ignored, Some(why)).await,
        None => progress::advance_in(tx, namespace, notice).await,
    }
}

/// Records a caller's notice.
pub(crate) async fn create(context: &Context, caller: &Arc<Caller>, request: NoticeRequest) -> Result<Notice> {
    let scope = authorize(context, caller, Action::GiveNotice).await?;
    let NoticeRequest { host, action, key, cloud, reason, deadline, wait_ms, hold_ms, allow_successor } = request;
    let introduced = Introduce { name: "-".to_owned(), instance_id: host.clone(), cloud: cloud.clone() };
    introduced.check().map_err(Problem::invalid)?;
    let wait = wait_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
    if wait.max(Duration::from_millis(hold_ms)) > LONGEST_WAIT {
        return Err(Problem::invalid("a notice can wait or be held for at most 48h").into());
    }
    let event = format!("{} {action} {host}", key.unwrap_or_else(Key::random));
    let new = NewNotice::new(NoticeSource::Api, event, action, host);
    let mut new = NewNotice { cloud, reason: reason.unwrap_or(new.reason), deadline, wait, hold_ms, ..new };
    transaction(context, &scope, async |tx| {
        if let Some(first) = notices::of_event(tx, scope.namespace(), new.source, &new.event).await? {
            return Ok(first);
        }
        let node = matching::for_caller(tx, &scope, &new, allow_successor).await?;
        node.iter().for_each(|node| new.instance_id.clone_from(&node.instance_id));
        record_in(tx, scope.namespace(), new, node.as_ref(), None).await
    })
    .await
}

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, query: &NoticeQuery) -> Result<Page<Notice>> {
    let scope = authorize(context, caller, Action::ReadNotices).await?;
    notices::list(&mut context.store.read().await?, scope.namespace(), query).await
}

/// Waits up to `wait` for a notice that has not ended to change.
pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, id: &NoticeId, wait: Duration) -> Result<Notice> {
    let scope = authorize(context, caller, Action::ReadNotices).await?;
    let mut changes = context.store.subscribe([Topic::Notice(id.clone())]);
    let notice = existing(&mut context.store.read().await?, &scope, id).await?;
    if notice.ended_at.is_some() || timeout(wait.min(LONGEST_POLL), changes.next()).await.is_err() {
        return Ok(notice);
    }
    existing(&mut context.store.read().await?, &scope, id).await
}

/// Ends a notice as missed, so that its host is no longer held. A teardown in progress continues.
pub(crate) async fn release(context: &Context, caller: &Arc<Caller>, id: &NoticeId) -> Result<Notice> {
    let scope = authorize(context, caller, Action::GiveNotice).await?;
    transaction(context, &scope, async |tx| {
        let notice = existing(tx, &scope, id).await?;
        let notice = progress::advance_in(tx, scope.namespace(), notice).await?;
        if notice.ended_at.is_some() {
            return Ok(notice);
        }
        let released = format!("{} released the host before its teardown had succeeded", tx.actor());
        let why = notice.error.clone().unwrap_or_else(|| Problem::new(Code::Missed, released));
        progress::enter(tx, scope.namespace(), notice, NoticeState::Missed, Some(why)).await
    })
    .await
}

async fn existing(conn: &mut Conn, scope: &Scope, id: &NoticeId) -> Result<Notice> {
    let missing = || {
        Problem::new(Code::NotFound, format!("there is no notice {id}{}", scope.location()))
            .hint("`lastrites notice list` shows them.")
    };
    Ok(notices::get(conn, scope.namespace(), id).await?.ok_or_else(missing)?)
}
