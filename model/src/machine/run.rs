//! The stored state of one run, and the facts that are derived from its attempts.

use std::collections::BTreeMap;

use lastrites_protocol::{AttemptId, BootId, NodeId, Outcome, RESULT_MAX_AGE, RunId, StepName, Vars, scheduler};
use serde::{Deserialize, Serialize};

use super::attempt::{Confirmation, Executor};
use super::removal::Noticed;
use super::{Attempt, PassId, SlotHolder};
use crate::Time;
use crate::api::{Key, Reason};
use crate::runbook::{IfUnreachable, Outline, RunbookName, SecretName, Side, Step};

/// The `requested_by` of a rehearsal that `rehearse_every` has started.
pub const SCHEDULE: &str = "schedule";

/// One version of a runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunbookVersion {
    pub runbook: RunbookName,
    pub version: u32,
    pub outline: Outline,
}

/// One runbook applied to one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub(super) id: RunId,
    pub(super) kind: Kind,
    #[serde(rename = "plan")]
    pub(super) definition: RunbookVersion,
    pub(super) reason: Reason,
    pub(super) state: State,
    pub(super) pass: Pass,
    /// Oldest first. A step's last attempt determines its state.
    pub(super) attempts: Vec<Attempt>,
    /// Steps that the run has moved past although they did not succeed.
    #[serde(rename = "passed_over")]
    pub(super) skipped_steps: BTreeMap<StepName, SkipCause>,
    /// The ids of the most recent requests, so that a repeated request is recognized.
    pub(super) requests: Vec<Key>,
    /// The run holds a slot under `max_parallel`.
    #[serde(rename = "has_place")]
    pub(super) has_slot: bool,
    /// Set once there has been a notice for this teardown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) noticed: Option<Noticed>,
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
    /// `obstacle` is what would have stopped a teardown at the time when the rehearsal was requested.
    Rehearsal {
        obstacle: Option<StopReason>,
    },
    /// `is_restart` means that the node was already partly drained when the run was created.
    Drain {
        is_restart: bool,
    },
    /// `is_restart` means that the node was already partly resumed when the run was created.
    Resume {
        is_restart: bool,
    },
    ReadinessCheck,
}

/// One execution of a run, from a caller's request until the run stops or succeeds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pass {
    pub(super) number: u32,
    /// Orders the node's active runs: the lowest goes first.
    #[serde(rename = "turn")]
    pub(super) queue_position: u64,
    pub(super) wait_ms: u64,
    pub(super) if_unreachable: IfUnreachable,
    /// Accept stale progress (`--resume`). Cleared once it has been applied while the node is connected.
    pub(super) resume: bool,
    /// Attempts with an unknown outcome that the caller has allowed to run again.
    pub(super) may_repeat: Vec<AttemptId>,
    /// The node has sent a message since this pass started to need the node.
    #[serde(rename = "reached")]
    pub(super) node_responded: bool,
    /// The node has checked the syntax of its steps.
    #[serde(default)]
    pub(super) syntax_checked: bool,
    /// The pass is included in `NodeRuntime::teardown_passes`.
    #[serde(default)]
    pub(super) counted: bool,
    /// The pass has dispatched at least one attempt.
    #[serde(rename = "begun")]
    pub(super) has_dispatched: bool,
    /// When to stop waiting for the node.
    pub(super) deadline: Option<Time>,
    /// Equals `deadline` once the controller that has the link has started the final probe before that
    /// deadline.
    pub(super) probed_for: Option<Time>,
    pub(super) cancelled: bool,
    /// The host is powering off in any case, so the pass does not wait for a slot.
    pub(super) shutting_down: bool,
    /// The node started this pass, while powering off or after a notice. No caller requested it.
    #[serde(rename = "is_the_nodes")]
    pub(super) requested_by_node: bool,
    /// A notice has said that the host no longer exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) host_is_gone: bool,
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

