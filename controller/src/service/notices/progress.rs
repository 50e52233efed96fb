//! Moves a notice through its states: it finds the node, requests the teardown, and follows it to its end.
//!
//! ```text
//! waiting ──▶ tearing-down ──▶ succeeded
//!    │            ▲    │
//!    │            │    ▼
//!    └──────────▶  held ─────▶ missed
//! ```

use std::time::Duration;

use lastrites_model::api::{
    Alert, AlertKind, Code, NamespaceName, Node, Notice, NoticeAction, NoticeSource, NoticeState, Problem, RunOptions,
    RunState,
};
use lastrites_model::machine::{Clocks, Event, Listening, Removal, RemovalKind, RunRequest};
use lastrites_model::{Time, printable};

use super::matching;
use crate::context::Context;
use crate::engine;
use crate::error::{Error, Result};
use crate::service::nodes::STOP_EXPECTED_FOR;
use crate::service::transaction_as;
use crate::store::{Actor, Conn, Lock, Tx, alerts, nodes, notices, runbooks, runs};

enum Change {
    /// The notice's node has been found, or has another teardown now.
    Follow(Box<Node>),
    RequestTeardown(Box<Node>),
    Enter(NoticeState, Option<Problem>),
}

#[derive(Clone, Copy)]
struct Clock {
    now: Time,
    /// When the controller's last outage ended, if healthy nodes may not have reconnected since.
    recent_outage: Option<Time>,
}

impl Clock {
    fn new(clocks: Clocks, listening: Listening) -> Self {
        let uptime = clocks.monotonic.since(listening.since);
        Self {
            now: clocks.wall,
            recent_outage: (uptime < listening.reconnect_period).then(|| clocks.wall.minus(uptime)),
        }
    }
}

/// Makes the changes that are due. It takes the write lock only if there are any.
pub(crate) async fn advance(context: &Context, namespace: &NamespaceName, notice: &Notice) -> Result<()> {
    let clock = Clock::new(context.store.clocks(), context.store.listening());
    if next_change(&mut context.store.read().await?, namespace, notice, clock).await?.is_none() {
        return Ok(());
    }
    transaction_as(context, &Actor::Controller, Lock::Fleet, async |tx| {
        match notices::get(tx, namespace, &notice.id).await? {
            Some(notice) => advance_in(tx, namespace, notice).await.map(drop),
            None => Ok(()),
        }
    })
    .await
}

pub(super) async fn advance_in(tx: &mut Tx<'_>, namespace: &NamespaceName, mut notice: Notice) -> Result<Notice> {
    let (clock, mut has_requested) = (Clock::new(tx.clocks(), tx.listening()), false);
    while let Some(change) = next_change(tx, namespace, &notice, clock).await? {
        notice = match change {
            Change::Follow(node) => {
                let run_id = notice.run_id.and(node.teardown_id);
                let followed = Notice { node_id: Some(node.id), node_name: Some(node.name), run_id, ..notice };
                notices::update(tx, &followed).await.map(|()| followed)?
            }
            Change::RequestTeardown(_) if has_requested => break,
            Change::RequestTeardown(node) => {
                has_requested = true;
                request_teardown(tx, notice, &node).await?
            }
            Change::Enter(state, error) => enter(tx, namespace, notice, state, error).await?,
        };
    }
    Ok(notice)
}

