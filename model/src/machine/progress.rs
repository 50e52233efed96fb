//! Records what nodes and controllers report about attempts. Nothing here starts a step.

use lastrites_protocol::message::Report;
use lastrites_protocol::{AttemptId, BootId, Outcome, StepName};

use super::attempt::{Executor, Phase};
use super::run::{SkipCause, State};
use super::{Attempt, Context, ControllerId, NodeRuntime, PassId, Run, StopReason};
use crate::Time;
use crate::runbook::OnFailure;

/// Compares each attempt that has no result with the journal of a node that has just connected.
pub(super) fn apply_report(runtime: &mut NodeRuntime, Report { boot, journal, entries, .. }: &Report, now: Time) {
    let attempts = runtime.runs.iter().flat_map(|run| &run.attempts);
    for attempt in
        attempts.filter(|attempt| attempt.is_on_node() && attempt.is_unresolved()).cloned().collect::<Vec<_>>()
    {
        let entry = entries.iter().find(|entry| entry.attempt == attempt.id);
        // A missing record proves that the start request never arrived only in the boot and journal that the
        // request named. In that case, remove the attempt as if it had never been dispatched.
        let same_history = attempt.boot.as_ref() == Some(boot) && attempt.executor == Executor::Node(journal.clone());
        if entry.is_none() && attempt.phase == Phase::Dispatched && same_history {
            withdraw(runtime, &attempt.id, now);
            continue;
        }
        update(runtime, &attempt.id, now, |attempt| {
            attempt.assume_at = None;
            // If the boot is the same, the system did not shut down after all.
            attempt.going_down &= attempt.boot.as_ref() != Some(boot);
            match entry.map(|entry| &entry.outcome) {
                Some(Some(outcome)) => finish(attempt, outcome.clone(), Some(boot), now),
                // The result will follow on this link, even if the attempt was already declared lost.
                Some(None) if attempt.phase == Phase::Dispatched || attempt.is_lost() => {
                    attempt.enter(Phase::Journalled, now);
                }
                Some(None) => {}
                None => finish(attempt, Outcome::Lost, Some(boot), now),
            }
        });
    }
}

pub(super) fn started(runtime: &mut NodeRuntime, id: &AttemptId, now: Time) {
    update(runtime, id, now, |attempt| {
        if attempt.is_on_node() && attempt.in_flight() {
            attempt.phase = Phase::Started;
        }
    });
}

pub(super) fn finished(runtime: &mut NodeRuntime, id: &AttemptId, outcome: Outcome, now: Time) {
    let boot = runtime.boot.clone();
    update(runtime, id, now, |attempt| {
        if attempt.is_on_node() && attempt.is_unresolved() {
            finish(attempt, outcome, boot.as_ref(), now);
        }
    });
}

pub(super) fn going_down(runtime: &mut NodeRuntime, id: &AttemptId, now: Time) {
    update(runtime, id, now, |attempt| attempt.going_down = attempt.may_be_assumed());
}

/// A syntax error in a step that must succeed stops the pass before any step is dispatched.
pub(super) fn syntax_checked(runtime: &mut NodeRuntime, pass: &PassId, errors: Vec<(StepName, String)>, now: Time) {
    let awaits_check = |run: &&mut Run| run.is_active() && run.pass_id() == *pass && run.needs_syntax_check();
    let Some(run) = runtime.runs.iter_mut().find(awaits_check) else { return };
    run.pass.syntax_checked = true;
    let must_succeed = |name: &StepName| {
        run.remaining_on_node().any(|remaining| remaining == name)
            && run.definition.outline.step(name).is_some_and(|step| step.on_failure == OnFailure::Stop)
    };
    if let Some((step, why)) = errors.into_iter().find(|(step, _)| must_succeed(step)) {
        run.set_state(State::Stopped(StopReason::Failed { step, outcome: Outcome::NotStarted(why) }), now);
    }
}

pub(super) fn executed(
    runtime: &mut NodeRuntime,
    controller: &ControllerId,
    id: &AttemptId,
    outcome: Outcome,
    now: Time,
) {
    update(runtime, id, now, |attempt| {
        if attempt.executor == Executor::Controller(controller.clone()) && attempt.is_unresolved() {
            attempt.enter(Phase::Ended(outcome), now);
        }
    });
}

