//! What callers ask for: a run, its cancelling, and a node's return to service or its end.

use std::time::Duration;

use lastrites_protocol::{BootId, Outcome, RunId, Vars};

use super::advance::{self, Cue};
use super::attempt::Phase;
use super::run::{Kind, Pass, PassedOver, State, Waiting};
use super::{Attempt, IdentityStatus, NodeRuntime, Refusal, Run, RunRequest, Scene, StopReason};
use crate::api::{Key, Reason, RunOptions};
use crate::runbook::{IfUnreachable, OnFailure, OnShutdown, Step};
use crate::{Time, millis};

const DEFAULT_WAIT: Duration = Duration::from_secs(120);
/// How many request ids a run remembers. A caller repeats a request within minutes, or never.
const REMEMBERED_REQUESTS: usize = 64;

enum Presence {
    Connected(Option<BootId>),
    /// Its link went with a controller, and it has had no time to dial again. This was its boot then.
    Expected(Option<BootId>),
    Away,
}

pub(super) fn teardown(
    runtime: &mut NodeRuntime,
    request: RunRequest,
    restart: bool,
    scene: &Scene<'_>,
) -> Result<RunId, Refusal> {
    if let Some(run) = runtime.runs.iter().find(|run| has_answered(run, &request.options)) {
        return Ok(run.id.clone());
    }
    let has_slot = restart
        && runtime.teardown().is_some_and(|run| run.has_slot && run.definition.runbook == request.definition.runbook);
    if restart {
        revive(runtime)?;
    }
    let kind = Kind::Teardown { generation: runtime.generation };
    let index = match runtime.runs.iter().position(|run| run.kind == kind) {
        Some(index) => index,
        None => create(runtime, kind, &request, scene),
    };
    runtime.runs[index].has_slot |= has_slot;
    ask_of(runtime, index, request, scene)
}

/// None if the runbook says that nothing is to be done.
pub(super) fn shutdown(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    scene: &Scene<'_>,
) -> Result<Option<RunId>, Refusal> {
    let mode = request.definition.outline.on_shutdown;
    if mode == OnShutdown::Off {
        return Ok(None);
    }
    let (going, pass) = runtime.teardown().map_or((false, 0), |run| (run.is_active(), run.pass.number));
    // A node that has to dial again in mid-shutdown asks again, and must not retry a failure by that.
    request.options.request_id =
        runtime.boot.as_ref().and_then(|boot| format!("shutdown-{boot}-{}", runtime.generation).parse().ok());
    request.options.reason = (!going).then_some(Reason::Shutdown);
    let only_before = runtime.teardown().is_some_and(|run| run.pass.node_steps_only);
    let id = teardown(runtime, request, false, scene)?;
    if let Some(run) = runtime.teardown_mut().filter(|run| run.is_active()) {
        run.pass.shutting_down = true;
        run.pass.is_the_nodes |= !going;
        run.pass.node_steps_only = if run.pass.number == pass { only_before } else { mode == OnShutdown::NodeSteps };
    }
    Ok(Some(id))
}

pub(super) fn task(
    runtime: &mut NodeRuntime,
    request: RunRequest,
    key: Key,
    vars: Vars,
    scene: &Scene<'_>,
) -> Result<RunId, Refusal> {
    let Some(index) = runtime.runs.iter().position(|run| run.key() == Some(&key)) else {
        let index = create(runtime, Kind::Task { key, vars }, &request, scene);
        return ask_of(runtime, index, request, scene);
    };
    let run = &runtime.runs[index];
    // Work done for other vars is not the work that this caller means.
    if run.definition.runbook != request.definition.runbook || (!vars.is_empty() && run.vars() != Some(&vars)) {
        return Err(Refusal::KeyTaken { key, runbook: run.definition.runbook.clone() });
    }
    if has_answered(run, &request.options) {
        return Ok(run.id.clone());
    }
    ask_of(runtime, index, request, scene)
}

pub(super) fn rehearse(
    runtime: &mut NodeRuntime,
    mut request: RunRequest,
    scene: &Scene<'_>,
) -> Result<RunId, Refusal> {
    let obstacle = obstacle(runtime, &request, scene);
    // Checks change nothing, so each may be repeated, and one that fails need not hide the rest.
    let outline = &mut request.definition.outline;
    (outline.max_parallel, outline.if_unreachable) = (None, IfUnreachable::Fail);
    for step in &mut outline.steps {
        (step.retries, step.repeatable, step.expect_disconnect) = (0, true, false);
        step.on_failure = OnFailure::Continue;
    }
    request.options.wait_ms.get_or_insert(0);
    let index = create(runtime, Kind::Rehearsal { obstacle }, &request, scene);
    ask_of(runtime, index, request, scene)
}