async fn next_change(
    conn: &mut Conn,
    namespace: &NamespaceName,
    notice: &Notice,
    clock: Clock,
) -> Result<Option<Change>> {
    if notice.ended_at.is_some() {
        return Ok(None);
    }
    let Clock { now, recent_outage } = clock;
    let may_reconnect = recent_outage.is_some_and(|ended_at| notice.created_at < ended_at);
    let is_past = |time: Option<Time>| time.is_some_and(|time| time <= now);
    let has_waited = |until: Option<Time>| !may_reconnect && is_past(until);
    let end = |state, why| Some(Change::Enter(state, Some(why)));
    let is_removal = matches!(notice.action, NoticeAction::Terminate | NoticeAction::Terminated);
    let Some(id) = &notice.node_id else {
        let found = matching::by_instance_id(conn, namespace, &notice.instance_id, notice.cloud.as_deref()).await?;
        // A host that is gone can no longer join.
        let may_join = notice.action == NoticeAction::Terminate
            && !has_waited(Some(notice.wait_until))
            && !is_past(notice.deadline);
        return Ok(match found {
            // Its caller has given up, and may have kept the host.
            Ok(Some(_)) if is_removal && is_past(notice.deadline) && notice.deadline > Some(notice.created_at) => {
                end(NoticeState::Missed, Problem::new(Code::Missed, "its node joined after the deadline"))
            }
            Ok(Some(node)) => Some(Change::Follow(Box::new(node))),
            _ if !is_removal => Some(Change::Enter(NoticeState::Ignored, None)),
            _ if may_join => None,
            Ok(None) => end(NoticeState::Missed, no_node(notice)),
            Err(ambiguous) => end(NoticeState::Missed, ambiguous),
        });
    };
    if !is_removal {
        return Ok(Some(Change::Enter(NoticeState::Ignored, None)));
    }
    let record = nodes::get(conn, id).await?.ok_or_else(|| Error::Corrupt(format!("{id} is missing")))?;
    let node = Box::new(record.node);
    let is_held = notice.state == NoticeState::Held;
    if record.forgotten {
        let why = format!("{} was forgotten before its teardown had succeeded", node.node_ref());
        return Ok(end(NoticeState::Missed, Problem::new(Code::Cancelled, why)));
    }
    let Some(run_id) = &notice.run_id else {
        return Ok(match notice.action {
            _ if is_held && is_past(notice.held_until) => {
                Some(Change::Enter(NoticeState::Missed, notice.error.clone()))
            }
            // The link of a dead host stays open until its keepalives have failed.
            NoticeAction::Terminated if node.connected => {
                let why = Problem::new(Code::Conflict, format!("{} is connected, so its host exists", node.node_ref()));
                end(NoticeState::Ignored, why).filter(|_| notice.wait_until <= now)
            }
            _ if notice.source == NoticeSource::Host && now < notice.wait_until => None,
            _ => Some(Change::RequestTeardown(node)),
        });
    };
    if node.teardown_id.as_ref().is_some_and(|current| current != run_id) {
        return Ok(Some(Change::Follow(node)));
    }
    let run = runs::of_node(conn, id, run_id).await?.ok_or_else(|| Error::Corrupt(format!("{run_id} is missing")))?;
    let (name, view) = (node.node_ref(), run.view(node.node_ref(), node.connected));
    let gets_more_time = may_reconnect && run.awaits_node() && !is_past(notice.deadline);
    let missed = |why: String| end(NoticeState::Missed, Problem::new(Code::Missed, why));
    Ok(match view.state {
        RunState::Succeeded if run.has_missed_steps() => missed(format!("{name} was unreachable for its own steps")),
        RunState::Succeeded => Some(Change::Enter(NoticeState::Succeeded, None)),
        _ if run.is_active() && is_past(notice.deadline) && notice.action == NoticeAction::Terminate => {
            missed(format!("the teardown of {name} had not ended at the deadline"))
        }
        _ if run.is_active() => {
            (notice.state != NoticeState::TearingDown).then_some(Change::Enter(NoticeState::TearingDown, None))
        }
        RunState::Missed => Some(Change::Enter(NoticeState::Missed, view.error)),
        _ if is_held && is_past(notice.held_until) && !gets_more_time => {
            Some(Change::Enter(NoticeState::Missed, view.error))
        }
        _ if is_held && node.connected && run.awaits_node() => Some(Change::RequestTeardown(node)),
        _ => (!is_held || notice.error != view.error).then_some(Change::Enter(NoticeState::Held, view.error)),
    })
}

