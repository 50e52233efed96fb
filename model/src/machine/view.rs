//! Converts a run's stored state to the API's [`api::Run`].

use std::time::Duration;

use lastrites_protocol::{Outcome, StepName};

use super::attempt::{Executor, Phase};
use super::run::{Kind, SkipCause, State, Waiting};
use super::{Attempt, Run};
use crate::api::{self, Code, NodeRef, RunKind, RunState, RunStep, StepState, Wait, WaitKind};
use crate::runbook::Side;
use crate::{Time, format_duration};

/// One attempt, for people.
#[derive(Debug, Clone)]
pub struct AttemptView {
    pub step: StepName,
    pub number: u32,
    pub state: StepState,
    pub detail: Option<String>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

impl Run {
    pub fn kind(&self) -> RunKind {
        match self.kind {
            Kind::Teardown { .. } => RunKind::Teardown,
            Kind::Task { .. } => RunKind::Task,
            Kind::Rehearsal { .. } => RunKind::Rehearsal,
            Kind::Drain { .. } => RunKind::Drain,
            Kind::Resume { .. } => RunKind::Resume,
            Kind::ReadinessCheck => RunKind::ReadinessCheck,
        }
    }

    pub fn state(&self) -> RunState {
        match &self.state {
            State::Active(Waiting::EarlierRun | Waiting::Slot) => RunState::Queued,
            State::Active(Waiting::Node | Waiting::Syntax) => RunState::Waiting,
            State::Active(Waiting::Controller | Waiting::Step | Waiting::Retry(_)) => RunState::Running,
            State::Succeeded => RunState::Succeeded,
            State::Stopped(stop) => match stop.code() {
                Code::StepFailed | Code::Blocked => RunState::Failed,
                Code::Cancelled => RunState::Cancelled,
                Code::NodeUnreachable => RunState::Unreachable,
                Code::Missed => RunState::Missed,
                Code::Interrupted => RunState::Interrupted,
                _ => RunState::Unknown,
            },
        }
    }

    pub fn view(&self, node: NodeRef<'_>, connected: bool) -> api::Run {
        let error = match &self.state {
            State::Stopped(stop) => Some(stop.explain(node, Some(self))),
            State::Active(_) | State::Succeeded => None,
        };
        let next = self.steps_to_run().next().map(|step| &step.name);
        let planned = self.definition.outline.steps.iter().map(|step| RunStep {
            waiting: self.wait(connected).filter(|_| next == Some(&step.name)),
            ..self.step_view(&step.name, step.on)
        });
        let dropped = self.latest_attempts().filter(|attempt| self.definition.outline.step(&attempt.id.step).is_none());
        let side = |attempt: &Attempt| if attempt.is_on_node() { Side::Node } else { Side::Controller };
        api::Run {
            id: self.id.clone(),
            kind: self.kind(),
            key: self.key().cloned(),
            node_id: node.id.clone(),
            node_name: node.name.to_owned(),
            runbook: self.definition.runbook.clone(),
            runbook_version: self.definition.version,
            reason: self.reason,
            state: self.state(),
            exit_code: error.as_ref().map(|error| error.exit_code).or((self.state == State::Succeeded).then_some(0)),
            waiting_for: self.waiting_for(connected),
            error,
            steps: dropped.map(|attempt| self.step_view(&attempt.id.step, side(attempt))).chain(planned).collect(),
            requested_by: self.requested_by.clone(),
            created_at: self.created_at,
            ended_at: self.ended_at,
            url: None,
        }
    }

    /// Every attempt, oldest first. [`Self::view`] has only each step's last.
    pub fn attempt_views(&self) -> Vec<AttemptView> {
        let view = |attempt: &Attempt| {
            let (state, detail) = self.step_state(Some(attempt), None);
            let (started_at, ended_at) = (attempt.dispatched_at, attempt.ended_at);
            AttemptView {
                step: attempt.id.step.clone(),
                number: attempt.id.number,
                state,
                detail,
                started_at,
                ended_at,
            }
        };
        self.attempts.iter().map(view).collect()
    }

    /// What the next step is waiting for, for programs.
    fn wait(&self, connected: bool) -> Option<Wait> {
        let State::Active(waiting) = self.state else { return None };
        let (kind, until) = match waiting {
            Waiting::EarlierRun => (WaitKind::EarlierRun, None),
            Waiting::Slot => (WaitKind::Slot, self.latest_start()),
            Waiting::Node | Waiting::Syntax => (WaitKind::Node, self.pass.deadline.filter(|_| !connected)),
            Waiting::Retry(at) => (WaitKind::Retry, Some(at)),
            Waiting::Controller | Waiting::Step => return None,
        };
        Some(Wait { kind, until })
    }

