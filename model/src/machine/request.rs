//! Handles callers' requests: start or continue a run, cancel a run, revive a node and forget a node.

use std::time::Duration;

use lastrites_protocol::{BootId, Outcome, RunId, Vars};

use super::advance::{self, Trigger};
use super::attempt::Phase;
use super::run::{Kind, Pass, SkipCause, State, Waiting};
use super::{Attempt, Context, IdentityStatus, NodeRuntime, Refusal, Run, RunRequest, StopReason, drain};
use crate::api::{Key, NodeState, Reason, RunKind, RunOptions};
use crate::runbook::{IfUnreachable, OnFailure, OnShutdown, Outline, Step};
use crate::{Time, millis};

const DEFAULT_WAIT: Duration = Duration::from_secs(120);
/// How many request ids a run remembers. A caller repeats a request within minutes, if at all.
const REMEMBERED_REQUESTS: usize = 64;

enum Presence {
    Connected(Option<BootId>),
    /// A controller outage ended the link, and the node has not yet had time to reconnect. Contains its last
    /// known boot.
    Reconnecting(Option<BootId>),
    Offline,
}

pub(super) fn teardown(
    runtime: &mut NodeRuntime,
    request: RunRequest,
    restart: bool,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    if let Some(run) = runtime.runs.iter().find(|run| has_seen_request(run, &request.options)) {
        return Ok(run.id.clone());
    }
    let has_slot = restart
        && runtime.teardown().is_some_and(|run| run.has_slot && run.definition.runbook == request.definition.runbook);
    if restart {
        revive(runtime)?;
    }
    drain::cancel_waiting(runtime);
    cancel_scheduled(runtime);
    let kind = Kind::Teardown { generation: runtime.generation };
    let index = match runtime.runs.iter().position(|run| run.kind == kind) {
        Some(index) => index,
        None => create(runtime, kind, &request, context),
    };
    runtime.runs[index].has_slot |= has_slot;
    start_or_join(runtime, index, request, context)
}

/// Starts or joins the teardown of a host that is powering off. Returns `None` if the runbook's `on_shutdown`
/// is off.
pub(super) fn shutdown(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    context: &Context<'_>,
) -> Result<Option<RunId>, Refusal> {
    let mode = request.definition.outline.on_shutdown;
    if mode == OnShutdown::Off {
        return Ok(None);
    }
    let (is_active, pass) = runtime.teardown().map_or((false, 0), |run| (run.is_active(), run.pass.number));
    // A node that reconnects during its shutdown repeats the request. A fixed id keeps the repeat from retrying
    // a failed step.
    request.options.request_id =
        runtime.boot.as_ref().and_then(|boot| format!("shutdown-{boot}-{}", runtime.generation).parse().ok());
    request.options.reason = (!is_active).then_some(Reason::Shutdown);
    let was_node_steps_only = runtime.teardown().is_some_and(|run| run.pass.node_steps_only);
    let id = teardown(runtime, request, false, context)?;
    if let Some(run) = runtime.teardown_mut().filter(|run| run.is_active()) {
        run.pass.shutting_down = true;
        run.pass.requested_by_node |= !is_active;
        run.pass.node_steps_only =
            if run.pass.number == pass { was_node_steps_only } else { mode == OnShutdown::NodeSteps };
    }
    Ok(Some(id))
}

pub(super) fn task(
    runtime: &mut NodeRuntime,
    request: RunRequest,
    key: Key,
    vars: Vars,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    let Some(index) = runtime.runs.iter().position(|run| run.key() == Some(&key)) else {
        let index = create(runtime, Kind::Task { key, vars }, &request, context);
        return start_or_join(runtime, index, request, context);
    };
    let run = &runtime.runs[index];
    // Steps that ran with other vars did not do the work that this caller requests.
    if run.definition.runbook != request.definition.runbook || (!vars.is_empty() && run.vars() != Some(&vars)) {
        return Err(Refusal::KeyTaken { key, runbook: run.definition.runbook.clone() });
    }
    if has_seen_request(run, &request.options) {
        return Ok(run.id.clone());
    }
    start_or_join(runtime, index, request, context)
}