/// What an active run is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Waiting {
    /// For an earlier run on the same node to end.
    #[serde(rename = "turn")]
    EarlierRun,
    /// For a free slot under `max_parallel`.
    #[serde(rename = "place")]
    Slot,
    /// For the node to connect, or to respond to a probe.
    Node,
    /// For the node, which has responded, to check the syntax of its steps.
    Syntax,
    /// For a controller to start the next step.
    Controller,
    /// For the result of an in-flight attempt.
    Step,
    /// For the time of the next retry.
    Retry(Time),
}

/// Why a run stopped before finishing. A new request continues the run from that point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Failed {
        step: StepName,
        outcome: Outcome,
    },
    Cancelled,
    /// Another node's teardown has stopped before finishing, and still holds its slot.
    Blocked(SlotHolder),
    Unreachable,
    /// The step may have run. With `offline`, its result can still arrive if the node reconnects.
    Unknown {
        step: StepName,
        #[serde(rename = "absent")]
        offline: bool,
    },
    /// The host has rebooted since a step was done.
    Rebooted,
    /// A step was done more than [`RESULT_MAX_AGE`] ago.
    #[serde(rename = "aged")]
    TooOld,
    /// Steps with the same names were done or skipped, but they belonged to the runbook `was`.
    OtherRunbook {
        was: RunbookName,
    },
    /// The node is offline, and a candidate node claims its instance id.
    #[serde(rename = "contested")]
    HasCandidate {
        #[serde(rename = "claimant")]
        candidate: NodeId,
    },
    /// The node is a candidate for the instance id of the `current` node.
    #[serde(rename = "claimant")]
    Candidate {
        #[serde(rename = "incumbent")]
        current: NodeId,
    },
    /// The node's host may be a copy. `candidate` is the other host's node, if that host was able to join.
    Disputed {
        #[serde(rename = "claimant")]
        candidate: Option<NodeId>,
    },
    /// The node is offline, and its host may have joined again as `other`.
    #[serde(rename = "may-be")]
    PossiblyRejoined {
        other: Option<NodeId>,
    },
    /// Results arrived that no caller was waiting for.
    Interrupted,
    /// The node ran its own steps at its own request, and the controller's steps have not run.
    ShutDown,
    /// The host was gone before its own steps had run, and every other step is done.
    Missed,
    /// The node reported a later generation than the store knew of.
    Superseded,
    Forgotten,
}

/// Why a run moved past a step that did not succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum SkipCause {
    /// A caller passed `--skip`.
    #[serde(rename = "asked")]
    Requested,
    /// The node was unreachable, and `if_unreachable` is `skip`.
    Unreachable,
    /// The host no longer exists.
    Missed,
    /// The step failed, and its `on_failure` is `continue`.
    Tolerated,
    /// The outcome is unknown, but a caller resumed the run with a runbook that no longer has the step.
    Dropped,
}