/// What would stop a teardown before its first step, found by asking for one on a copy.
fn obstacle(runtime: &NodeRuntime, request: &RunRequest, scene: &Scene<'_>) -> Option<StopReason> {
    let mut copy = NodeRuntime { runs: runtime.teardown().into_iter().cloned().collect(), ..runtime.clone() };
    let plain = RunRequest { options: RunOptions::default(), ..request.clone() };
    if let Err(Refusal::Distrusted(stop, _) | Refusal::Stopped(stop)) = teardown(&mut copy, plain, false, scene) {
        return Some(stop);
    }
    advance::queue(&mut copy, &Cue::Other, scene);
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

/// Leaves the teardown behind, and begins a new round.
pub(super) fn revive(runtime: &mut NodeRuntime) -> Result<(), Refusal> {
    let Some(run) = runtime.teardown_mut() else { return Ok(()) };
    if run.is_active() {
        return Err(Refusal::StillGoing(run.id.clone()));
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

fn has_answered(run: &Run, options: &RunOptions) -> bool {
    options.request_id.as_ref().is_some_and(|id| run.requests.contains(id))
}

fn create(runtime: &mut NodeRuntime, kind: Kind, request: &RunRequest, scene: &Scene<'_>) -> usize {
    runtime.runs.push(Run::new(
        scene.facts.fresh_id.clone(),
        kind,
        request.definition.clone(),
        request.by.clone(),
        scene.now,
    ));
    runtime.runs.len() - 1
}

/// Joins the run if it is going, and otherwise sets it going if anything is left to do.
fn ask_of(runtime: &mut NodeRuntime, index: usize, request: RunRequest, scene: &Scene<'_>) -> Result<RunId, Refusal> {
    if let IdentityStatus::Candidate { current } = &scene.facts.identity {
        return Err(Refusal::Stopped(StopReason::Candidate { current: current.clone() }));
    }
    // Even a success that it has may be the copy's.
    if runtime.disputed {
        return Err(Refusal::Stopped(StopReason::Disputed { candidate: scene.facts.identity.candidate() }));
    }
    let turn = runtime.runs.iter().map(|run| run.pass.turn).max().unwrap_or(0) + 1;
    let presence = match (&runtime.link, runtime.reconnect_by) {
        (Some(_), _) => Presence::Connected(runtime.boot.clone()),
        (None, Some(_)) => Presence::Expected(runtime.boot.clone()),
        (None, None) => Presence::Away,
    };
    let (run, RunRequest { definition, mut options, .. }) = (&mut runtime.runs[index], request);
    run.requests.extend(options.request_id.take());
    run.requests.drain(..run.requests.len().saturating_sub(REMEMBERED_REQUESTS));

    if run.state == State::Succeeded && success_stands(run, &presence, &mut options, scene)? {
        return Ok(run.id.clone());
    }
    if !run.is_active() {
        let namesake = |step: &Step| {
            let let_go = match run.passed_over.get(&step.name) {
                Some(PassedOver::Asked) => !is_abandoned(run),
                why => why == Some(&PassedOver::Tolerated),
            };
            let_go || run.latest(&step.name).is_some_and(Attempt::is_done)
        };
        if run.definition.runbook != definition.runbook
            && !options.resume
            && definition.outline.steps.iter().any(namesake)
        {
            let stop = StopReason::OtherRunbook { was: run.definition.runbook.clone() };
            return Err(Refusal::Distrusted(stop, Box::new(run.clone())));
        }
        run.has_slot &= run.definition.runbook == definition.runbook && definition.outline.max_parallel.is_some();
        run.definition = definition;
        begin_pass(run, turn, scene);
    }
    let connected = matches!(presence, Presence::Connected(_));
    let running = |attempt: &&Attempt| options.skip.contains(&attempt.id.step) && (connected || !attempt.is_on_node());
    if let Some(attempt) = run.in_flight().find(running) {
        return Err(Refusal::StepRunning(attempt.id.step.clone(), run.id.clone()));
    }
    apply(run, options)?;
    Ok(run.id.clone())
}

/// False if something is left to do, for which `options` are then made fit.
fn success_stands(
    run: &mut Run,
    presence: &Presence,
    options: &mut RunOptions,
    scene: &Scene<'_>,
) -> Result<bool, Refusal> {
    let skipped = run.passed_over.values().any(|why| *why == PassedOver::Unreachable);
    // A finished task is history, but a finished teardown is a claim about the node today.
    let is_teardown = run.key().is_none();
    let heed_distrust = |run: &mut Run, boot: &Option<BootId>| {
        match run.distrust(boot.as_ref(), scene.now).filter(|_| is_teardown || skipped) {
            Some(stop) if !options.resume => return Err(Refusal::Distrusted(stop, Box::new(run.clone()))),
            Some(_) => run.vouch(boot.as_ref(), scene.now),
            None => {}
        }
        Ok(())
    };
    let mut still_running = false;
    match (presence, &scene.facts.identity) {
        (Presence::Connected(boot), _) => {
            heed_distrust(run, boot)?;
            still_running = run.attempts.iter().any(|attempt| attempt.is_only_assumed(boot.as_ref()));
        }
        // The host under this instance id may by now be the claimant, which nothing has torn down.
        (_, IdentityStatus::Contested { candidate }) if is_teardown => {
            return Err(Refusal::Stopped(StopReason::Contested { candidate: candidate.clone() }));
        }
        (_, IdentityStatus::PossiblyRejoined { other }) if is_teardown && skipped => {
            return Err(Refusal::Stopped(StopReason::PossiblyRejoined { other: other.clone() }));
        }
        (Presence::Expected(boot), _) => heed_distrust(run, boot)?,
        (Presence::Away, _) => return Ok(true),
    }
    if skipped {
        // If the node is not really back, the earlier success stands after all.
        options.if_unreachable.get_or_insert(IfUnreachable::Skip);
        options.wait_ms.get_or_insert(0);
    }
    Ok(!skipped && !still_running)
}

fn is_untouched(run: &Run) -> bool {
    run.attempts.is_empty() && run.state != State::Succeeded
}

/// What a caller said of a request that came to nothing is not the next caller's wish.
fn is_abandoned(run: &Run) -> bool {
    is_untouched(run) || run.state == State::Stopped(StopReason::Cancelled)
}

fn begin_pass(run: &mut Run, turn: u64, scene: &Scene<'_>) {
    let number = run.pass.number + 1;
    let if_unreachable = run.definition.outline.if_unreachable;
    run.pass = Pass { number, turn, wait_ms: millis(DEFAULT_WAIT), if_unreachable, ..Pass::default() };
    let abandoned = is_abandoned(run);
    if is_untouched(run) {
        run.reason = Reason::Unknown;
    }
    run.passed_over.retain(|step, why| match why {
        PassedOver::Asked => !abandoned,
        PassedOver::Tolerated => true,
        PassedOver::Unreachable => false,
        PassedOver::Dropped => run.definition.outline.step(step).is_none(),
    });
    run.set_state(State::Active(Waiting::Turn), scene.now);
}

/// What a caller says outright holds also for a run that it joins: it may be the first caller
/// again, after Ctrl-C, with less patience.
fn apply(run: &mut Run, options: RunOptions) -> Result<(), Refusal> {
    let RunOptions { request_id: _, reason, wait_ms, if_unreachable, resume, skip } = options;
    for step in skip {
        if run.definition.outline.step(&step).is_none() && run.latest(&step).is_none() {
            return Err(Refusal::NoSuchStep { step, definition: run.definition.clone() });
        }
        if !run.latest(&step).is_some_and(|attempt| attempt.is_done()) {
            run.passed_over.insert(step, PassedOver::Asked);
        }
    }
    if resume {
        // Only what is unknown now. A step that is running is not the caller's to repeat yet.
        let going = run.state == State::Active(Waiting::Step);
        let unknown = run.latest_attempts().filter(|attempt| attempt.is_lost() || (attempt.in_flight() && !going));
        run.pass.may_repeat = unknown.map(|attempt| attempt.id.clone()).collect();
        run.pass.resume = !run.pass.begun;
    }
    if let Some(wait_ms) = wait_ms {
        run.pass.wait_ms = wait_ms;
        run.pass.deadline = None;
    }
    run.pass.node_steps_only = false;
    run.pass.if_unreachable = if_unreachable.unwrap_or(run.pass.if_unreachable);
    if !run.pass.begun {
        run.reason = reason.unwrap_or(run.reason);
    }
    Ok(())
}