pub(super) fn rehearse(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    let obstacle = obstacle(runtime, &request, context);
    // Checks have no side effects, so each is repeatable, and a failed check need not stop the others.
    let outline = &mut request.definition.outline;
    *outline = Outline { steps: outline.all_steps().cloned().collect(), ..Outline::default() };
    for step in &mut outline.steps {
        (step.retries, step.repeatable, step.expect_disconnect) = (0, true, false);
        step.on_failure = OnFailure::Continue;
    }
    request.options.wait_ms.get_or_insert(0);
    let index = create(runtime, Kind::Rehearsal { obstacle }, &request, context);
    start_or_join(runtime, index, request, context)
}

/// Each request is a new run, because an earlier result says nothing about the present.
pub(super) fn check_readiness(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    if runtime.state() != NodeState::InService {
        return Err(Refusal::NotInService);
    }
    let outline = &mut request.definition.outline;
    *outline = Outline { steps: std::mem::take(&mut outline.ready_steps), ..Outline::default() };
    request.options.wait_ms = Some(0);
    let index = create(runtime, Kind::ReadinessCheck, &request, context);
    start_or_join(runtime, index, request, context)
}

/// Finds what would stop a teardown before its first step, by requesting a teardown on a copy of the state.
fn obstacle(runtime: &NodeRuntime, request: &RunRequest, context: &Context<'_>) -> Option<StopReason> {
    let mut copy = NodeRuntime { runs: runtime.teardown().into_iter().cloned().collect(), ..runtime.clone() };
    let plain = RunRequest { options: RunOptions::default(), ..request.clone() };
    if let Err(Refusal::Stale(stop, _) | Refusal::Stopped(stop)) = teardown(&mut copy, plain, false, context) {
        return Some(stop);
    }
    advance::queue(&mut copy, &Trigger::Other, context);
    match &copy.teardown()?.state {
        State::Stopped(stop) => Some(stop.clone()),
        State::Active(_) | State::Succeeded => None,
    }
}

pub(super) fn cancel(runtime: &mut NodeRuntime, id: RunId, now: Time) -> Result<RunId, Refusal> {
    let Some(run) = runtime.runs.iter_mut().find(|run| run.id == id) else { return Err(Refusal::NoSuchRun(id)) };
    match run.state {
        State::Succeeded => return Err(Refusal::AlreadySucceeded(id)),
        State::Active(_) => run.pass.cancelled = true,
        State::Stopped(_) if run.has_slot || run.in_flight().next().is_some() => {
            run.set_state(State::Stopped(StopReason::Cancelled), now);
        }
        State::Stopped(_) => {}
    }
    run.cancel_attempts();
    Ok(id)
}

/// No person waits for a scheduled rehearsal, so it must not delay a run that somebody does wait for.
pub(super) fn cancel_scheduled(runtime: &mut NodeRuntime) {
    for run in runtime.runs.iter_mut().filter(|run| run.is_active() && run.is_scheduled()) {
        run.pass.cancelled = true;
        run.cancel_attempts();
    }
}

/// Abandons the current teardown, and starts a new generation.
pub(super) fn revive(runtime: &mut NodeRuntime) -> Result<(), Refusal> {
    let Some(run) = runtime.teardown_mut() else { return Ok(()) };
    if run.is_active() {
        return Err(Refusal::InProgress(RunKind::Teardown, run.id.clone()));
    }
    run.has_slot = false;
    run.cancel_attempts();
    (runtime.generation, runtime.teardown_passes) = (runtime.generation + 1, 0);
    Ok(())
}

pub(super) fn forget(runtime: &mut NodeRuntime, now: Time) {
    (runtime.link, runtime.reconnect_by) = (None, None);
    for run in &mut runtime.runs {
        run.cancel_attempts();
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && attempt.is_on_node()) {
            attempt.enter(Phase::Ended(Outcome::Lost), now);
        }
        if run.is_active() || run.has_slot {
            run.set_state(State::Stopped(StopReason::Forgotten), now);
        }
    }
}

pub(super) fn has_seen_request(run: &Run, options: &RunOptions) -> bool {
    options.request_id.as_ref().is_some_and(|id| run.requests.contains(id))
}