impl Run {
    /// A run with no pass yet.
    pub(super) fn new(id: RunId, kind: Kind, definition: RunbookVersion, requested_by: String, now: Time) -> Self {
        Self {
            id,
            kind,
            definition,
            reason: Reason::Unknown,
            state: State::Stopped(StopReason::Interrupted),
            pass: Pass::default(),
            attempts: Vec::new(),
            skipped_steps: BTreeMap::new(),
            requests: Vec::new(),
            has_slot: false,
            noticed: None,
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

    /// Incremented each time that a request starts or continues the run.
    pub fn pass_number(&self) -> u32 {
        self.pass.number
    }

    pub(super) fn pass_id(&self) -> PassId {
        PassId { run: self.id.clone(), number: self.pass.number }
    }

    pub fn remaining_on_node(&self) -> impl Iterator<Item = &StepName> {
        self.remaining().filter(|step| step.on == Side::Node).map(|step| &step.name)
    }

    /// False for a rehearsal, which checks each step as it reaches it, and for a host that is powering off,
    /// which runs as many steps as it can.
    pub(super) fn needs_syntax_check(&self) -> bool {
        let Pass { syntax_checked, has_dispatched, shutting_down, .. } = self.pass;
        // The first step is checked when it starts. That saves a commit if there are no later node steps.
        let has_later_node_steps = self.remaining().skip(1).any(|step| step.on == Side::Node);
        has_later_node_steps && !(syntax_checked || has_dispatched || shutting_down || self.is_rehearsal())
    }

    pub(super) fn is_waiting_for_node(&self) -> bool {
        matches!(self.state, State::Active(Waiting::Node | Waiting::Syntax))
    }

    pub fn key(&self) -> Option<&Key> {
        match &self.kind {
            Kind::Task { key, .. } => Some(key),
            Kind::Teardown { .. }
            | Kind::Rehearsal { .. }
            | Kind::Drain { .. }
            | Kind::Resume { .. }
            | Kind::ReadinessCheck => None,
        }
    }

    /// The vars that the caller passed for this run only.
    pub fn vars(&self) -> Option<&Vars> {
        match &self.kind {
            Kind::Task { vars, .. } => Some(vars),
            Kind::Teardown { .. }
            | Kind::Rehearsal { .. }
            | Kind::Drain { .. }
            | Kind::Resume { .. }
            | Kind::ReadinessCheck => None,
        }
    }

    /// Whether the controller has requested the run by itself.
    pub fn is_scheduled(&self) -> bool {
        self.requested_by == SCHEDULE
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active(_))
    }

    /// Whether the run is active, or has stopped with an attempt still in flight.
    pub fn is_open(&self) -> bool {
        self.is_active() || self.in_flight().next().is_some()
    }

    /// The secrets to pass to a step. A pass that the node requested gets none, because a node could otherwise
    /// obtain secrets by requesting its own teardown.
    pub fn secrets_of(&self, step: &StepName) -> &[SecretName] {
        self.definition.outline.step(step).filter(|_| !self.pass.requested_by_node).map_or(&[], |step| &step.secrets)
    }

    pub fn is_rehearsal(&self) -> bool {
        matches!(self.kind, Kind::Rehearsal { .. })
    }

    /// The step whose failure or unknown outcome has stopped the run.
    pub fn stopped_step(&self) -> Option<&StepName> {
        match &self.state {
            State::Stopped(StopReason::Failed { step, .. } | StopReason::Unknown { step, .. }) => Some(step),
            State::Stopped(_) | State::Active(_) | State::Succeeded => None,
        }
    }

    pub fn has_slot(&self) -> bool {
        self.has_slot
    }

    pub fn wants_slot(&self) -> bool {
        self.state == State::Active(Waiting::Slot)
    }

    pub(super) fn set_state(&mut self, state: State, now: Time) {
        self.has_slot &= match &state {
            State::Active(_) => true,
            State::Succeeded
            | State::Stopped(
                StopReason::Cancelled | StopReason::Superseded | StopReason::Forgotten | StopReason::Missed,
            ) => false,
            // Nothing has failed, and the host is removed in any case.
            State::Stopped(StopReason::ShutDown) if self.noticed.is_some() => false,
            // A teardown that ran no step has not damaged its node, so it need not block other teardowns.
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
            // A node's journal is never accepted as evidence for a controller step.
            attempt.id.step == *name
                && (attempt.executor != Executor::Imported
                    || self.definition.outline.step(name).is_none_or(|s| s.on == Side::Node))
        })
    }

    pub(super) fn latest(&self, name: &StepName) -> Option<&Attempt> {
        self.attempts_of(name).next_back()
    }

