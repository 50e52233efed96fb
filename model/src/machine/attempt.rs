//! An attempt: one start of one step, from its dispatch to its result.

use std::time::Duration;

use lastrites_protocol::message::StartRequest;
use lastrites_protocol::{AttemptId, BootId, JournalId, Outcome, StepContext};
use serde::{Deserialize, Serialize};

use super::run::Kind;
use super::{ControllerId, Link, Run};
use crate::Time;

/// How long after an attempt's timeout a connected node may take to report the result. The node enforces the
/// timeout itself, so this only catches a supervisor that hangs.
const RESULT_GRACE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub(super) id: AttemptId,
    /// The number of the pass in which the result became known.
    pub(super) pass: u32,
    #[serde(rename = "site")]
    pub(super) executor: Executor,
    pub(super) phase: Phase,
    /// The node's boot when the attempt was dispatched.
    pub(super) boot: Option<BootId>,
    pub(super) timeout_ms: u64,
    pub(super) expect_disconnect: bool,
    pub(super) cancelled: bool,
    /// The node reported on its last link that its system is shutting down while this attempt runs.
    #[serde(default)]
    pub(super) going_down: bool,
    /// When `going_down` starts to count as success, unless the node has reconnected by then.
    pub(super) assume_at: Option<Time>,
    #[serde(rename = "ordered_at")]
    pub(super) dispatched_at: Time,
    pub(super) ended_at: Option<Time>,
    /// An operator has confirmed that the result is still valid.
    #[serde(rename = "vouched")]
    pub(super) confirmation: Option<Confirmation>,
}

/// Where an attempt runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Executor {
    Node(JournalId),
    /// On the node. The attempt was found in the node's journal, and the store has no record of dispatching it.
    #[serde(rename = "adopted")]
    Imported,
    Controller(ControllerId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Phase {
    /// The start request may or may not have arrived.
    #[serde(rename = "ordered")]
    Dispatched,
    /// The node's journal contains the attempt.
    Journalled,
    Started,
    /// No result arrived, but there is evidence that the step disconnected the node as expected.
    Assumed,
    Ended(Outcome),
}

/// The boot and the time at which an operator confirmed a result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Confirmation {
    pub(super) boot: Option<BootId>,
    pub(super) at: Time,
}

impl Attempt {
    pub(super) fn new(id: AttemptId, pass: u32, executor: Executor, timeout_ms: u64, dispatched_at: Time) -> Self {
        Self {
            id,
            pass,
            executor,
            phase: Phase::Dispatched,
            boot: None,
            timeout_ms,
            expect_disconnect: false,
            cancelled: false,
            going_down: false,
            assume_at: None,
            dispatched_at,
            ended_at: None,
            confirmation: None,
        }
    }

    pub fn is_on_node(&self) -> bool {
        !matches!(self.executor, Executor::Controller(_))
    }

    /// Whether the attempt's real result is still missing.
    pub fn is_unresolved(&self) -> bool {
        self.in_flight() || self.phase == Phase::Assumed || self.is_lost()
    }

    pub fn expects_disconnect(&self) -> bool {
        self.expect_disconnect
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// The message that starts the attempt. `None` unless the attempt was dispatched to the node.
    pub fn start_request(&self, run: &Run, body: Vec<u8>, context: StepContext) -> Option<StartRequest> {
        let Executor::Node(journal) = &self.executor else { return None };
        Some(StartRequest {
            attempt: self.id.clone(),
            boot: self.boot.clone()?,
            journal: journal.clone(),
            generation: match run.kind {
                Kind::Teardown { generation } => Some(generation),
                Kind::Task { .. }
                | Kind::Rehearsal { .. }
                | Kind::Drain { .. }
                | Kind::Resume { .. }
                | Kind::ReadinessCheck => None,
            },
            body,
            rehearse: run.is_rehearsal(),
            timeout_ms: self.timeout_ms,
            expect_disconnect: self.expect_disconnect,
            context,
        })
    }

    pub(super) fn in_flight(&self) -> bool {
        matches!(self.phase, Phase::Dispatched | Phase::Journalled | Phase::Started)
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Assumed | Phase::Ended(Outcome::SUCCESS))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.phase == Phase::Ended(Outcome::Lost)
    }

    /// None while it is in flight. An attempt that is assumed done counts as a success.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        match &self.phase {
            Phase::Dispatched | Phase::Journalled | Phase::Started => None,
            Phase::Assumed => Some(Outcome::SUCCESS),
            Phase::Ended(outcome) => Some(outcome.clone()),
        }
    }

    pub(super) fn failure(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Ended(outcome) if !self.is_done() && !self.is_lost() => Some(outcome),
            _ => None,
        }
    }

    /// Whether evidence that the host or its network is down would count as the attempt's success.
    pub(super) fn may_be_assumed(&self) -> bool {
        self.expect_disconnect && !self.cancelled && matches!(self.phase, Phase::Started | Phase::Assumed)
    }

    /// Whether the attempt was assumed done in `boot`. If the node is connected in that boot, the attempt is
    /// still running or its result is about to arrive.
    pub(super) fn is_only_assumed(&self, boot: Option<&BootId>) -> bool {
        self.phase == Phase::Assumed && self.boot.as_ref() == boot
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Time) {
        // A late result must not look recent: the attempt had ended by its timeout at the latest.
        let latest = self.dispatched_at + self.timeout();
        self.phase = phase;
        self.assume_at = None;
        self.ended_at = (!self.in_flight()).then(|| self.ended_at.unwrap_or(now.min(latest)));
    }

    /// When to [give up](Self::give_up) on the result.
    pub(super) fn deadline(&self, link: Option<&Link>) -> Option<Time> {
        match link {
            // Count from the start of the link, because pausing a machine also pauses its timeout.
            Some(link) if self.is_on_node() => Some(self.dispatched_at.max(link.since) + self.timeout() + RESULT_GRACE),
            _ => self.assume_at,
        }
    }

    pub(super) fn give_up(&mut self, now: Time) {
        let assumed = self.assume_at.is_some() && self.may_be_assumed();
        self.enter(if assumed { Phase::Assumed } else { Phase::Ended(Outcome::Lost) }, now);
    }
}
