//! What is learned of links and attempts. Nothing here starts a step.

use std::time::Duration;

use lastrites_protocol::link::DEAD_AFTER;
use lastrites_protocol::message::{Entry, Report};
use lastrites_protocol::{AttemptId, BootId, Outcome};

use super::attempt::{Phase, Site};
use super::run::{Kind, PassedOver, State};
use super::{Attempt, ControllerId, Facts, Ledger, Link, LinkId, Plan, Run, Stop};
use crate::Time;
use crate::runbook::{OnFailure, Side};

/// How long a node has to come back before its lost link counts as the disconnect that a step
/// expected. An agent that was merely restarted is back by then, with the truth.
const RETURN_GRACE: Duration = Duration::from_secs(3);
/// The least that a node is given to dial again after its controller died. It is above the
/// agent's longest backoff.
pub const REDIAL: Duration = DEAD_AFTER;
/// Bounds on what a node's word can add to its ledger.
const ROUND_LIMIT: u32 = 1 << 30;
const ADOPTION_LIMIT: usize = 1000;

pub(super) fn linked(
    ledger: &mut Ledger,
    id: LinkId,
    controller: ControllerId,
    report: Report,
    plan: Plan,
    facts: &Facts,
) {
    let Report { boot, journal, round, entries, .. } = report;
    let attempts = ledger.runs.iter().flat_map(|run| &run.attempts);
    for attempt in
        attempts.filter(|attempt| attempt.is_on_node() && attempt.is_unresolved()).cloned().collect::<Vec<_>>()
    {
        let entry = entries.iter().find(|entry| entry.attempt == attempt.id);
        // Only in the very boot and journal that the order named does a missing record prove that
        // the order never arrived. Then it is as if it had not been given.
        let same_history = attempt.boot.as_ref() == Some(&boot) && attempt.site == Site::Node(journal.clone());
        if entry.is_none() && attempt.phase == Phase::Ordered && same_history {
            withdraw(ledger, &attempt.id, facts.now);
            continue;
        }
        update(ledger, &attempt.id, facts.now, |attempt| {
            attempt.assume_at = None;
            match entry.map(|entry| &entry.outcome) {
                Some(Some(outcome)) => finish(attempt, outcome.clone(), Some(&boot), facts.now),
                // Its result follows, even if it had been given up on.
                Some(None) if attempt.phase == Phase::Ordered || attempt.is_lost() => {
                    attempt.enter(Phase::Journalled, facts.now);
                }
                Some(None) => {}
                None => finish(attempt, Outcome::Lost, Some(&boot), facts.now),
            }
        });
    }
    catch_up(ledger, round, facts.now);
    adopt(ledger, entries, plan, facts);
    ledger.redial_by = None;
    ledger.link = Some(Link { id, controller, since: facts.now });
    (ledger.boot, ledger.journal) = (Some(boot), Some(journal));
}

/// A store that was restored may have missed a revival.
fn catch_up(ledger: &mut Ledger, round: u32, now: Time) {
    if round <= ledger.round || round > ROUND_LIMIT {
        return;
    }
    match ledger.teardown_mut() {
        Some(run) if run.attempts.is_empty() && run.state != State::Succeeded => run.kind = Kind::Teardown { round },
        Some(run) if run.is_active() || run.has_place => {
            run.cancel_attempts();
            run.set_state(State::Stopped(Stop::Superseded), now);
        }
        _ => {}
    }
    ledger.round = round;
}