pub(super) fn create(runtime: &mut NodeRuntime, kind: Kind, request: &RunRequest, context: &Context<'_>) -> usize {
    runtime.runs.push(Run::new(
        context.facts.fresh_id.clone(),
        kind,
        request.definition.clone(),
        request.by.clone(),
        context.now,
    ));
    runtime.runs.len() - 1
}

/// Joins the run if it is active. Otherwise starts a new pass, if there is anything left to do.
pub(super) fn start_or_join(
    runtime: &mut NodeRuntime,
    index: usize,
    request: RunRequest,
    context: &Context<'_>,
) -> Result<RunId, Refusal> {
    if let IdentityStatus::Candidate { current } = &context.facts.identity {
        return Err(Refusal::Stopped(StopReason::Candidate { current: current.clone() }));
    }
    // Refuse even a run that has succeeded, because it may have run on the copy.
    if runtime.disputed {
        return Err(Refusal::Stopped(StopReason::Disputed { candidate: context.facts.identity.candidate() }));
    }
    let queue_position = runtime.runs.iter().map(|run| run.pass.queue_position).max().unwrap_or(0) + 1;
    let presence = match (&runtime.link, runtime.reconnect_by) {
        (Some(_), _) => Presence::Connected(runtime.boot.clone()),
        (None, Some(_)) => Presence::Reconnecting(runtime.boot.clone()),
        (None, None) => Presence::Offline,
    };
    let (run, RunRequest { definition, mut options, .. }) = (&mut runtime.runs[index], request);
    run.requests.extend(options.request_id.take());
    run.requests.drain(..run.requests.len().saturating_sub(REMEMBERED_REQUESTS));

    if run.state == State::Succeeded && success_is_valid(run, &presence, &mut options, context)? {
        return Ok(run.id.clone());
    }
    if !run.is_active() {
        let reuses_progress = |step: &Step| {
            let was_skipped = match run.skipped_steps.get(&step.name) {
                Some(SkipCause::Requested) => !is_abandoned(run),
                why => why == Some(&SkipCause::Tolerated),
            };
            was_skipped || run.latest(&step.name).is_some_and(Attempt::is_done)
        };
        if run.definition.runbook != definition.runbook
            && !options.resume
            && definition.outline.steps.iter().any(reuses_progress)
        {
            let stop = StopReason::OtherRunbook { was: run.definition.runbook.clone() };
            return Err(Refusal::Stale(stop, Box::new(run.clone())));
        }
        run.has_slot &= run.definition.runbook == definition.runbook && definition.outline.max_parallel.is_some();
        run.definition = definition;
        let is_still_gone = run.pass.host_is_gone && matches!(presence, Presence::Offline);
        // A host that has outlived its deadline was not removed after all.
        if !is_still_gone && run.deadline().is_some_and(|deadline| deadline <= context.now) {
            run.noticed = None;
        }
        begin_pass(run, queue_position, context);
        run.pass.host_is_gone = is_still_gone;
    }
    let connected = matches!(presence, Presence::Connected(_));
    run.skipped_steps.retain(|_, why| !(connected && *why == SkipCause::Missed));
    let running = |attempt: &&Attempt| options.skip.contains(&attempt.id.step) && (connected || !attempt.is_on_node());
    if let Some(attempt) = run.in_flight().find(running) {
        return Err(Refusal::StepRunning(attempt.id.step.clone(), run.id.clone()));
    }
    apply_options(run, options)?;
    Ok(run.id.clone())
}

