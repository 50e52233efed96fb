//! One start of one step, from its order to its end.

use std::time::Duration;

use lastrites_protocol::message::StartRequest;
use lastrites_protocol::{AttemptId, BootId, JournalId, Outcome, StepContext};
use serde::{Deserialize, Serialize};

use super::run::Kind;
use super::{ControllerId, Link, Run};
use crate::Time;

/// How long past its timeout a connected node may stay silent about an attempt. The node enforces
/// the timeout itself, so this only catches a supervisor that hangs.
const OVERDUE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub(super) id: AttemptId,
    /// The pass of its run in which its end became known.
    pub(super) pass: u32,
    pub(super) site: Site,
    pub(super) phase: Phase,
    /// The node's boot when it was ordered.
    pub(super) boot: Option<BootId>,
    pub(super) timeout_ms: u64,
    pub(super) expect_disconnect: bool,
    pub(super) cancelled: bool,
    /// The node has said, on its last link, that its system is going down under this attempt.
    #[serde(default)]
    pub(super) going_down: bool,
    /// When that will count as its success, unless the node is back by then.
    pub(super) assume_at: Option<Time>,
    pub(super) ordered_at: Time,
    pub(super) ended_at: Option<Time>,
    /// An operator has said that its result still holds.
    pub(super) vouched: Option<Vouch>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Site {
    Node(JournalId),
    /// Found in the node's journal, with no record here of ordering it.
    Adopted,
    Controller(ControllerId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Phase {
    /// The order may or may not have arrived.
    Ordered,
    /// The node's journal has it.
    Journalled,
    Started,
    Assumed,
    Ended(Outcome),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vouch {
    pub(super) boot: Option<BootId>,
    pub(super) at: Time,
}

impl Attempt {
    pub(super) fn new(id: AttemptId, pass: u32, site: Site, timeout_ms: u64, ordered_at: Time) -> Self {
        Self {
            id,
            pass,
            site,
            phase: Phase::Ordered,
            boot: None,
            timeout_ms,
            expect_disconnect: false,
            cancelled: false,
            going_down: false,
            assume_at: None,
            ordered_at,
            ended_at: None,
            vouched: None,
        }
    }

    pub fn is_on_node(&self) -> bool {
        !matches!(self.site, Site::Controller(_))
    }

    /// Whether a result would still be news.
    pub fn is_unresolved(&self) -> bool {
        self.in_flight() || self.phase == Phase::Assumed || self.is_lost()
    }

    pub fn expects_disconnect(&self) -> bool {
        self.expect_disconnect
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// The order that starts it. None unless it was ordered for the node.
    pub fn order(&self, run: &Run, body: Vec<u8>, context: StepContext) -> Option<StartRequest> {
        let Site::Node(journal) = &self.site else { return None };
        Some(StartRequest {
            attempt: self.id.clone(),
            boot: self.boot.clone()?,
            journal: journal.clone(),
            generation: match run.kind {
                Kind::Teardown { generation } => Some(generation),
                Kind::Task { .. } | Kind::Rehearsal { .. } => None,
            },
            body,
            rehearse: run.is_rehearsal(),
            timeout_ms: self.timeout_ms,
            expect_disconnect: self.expect_disconnect,
            context,
        })
    }

    pub(super) fn in_flight(&self) -> bool {
        matches!(self.phase, Phase::Ordered | Phase::Journalled | Phase::Started)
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
            Phase::Ordered | Phase::Journalled | Phase::Started => None,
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

    /// Whether evidence that the host or its network is down would count as its success.
    pub(super) fn may_be_assumed(&self) -> bool {
        self.expect_disconnect && !self.cancelled && matches!(self.phase, Phase::Started | Phase::Assumed)
    }

    /// On a node that is connected in `boot`, this means that it still runs or that its result is
    /// on its way.
    pub(super) fn is_only_assumed(&self, boot: Option<&BootId>) -> bool {
        self.phase == Phase::Assumed && self.boot.as_ref() == boot
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Time) {
        // A result that comes late is not thereby fresh: the attempt was over by its timeout.
        let latest = self.ordered_at + self.timeout();
        self.phase = phase;
        self.assume_at = None;
        self.ended_at = (!self.in_flight()).then(|| self.ended_at.unwrap_or(now.min(latest)));
    }

    /// When [`Self::give_up`] applies.
    pub(super) fn due(&self, link: Option<&Link>) -> Option<Time> {
        match link {
            // From the link's start, since a paused machine's timeout was paused too.
            Some(link) if self.is_on_node() => Some(self.ordered_at.max(link.since) + self.timeout() + OVERDUE),
            _ => self.assume_at,
        }
    }

    pub(super) fn give_up(&mut self, now: Time) {
        let assumed = self.assume_at.is_some() && self.may_be_assumed();
        self.enter(if assumed { Phase::Assumed } else { Phase::Ended(Outcome::Lost) }, now);
    }
}
