//! What is learned of attempts. Nothing here starts a step.

use lastrites_protocol::message::Report;
use lastrites_protocol::{AttemptId, BootId, Outcome, StepName};

use super::attempt::{Phase, Site};
use super::run::{PassedOver, State};
use super::{Attempt, ControllerId, NodeRuntime, PassId, Run, Scene, StopReason};
use crate::Time;
use crate::runbook::OnFailure;

/// Holds each attempt whose result is missing against the journal of a node that has just connected.
pub(super) fn reported(runtime: &mut NodeRuntime, Report { boot, journal, entries, .. }: &Report, now: Time) {
    let attempts = runtime.runs.iter().flat_map(|run| &run.attempts);
    for attempt in
        attempts.filter(|attempt| attempt.is_on_node() && attempt.is_unresolved()).cloned().collect::<Vec<_>>()
    {
        let entry = entries.iter().find(|entry| entry.attempt == attempt.id);
        // Only in the very boot and journal that the order named does a missing record prove that
        // the order never arrived. Then it is as if it had not been given.
        let same_history = attempt.boot.as_ref() == Some(boot) && attempt.site == Site::Node(journal.clone());
        if entry.is_none() && attempt.phase == Phase::Ordered && same_history {
            withdraw(runtime, &attempt.id, now);
            continue;
        }
        update(runtime, &attempt.id, now, |attempt| {
            attempt.assume_at = None;
            // In the same boot, it has not gone down after all.
            attempt.going_down &= attempt.boot.as_ref() != Some(boot);
            match entry.map(|entry| &entry.outcome) {
                Some(Some(outcome)) => finish(attempt, outcome.clone(), Some(boot), now),
                // Its result follows, even if it had been given up on.
                Some(None) if attempt.phase == Phase::Ordered || attempt.is_lost() => {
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

/// An error in a step that must succeed stops the pass before it has begun.
pub(super) fn syntax_checked(runtime: &mut NodeRuntime, pass: &PassId, errors: Vec<(StepName, String)>, now: Time) {
    let is_asking = |run: &&mut Run| run.is_active() && run.pass_id() == *pass && run.needs_syntax_check();
    let Some(run) = runtime.runs.iter_mut().find(is_asking) else { return };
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
        if attempt.site == Site::Controller(controller.clone()) && attempt.is_unresolved() {
            attempt.enter(Phase::Ended(outcome), now);
        }
    });
}

/// A run that is going assumes nothing of a step while its node is there to tell.
pub(super) fn drop_assumptions(runtime: &mut NodeRuntime, now: Time) {
    let going = runtime.runs.iter_mut().filter(|run| run.is_active() && runtime.link.is_some());
    for attempt in
        going.flat_map(|run| &mut run.attempts).filter(|attempt| attempt.is_only_assumed(runtime.boot.as_ref()))
    {
        attempt.enter(Phase::Started, now);
    }
}

pub(super) fn time_passed(runtime: &mut NodeRuntime, Scene { facts, now }: &Scene<'_>) {
    let overdue = |attempt: &&Attempt| runtime.due_of(attempt, facts).is_some_and(|due| due <= *now);
    let ids: Vec<_> = runtime.runs.iter().flat_map(Run::in_flight).filter(overdue).map(|a| a.id.clone()).collect();
    for id in ids {
        update(runtime, &id, *now, |attempt| attempt.give_up(*now));
    }
}

/// Ends a node's attempt on the node's word, given in `boot`.
fn finish(attempt: &mut Attempt, outcome: Outcome, boot: Option<&BootId>, now: Time) {
    // A step that takes its host down is killed by that, with or without time to record it.
    let cut_short = matches!(outcome, Outcome::Lost | Outcome::Signalled(_));
    let had_evidence = attempt.may_be_assumed() && (attempt.going_down || attempt.phase == Phase::Assumed);
    let took_host_down = cut_short && had_evidence && attempt.boot.as_ref() != boot;
    attempt.enter(if took_host_down { Phase::Assumed } else { Phase::Ended(outcome) }, now);
}

fn find<'a>(runtime: &'a mut NodeRuntime, id: &AttemptId) -> Option<(usize, &'a mut Run)> {
    runtime.runs.iter_mut().find_map(|run| Some((run.attempts.iter().position(|attempt| attempt.id == *id)?, run)))
}

fn withdraw(runtime: &mut NodeRuntime, id: &AttemptId, now: Time) {
    let Some((index, run)) = find(runtime, id) else { return };
    run.attempts.remove(index);
    review(run, now);
}

pub(super) fn update(runtime: &mut NodeRuntime, id: &AttemptId, now: Time, change: impl FnOnce(&mut Attempt)) {
    let Some((index, run)) = find(runtime, id) else { return };
    let attempt = &mut run.attempts[index];
    let before = attempt.phase.clone();
    change(attempt);
    if attempt.in_flight() || attempt.phase == before {
        return;
    }
    // Whoever asked last has not seen this end, so a failure must stop their pass, and not be taken
    // for the one that they asked to go on from. A cancel they knew of.
    if !attempt.cancelled {
        attempt.pass = run.pass.number;
    }
    review(run, now);
}

/// Corrects what a run that is over says of itself, after late news. It may lose its success here
/// but never gain one, which takes a caller and all the checks of a pass.
pub(super) fn review(run: &mut Run, now: Time) {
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
            Some((true, _)) => StopReason::Unknown { step, absent: false },
            Some((_, Some(_))) if on_failure == OnFailure::Continue && run.state == State::Succeeded => {
                run.passed_over.insert(step, PassedOver::Tolerated);
                continue;
            }
            Some((_, Some(outcome))) => StopReason::Failed { step, outcome },
            Some((false, None)) | None => StopReason::Interrupted,
        };
        return run.set_state(State::Stopped(stop), now);
    }
}
