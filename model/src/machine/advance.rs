//! Decides what the run at the head of a node's queue does next. This is the only code that dispatches a step
//! or marks a run as succeeded.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use lastrites_protocol::scheduler::{self, Next, Schedule};
use lastrites_protocol::{AttemptId, BootId, JournalId};

use super::attempt::Executor;
use super::run::{Kind, Pass, SkipCause, State, Waiting};
use super::{Attempt, Context, ControllerId, Facts, IdentityStatus, NodeRuntime, Run, StopReason, restore};
use crate::Time;
use crate::runbook::{IfUnreachable, Side, Step};

/// The minimum time to wait for a node that is connected or has an attempt in flight.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What caused the transition. Only the executor that caused a transition can start an attempt from it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    NodeMessage,
    ControllerReady(ControllerId),
    Other,
}

/// `Break` contains the run's state until the next event. `Continue` proceeds to the next check.
type Decision<T = ()> = ControlFlow<State, T>;

/// Advances the queue as far as possible, and returns the attempt to start, if any.
pub(super) fn queue(
    runtime: &mut NodeRuntime,
    trigger: &Trigger,
    &Context { facts, now }: &Context<'_>,
) -> Option<AttemptId> {
    let connected = runtime.link.is_some();
    let reconnect_period_until = runtime.reconnect_period_until(facts).map(|until| runtime.offset.time(until));
    // Only the controller that has the link knows whether it has been listening.
    let may_give_up =
        runtime.link.as_ref().is_none_or(|link| *trigger == Trigger::ControllerReady(link.controller.clone()));
    let mut queue: Vec<usize> = (0..runtime.runs.len()).filter(|index| runtime.runs[*index].is_active()).collect();
    // A run that overtook an earlier run stays first once it has dispatched a step.
    queue.sort_by_key(|index| (!runtime.runs[*index].pass.has_dispatched, runtime.runs[*index].pass.queue_position));

    let (mut started, mut at_head) = (None, true);
    for index in queue {
        // A run that has stopped may have left a step running.
        let busy = |run: &Run| run.in_flight().any(|attempt| connected || !attempt.is_on_node());
        let others_busy = runtime.runs.iter().enumerate().any(|(other, run)| other != index && busy(run));
        let NodeRuntime { boot, journal, runs, reconnect_by, checks_syntax, disputed, restored, .. } = runtime;
        let run = &mut runs[index];
        if !at_head {
            // This run may have been at the head until now, if it overtook an earlier run that can now proceed.
            let state = if run.pass.cancelled {
                State::Stopped(StopReason::Cancelled)
            } else {
                State::Active(Waiting::EarlierRun)
            };
            (run.pass.deadline, run.pass.node_responded) = (None, false);
            run.set_state(state, now);
            continue;
        }
        let (boot, journal) = (boot.as_ref(), journal.as_ref());
        let mut head = QueueHead {
            run,
            trigger,
            facts,
            now,
            connected,
            others_busy,
            boot,
            journal,
            is_reconnecting: reconnect_by.is_some(),
            reconnect_period_until,
            may_give_up,
            checks_syntax: *checks_syntax,
            disputed: *disputed,
            restored,
            started: &mut started,
        };
        let state = head.decide();
        run.set_state(state, now);
        // A run that has dispatched nothing and waits for an offline node does not block later runs.
        at_head =
            !run.is_active() || (run.state == State::Active(Waiting::Node) && !connected && !run.pass.has_dispatched);
    }
    started
}

/// The run at the head of the queue, and everything that decides its next state.
struct QueueHead<'a> {
    run: &'a mut Run,
    trigger: &'a Trigger,
    facts: &'a Facts,
    now: Time,
    connected: bool,
    /// Another run has an attempt in flight that this run must wait for.
    others_busy: bool,
    boot: Option<&'a BootId>,
    journal: Option<&'a JournalId>,
    /// A controller outage ended the link, and the node has not yet had time to reconnect.
    is_reconnecting: bool,
    reconnect_period_until: Option<Time>,
    may_give_up: bool,
    checks_syntax: bool,
    disputed: bool,
    restored: &'a mut bool,
    started: &'a mut Option<AttemptId>,
}

