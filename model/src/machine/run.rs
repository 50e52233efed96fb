//! One run, and what can be read off its attempts.

use std::collections::BTreeMap;

use lastrites_protocol::{AttemptId, BootId, NodeId, Outcome, RESULT_MAX_AGE, RunId, StepName, Vars, scheduler};
use serde::{Deserialize, Serialize};

use super::attempt::{Site, Vouch};
use super::{Attempt, PassId, SlotHolder};
use crate::Time;
use crate::api::{Key, Reason, SecretName};
use crate::runbook::{IfUnreachable, Outline, RunbookName, Side, Step};

/// One version of a runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunbookVersion {
    pub runbook: RunbookName,
    pub version: u32,
    pub outline: Outline,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub(super) id: RunId,
    pub(super) kind: Kind,
    #[serde(rename = "plan")]
    pub(super) definition: RunbookVersion,
    pub(super) reason: Reason,
    pub(super) state: State,
    pub(super) pass: Pass,
    /// Oldest first. A step's last attempt is what counts.
    pub(super) attempts: Vec<Attempt>,
    /// Steps that the run went past without their having succeeded.
    pub(super) passed_over: BTreeMap<StepName, PassedOver>,
    /// The ids of its latest requests.
    pub(super) requests: Vec<Key>,
    /// Under `max_parallel`.
    #[serde(rename = "has_place")]
    pub(super) has_slot: bool,
    pub(super) requested_by: String,
    pub(super) created_at: Time,
    pub(super) ended_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Teardown {
        #[serde(rename = "round")]
        generation: u32,
    },
    Task {
        key: Key,
        vars: Vars,
    },
    /// `obstacle` is what would have stopped a teardown when the rehearsal was asked for.
    Rehearsal {
        obstacle: Option<StopReason>,
    },
}

/// The stretch of a run from a caller's request to its next stop.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pass {
    pub(super) number: u32,
    /// Its place in the node's queue.
    pub(super) turn: u64,
    pub(super) wait_ms: u64,
    pub(super) if_unreachable: IfUnreachable,
    /// Keep progress that is no longer trusted. Used up when the node is there to compare with.
    pub(super) resume: bool,
    /// Attempts with an unknown outcome that the caller has allowed to run again.
    pub(super) may_repeat: Vec<AttemptId>,
    /// The node has spoken since this pass came to need it.
    pub(super) reached: bool,
    /// The node has checked the syntax of its steps.
    #[serde(default)]
    pub(super) syntax_checked: bool,
    /// It is among the ledger's `teardown_passes`.
    #[serde(default)]
    pub(super) counted: bool,
    /// A step has been ordered.
    pub(super) begun: bool,
    /// When to stop waiting for the node.
    pub(super) deadline: Option<Time>,
    /// The deadline, once the controller that has the link has set about probing it in time for that.
    pub(super) probed_for: Option<Time>,
    pub(super) cancelled: bool,
    /// The host is powering off whatever happens, so there is no sense in waiting for a place.
    pub(super) shutting_down: bool,
    /// The node began it, and no caller.
    pub(super) is_the_nodes: bool,
    /// Leave the controller's steps for a later pass.
    pub(super) node_steps_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    Active(Waiting),
    Succeeded,
    Stopped(StopReason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Waiting {
    /// For an earlier run of the node.
    Turn,
    Place,
    Node,
    /// For the node, which has answered, to check the syntax of its steps.
    Syntax,
    /// For a controller to take up the next step.
    Controller,
    Step,
    Retry(Time),
}

/// Why a run stopped short. Asking again goes on from there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Failed {
        step: StepName,
        outcome: Outcome,
    },
    Cancelled,
    Blocked(SlotHolder),
    Unreachable,
    /// With `absent`, the result may yet come if the node does.
    Unknown {
        step: StepName,
        absent: bool,
    },
    Rebooted,
    Aged,
    /// Steps of these names were done or passed over, but they were another runbook's.
    OtherRunbook {
        was: RunbookName,
    },
    Contested {
        #[serde(rename = "claimant")]
        candidate: NodeId,
    },
    #[serde(rename = "claimant")]
    Candidate {
        #[serde(rename = "incumbent")]
        current: NodeId,
    },
    /// Its host may be a copy. The claimant is the other, if that could join.
    Disputed {
        #[serde(rename = "claimant")]
        candidate: Option<NodeId>,
    },
    /// It is away, and that node may be its host.
    #[serde(rename = "may-be")]
    PossiblyRejoined {
        other: Option<NodeId>,
    },
    /// News came that no caller was waiting for.
    Interrupted,
    /// The node did its own steps as it powered off, and the controller's remain.
    ShutDown,
    /// The node has been in a later round than the store knew of.
    Superseded,
    Forgotten,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum PassedOver {
    Asked,
    Unreachable,
    Tolerated,
    /// Its outcome is unknown, but a caller went on with a runbook that no longer has it.
    Dropped,
}

