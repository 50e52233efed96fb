//! A run as the API shows it.

use std::time::Duration;

use lastrites_protocol::{NodeId, Outcome, StepName};

use super::attempt::{Phase, Site};
use super::run::{Kind, PassedOver, State, Waiting};
use super::{Attempt, Run};
use crate::api::{self, Code, RunKind, RunState, RunStep, StepState, Wait, WaitKind};
use crate::format_duration;
use crate::runbook::Side;

/// The node that a run or a refusal is about.
#[derive(Debug, Clone, Copy)]
pub struct NodeRef<'a> {
    pub id: &'a NodeId,
    pub name: &'a str,
}

impl Run {
    pub fn kind(&self) -> RunKind {
        match self.kind {
            Kind::Teardown { .. } => RunKind::Teardown,
            Kind::Task { .. } => RunKind::Task,
            Kind::Rehearsal { .. } => RunKind::Rehearsal,
        }
    }

    pub fn state(&self) -> RunState {
        match &self.state {
            State::Active(Waiting::Turn | Waiting::Place) => RunState::Queued,
            State::Active(Waiting::Node | Waiting::Syntax) => RunState::Waiting,
            State::Active(Waiting::Controller | Waiting::Step | Waiting::Retry(_)) => RunState::Running,
            State::Succeeded => RunState::Succeeded,
            State::Stopped(stop) => match stop.code() {
                Code::StepFailed | Code::Blocked => RunState::Failed,
                Code::Cancelled => RunState::Cancelled,
                Code::NodeUnreachable => RunState::Unreachable,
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
        let next = self.due().next().map(|step| &step.name);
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
        }
    }

    fn wait(&self, connected: bool) -> Option<Wait> {
        let State::Active(waiting) = self.state else { return None };
        let (kind, until) = match waiting {
            Waiting::Turn => (WaitKind::EarlierRun, None),
            Waiting::Place => (WaitKind::Slot, None),
            Waiting::Node | Waiting::Syntax => (WaitKind::Node, self.pass.deadline.filter(|_| !connected)),
            Waiting::Retry(at) => (WaitKind::Retry, Some(at)),
            Waiting::Controller | Waiting::Step => return None,
        };
        Some(Wait { kind, until })
    }

    fn waiting_for(&self, connected: bool) -> Option<String> {
        let State::Active(waiting) = self.state else { return None };
        match (waiting, self.pass.deadline) {
            (Waiting::Turn, _) => Some("an earlier run on this node, which `lastrites run list` shows".to_owned()),
            (Waiting::Place, _) => {
                Some(format!("a place under the max_parallel of runbook {}", self.definition.runbook))
            }
            (Waiting::Node, Some(deadline)) if !connected => Some(format!("the node to connect, until {deadline}")),
            (Waiting::Retry(at), _) => Some(format!("the next try, at {at}")),
            (Waiting::Node | Waiting::Syntax | Waiting::Controller | Waiting::Step, _) => None,
        }
    }

    fn step_view(&self, name: &StepName, on: Side) -> RunStep {
        let last = self.latest(name);
        let (state, detail) = self.step_state(last, self.passed_over.get(name).copied());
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
            started_at: last.map(|attempt| attempt.ordered_at),
            ended_at: last.and_then(|attempt| attempt.ended_at),
        }
    }

    fn step_state(&self, last: Option<&Attempt>, passed_over: Option<PassedOver>) -> (StepState, Option<String>) {
        let said = |state, detail: &str| (state, Some(detail.to_owned()));
        let failure = last.and_then(|attempt| Some(describe(attempt.failure()?, attempt.timeout())));
        match (last.map(|attempt| &attempt.phase), passed_over) {
            (Some(Phase::Ended(Outcome::SUCCESS)), _) if last.is_some_and(|attempt| attempt.site == Site::Adopted) => {
                said(StepState::Succeeded, "was done, by the node's own journal")
            }
            (Some(Phase::Ended(Outcome::SUCCESS)), _) => (StepState::Succeeded, None),
            (Some(Phase::Assumed), _) => said(StepState::Assumed, "cut the link as expected, and is assumed done"),
            (_, Some(PassedOver::Asked)) => said(StepState::Skipped, "was skipped on request"),
            (_, Some(PassedOver::Dropped)) => said(StepState::Skipped, "has an unknown outcome, and left the runbook"),
            (_, Some(PassedOver::Unreachable)) => said(StepState::Skipped, "was skipped: the node was out of reach"),
            (_, Some(PassedOver::Tolerated)) if !self.is_rehearsal() => {
                (StepState::Tolerated, failure.map(|failure| format!("{failure}, and may fail")))
            }
            (None, _) => (StepState::Pending, None),
            (Some(Phase::Ended(Outcome::Lost)), _) => said(StepState::Unknown, &Outcome::Lost.to_string()),
            (Some(Phase::Ended(Outcome::Cancelled)), _) => (StepState::Cancelled, failure),
            (Some(Phase::Ended(_)), _) => (StepState::Failed, failure),
            (Some(_), _) if self.is_active() => (StepState::Running, None),
            (Some(_), _) => said(StepState::Unknown, "may have begun, and its result has not come"),
        }
    }
}

fn describe(outcome: &Outcome, timeout: Duration) -> String {
    match outcome {
        Outcome::TimedOut if !timeout.is_zero() => format!("timed out after {}", format_duration(timeout)),
        other => other.to_string(),
    }
}