fn no_node(notice: &Notice) -> Problem {
    Problem::new(Code::UnknownNode, format!("no node has the instance id {:?}", notice.instance_id))
        .hint("Check that the host's user data installs the agent, with a token of this namespace.")
}

/// If the request is refused, the notice is held with no run, and the request is repeated until the hold ends.
async fn request_teardown(tx: &mut Tx<'_>, notice: Notice, node: &Node) -> Result<Notice> {
    let confirms = |other: &Notice| {
        other.source != NoticeSource::Host && other.action == NoticeAction::Terminate && other.node_id == notice.node_id
    };
    let is_confirmed = notices::open_for(tx, &node.namespace, &notice.instance_id).await?.iter().any(confirms);
    let kind = match (notice.action, notice.source) {
        (NoticeAction::Terminated, _) => RemovalKind::Gone,
        (_, NoticeSource::Host) if !is_confirmed => RemovalKind::ReportedByNode,
        _ => RemovalKind::Confirmed,
    };
    let request = RunRequest {
        definition: runbooks::definition(tx, &node.namespace, &node.runbook).await?,
        options: RunOptions { reason: Some(notice.reason), ..RunOptions::default() },
        by: notice.id.to_string(),
    };
    let removal = Box::new(Removal { request, kind, deadline: notice.deadline });
    match engine::apply(tx, &node.id, Event::Removal(removal)).await {
        Ok(applied) => {
            let run = applied.run.ok_or_else(|| Error::Corrupt(format!("{} produced no run", notice.id)))?;
            if notice.run_id.as_ref() == Some(&run.id) {
                return Ok(notice);
            }
            let what = format!("teardown {} of {} was asked for by {}", run.id, node.node_ref(), notice.id);
            tx.audit(&node.namespace, Some(&node.id), what);
            let notice = Notice { run_id: Some(run.id), ..notice };
            notices::update(tx, &notice).await.map(|()| notice)
        }
        Err(Error::Refused(why)) if notice.error.as_ref() == Some(&why) => Ok(notice),
        Err(Error::Refused(why)) => {
            enter(tx, &node.namespace, Notice { run_id: None, ..notice }, NoticeState::Held, Some(why)).await
        }
        Err(error) => Err(error),
    }
}

pub(super) async fn enter(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    notice: Notice,
    state: NoticeState,
    error: Option<Problem>,
) -> Result<Notice> {
    let (now, is_held) = (tx.now(), state == NoticeState::Held);
    let hold_end = (now + Duration::from_millis(notice.hold_ms)).min(notice.deadline.unwrap_or(now + Duration::MAX));
    let held_until = is_held.then(|| notice.held_until.unwrap_or(hold_end));
    let ended_at = (!is_held && state != NoticeState::TearingDown).then_some(now);
    let notice = Notice { state, error, held_until, ended_at, ..notice };
    notices::update(tx, &notice).await?;
    if let (NoticeAction::Stop, Some(node)) = (notice.action, &notice.node_id) {
        nodes::expect_stop(tx, node, Some(now + STOP_EXPECTED_FOR)).await?;
    }
    if state != NoticeState::TearingDown && held_until != Some(now) {
        let why = notice.error.as_ref().map(|error| format!(": {}", printable(&error.message))).unwrap_or_default();
        let what = format!("{} for {} is now in the state {state}{why}", notice.id, printable(&notice.instance_id));
        tx.audit(namespace, notice.node_id.as_ref(), what);
    }
    if state == NoticeState::Missed {
        let Notice { id, node_id, node_name, instance_id, run_id, error, .. } = notice.clone();
        let alert = Alert::new(AlertKind::Missed, namespace.clone(), node_name.unwrap_or(instance_id), now);
        let code = error.map(|error| error.code);
        alerts::fire(tx, &Alert { node_id, run_id, notice_id: Some(id), code, ..alert }).await?;
    }
    if ended_at.is_some() {
        let labels = [("source", notice.source.label()), ("state", state.label())];
        tx.after_commit(move |metrics| _ = metrics.notices_ended.get_or_create(&labels).inc());
    }
    Ok(notice)
}