impl Run {
    /// A run that nobody has asked for yet.
    pub(super) fn new(id: RunId, kind: Kind, definition: RunbookVersion, requested_by: String, now: Time) -> Self {
        Self {
            id,
            kind,
            definition,
            reason: Reason::Unknown,
            state: State::Stopped(StopReason::Interrupted),
            pass: Pass::default(),
            attempts: Vec::new(),
            passed_over: BTreeMap::new(),
            requests: Vec::new(),
            has_slot: false,
            requested_by,
            created_at: now,
            ended_at: Some(now),
        }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn definition(&self) -> &RunbookVersion {
        &self.definition
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    pub fn created_at(&self) -> Time {
        self.created_at
    }

    /// Goes up each time that a caller sets the run going.
    pub fn pass_number(&self) -> u32 {
        self.pass.number
    }

    pub(super) fn pass_id(&self) -> PassId {
        PassId { run: self.id.clone(), number: self.pass.number }
    }

    pub fn remaining_on_node(&self) -> impl Iterator<Item = &StepName> {
        self.remaining().filter(|step| step.on == Side::Node).map(|step| &step.name)
    }

    /// A rehearsal checks each step in its turn, and a host that is powering off does what it can.
    pub(super) fn needs_syntax_check(&self) -> bool {
        let Pass { syntax_checked, begun, shutting_down, .. } = self.pass;
        // The first step is checked as it starts, which saves a commit where it is the only one.
        let has_later_ones = self.remaining().skip(1).any(|step| step.on == Side::Node);
        has_later_ones && !(syntax_checked || begun || shutting_down || self.is_rehearsal())
    }

    pub(super) fn is_waiting_for_node(&self) -> bool {
        matches!(self.state, State::Active(Waiting::Node | Waiting::Syntax))
    }

    pub fn key(&self) -> Option<&Key> {
        match &self.kind {
            Kind::Task { key, .. } => Some(key),
            Kind::Teardown { .. } | Kind::Rehearsal { .. } => None,
        }
    }

    /// Those that the caller gave for this run alone.
    pub fn vars(&self) -> Option<&Vars> {
        match &self.kind {
            Kind::Task { vars, .. } => Some(vars),
            Kind::Teardown { .. } | Kind::Rehearsal { .. } => None,
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active(_))
    }

    /// Whether it is going, or has left a step under way.
    pub fn is_open(&self) -> bool {
        self.is_active() || self.in_flight().next().is_some()
    }

    /// Those that a step is to be given. A node could have any secret by asking for its own teardown.
    pub fn secrets_of(&self, step: &StepName) -> &[SecretName] {
        self.definition.outline.step(step).filter(|_| !self.pass.is_the_nodes).map_or(&[], |step| &step.secrets)
    }

    pub fn is_rehearsal(&self) -> bool {
        matches!(self.kind, Kind::Rehearsal { .. })
    }

    pub fn has_slot(&self) -> bool {
        self.has_slot
    }

    pub fn wants_slot(&self) -> bool {
        self.state == State::Active(Waiting::Place)
    }

    pub(super) fn set_state(&mut self, state: State, now: Time) {
        self.has_slot &= match &state {
            State::Active(_) => true,
            State::Succeeded
            | State::Stopped(StopReason::Cancelled | StopReason::Superseded | StopReason::Forgotten) => false,
            // A node that was never touched is not a broken drain.
            State::Stopped(_) => !self.attempts.is_empty(),
        };
        self.state = state;
        self.ended_at = (!self.is_active()).then(|| self.ended_at.unwrap_or(now));
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.in_flight())
    }

    pub(super) fn cancel_attempts(&mut self) {
        self.attempts.iter_mut().filter(|attempt| attempt.in_flight()).for_each(|attempt| attempt.cancelled = true);
    }

    pub(super) fn attempts_of(&self, name: &StepName) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(move |attempt| {
            // A node's word never stands for a step that only the controller may run.
            attempt.id.step == *name
                && (attempt.site != Site::Adopted
                    || self.definition.outline.step(name).is_none_or(|s| s.on == Side::Node))
        })
    }

