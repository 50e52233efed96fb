//! Decides what the run at the head of a node's queue does next. This is the only place where a
//! step is ordered or a run succeeds.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use lastrites_protocol::scheduler::{self, Next, Schedule};
use lastrites_protocol::{AttemptId, BootId, JournalId};

use super::attempt::Site;
use super::run::{Kind, PassedOver, State, Waiting};
use super::{Attempt, ControllerId, Facts, IdentityStatus, NodeRuntime, Run, Scene, StopReason, restore};
use crate::Time;
use crate::runbook::{IfUnreachable, Side, Step};

/// The least that a node with a link, or with a step under way, is given to answer.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(5);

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
pub(super) fn queue(runtime: &mut NodeRuntime, cue: &Cue, &Scene { facts, now }: &Scene<'_>) -> Option<AttemptId> {
    let connected = runtime.link.is_some();
    let excused_until = runtime.excused_until(facts).map(|until| runtime.offset.time(until));
    // Only the controller that has the link knows whether it has been listening.
    let may_give_up = runtime.link.as_ref().is_none_or(|link| *cue == Cue::Ready(link.controller.clone()));
    let mut order: Vec<usize> = (0..runtime.runs.len()).filter(|index| runtime.runs[*index].is_active()).collect();
    // One that was let past keeps the lead once it has begun.
    order.sort_by_key(|index| (!runtime.runs[*index].pass.begun, runtime.runs[*index].pass.turn));

    let (mut started, mut at_head) = (None, true);
    for index in order {
        // A run that gave up on a step may have left it running.
        let busy = |run: &Run| run.in_flight().any(|attempt| connected || !attempt.is_on_node());
        let others_busy = runtime.runs.iter().enumerate().any(|(other, run)| other != index && busy(run));
        let NodeRuntime { boot, journal, runs, reconnect_by, checks_syntax, disputed, restored, .. } = runtime;
        let run = &mut runs[index];
        if !at_head {
            // It may have been let past an earlier run, which has since got going.
            let state =
                if run.pass.cancelled { State::Stopped(StopReason::Cancelled) } else { State::Active(Waiting::Turn) };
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
            is_expected: reconnect_by.is_some(),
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
            return Break(State::Stopped(StopReason::Cancelled));
        }
        if self.disputed {
            return Break(State::Stopped(StopReason::Disputed { candidate: self.facts.identity.candidate() }));
        }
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
            return Break(State::Stopped(StopReason::Cancelled));
        }
        if attempt.assume_at.is_some() {
            return Break(State::Active(Waiting::Step));
        }
        self.wait_out(ANSWER_TIME)?;
        if !self.may_repeat(&attempt) {
            return Break(State::Stopped(StopReason::Unknown { step: attempt.id.step, absent: true }));
        }
        self.go_without_node()?;
        self.run.passed_over.insert(attempt.id.step, PassedOver::Unreachable);
        Continue(())
    }

    fn may_repeat(&self, attempt: &Attempt) -> bool {
        let name = &attempt.id.step;
        let repeats = self.run.attempts_of(name).filter(|a| a.is_lost() && a.pass == self.run.pass.number).count();
        let repeatable = self.run.definition.outline.step(name).is_some_and(|step| step.repeatable);
        self.run.pass.may_repeat.contains(&attempt.id) || scheduler::repeats_automatically(repeatable, repeats)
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

    /// The step to run now, as the scheduler chooses it.
    fn next_step(&mut self) -> Gate<Step> {
        let due: Vec<_> = self.run.due().cloned().collect();
        let steps: Vec<_> = due.iter().map(Step::for_scheduler).collect();
        let Schedule { dropped, tolerated, next } = scheduler::schedule(&steps, &self.run.ended_attempts());
        // A controller step that this pass leaves for later is still in the runbook.
        let dropped = dropped.into_iter().filter(|step| self.run.definition.outline.step(step).is_none());
        self.run.passed_over.extend(dropped.map(|step| (step, PassedOver::Dropped)));
        if !matches!(next, Next::Unknown(_)) {
            self.distrust_old_progress()?;
        }
        self.run.passed_over.extend(tolerated.into_iter().map(|step| (step, PassedOver::Tolerated)));
        match next {
            Next::Unknown(step) => Break(State::Stopped(StopReason::Unknown { step, absent: false })),
            Next::Failed(step, outcome) => Break(State::Stopped(StopReason::Failed { step, outcome })),
            Next::Done => Break(self.conclusion()),
            Next::Start { index, delay } => match self.run.latest(&due[index].name).and_then(|last| last.ended_at) {
                // The attempt ended in the future if the clock was set back while no controller ran.
                Some(ended_at) if (ended_at..ended_at + delay).contains(&self.now) => {
                    Break(State::Active(Waiting::Retry(ended_at + delay)))
                }
                _ => Continue(due[index].clone()),
            },
        }
    }

    fn conclusion(&self) -> State {
        if self.run.remaining().next().is_some() {
            return State::Stopped(StopReason::ShutDown);
        }
        let Kind::Rehearsal { obstacle } = &self.run.kind else { return State::Succeeded };
        let failed = self.run.latest_attempts().find_map(|attempt| {
            Some(StopReason::Failed { step: attempt.id.step.clone(), outcome: attempt.failure()?.clone() })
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
        let unplaced = matches!(self.run.kind, Kind::Teardown { .. }) && !self.run.has_slot;
        self.run.definition.outline.max_parallel.filter(|_| unplaced && !self.run.pass.shutting_down)
    }

    fn heed_broken_place(&self) -> Gate {
        match self.place_limit().and(self.facts.slots.broken.clone()) {
            Some(holder) => Break(State::Stopped(StopReason::Blocked(holder))),
            None => Continue(()),
        }
    }

    /// True if the run had been waiting for it, so that what it knew of the node is old.
    fn take_place(&mut self) -> Gate<bool> {
        let Some(limit) = self.place_limit() else { return Continue(false) };
        if self.facts.slots.held >= limit {
            return Break(State::Active(Waiting::Place));
        }
        self.run.has_slot = true;
        let waited = self.run.wants_slot() && *self.cue != Cue::NodeSpoke;
        self.run.pass.reached &= !waited;
        Continue(waited)
    }

    /// With a claimant about, even the controller's steps need the incumbent to show that it is
    /// still the host which they would act on.
    fn needs_node(&self) -> bool {
        self.run.remaining_on_node().next().is_some() || self.candidate().is_some()
    }

    fn candidate(&self) -> Option<StopReason> {
        self.facts.identity.candidate().map(|candidate| StopReason::Contested { candidate })
    }

    fn await_node(&mut self) -> Gate {
        if self.connected {
            self.wait_out(ANSWER_TIME)?;
        } else if self.candidate().is_none() || self.run.pass.begun {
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
        if let Some(stop) = self.candidate() {
            return Break(State::Stopped(stop));
        }
        if self.run.pass.if_unreachable == IfUnreachable::Fail {
            return Break(State::Stopped(StopReason::Unreachable));
        }
        if let IdentityStatus::PossiblyRejoined { other } = &self.facts.identity {
            return Break(State::Stopped(StopReason::PossiblyRejoined { other: other.clone() }));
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