impl QueueHead<'_> {
    fn decide(&mut self) -> State {
        if *self.trigger == Trigger::NodeMessage {
            self.run.pass.node_responded = true;
            self.run.pass.deadline = None;
            if !self.run.pass.has_dispatched {
                self.run.skipped_steps.retain(|_, why| *why != SkipCause::Unreachable);
            }
            // The host is not gone after all.
            self.run.pass.cancelled |= self.run.pass.host_is_gone;
            self.run.skipped_steps.retain(|_, why| *why != SkipCause::Missed);
        }
        loop {
            if let Break(state) = self.evaluate() {
                return state;
            }
        }
    }

    /// Checks each condition for starting a step, in order. `Continue` means that the run has changed, for
    /// example because steps were skipped, and must be evaluated again.
    fn evaluate(&mut self) -> Decision {
        self.await_attempts()?;
        if self.run.pass.cancelled && (self.run.remaining().next().is_some() || self.awaits_return()) {
            return Break(State::Stopped(StopReason::Cancelled));
        }
        if self.disputed {
            return Break(State::Stopped(StopReason::Disputed { candidate: self.facts.identity.candidate() }));
        }
        if self.awaits_return() {
            return self.await_node();
        }
        if self.run.pass.host_is_gone && !self.connected {
            self.await_reconnect()?;
        }
        let step = self.next_step()?;
        if self.others_busy {
            return Break(State::Active(Waiting::EarlierRun));
        }
        self.check_blocked()?;
        if self.needs_node() && !(self.connected && self.run.pass.node_responded) {
            return self.await_node();
        }
        if self.connected && self.checks_syntax && self.run.needs_syntax_check() {
            return Break(State::Active(Waiting::Syntax));
        }
        if self.check_restored_state()? || self.acquire_slot()? {
            return Continue(());
        }
        match (step.on, self.trigger, self.journal) {
            (Side::Node, Trigger::NodeMessage, Some(journal)) => self.dispatch(&step, Executor::Node(journal.clone())),
            (Side::Node, ..) => self.await_node(),
            (Side::Controller, Trigger::ControllerReady(controller), _) => {
                self.dispatch(&step, Executor::Controller(controller.clone()))
            }
            (Side::Controller, ..) => Break(State::Active(Waiting::Controller)),
        }
    }

    fn await_attempts(&mut self) -> Decision {
        if self.run.in_flight().any(|attempt| self.connected || !attempt.is_on_node()) {
            return Break(State::Active(Waiting::Step));
        }
        // Any attempt that is still in flight is on an offline node.
        let awaited =
            |attempt: &&Attempt| attempt.in_flight() && !self.run.skipped_steps.contains_key(&attempt.id.step);
        let Some(attempt) = self.run.latest_attempts().find(awaited).cloned() else { return Continue(()) };
        if self.run.pass.cancelled {
            return Break(State::Stopped(StopReason::Cancelled));
        }
        if attempt.assume_at.is_some() {
            return Break(State::Active(Waiting::Step));
        }
        self.await_deadline(RESPONSE_TIMEOUT)?;
        if !self.run.may_repeat(&attempt) {
            return Break(State::Stopped(StopReason::Unknown { step: attempt.id.step, offline: true }));
        }
        self.proceed_without_node()?;
        self.run.skipped_steps.insert(attempt.id.step, SkipCause::Unreachable);
        Continue(())
    }

    fn check_stale_progress(&mut self) -> Decision {
        // A node that is reconnecting after a controller outage is treated as connected, in its last known
        // boot.
        if !self.connected && !self.is_reconnecting {
            return Continue(());
        }
        if self.run.pass.resume {
            self.run.confirm_progress(self.boot, self.now);
            self.run.pass.resume = !self.connected;
        }
        self.run.stale_reason(self.boot, self.now).map_or(Continue(()), |stop| Break(State::Stopped(stop)))
    }

    /// The step to run now, as the scheduler chooses it.
    fn next_step(&mut self) -> Decision<Step> {
        let to_run: Vec<_> = self.run.steps_to_run().cloned().collect();
        let steps: Vec<_> = to_run.iter().map(Step::for_scheduler).collect();
        let Schedule { dropped, tolerated, next } = scheduler::schedule(&steps, &self.run.ended_attempts());
        self.run.skipped_steps.extend(dropped.into_iter().map(|step| (step, SkipCause::Dropped)));
        if !matches!(next, Next::Unknown(_)) {
            self.check_stale_progress()?;
        }
        self.run.skipped_steps.extend(tolerated.into_iter().map(|step| (step, SkipCause::Tolerated)));
        match next {
            Next::Unknown(step) => Break(State::Stopped(StopReason::Unknown { step, offline: false })),
            Next::Failed(step, outcome) => Break(State::Stopped(StopReason::Failed { step, outcome })),
            Next::Done => Break(self.final_state()),
            Next::Start { index, delay } => match self.run.latest(&to_run[index].name).and_then(|last| last.ended_at) {
                // The attempt ended in the future if the clock was set back while no controller ran.
                Some(ended_at) if (ended_at..ended_at + delay).contains(&self.now) => {
                    Break(State::Active(Waiting::Retry(ended_at + delay)))
                }
                _ => Continue(to_run[index].clone()),
            },
        }
    }

    fn final_state(&self) -> State {
        if self.run.remaining().next().is_some() {
            return State::Stopped(StopReason::ShutDown);
        }
        let has_missed = self.run.skipped_steps.values().any(|why| *why == SkipCause::Missed);
        if has_missed && self.run.pass.if_unreachable == IfUnreachable::Fail {
            return State::Stopped(StopReason::Missed);
        }
        let Kind::Rehearsal { obstacle } = &self.run.kind else { return State::Succeeded };
        let failed = self.run.latest_attempts().find_map(|attempt| {
            Some(StopReason::Failed { step: attempt.id.step.clone(), outcome: attempt.failure()?.clone() })
        });
        obstacle.clone().or(failed).map_or(State::Succeeded, State::Stopped)
    }

    /// After a restore, a node that does not connect may have been torn down since the backup was taken.
    /// Returns true if the run's controller steps were marked as lost for that reason.
    fn check_restored_state(&mut self) -> Decision<bool> {
        if !*self.restored || !matches!(self.run.kind, Kind::Teardown { .. }) {
            return Continue(false);
        }
        self.await_reconnect()?;
        *self.restored = false;
        restore::mark_controller_steps_lost(self.run, self.now);
        Continue(true)
    }

    /// The runbook's `max_parallel`, if this run still needs a slot.
    fn slot_limit(&self) -> Option<u32> {
        let needs_slot = matches!(self.run.kind, Kind::Teardown { .. }) && !self.run.has_slot;
        let cannot_wait = self.run.pass.shutting_down || self.run.latest_start().is_some_and(|at| at <= self.now);
        self.run.definition.outline.max_parallel.filter(|_| needs_slot && !cannot_wait)
    }

    fn check_blocked(&self) -> Decision {
        match self.slot_limit().and(self.facts.slots.broken.clone()) {
            // Stopping would not save the host. The holder's host is probably removed first, which frees its slot.
            Some(_) if self.run.deadline().is_some() => Break(State::Active(Waiting::Slot)),
            Some(holder) => Break(State::Stopped(StopReason::Blocked(holder))),
            None => Continue(()),
        }
    }

    /// Returns true if the run had to wait for the slot, so that the node must be probed again.
    fn acquire_slot(&mut self) -> Decision<bool> {
        let Some(limit) = self.slot_limit() else { return Continue(false) };
        if self.facts.slots.held >= limit {
            return Break(State::Active(Waiting::Slot));
        }
        self.run.has_slot = true;
        let waited = self.run.wants_slot() && *self.trigger != Trigger::NodeMessage;
        self.run.pass.node_responded &= !waited;
        Continue(waited)
    }

    /// While a candidate claims the instance id, even controller steps need the node to respond. The response
    /// proves that the node is still the host that those steps would act on.
    fn needs_node(&self) -> bool {
        self.run.remaining_on_node().next().is_some() || self.has_candidate().is_some()
    }

    /// A resume starts once the host is back, even if it has only controller steps, or none.
    fn awaits_return(&self) -> bool {
        let Pass { has_dispatched, node_responded, if_unreachable, .. } = self.run.pass;
        let is_back = has_dispatched || (self.connected && node_responded);
        matches!(self.run.kind, Kind::Resume { .. }) && if_unreachable == IfUnreachable::Fail && !is_back
    }

    fn has_candidate(&self) -> Option<StopReason> {
        self.facts.identity.candidate().map(|candidate| StopReason::HasCandidate { candidate })
    }

    fn await_node(&mut self) -> Decision {
        if self.connected {
            self.await_deadline(RESPONSE_TIMEOUT)?;
        } else if self.has_candidate().is_none() || self.run.pass.has_dispatched {
            self.await_deadline(Duration::ZERO)?;
        } else {
            self.await_reconnect()?;
        }
        self.proceed_without_node()
    }

    /// Waits for the node for the pass's `--wait`, or for `at_least` if that is longer.
    fn await_deadline(&mut self, at_least: Duration) -> Decision {
        let wait = Duration::from_millis(self.run.pass.wait_ms).max(at_least);
        let deadline = *self.run.pass.deadline.get_or_insert(self.now + wait);
        self.await_reconnect()?;
        // The controller that has the link may have missed the first probe request, so probe once more.
        if self.connected && self.run.pass.probed_for != Some(deadline) {
            if self.may_give_up && deadline <= self.now + RESPONSE_TIMEOUT {
                self.run.pass.deadline = Some(self.now + RESPONSE_TIMEOUT);
                self.run.pass.probed_for = self.run.pass.deadline;
            }
            return Break(State::Active(Waiting::Node));
        }
        if self.now < deadline || !self.may_give_up { Break(State::Active(Waiting::Node)) } else { Continue(()) }
    }

    /// After a controller outage, wait out the reconnect period even if the caller's `--wait` is shorter.
    fn await_reconnect(&mut self) -> Decision {
        let Some(until) = self.reconnect_period_until.filter(|until| self.now < *until) else { return Continue(()) };
        // A connected node is probed once more after the reconnect period.
        let until = if self.connected { until + RESPONSE_TIMEOUT } else { until };
        self.run.pass.deadline = self.run.pass.deadline.max(Some(until));
        Break(State::Active(Waiting::Node))
    }

    fn proceed_without_node(&mut self) -> Decision {
        if let Some(stop) = self.has_candidate() {
            return Break(State::Stopped(stop));
        }
        if self.run.pass.if_unreachable == IfUnreachable::Fail {
            return Break(State::Stopped(StopReason::Unreachable));
        }
        if let IdentityStatus::PossiblyRejoined { other } = &self.facts.identity {
            return Break(State::Stopped(StopReason::PossiblyRejoined { other: other.clone() }));
        }
        let skipped: Vec<_> = self.run.remaining_on_node().map(|step| (step.clone(), SkipCause::Unreachable)).collect();
        self.run.skipped_steps.extend(skipped);
        Continue(())
    }

    fn dispatch(&mut self, step: &Step, executor: Executor) -> Decision {
        let earlier = self.run.attempts.iter().filter(|attempt| attempt.id.step == step.name);
        let number = earlier.map(|attempt| attempt.id.number).max().unwrap_or(0).saturating_add(1);
        let id = AttemptId { run: self.run.id.clone(), step: step.name.clone(), number };
        let mut attempt = Attempt::new(id.clone(), self.run.pass.number, executor, step.timeout_ms, self.now);
        (attempt.boot, attempt.expect_disconnect) = (self.boot.cloned(), step.expect_disconnect);
        self.run.attempts.push(attempt);
        // The id of a start request that never arrived is reused. Permission to repeat that earlier attempt
        // does not apply to this attempt.
        self.run.pass.may_repeat.retain(|allowed| *allowed != id);
        self.run.pass.has_dispatched = true;
        self.run.pass.resume = false;
        *self.started = Some(id);
        Break(State::Active(Waiting::Step))
    }
}
