//! Drains a node before its host is stopped, and resumes it once the host is back.
//!
//! A node has at most one drain and one resume that count. Neither starts while the other is active, so their steps
//! never overtake each other.

use lastrites_protocol::RunId;
use serde::{Deserialize, Serialize};

use super::request::{create, has_seen_request, start_or_join};
use super::run::{Kind, State};
use super::{Context, NodeRuntime, Refusal, Run, RunRequest};
use crate::api::{self, DrainState, NodeState, Reason};
use crate::runbook::{IfUnreachable, Outline, Step};

/// A node's latest drain, and the resume that has followed it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct DrainRuns {
    drain: RunId,
    resume: Option<RunId>,
    by_gate: bool,
}

impl NodeRuntime {
    /// The runs that must be loaded into [`Self::runs`] for [`Self::drain`], even if they have ended.
    pub fn drain_runs(&self) -> impl Iterator<Item = &RunId> {
        self.drain_runs.iter().flat_map(|runs| [&runs.drain].into_iter().chain(&runs.resume))
    }

    /// `None` if no drain has had any effect since the last successful resume.
    pub fn drain(&self) -> Option<api::Drain> {
        let by_gate = self.drain_runs.as_ref().filter(|_| self.state() != NodeState::TornDown)?.by_gate;
        let (state, run) = match (self.last_drain()?, self.last_resume().filter(|run| has_effect(run))) {
            (_, Some(resume)) if resume.state == State::Succeeded => return None,
            (_, Some(resume)) => (DrainState::Resuming, resume),
            (drain, None) if drain.state == State::Succeeded => (DrainState::Drained, drain),
            (drain, None) if has_effect(drain) => (DrainState::Draining, drain),
            (_, None) => return None,
        };
        Some(api::Drain { state, run_id: run.id.clone(), by_gate })
    }

    fn last_drain(&self) -> Option<&Run> {
        self.run(&self.drain_runs.as_ref()?.drain)
    }

    fn last_resume(&self) -> Option<&Run> {
        self.run(self.drain_runs.as_ref()?.resume.as_ref()?)
    }

    fn position(&self, run: Option<&Run>) -> Option<usize> {
        self.runs.iter().position(|other| run.is_some_and(|run| run.id == other.id))
    }
}

/// Whether the run has changed the node, or is about to. A run that replaced another inherits that one's effects.
fn has_effect(run: &Run) -> bool {
    run.is_active()
        || run.state == State::Succeeded
        || !run.attempts.is_empty()
        || matches!(run.kind, Kind::Drain { is_restart: true } | Kind::Resume { is_restart: true })
}

pub(super) fn drain(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    restart: bool,
    by_gate: bool,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    if let Some(run) = runtime.runs.iter().find(|run| has_seen_request(run, &request.options)) {
        return Ok(run.id.clone());
    }
    require_in_service(runtime)?;
    require_ended(runtime.last_resume())?;
    if restart {
        require_ended(runtime.last_drain())?;
    }
    let before = runtime.drain();
    let steps = std::mem::take(&mut request.definition.outline.drain_steps);
    use_steps(&mut request, steps);
    let has_stopped = runtime.last_drain().is_some_and(|run| !run.is_active() && run.state != State::Succeeded);
    let is_continued = !restart && before.as_ref().is_some_and(|before| before.state != DrainState::Resuming);
    let index = match runtime.position(runtime.last_drain()).filter(|_| is_continued) {
        Some(index) => index,
        None => create(runtime, Kind::Drain { is_restart: before.is_some() }, &request, context),
    };
    // A drain that a person has requested stays theirs, even if the gate relies on it too. But only a person can skip
    // a step of the gate's failed drain, and that must not take the node out of its batch.
    let by_gate = match before.filter(|before| before.state != DrainState::Resuming) {
        Some(before) => before.by_gate && (by_gate || has_stopped),
        None => by_gate,
    };
    runtime.drain_runs = Some(DrainRuns { drain: runtime.runs[index].id.clone(), resume: None, by_gate });
    start_or_join(runtime, index, request, context)
}

pub(super) fn resume(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    restart: bool,
    by_gate: bool,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    if let Some(run) = runtime.runs.iter().find(|run| has_seen_request(run, &request.options)) {
        return Ok(run.id.clone());
    }
    require_in_service(runtime)?;
    let Some(before) = runtime.drain() else {
        return runtime.last_resume().map(|run| run.id.clone()).ok_or(Refusal::NotDrained);
    };
    if by_gate && !before.by_gate {
        return Err(Refusal::DrainedByHand);
    }
    require_ended(runtime.last_drain())?;
    if restart {
        require_ended(runtime.last_resume())?;
    }
    let steps = std::mem::take(&mut request.definition.outline.resume_steps);
    use_steps(&mut request, steps);
    // A runbook's `skip` is for dead hosts, and a dead host must not rejoin a pool.
    request.definition.outline.if_unreachable = IfUnreachable::Fail;
    let index = match runtime.position(runtime.last_resume()).filter(|_| !restart) {
        Some(index) => index,
        None => create(runtime, Kind::Resume { is_restart: before.state == DrainState::Resuming }, &request, context),
    };
    let id = runtime.runs[index].id.clone();
    runtime.drain_runs.iter_mut().for_each(|runs| runs.resume = Some(id.clone()));
    start_or_join(runtime, index, request, context)
}

/// Cancels a drain or a resume that has not started a step. A teardown could otherwise overtake it while the node
/// is offline, and a resume would then put a torn-down host back to work.
pub(super) fn cancel_waiting(runtime: &mut NodeRuntime) {
    let is_waiting = |run: &&mut Run| {
        matches!(run.kind, Kind::Drain { .. } | Kind::Resume { .. }) && run.is_active() && !run.pass.has_dispatched
    };
    runtime.runs.iter_mut().filter(is_waiting).for_each(|run| run.pass.cancelled = true);
}

fn use_steps(request: &mut RunRequest, steps: Vec<Step>) {
    let if_unreachable = request.definition.outline.if_unreachable;
    request.definition.outline = Outline { steps, if_unreachable, ..Outline::default() };
    request.options.reason = Some(Reason::Stop);
}

fn require_in_service(runtime: &NodeRuntime) -> Result<(), Refusal> {
    if runtime.state() == NodeState::InService { Ok(()) } else { Err(Refusal::NotInService) }
}

fn require_ended(run: Option<&Run>) -> Result<(), Refusal> {
    run.filter(|run| run.is_active()).map_or(Ok(()), |run| Err(Refusal::InProgress(run.kind(), run.id.clone())))
}
