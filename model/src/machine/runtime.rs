//! The runtime state of one node: its link and its runs.

use lastrites_protocol::message::{Checkpoint, History};
use lastrites_protocol::{AttemptId, BootId, JournalId, RunId, checked_string, random_id};
use serde::{Deserialize, Serialize};

use super::advance::RESPONSE_TIMEOUT;
use super::clock::ClockOffset;
use super::drain::DrainRuns;
use super::run::{Kind, State, Waiting};
use super::{Action, Attempt, Context, Facts, Run, StopReason, Upgrade};
use crate::api::NodeState;
use crate::{Monotonic, Time};

checked_string!(
    /// Identifies one controller process. A restarted controller has a new id.
    ControllerId, "controller id", "it is empty", |text| !text.is_empty()
);
checked_string!(
    /// Identifies one SSH connection from a node.
    LinkId, "link id", "it is empty", |text| !text.is_empty()
);

impl ControllerId {
    pub fn random() -> Self {
        Self(random_id("controller"))
    }

    /// Stands for a controller that there is no record of.
    pub(super) fn unknown() -> Self {
        Self("controller-unknown".to_owned())
    }
}

impl LinkId {
    pub fn random() -> Self {
        Self(random_id("link"))
    }
}

/// The state that [`transition`](super::transition) reads and returns. The JSON form omits the fields that the
/// store keeps in separate columns and rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRuntime {
    #[serde(skip)]
    pub link: Option<Link>,
    /// Set if a controller outage ended the link, or if the node is known to be connecting. The node is
    /// presumed alive while this is set. It is cleared once the node has had time to connect.
    #[serde(skip)]
    pub reconnect_by: Option<Monotonic>,
    #[serde(default)]
    pub(super) offset: ClockOffset,
    /// The controller's [`Listening::since`](super::Listening) when the node last connected. If the current
    /// value differs, there has been an outage since then.
    #[serde(rename = "linked_while")]
    pub(super) listening_since_at_link: Option<Monotonic>,
    /// `boot`, `journal` and `checks_syntax` are what the agent reported on its last link.
    pub(super) boot: Option<BootId>,
    pub(super) journal: Option<JournalId>,
    #[serde(default)]
    pub(super) checks_syntax: bool,
    /// The node's most recent earlier journal ids, oldest first. Each boot and each copy of a state directory
    /// has its own id.
    #[serde(default)]
    pub(super) earlier_journals: Vec<JournalId>,
    /// Two live hosts have used the node's key, and the host that kept the key may be the copy. Only an
    /// operator can resolve this.
    #[serde(default)]
    pub(super) disputed: bool,
    /// How many passes of this generation's teardown have been reported to the node.
    #[serde(default)]
    pub(super) teardown_passes: u32,
    /// The state was restored from a backup, and the node has not yet reported what happened since.
    #[serde(default)]
    pub(super) restored: bool,
    /// Incremented when the node is revived or its teardown is restarted. Only the teardown of the current
    /// generation counts.
    #[serde(rename = "round")]
    pub(super) generation: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) drain_runs: Option<DrainRuns>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) upgrade: Option<Box<Upgrade>>,
    /// Contains at least the current teardown, the [`drain_runs`](Self::drain_runs()), and every run that
    /// [`is_open`](Run::is_open).
    #[serde(skip)]
    pub runs: Vec<Run>,
}

/// A node's current SSH connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub id: LinkId,
    pub controller: ControllerId,
    pub since: Time,
}