/// An active run does not assume that a step is done while the node is connected and can report the result.
pub(super) fn revoke_assumptions(runtime: &mut NodeRuntime, now: Time) {
    let active = runtime.runs.iter_mut().filter(|run| run.is_active() && runtime.link.is_some());
    for attempt in
        active.flat_map(|run| &mut run.attempts).filter(|attempt| attempt.is_only_assumed(runtime.boot.as_ref()))
    {
        attempt.enter(Phase::Started, now);
    }
}

pub(super) fn expire_attempts(runtime: &mut NodeRuntime, Context { facts, now }: &Context<'_>) {
    let overdue = |attempt: &&Attempt| runtime.attempt_deadline(attempt, facts).is_some_and(|due| due <= *now);
    let ids: Vec<_> = runtime.runs.iter().flat_map(Run::in_flight).filter(overdue).map(|a| a.id.clone()).collect();
    for id in ids {
        update(runtime, &id, *now, |attempt| attempt.give_up(*now));
    }
}

/// Ends an attempt with the outcome that the node reported in `boot`.
fn finish(attempt: &mut Attempt, outcome: Outcome, boot: Option<&BootId>, now: Time) {
    // A step that shuts its host down is killed by the shutdown, which may or may not be recorded in time.
    let was_killed = matches!(outcome, Outcome::Lost | Outcome::Signalled(_));
    let had_evidence = attempt.may_be_assumed() && (attempt.going_down || attempt.phase == Phase::Assumed);
    let took_host_down = was_killed && had_evidence && attempt.boot.as_ref() != boot;
    attempt.enter(if took_host_down { Phase::Assumed } else { Phase::Ended(outcome) }, now);
}

fn find<'a>(runtime: &'a mut NodeRuntime, id: &AttemptId) -> Option<(usize, &'a mut Run)> {
    runtime.runs.iter_mut().find_map(|run| Some((run.attempts.iter().position(|attempt| attempt.id == *id)?, run)))
}

fn withdraw(runtime: &mut NodeRuntime, id: &AttemptId, now: Time) {
    let Some((index, run)) = find(runtime, id) else { return };
    run.attempts.remove(index);
    correct_ended_run(run, now);
}

/// Applies `change` to an attempt. If the attempt ends or its outcome changes, also corrects its run.
pub(super) fn update(runtime: &mut NodeRuntime, id: &AttemptId, now: Time, change: impl FnOnce(&mut Attempt)) {
    let Some((index, run)) = find(runtime, id) else { return };
    let attempt = &mut run.attempts[index];
    let before = attempt.phase.clone();
    change(attempt);
    if attempt.in_flight() || attempt.phase == before {
        return;
    }
    // The latest caller has not seen this result. So a failure must stop the current pass, and must not be
    // treated as an earlier failure that the caller chose to retry. A cancellation was already known to the
    // caller.
    if !attempt.cancelled {
        attempt.pass = run.pass.number;
    }
    correct_ended_run(run, now);
}

/// Corrects the state of a run that has ended, after a late result. The run can lose its success here but never
/// gain it: success requires a caller's request and all the checks of a pass.
pub(super) fn correct_ended_run(run: &mut Run, now: Time) {
    if !matches!(run.state, State::Succeeded | State::Stopped(StopReason::Unknown { .. } | StopReason::Interrupted)) {
        return;
    }
    loop {
        let next = run.remaining().next().map(|step| (step.name.clone(), step.on_failure));
        let Some((step, on_failure)) = next else {
            if run.state != State::Succeeded {
                run.set_state(State::Stopped(StopReason::Interrupted), now);
            }
            return;
        };
        let stop = match run.latest(&step).map(|attempt| (attempt.is_lost(), attempt.failure().cloned())) {
            Some((true, _)) => StopReason::Unknown { step, offline: false },
            Some((_, Some(_))) if on_failure == OnFailure::Continue && run.state == State::Succeeded => {
                run.skipped_steps.insert(step, SkipCause::Tolerated);
                continue;
            }
            Some((_, Some(outcome))) => StopReason::Failed { step, outcome },
            Some((false, None)) | None => StopReason::Interrupted,
        };
        return run.set_state(State::Stopped(stop), now);
    }
}
