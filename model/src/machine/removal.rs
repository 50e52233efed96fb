//! The teardown of a host that something else is removing, or has already removed.
//!
//! No person has requested such a teardown. So unlike a caller's request, it never starts a step again that has
//! failed or whose outcome is unknown.

use std::time::Duration;

use lastrites_protocol::{Outcome, RunId};
use serde::{Deserialize, Serialize};

use super::attempt::Phase;
use super::run::{SkipCause, State};
use super::{Context, IdentityStatus, NodeRuntime, Refusal, Run, RunRequest, StopReason, request};
use crate::Time;
use crate::runbook::{IfUnreachable, OnShutdown, Side, Step};

#[derive(Debug, Clone)]
pub struct Removal {
    pub request: RunRequest,
    pub kind: RemovalKind,
    pub deadline: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemovalKind {
    /// The cloud's API or a caller says that the host is about to be removed.
    Confirmed,
    /// Only the node says so. The runbook's `on_notice` decides which steps run, and they get no secrets.
    ReportedByNode,
    /// The host no longer exists.
    Gone,
}

/// What a teardown remembers of its node's notices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Noticed {
    /// The earliest of their deadlines.
    deadline: Option<Time>,
}

impl Run {
    /// When the host is removed, whether or not the run has ended.
    pub fn deadline(&self) -> Option<Time> {
        self.noticed?.deadline
    }

    /// The last moment at which every remaining step still has its whole timeout before the deadline. From then on,
    /// the run does not wait for a slot.
    pub(super) fn latest_start(&self) -> Option<Time> {
        let longest = |step: &Step| step.timeout_ms.saturating_mul(u64::from(step.retries) + 1);
        let needed = self.remaining().map(longest).fold(0, u64::saturating_add);
        Some(self.deadline()?.minus(Duration::from_millis(needed)))
    }

    /// Whether a node step was left out because the node was unreachable or gone.
    pub fn has_missed_steps(&self) -> bool {
        self.skipped_steps.values().any(|why| matches!(why, SkipCause::Unreachable | SkipCause::Missed))
    }

    /// Whether the run has stopped only because its node was offline, so that a notice can continue it.
    pub fn awaits_node(&self) -> bool {
        matches!(self.state, State::Stopped(StopReason::Unreachable | StopReason::Interrupted))
            && !(self.would_repeat(Side::Node) || self.would_repeat(Side::Controller))
    }

    /// Whether a new pass would start a step on this side again.
    fn would_repeat(&self, side: Side) -> bool {
        self.remaining().any(|step| step.on == side && self.latest(&step.name).is_some())
    }
}

pub(super) fn apply(runtime: &mut NodeRuntime, removal: Removal, context: &Context<'_>) -> Result<RunId, Refusal> {
    let Removal { mut request, kind, deadline } = removal;
    let is_gone = kind == RemovalKind::Gone;
    if is_gone && runtime.link.is_some() {
        return Err(Refusal::Connected);
    }
    if let (true, IdentityStatus::PossiblyRejoined { other }) = (is_gone, &context.facts.identity) {
        return Err(Refusal::Stopped(StopReason::PossiblyRejoined { other: other.clone() }));
    }
    let node_steps_only =
        kind == RemovalKind::ReportedByNode && request.definition.outline.on_notice != OnShutdown::All;
    let before = runtime.teardown().map(|run| (run.pass.clone(), run.is_active()));
    let id = match runtime.teardown() {
        Some(run) if is_left_alone(run, kind, node_steps_only) => run.id.clone(),
        _ => {
            let is_active = before.as_ref().is_some_and(|(_, is_active)| *is_active);
            request.options.reason = request.options.reason.filter(|_| !is_active);
            request.options.if_unreachable = (is_gone && !is_active).then_some(IfUnreachable::Fail);
            request::teardown(runtime, request, false, context)?
        }
    };
    let Some(run) = runtime.teardown_mut().filter(|run| run.state != State::Succeeded) else { return Ok(id) };
    let deadline = if is_gone { Some(context.now) } else { deadline };
    run.noticed = Some(Noticed { deadline: run.deadline().into_iter().chain(deadline).min() });
    let joined = before.map(|(pass, _)| pass).filter(|pass| pass.number == run.pass.number);
    match (kind, joined) {
        (RemovalKind::ReportedByNode, None) => {
            (run.pass.requested_by_node, run.pass.node_steps_only) = (true, node_steps_only)
        }
        (RemovalKind::ReportedByNode, Some(pass)) => run.pass.node_steps_only = pass.node_steps_only && node_steps_only,
        (RemovalKind::Confirmed, _) => run.pass.requested_by_node = false,
        (RemovalKind::Gone, _) => miss_node_steps(run, context.now),
    }
    Ok(id)
}

/// Whether a teardown that has ended needs a person, or has nothing left to do for this notice.
fn is_left_alone(run: &Run, kind: RemovalKind, node_steps_only: bool) -> bool {
    match &run.state {
        State::Active(_) => false,
        State::Succeeded => kind == RemovalKind::Gone,
        State::Stopped(StopReason::Missed) => kind == RemovalKind::Gone,
        State::Stopped(_) if kind == RemovalKind::Gone => run.would_repeat(Side::Controller),
        State::Stopped(StopReason::ShutDown) if node_steps_only => true,
        State::Stopped(_) => run.would_repeat(Side::Node) || run.would_repeat(Side::Controller),
    }
}

fn miss_node_steps(run: &mut Run, now: Time) {
    for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && attempt.is_on_node()) {
        attempt.enter(Phase::Ended(Outcome::Lost), now);
    }
    let missed: Vec<_> = run.remaining_on_node().map(|step| (step.clone(), SkipCause::Missed)).collect();
    run.skipped_steps.extend(missed);
    (run.pass.requested_by_node, run.pass.host_is_gone) = (false, true);
    // A slot limits how many hosts are out of service, and holding one cannot bring this host back.
    run.has_slot = false;
}