/// Takes in steps of this round's teardown that there is no record of ordering.
fn adopt(ledger: &mut Ledger, entries: Vec<Entry>, plan: Plan, facts: &Facts) {
    let round = ledger.round;
    let mut strays = entries;
    strays.retain(|entry| entry.round == Some(round) && ledger.attempt(&entry.attempt).is_none());
    if strays.is_empty() {
        return;
    }
    if ledger.teardown().is_none() {
        // Never under the id that the node gave, which could be another node's run.
        let run = Run::new(facts.fresh_id.clone(), Kind::Teardown { round }, plan, "the node".to_owned(), facts.now);
        ledger.runs.push(run);
    }
    let Some(run) = ledger.teardown_mut() else { return };
    let room = ADOPTION_LIMIT.saturating_sub(run.attempts.iter().filter(|a| a.site == Site::Adopted).count());
    // The newest count most, since a step's last attempt decides.
    for entry in strays.drain(strays.len().saturating_sub(room)..) {
        let ordered_at = facts.now.minus(Duration::from_secs(entry.age_secs));
        let step = run.plan.outline.step(&entry.attempt.step);
        if !run.is_active() {
            run.reason = entry.reason.parse().unwrap_or(run.reason);
        }
        let mut attempt = Attempt {
            pass: run.pass.number,
            site: Site::Adopted,
            phase: Phase::Journalled,
            boot: Some(entry.boot),
            timeout_ms: step.map_or(0, |step| step.timeout_ms),
            expect_disconnect: false,
            cancelled: false,
            assume_at: None,
            ordered_at,
            ended_at: None,
            vouched: None,
            id: entry.attempt,
        };
        if let Some(outcome) = entry.outcome {
            attempt.enter(Phase::Ended(outcome), facts.now);
        }
        run.attempts.push(attempt);
    }
    review(run, facts.now);
}

pub(super) fn started(ledger: &mut Ledger, id: &AttemptId, now: Time) {
    update(ledger, id, now, |attempt| {
        if attempt.is_on_node() && attempt.in_flight() {
            attempt.phase = Phase::Started;
        }
    });
}

pub(super) fn finished(ledger: &mut Ledger, id: &AttemptId, outcome: Outcome, now: Time) {
    let boot = ledger.boot.clone();
    update(ledger, id, now, |attempt| {
        if attempt.is_on_node() && attempt.is_unresolved() {
            finish(attempt, outcome, boot.as_ref(), now);
        }
    });
}

pub(super) fn link_lost(ledger: &mut Ledger, now: Time) {
    lose_link(ledger, |_| now + RETURN_GRACE);
}

pub(super) fn executed(ledger: &mut Ledger, controller: &ControllerId, id: &AttemptId, outcome: Outcome, now: Time) {
    update(ledger, id, now, |attempt| {
        if attempt.site == Site::Controller(controller.clone()) && attempt.is_unresolved() {
            attempt.enter(Phase::Ended(outcome), now);
        }
    });
}

pub(super) fn controller_gone(ledger: &mut Ledger, controller: &ControllerId, now: Time) {
    // While no controller answered, the node could not have come back however well it was.
    let patience = |run: &Run| now + REDIAL.max(Duration::from_millis(run.pass.wait_ms));
    if ledger.link.as_ref().is_none_or(|link| link.controller == *controller) {
        if ledger.link.is_some() {
            ledger.redial_by = Some(now + REDIAL);
        }
        lose_link(ledger, patience);
        for run in ledger.runs.iter_mut().filter(|run| run.is_active()) {
            run.pass.deadline = Some(patience(run));
        }
    }
    for attempt in ledger.runs.iter_mut().flat_map(|run| &mut run.attempts) {
        if attempt.in_flight() && attempt.site == Site::Controller(controller.clone()) {
            attempt.enter(Phase::Ended(Outcome::Lost), now);
        }
    }
}

/// The node's journal will tell of its steps. Nothing can tell of the controller's, so each that was
/// still to come is taken for lost.
pub(super) fn restored(ledger: &mut Ledger, controller: &ControllerId, now: Time) {
    for run in ledger.runs.iter_mut().filter(|run| run.is_open()) {
        let remaining: Vec<_> = run.remaining().cloned().collect();
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && !attempt.is_on_node()) {
            attempt.enter(Phase::Ended(Outcome::Lost), now);
        }
        for step in remaining.iter().filter(|step| step.on == Side::Controller) {
            if run.latest(&step.name).is_some_and(Attempt::is_lost) {
                continue;
            }
            let number = run.latest(&step.name).map_or(0, |attempt| attempt.id.number).saturating_add(1);
            run.attempts.push(Attempt {
                id: AttemptId { run: run.id.clone(), step: step.name.clone(), number },
                pass: run.pass.number,
                site: Site::Controller(controller.clone()),
                phase: Phase::Ended(Outcome::Lost),
                boot: None,
                timeout_ms: step.timeout_ms,
                expect_disconnect: false,
                cancelled: false,
                assume_at: None,
                ordered_at: now,
                ended_at: Some(now),
                vouched: None,
            });
        }
        // Never a step that was not ordered, which somebody might then pass over.
        let lost = remaining.iter().find(|step| step.on == Side::Controller).map(|step| &step.name);
        let step = lost.or(run.in_flight().next().map(|attempt| &attempt.id.step)).cloned();
        if run.is_active() {
            let stop = step.map_or(Stop::Interrupted, |step| Stop::Unknown { step, absent: false });
            run.set_state(State::Stopped(stop), now);
        }
    }
}