    /// What the run is waiting for, for people. The text follows "waiting for".
    fn waiting_for(&self, connected: bool) -> Option<String> {
        let State::Active(waiting) = self.state else { return None };
        match (waiting, self.pass.deadline) {
            (Waiting::EarlierRun, _) => {
                Some("an earlier run on this node, which `lastrites run list` shows".to_owned())
            }
            (Waiting::Slot, _) => Some(format!("a slot under the max_parallel of runbook {}", self.definition.runbook)),
            (Waiting::Node, Some(deadline)) if !connected => Some(format!("the node to connect, until {deadline}")),
            (Waiting::Retry(at), _) => Some(format!("the next attempt, at {at}")),
            (Waiting::Node | Waiting::Syntax | Waiting::Controller | Waiting::Step, _) => None,
        }
    }

    fn step_view(&self, name: &StepName, on: Side) -> RunStep {
        let last = self.latest(name);
        let (state, detail) = self.step_state(last, self.skipped_steps.get(name).copied());
        RunStep {
            name: name.clone(),
            on,
            state,
            detail,
            waiting: None,
            attempts: self.attempts_of(name).count().try_into().unwrap_or(u32::MAX),
            exit_status: last.and_then(|attempt| match attempt.phase {
                Phase::Ended(Outcome::Exited(status)) => Some(status),
                _ => None,
            }),
            started_at: last.map(|attempt| attempt.dispatched_at),
            ended_at: last.and_then(|attempt| attempt.ended_at),
        }
    }

    /// The step's state, and a description that follows the step's name in a sentence.
    fn step_state(&self, last: Option<&Attempt>, skipped_steps: Option<SkipCause>) -> (StepState, Option<String>) {
        let with_detail = |state, detail: &str| (state, Some(detail.to_owned()));
        let failure = last.and_then(|attempt| Some(describe(attempt.failure()?, attempt.timeout())));
        match (last.map(|attempt| &attempt.phase), skipped_steps) {
            (Some(Phase::Ended(Outcome::SUCCESS)), _)
                if last.is_some_and(|attempt| attempt.executor == Executor::Imported) =>
            {
                with_detail(StepState::Succeeded, "succeeded, according to the node's journal")
            }
            (Some(Phase::Ended(Outcome::SUCCESS)), _) => (StepState::Succeeded, None),
            (Some(Phase::Assumed), _) => {
                with_detail(StepState::Assumed, "disconnected the node as expected, and is assumed done")
            }
            (_, Some(SkipCause::Requested)) => with_detail(StepState::Skipped, "was skipped on request"),
            (_, Some(SkipCause::Missed)) => {
                let before = failure.map(|failure| format!("{failure}, and ")).unwrap_or_default();
                (StepState::Missed, Some(format!("{before}was missed: the host no longer exists")))
            }
            (_, Some(SkipCause::Dropped)) => {
                with_detail(StepState::Skipped, "has an unknown outcome, and is no longer in the runbook")
            }
            (_, Some(SkipCause::Unreachable)) => {
                with_detail(StepState::Skipped, "was skipped: the node was unreachable")
            }
            (_, Some(SkipCause::Tolerated)) if !self.is_rehearsal() => {
                (StepState::Tolerated, failure.map(|failure| format!("{failure}, and is allowed to fail")))
            }
            (None, _) => (StepState::Pending, None),
            (Some(Phase::Ended(Outcome::Lost)), _) => with_detail(StepState::Unknown, &Outcome::Lost.to_string()),
            (Some(Phase::Ended(Outcome::Cancelled)), _) => (StepState::Cancelled, failure),
            (Some(Phase::Ended(_)), _) => (StepState::Failed, failure),
            (Some(_), _) if self.is_active() => (StepState::Running, None),
            (Some(_), _) => with_detail(StepState::Unknown, "may have started, and its result has not arrived"),
        }
    }
}

fn describe(outcome: &Outcome, timeout: Duration) -> String {
    match outcome {
        Outcome::TimedOut if !timeout.is_zero() => format!("timed out after {}", format_duration(timeout)),
        other => other.to_string(),
    }
}