    /// Each step's last attempt, including steps that the runbook no longer has.
    pub(super) fn latest_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| self.latest(&attempt.id.step).is_some_and(|last| last.id == attempt.id))
    }

    /// The steps that are done or skipped, and the node steps whose outcome is unknown. A node needs both lists
    /// to continue its teardown without a controller.
    pub fn completed_and_unknown_steps(&self) -> (Vec<StepName>, Vec<StepName>) {
        let skipped =
            self.skipped_steps.iter().filter(|(_, why)| !matches!(why, SkipCause::Unreachable | SkipCause::Missed));
        let names = |wanted: fn(&Attempt) -> bool| {
            let found = self.latest_attempts().filter(move |attempt| attempt.is_on_node() && wanted(attempt));
            found.map(|attempt| attempt.id.step.clone())
        };
        (
            skipped.map(|(name, _)| name.clone()).chain(names(Attempt::is_done)).collect(),
            names(Attempt::is_lost).collect(),
        )
    }

    /// The steps that are neither done nor skipped, in runbook order.
    pub(super) fn remaining(&self) -> impl Iterator<Item = &Step> {
        let completed = |name| self.skipped_steps.contains_key(name) || self.latest(name).is_some_and(Attempt::is_done);
        self.definition.outline.steps.iter().filter(move |step| !completed(&step.name))
    }

    /// The remaining steps that the current pass runs.
    pub(super) fn steps_to_run(&self) -> impl Iterator<Item = &Step> {
        self.remaining().filter(|step| step.on == Side::Node || !self.pass.node_steps_only)
    }

    /// Whether the step may start again, although the outcome of this attempt is unknown.
    pub(super) fn may_repeat(&self, attempt: &Attempt) -> bool {
        let name = &attempt.id.step;
        let repeats = self.attempts_of(name).filter(|it| it.is_lost() && it.pass == self.pass.number).count();
        let repeatable = self.definition.outline.step(name).is_some_and(|step| step.repeatable);
        self.pass.may_repeat.contains(&attempt.id) || scheduler::repeats_automatically(repeatable, repeats)
    }

    /// The scheduler's input: the attempts of each step that is not skipped, running, or left for a later pass.
    pub(super) fn ended_attempts(&self) -> Vec<scheduler::Attempt> {
        let is_wanted = |last: &&Attempt| {
            let is_left_for_later =
                self.definition.outline.step(&last.id.step).is_some_and(|step| step.on == Side::Controller);
            // A lost attempt on the node still stops the run, unless its step may be repeated.
            let may_wait = !last.is_on_node() || (is_left_for_later && self.may_repeat(last));
            let is_deferred = self.pass.node_steps_only && last.is_lost() && may_wait;
            !is_deferred && !last.in_flight() && !self.skipped_steps.contains_key(&last.id.step)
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

    /// Why the effects of the completed steps may no longer be in place, given the node's current `boot`.
    pub(super) fn stale_reason(&self, boot: Option<&BootId>, now: Time) -> Option<StopReason> {
        if self.is_rehearsal() {
            return None;
        }
        let tolerated = |attempt: &Attempt| self.skipped_steps.get(&attempt.id.step) == Some(&SkipCause::Tolerated);
        let mut too_old = false;
        for attempt in self.latest_attempts().filter(|attempt| attempt.is_done() || tolerated(attempt)) {
            let (then, at) = match &attempt.confirmation {
                Some(confirmed) => (confirmed.boot.as_ref(), confirmed.at),
                None => (attempt.boot.as_ref(), attempt.ended_at.unwrap_or(attempt.dispatched_at)),
            };
            if then.is_some() && then != boot {
                return Some(StopReason::Rebooted);
            }
            too_old |= now.since(at) > RESULT_MAX_AGE;
        }
        too_old.then_some(StopReason::TooOld)
    }

    /// Records an operator's confirmation (`--resume`) that the results so far are still valid.
    pub(super) fn confirm_progress(&mut self, boot: Option<&BootId>, now: Time) {
        for attempt in self.attempts.iter_mut().filter(|attempt| !attempt.in_flight()) {
            attempt.confirmation = Some(Confirmation { boot: boot.cloned(), at: now });
        }
    }
}