/// A run that is going assumes nothing of a step while its node is there to tell.
pub(super) fn drop_assumptions(ledger: &mut Ledger, now: Time) {
    let going = ledger.runs.iter_mut().filter(|run| run.is_active() && ledger.link.is_some());
    for attempt in
        going.flat_map(|run| &mut run.attempts).filter(|attempt| attempt.is_only_assumed(ledger.boot.as_ref()))
    {
        attempt.enter(Phase::Started, now);
    }
}

pub(super) fn time_passed(ledger: &mut Ledger, now: Time) {
    let overdue = |attempt: &&Attempt| attempt.due(ledger.link.as_ref()).is_some_and(|due| due <= now);
    let ids: Vec<_> = ledger.runs.iter().flat_map(Run::in_flight).filter(overdue).map(|a| a.id.clone()).collect();
    for id in ids {
        update(ledger, &id, now, |attempt| attempt.give_up(now));
    }
}

fn lose_link(ledger: &mut Ledger, assume_at: impl Fn(&Run) -> Time) {
    ledger.link = None;
    for run in &mut ledger.runs {
        let at = assume_at(run);
        for attempt in run.attempts.iter_mut().filter(|attempt| attempt.in_flight() && attempt.may_be_assumed()) {
            attempt.assume_at = Some(at);
        }
    }
}

/// Ends a node's attempt on the node's word, given in `boot`.
fn finish(attempt: &mut Attempt, outcome: Outcome, boot: Option<&BootId>, now: Time) {
    // A step that takes its host down is killed by that, with or without time to record it.
    let cut_short = matches!(outcome, Outcome::Lost | Outcome::Signalled(_));
    let took_host_down = cut_short && attempt.may_be_assumed() && attempt.boot.as_ref() != boot;
    attempt.enter(if took_host_down { Phase::Assumed } else { Phase::Ended(outcome) }, now);
}

fn find<'a>(ledger: &'a mut Ledger, id: &AttemptId) -> Option<(usize, &'a mut Run)> {
    ledger.runs.iter_mut().find_map(|run| Some((run.attempts.iter().position(|attempt| attempt.id == *id)?, run)))
}

fn withdraw(ledger: &mut Ledger, id: &AttemptId, now: Time) {
    let Some((index, run)) = find(ledger, id) else { return };
    run.attempts.remove(index);
    review(run, now);
}

fn update(ledger: &mut Ledger, id: &AttemptId, now: Time, change: impl FnOnce(&mut Attempt)) {
    let Some((index, run)) = find(ledger, id) else { return };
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
fn review(run: &mut Run, now: Time) {
    if !matches!(run.state, State::Succeeded | State::Stopped(Stop::Unknown { .. } | Stop::Interrupted)) {
        return;
    }
    loop {
        let next = run.remaining().next().map(|step| (step.name.clone(), step.on_failure));
        let Some((step, on_failure)) = next else {
            if run.state != State::Succeeded {
                run.set_state(State::Stopped(Stop::Interrupted), now);
            }
            return;
        };
        let stop = match run.latest(&step).map(|attempt| (attempt.is_lost(), attempt.failure().cloned())) {
            Some((true, _)) => Stop::Unknown { step, absent: false },
            Some((_, Some(_))) if on_failure == OnFailure::Continue && run.state == State::Succeeded => {
                run.passed_over.insert(step, PassedOver::Tolerated);
                continue;
            }
            Some((_, Some(outcome))) => Stop::Failed { step, outcome },
            Some((false, None)) | None => Stop::Interrupted,
        };
        return run.set_state(State::Stopped(stop), now);
    }
}
