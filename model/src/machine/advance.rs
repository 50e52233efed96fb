//! Decides what the run at the head of a node's queue does next. This is the only place where a
//! step is ordered or a run succeeds.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use lastrites_protocol::{AttemptId, BootId, JournalId, REPEAT_LIMIT};

use super::attempt::Site;
use super::run::{Kind, PassedOver, State, Waiting};
use super::{Attempt, ControllerId, Facts, Ledger, Run, Scene, Standing, Stop, restore};
use crate::Time;
use crate::runbook::{IfUnreachable, OnFailure, Side, Step};

/// The least that a node with a link, or with a step under way, is given to answer.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE_CAP: Duration = Duration::from_secs(30);

/// Who caused the transition, and so could carry out an order.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cue {
    NodeSpoke,
    Ready(ControllerId),
    Other,
}

/// `Break` is the run's state until the next event. `Continue` goes on to the next check.
type Gate<T = ()> = ControlFlow<State, T>;

/// Moves the queue as far as it can go, and returns the attempt to start, if any.
pub(super) fn queue(ledger: &mut Ledger, cue: &Cue, &Scene { facts, now }: &Scene<'_>) -> Option<AttemptId> {
    let connected = ledger.link.is_some();
    let excused_until = ledger.excused_until(facts).map(|until| ledger.offset.time(until));
    // Only the controller that has the link knows whether it has been listening.
    let may_give_up = ledger.link.as_ref().is_none_or(|link| *cue == Cue::Ready(link.controller.clone()));
    let mut order: Vec<usize> = (0..ledger.runs.len()).filter(|index| ledger.runs[*index].is_active()).collect();
    // One that was let past keeps the lead once it has begun.
    order.sort_by_key(|index| (!ledger.runs[*index].pass.begun, ledger.runs[*index].pass.turn));

    let (mut started, mut at_head) = (None, true);
    for index in order {
        // A run that gave up on a step may have left it running.
        let busy = |run: &Run| run.in_flight().any(|attempt| connected || !attempt.is_on_node());
        let others_busy = ledger.runs.iter().enumerate().any(|(other, run)| other != index && busy(run));
        let Ledger { boot, journal, runs, redial_by, checks_syntax, disputed, restored, .. } = ledger;
        let run = &mut runs[index];
        if !at_head {
            // It may have been let past an earlier run, which has since got going.
            let state = if run.pass.cancelled { State::Stopped(Stop::Cancelled) } else { State::Active(Waiting::Turn) };
            (run.pass.deadline, run.pass.reached) = (None, false);
            run.set_state(state, now);
            continue;
        }
        let (boot, journal) = (boot.as_ref(), journal.as_ref());
        let mut head = Head {
            run,
            cue,
            facts,
            now,
            connected,
            others_busy,
            boot,
            journal,
            is_expected: redial_by.is_some(),
            excused_until,
            may_give_up,
            checks_syntax: *checks_syntax,
            disputed: *disputed,
            restored,
            started: &mut started,
        };
        let state = head.decide();
        run.set_state(state, now);
        // Waiting for a node that is away, with nothing begun, is no reason to hold up the others.
        at_head = !run.is_active() || (run.state == State::Active(Waiting::Node) && !connected && !run.pass.begun);
    }
    started
}

struct Head<'a> {
    run: &'a mut Run,
    cue: &'a Cue,
    facts: &'a Facts,
    now: Time,
    connected: bool,
    others_busy: bool,
    boot: Option<&'a BootId>,
    journal: Option<&'a JournalId>,
    /// Its link went through a controller's trouble, and it has had no time to dial again.
    is_expected: bool,
    excused_until: Option<Time>,
    may_give_up: bool,
    checks_syntax: bool,
    disputed: bool,
    restored: &'a mut bool,
    started: &'a mut Option<AttemptId>,
}