/// Whether an earlier success still answers this request. If there is work left, returns false and adjusts
/// `options` for that work.
fn success_is_valid(
    run: &mut Run,
    presence: &Presence,
    options: &mut RunOptions,
    context: &Context<'_>,
) -> Result<bool, Refusal> {
    let skipped = run.skipped_steps.values().any(|why| matches!(why, SkipCause::Unreachable | SkipCause::Missed));
    // A finished task only records the past, but a finished teardown or drain asserts the node's present state.
    let asserts_state = run.key().is_none();
    let check_stale = |run: &mut Run, boot: &Option<BootId>| {
        match run.stale_reason(boot.as_ref(), context.now).filter(|_| asserts_state || skipped) {
            Some(stop) if !options.resume => return Err(Refusal::Stale(stop, Box::new(run.clone()))),
            Some(_) => run.confirm_progress(boot.as_ref(), context.now),
            None => {}
        }
        Ok(())
    };
    let mut still_running = false;
    match (presence, &context.facts.identity) {
        (Presence::Connected(boot), _) => {
            check_stale(run, boot)?;
            still_running = run.attempts.iter().any(|attempt| attempt.is_only_assumed(boot.as_ref()));
        }
        // The instance id may now belong to the candidate's host, which has not been torn down.
        (_, IdentityStatus::HasCandidate { candidate }) if asserts_state => {
            return Err(Refusal::Stopped(StopReason::HasCandidate { candidate: candidate.clone() }));
        }
        (_, IdentityStatus::PossiblyRejoined { other }) if asserts_state && skipped => {
            return Err(Refusal::Stopped(StopReason::PossiblyRejoined { other: other.clone() }));
        }
        (Presence::Reconnecting(boot), _) => check_stale(run, boot)?,
        (Presence::Offline, _) => return Ok(true),
    }
    if skipped {
        // If the node turns out to be offline, the run succeeds again as it did before.
        options.if_unreachable.get_or_insert(IfUnreachable::Skip);
        options.wait_ms.get_or_insert(0);
    }
    Ok(!skipped && !still_running)
}

fn is_untouched(run: &Run) -> bool {
    run.attempts.is_empty() && run.state != State::Succeeded
}

/// Whether the last request was cancelled or ran nothing. Its `--skip` then does not apply to the next caller.
fn is_abandoned(run: &Run) -> bool {
    is_untouched(run) || run.state == State::Stopped(StopReason::Cancelled)
}

fn begin_pass(run: &mut Run, queue_position: u64, context: &Context<'_>) {
    let number = run.pass.number + 1;
    let if_unreachable = run.definition.outline.if_unreachable;
    run.pass = Pass { number, queue_position, wait_ms: millis(DEFAULT_WAIT), if_unreachable, ..Pass::default() };
    let abandoned = is_abandoned(run);
    if is_untouched(run) {
        run.reason = Reason::Unknown;
    }
    run.skipped_steps.retain(|step, why| match why {
        SkipCause::Requested => !abandoned,
        SkipCause::Tolerated | SkipCause::Missed => true,
        SkipCause::Unreachable => false,
        SkipCause::Dropped => run.definition.outline.step(step).is_none(),
    });
    run.set_state(State::Active(Waiting::EarlierRun), context.now);
}

/// A caller's explicit options also apply to a run that the caller joins. For example, the first caller may
/// press Ctrl-C and retry with a shorter `--wait`.
fn apply_options(run: &mut Run, options: RunOptions) -> Result<(), Refusal> {
    let RunOptions { request_id: _, reason, wait_ms, if_unreachable, resume, skip } = options;
    for step in skip {
        if run.definition.outline.step(&step).is_none() && run.latest(&step).is_none() {
            return Err(Refusal::NoSuchStep { step, definition: Box::new(run.definition.clone()) });
        }
        if !run.latest(&step).is_some_and(|attempt| attempt.is_done()) {
            run.skipped_steps.insert(step, SkipCause::Requested);
        }
    }
    if resume {
        // Allow a repeat only for attempts whose outcome is unknown now, and not for a step that is still
        // running.
        let awaits_step = run.state == State::Active(Waiting::Step);
        let unknown =
            run.latest_attempts().filter(|attempt| attempt.is_lost() || (attempt.in_flight() && !awaits_step));
        run.pass.may_repeat = unknown.map(|attempt| attempt.id.clone()).collect();
        run.pass.resume = !run.pass.has_dispatched;
    }
    if let Some(wait_ms) = wait_ms {
        run.pass.wait_ms = wait_ms;
        run.pass.deadline = None;
    }
    run.pass.node_steps_only = false;
    run.pass.if_unreachable = if_unreachable.unwrap_or(run.pass.if_unreachable);
    if !run.pass.has_dispatched {
        run.reason = reason.unwrap_or(run.reason);
    }
    Ok(())
}