    pub(super) fn latest(&self, name: &StepName) -> Option<&Attempt> {
        self.attempts_of(name).next_back()
    }

    /// Each step's last attempt, also for steps that the runbook no longer has.
    pub(super) fn latest_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| self.latest(&attempt.id.step).is_some_and(|last| last.id == attempt.id))
    }

    /// The node steps that are behind it, and those whose outcome is unknown: what a node must know
    /// to go on by itself.
    pub fn completed_and_unknown_steps(&self) -> (Vec<StepName>, Vec<StepName>) {
        let settled = self.passed_over.iter().filter(|(_, why)| **why != PassedOver::Unreachable);
        let names = |wanted: fn(&Attempt) -> bool| {
            let found = self.latest_attempts().filter(move |attempt| attempt.is_on_node() && wanted(attempt));
            found.map(|attempt| attempt.id.step.clone())
        };
        (
            settled.map(|(name, _)| name.clone()).chain(names(Attempt::is_done)).collect(),
            names(Attempt::is_lost).collect(),
        )
    }

    pub(super) fn remaining(&self) -> impl Iterator<Item = &Step> {
        let completed = |name| self.passed_over.contains_key(name) || self.latest(name).is_some_and(Attempt::is_done);
        self.definition.outline.steps.iter().filter(move |step| !completed(&step.name))
    }

    /// The remaining steps that the current pass runs.
    pub(super) fn due(&self) -> impl Iterator<Item = &Step> {
        self.remaining().filter(|step| step.on == Side::Node || !self.pass.node_steps_only)
    }

    /// The scheduler's input: the attempts of each step that is not skipped, running, or left for a later pass.
    pub(super) fn ended_attempts(&self) -> Vec<scheduler::Attempt> {
        let is_wanted = |last: &&Attempt| {
            let is_deferred = self.pass.node_steps_only && !last.is_on_node() && last.is_lost();
            !is_deferred && !last.in_flight() && !self.passed_over.contains_key(&last.id.step)
        };
        let attempts = self.latest_attempts().filter(is_wanted).flat_map(|last| self.attempts_of(&last.id.step));
        let ended = attempts.filter_map(|attempt| {
            Some(scheduler::Attempt {
                step: attempt.id.step.clone(),
                outcome: attempt.outcome()?,
                in_current_pass: attempt.pass == self.pass.number,
                repeat_allowed: self.pass.may_repeat.contains(&attempt.id),
            })
        });
        ended.collect()
    }

    /// Why what is done may have come undone, on a node that is connected in `boot`.
    pub(super) fn distrust(&self, boot: Option<&BootId>, now: Time) -> Option<StopReason> {
        if self.is_rehearsal() {
            return None;
        }
        let tolerated = |attempt: &Attempt| self.passed_over.get(&attempt.id.step) == Some(&PassedOver::Tolerated);
        let mut aged = false;
        for attempt in self.latest_attempts().filter(|attempt| attempt.is_done() || tolerated(attempt)) {
            let (then, at) = match &attempt.vouched {
                Some(vouch) => (vouch.boot.as_ref(), vouch.at),
                None => (attempt.boot.as_ref(), attempt.ended_at.unwrap_or(attempt.ordered_at)),
            };
            if then.is_some() && then != boot {
                return Some(StopReason::Rebooted);
            }
            aged |= now.since(at) > RESULT_MAX_AGE;
        }
        aged.then_some(StopReason::Aged)
    }

    pub(super) fn vouch(&mut self, boot: Option<&BootId>, now: Time) {
        for attempt in self.attempts.iter_mut().filter(|attempt| !attempt.in_flight()) {
            attempt.vouched = Some(Vouch { boot: boot.cloned(), at: now });
        }
    }
}