impl Head<'_> {
    fn decide(&mut self) -> State {
        if *self.cue == Cue::NodeSpoke {
            self.run.pass.reached = true;
            self.run.pass.deadline = None;
            if !self.run.pass.begun {
                self.run.passed_over.retain(|_, why| *why != PassedOver::Unreachable);
            }
        }
        loop {
            if let Break(state) = self.gates() {
                return state;
            }
        }
    }

    /// Each promise in turn. `Continue` means that steps were passed over, so all is looked at anew.
    fn gates(&mut self) -> Gate {
        self.await_attempts()?;
        if self.run.pass.cancelled && self.run.remaining().next().is_some() {
            return Break(State::Stopped(Stop::Cancelled));
        }
        if self.disputed {
            return Break(State::Stopped(Stop::Disputed { claimant: self.facts.standing.claimant() }));
        }
        self.refuse_to_guess()?;
        self.distrust_old_progress()?;
        let step = self.next_step()?;
        if self.others_busy {
            return Break(State::Active(Waiting::Turn));
        }
        self.heed_broken_place()?;
        if self.needs_node() && !(self.connected && self.run.pass.reached) {
            return self.await_node();
        }
        if self.connected && self.checks_syntax && self.run.needs_syntax_check() {
            return Break(State::Active(Waiting::Syntax));
        }
        if self.doubt_backup()? || self.take_place()? {
            return Continue(());
        }
        match (step.on, self.cue, self.journal) {
            (Side::Node, Cue::NodeSpoke, Some(journal)) => self.order(&step, Site::Node(journal.clone())),
            (Side::Node, ..) => self.await_node(),
            (Side::Controller, Cue::Ready(controller), _) => self.order(&step, Site::Controller(controller.clone())),
            (Side::Controller, ..) => Break(State::Active(Waiting::Controller)),
        }
    }

    fn await_attempts(&mut self) -> Gate {
        if self.run.in_flight().any(|attempt| self.connected || !attempt.is_on_node()) {
            return Break(State::Active(Waiting::Step));
        }
        // What is left is on a node that is away.
        let awaited = |attempt: &&Attempt| attempt.in_flight() && !self.run.passed_over.contains_key(&attempt.id.step);
        let Some(attempt) = self.run.latest_attempts().find(awaited).cloned() else { return Continue(()) };
        if self.run.pass.cancelled {
            return Break(State::Stopped(Stop::Cancelled));
        }
        if attempt.assume_at.is_some() {
            return Break(State::Active(Waiting::Step));
        }
        self.wait_out(ANSWER_TIME)?;
        if !self.may_repeat(&attempt) {
            return Break(State::Stopped(Stop::Unknown { step: attempt.id.step, absent: true }));
        }
        self.go_without_node()?;
        self.run.passed_over.insert(attempt.id.step, PassedOver::Unreachable);
        Continue(())
    }

    /// This covers steps that the runbook no longer has: renaming a step must not repeat it.
    fn refuse_to_guess(&mut self) -> Gate {
        let lost = |attempt: &&Attempt| {
            let due = attempt.is_on_node() || !self.run.pass.node_steps_only;
            due && attempt.is_lost() && !self.run.passed_over.contains_key(&attempt.id.step)
        };
        for attempt in self.run.latest_attempts().filter(lost).cloned().collect::<Vec<_>>() {
            if !self.may_repeat(&attempt) {
                return Break(State::Stopped(Stop::Unknown { step: attempt.id.step, absent: false }));
            }
            if self.run.plan.outline.step(&attempt.id.step).is_none() {
                self.run.passed_over.insert(attempt.id.step, PassedOver::Dropped);
            }
        }
        Continue(())
    }

    fn may_repeat(&self, attempt: &Attempt) -> bool {
        let name = &attempt.id.step;
        let repeats = self.run.attempts_of(name).filter(|a| a.is_lost() && a.pass == self.run.pass.number).count();
        let repeatable = self.run.plan.outline.step(name).is_some_and(|step| step.repeatable);
        self.run.pass.may_repeat.contains(&attempt.id) || (repeatable && repeats <= REPEAT_LIMIT)
    }

    fn distrust_old_progress(&mut self) -> Gate {
        // A restart of the controller does not undo what it knew of a node that was connected.
        if !self.connected && !self.is_expected {
            return Continue(());
        }
        if self.run.pass.resume {
            self.run.vouch(self.boot, self.now);
            self.run.pass.resume = !self.connected;
        }
        self.run.distrust(self.boot, self.now).map_or(Continue(()), |stop| Break(State::Stopped(stop)))
    }

    /// The step to run now, with this pass's failures taken into account.
    fn next_step(&mut self) -> Gate<Step> {
        loop {
            let due = |step: &&Step| step.on == Side::Node || !self.run.pass.node_steps_only;
            let Some(step) = self.run.remaining().find(due).cloned() else { return Break(self.conclusion()) };
            let failed_now = |attempt: &&Attempt| attempt.pass == self.run.pass.number && attempt.failure().is_some();
            let Some(last) = self.run.latest(&step.name).filter(failed_now) else { return Continue(step) };
            let failures = self.run.attempts_of(&step.name).filter(failed_now).count();
            match (last.failure(), last.ended_at) {
                (_, Some(ended_at)) if failures <= step.retries as usize => {
                    let at = ended_at + Duration::from_secs(1 << (failures - 1).min(8)).min(RETRY_PAUSE_CAP);
                    // It ended in the future if the clock was set back while no controller ran.
                    let is_pausing = (ended_at..at).contains(&self.now);
                    return if is_pausing { Break(State::Active(Waiting::Retry(at))) } else { Continue(step) };
                }
                (Some(outcome), _) if step.on_failure == OnFailure::Stop => {
                    return Break(State::Stopped(Stop::Failed { step: step.name, outcome: outcome.clone() }));
                }
                _ => self.run.passed_over.insert(step.name, PassedOver::Tolerated),
            };
        }
    }

    fn conclusion(&self) -> State {
        if self.run.remaining().next().is_some() {
            return State::Stopped(Stop::ShutDown);
        }
        let Kind::Rehearsal { obstacle } = &self.run.kind else { return State::Succeeded };
        let failed = self.run.latest_attempts().find_map(|attempt| {
            Some(Stop::Failed { step: attempt.id.step.clone(), outcome: attempt.failure()?.clone() })
        });
        obstacle.clone().or(failed).map_or(State::Succeeded, State::Stopped)
    }

    /// A node that a backup has in service, and that does not dial in, may well have been torn down since.
    /// True if its controller steps have been taken for lost.
    fn doubt_backup(&mut self) -> Gate<bool> {
        if !*self.restored || !matches!(self.run.kind, Kind::Teardown { .. }) {
            return Continue(false);
        }
        self.await_reconnect()?;
        *self.restored = false;
        restore::lose_controller_steps(self.run, &ControllerId::unknown(), self.now);
        Continue(true)
    }

    /// The limit, if this run has yet to get a place under it.
    fn place_limit(&self) -> Option<u32> {
        let unplaced = matches!(self.run.kind, Kind::Teardown { .. }) && !self.run.has_place;
        self.run.plan.outline.max_parallel.filter(|_| unplaced && !self.run.pass.shutting_down)
    }

    fn heed_broken_place(&self) -> Gate {
        match self.place_limit().and(self.facts.places.broken.clone()) {
            Some(holder) => Break(State::Stopped(Stop::Blocked(holder))),
            None => Continue(()),
        }
    }

    /// True if the run had been waiting for it, so that what it knew of the node is old.
    fn take_place(&mut self) -> Gate<bool> {
        let Some(limit) = self.place_limit() else { return Continue(false) };
        if self.facts.places.held >= limit {
            return Break(State::Active(Waiting::Place));
        }
        self.run.has_place = true;
        let waited = self.run.wants_place() && *self.cue != Cue::NodeSpoke;
        self.run.pass.reached &= !waited;
        Continue(waited)
    }

    /// With a claimant about, even the controller's steps need the incumbent to show that it is
    /// still the host which they would act on.
    fn needs_node(&self) -> bool {
        self.run.remaining_on_node().next().is_some() || self.claimant().is_some()
    }

    fn claimant(&self) -> Option<Stop> {
        self.facts.standing.claimant().map(|claimant| Stop::Contested { claimant })
    }

    fn await_node(&mut self) -> Gate {
        if self.connected {
            self.wait_out(ANSWER_TIME)?;
        } else if self.claimant().is_none() || self.run.pass.begun {
            self.wait_out(Duration::ZERO)?;
        } else {
            self.await_reconnect()?;
        }
        self.go_without_node()
    }

    fn wait_out(&mut self, at_least: Duration) -> Gate {
        let wait = Duration::from_millis(self.run.pass.wait_ms).max(at_least);
        let deadline = *self.run.pass.deadline.get_or_insert(self.now + wait);
        self.await_reconnect()?;
        // The first probe was only asked for, perhaps of a controller that did not hear.
        if self.connected && self.run.pass.probed_for != Some(deadline) {
            if self.may_give_up && deadline <= self.now + ANSWER_TIME {
                self.run.pass.deadline = Some(self.now + ANSWER_TIME);
                self.run.pass.probed_for = self.run.pass.deadline;
            }
            return Break(State::Active(Waiting::Node));
        }
        if self.now < deadline || !self.may_give_up { Break(State::Active(Waiting::Node)) } else { Continue(()) }
    }

    /// No caller's haste holds a controller's trouble against the node.
    fn await_reconnect(&mut self) -> Gate {
        let Some(until) = self.excused_until.filter(|until| self.now < *until) else { return Continue(()) };
        // With a link, it is probed once more after that.
        let until = if self.connected { until + ANSWER_TIME } else { until };
        self.run.pass.deadline = self.run.pass.deadline.max(Some(until));
        Break(State::Active(Waiting::Node))
    }

    fn go_without_node(&mut self) -> Gate {
        if let Some(stop) = self.claimant() {
            return Break(State::Stopped(stop));
        }
        if self.run.pass.if_unreachable == IfUnreachable::Fail {
            return Break(State::Stopped(Stop::Unreachable));
        }
        if let Standing::MayBe { other } = &self.facts.standing {
            return Break(State::Stopped(Stop::MayBe { other: other.clone() }));
        }
        let skipped: Vec<_> =
            self.run.remaining_on_node().map(|step| (step.clone(), PassedOver::Unreachable)).collect();
        self.run.passed_over.extend(skipped);
        Continue(())
    }

    fn order(&mut self, step: &Step, site: Site) -> Gate {
        let earlier = self.run.attempts.iter().filter(|attempt| attempt.id.step == step.name);
        let number = earlier.map(|attempt| attempt.id.number).max().unwrap_or(0).saturating_add(1);
        let id = AttemptId { run: self.run.id.clone(), step: step.name.clone(), number };
        let mut attempt = Attempt::new(id.clone(), self.run.pass.number, site, step.timeout_ms, self.now);
        (attempt.boot, attempt.expect_disconnect) = (self.boot.cloned(), step.expect_disconnect);
        self.run.attempts.push(attempt);
        // An order that never arrived gives up its id, and leave to repeat that one is not for this.
        self.run.pass.may_repeat.retain(|allowed| *allowed != id);
        self.run.pass.begun = true;
        self.run.pass.resume = false;
        *self.started = Some(id);
        Break(State::Active(Waiting::Step))
    }
}