impl NodeRuntime {
    pub fn is_disputed(&self) -> bool {
        self.disputed
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The checkpoint for the node to store. `None` until the node has connected once.
    pub fn checkpoint(&self, joined_at: Time) -> Option<Checkpoint> {
        let Self { generation, teardown_passes, .. } = *self;
        Some(Checkpoint { boot: self.boot.clone()?, joined_at_ms: joined_at.as_millis(), generation, teardown_passes })
    }

    /// The boot id that the agent reported on its last link.
    pub fn boot(&self) -> Option<&BootId> {
        self.boot.as_ref()
    }

    /// Whether a second host with the node's key may be the original. It is certainly the copy only if it has
    /// never been connected as this node, and the connected host has not rebooted since the state directory was
    /// copied.
    pub fn may_be_original(&self, History { journal, checkpoint, .. }: &History) -> bool {
        self.earlier_journals.contains(journal) || checkpoint.as_ref().map(|it| &it.boot) != self.boot.as_ref()
    }

    /// The teardown of the current generation.
    pub fn teardown(&self) -> Option<&Run> {
        self.runs.iter().find(|run| run.kind == Kind::Teardown { generation: self.generation })
    }

    pub(super) fn teardown_mut(&mut self) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| run.kind == Kind::Teardown { generation: self.generation })
    }

    pub fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == *id)
    }

    /// Searches every run, because the id of an imported attempt may name a run other than the run that contains
    /// it.
    pub fn attempt(&self, id: &AttemptId) -> Option<(&Run, &Attempt)> {
        self.runs.iter().find_map(|run| Some((run, run.attempts.iter().find(|attempt| attempt.id == *id)?)))
    }

    /// The node's state. Never `Conflict`, which depends on other nodes.
    pub fn state(&self) -> NodeState {
        match self.teardown() {
            Some(run) if matches!(run.state, State::Succeeded | State::Stopped(StopReason::Missed)) => {
                NodeState::TornDown
            }
            Some(run) if run.is_active() || !run.attempts.is_empty() => NodeState::TearingDown,
            _ => NodeState::InService,
        }
    }

    /// The outstanding actions for the controller that has the node's link or runs one of its steps. They are
    /// derived from the stored state, because another controller may have committed the change.
    pub fn pending_actions(&self) -> Vec<Action> {
        let cancelled = self.runs.iter().flat_map(Run::in_flight).filter(|attempt| attempt.cancelled);
        let mut pending_actions: Vec<_> = cancelled.map(|attempt| Action::Cancel(attempt.id.clone())).collect();
        for run in self.runs.iter().filter(|_| self.link.is_some()) {
            if run.state == State::Active(Waiting::Node) && !pending_actions.contains(&Action::Probe) {
                pending_actions.push(Action::Probe);
            }
            // Sent together with the probe, to save a round trip.
            if self.checks_syntax && run.needs_syntax_check() && run.is_waiting_for_node() {
                pending_actions.push(Action::CheckSyntax(run.pass_id()));
            }
        }
        pending_actions
    }

    pub(super) fn is_linked_elsewhere(&self, controller: &ControllerId) -> bool {
        self.link.as_ref().is_some_and(|link| link.controller != *controller)
    }

    pub(super) fn has_running_timer(&self) -> bool {
        self.runs.iter().any(|run| run.is_active() || (run.is_open() && self.link.is_some()))
    }

    /// Until this time, a controller outage may be the reason why the node is offline or silent.
    pub(super) fn reconnect_period_until(&self, facts: &Facts) -> Option<Monotonic> {
        let no_outage_since_link =
            self.listening_since_at_link == Some(facts.listening.since) && self.reconnect_by.is_none();
        (!no_outage_since_link).then(|| facts.listening.reconnect_period_end()).max(self.reconnect_by)
    }

    /// When an in-flight attempt is declared lost, or assumed done.
    pub(super) fn attempt_deadline(&self, attempt: &Attempt, facts: &Facts) -> Option<Time> {
        let reconnect_period_until = self.reconnect_period_until(facts).map(|until| self.offset.time(until));
        attempt.deadline(self.link.as_ref()).map(|due| reconnect_period_until.map_or(due, |until| due.max(until)))
    }

    /// When the next timer expires, if no other event arrives first.
    pub(super) fn next_wake_up(&self, Context { facts, now }: &Context<'_>) -> Option<Monotonic> {
        let waits = self.runs.iter().filter_map(|run| match run.state {
            State::Active(Waiting::Node) if self.link.is_some() && run.pass.probed_for != run.pass.deadline => {
                run.pass.deadline.map(|deadline| deadline.minus(RESPONSE_TIMEOUT))
            }
            State::Active(Waiting::Node) => run.pass.deadline,
            State::Active(Waiting::Retry(at)) => Some(at),
            State::Active(Waiting::Slot) => run.latest_start(),
            State::Active(Waiting::Controller) => Some(*now),
            _ => None,
        });
        let attempts =
            self.runs.iter().flat_map(Run::in_flight).filter_map(|attempt| self.attempt_deadline(attempt, facts));
        let reconnect = self.reconnect_by.and(self.reconnect_period_until(facts));
        waits.chain(attempts).map(|time| self.offset.monotonic(time)).chain(reconnect).min()
    }
}
