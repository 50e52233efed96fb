//! All that the controller holds about one node's link and runs.

use lastrites_protocol::message::{Checkpoint, History};
use lastrites_protocol::{AttemptId, BootId, JournalId, RunId, checked_string, random_id};
use serde::{Deserialize, Serialize};

use super::advance::ANSWER_TIME;
use super::clock::Offset;
use super::run::{Kind, State, Waiting};
use super::{Action, Attempt, Facts, Run, Scene};
use crate::api::NodeState;
use crate::{Monotonic, Time};

checked_string!(
    /// One life of one controller's process.
    ControllerId, "controller id", "it is empty", |text| !text.is_empty()
);
checked_string!(
    /// One SSH connection from a node.
    LinkId, "link id", "it is empty", |text| !text.is_empty()
);

impl ControllerId {
    pub fn random() -> Self {
        Self(random_id("controller"))
    }

    /// One of which there is no record.
    pub(super) fn unknown() -> Self {
        Self("controller-unknown".to_owned())
    }
}

impl LinkId {
    pub fn random() -> Self {
        Self(random_id("link"))
    }
}

/// The JSON form leaves out what the store keeps in columns and rows of their own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRuntime {
    #[serde(skip)]
    pub link: Option<Link>,
    /// Set if a controller's trouble took its link, or it is known to be dialling, until it has had time
    /// to connect. While it is set, the node is taken to be alive.
    #[serde(skip)]
    pub reconnect_by: Option<Monotonic>,
    #[serde(default)]
    pub(super) offset: Offset,
    /// The [`Listening::since`](super::Listening) of the controller that took its last link, as of then.
    pub(super) linked_while: Option<Monotonic>,
    /// As of the last link.
    pub(super) boot: Option<BootId>,
    pub(super) journal: Option<JournalId>,
    #[serde(default)]
    pub(super) checks_syntax: bool,
    /// A few that it had before, oldest first. Each boot and each copy of a state folder has its own.
    #[serde(default)]
    pub(super) earlier_journals: Vec<JournalId>,
    /// Two live hosts have had its key, and the one that kept it may be the copy. Only an operator can say.
    #[serde(default)]
    pub(super) disputed: bool,
    /// How many passes of this round's teardown the node has been told of.
    #[serde(default)]
    pub(super) teardown_passes: u32,
    /// It is from a backup, and the node has not said since what has happened.
    #[serde(default)]
    pub(super) restored: bool,
    /// Goes up when the node is revived or its teardown restarted. Only this round's teardown
    /// counts.
    #[serde(rename = "round")]
    pub(super) generation: u32,
    /// At least the teardown, and every run that [`is_open`](Run::is_open).
    #[serde(skip)]
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub id: LinkId,
    pub controller: ControllerId,
    pub since: Time,
}

impl NodeRuntime {
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// None until the node has connected.
    pub fn checkpoint(&self, joined_at: Time) -> Option<Checkpoint> {
        let Self { generation, teardown_passes, .. } = *self;
        Some(Checkpoint { boot: self.boot.clone()?, joined_at_ms: joined_at.as_millis(), generation, teardown_passes })
    }

    /// As of the last link.
    pub fn boot(&self) -> Option<&BootId> {
        self.boot.as_ref()
    }

    /// For a second host with the node's key. It is surely the copy only if it has never been the node,
    /// and the present host has not rebooted since the state folder was copied.
    pub fn may_be_original(&self, History { journal, checkpoint, .. }: &History) -> bool {
        self.earlier_journals.contains(journal) || checkpoint.as_ref().map(|it| &it.boot) != self.boot.as_ref()
    }

    pub fn teardown(&self) -> Option<&Run> {
        self.runs.iter().find(|run| run.kind == Kind::Teardown { generation: self.generation })
    }

    pub(super) fn teardown_mut(&mut self) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| run.kind == Kind::Teardown { generation: self.generation })
    }

    pub fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == *id)
    }

    /// An attempt's id may name another run than the one that holds it, if it was adopted.
    pub fn attempt(&self, id: &AttemptId) -> Option<(&Run, &Attempt)> {
        self.runs.iter().find_map(|run| Some((run, run.attempts.iter().find(|attempt| attempt.id == *id)?)))
    }

    /// The node's state, unless it is in conflict.
    pub fn state(&self) -> NodeState {
        match self.teardown() {
            Some(run) if run.state == State::Succeeded => NodeState::TornDown,
            Some(run) if run.is_active() || !run.attempts.is_empty() => NodeState::TearingDown,
            _ => NodeState::InService,
        }
    }

    /// What is owed by whoever has the node's link or runs one of its steps. That may be another
    /// controller than the one that made the change, so it can be read again from the store.
    pub fn pending_actions(&self) -> Vec<Action> {
        let cancelled = self.runs.iter().flat_map(Run::in_flight).filter(|attempt| attempt.cancelled);
        let mut pending_actions: Vec<_> = cancelled.map(|attempt| Action::Cancel(attempt.id.clone())).collect();
        for run in self.runs.iter().filter(|_| self.link.is_some()) {
            if run.state == State::Active(Waiting::Node) && !pending_actions.contains(&Action::Probe) {
                pending_actions.push(Action::Probe);
            }
            // Beside the probe, so that it costs no round trip of its own.
            if self.checks_syntax && run.needs_syntax_check() && run.is_waiting_for_node() {
                pending_actions.push(Action::CheckSyntax(run.pass_id()));
            }
        }
        pending_actions
    }

    pub(super) fn is_linked_elsewhere(&self, controller: &ControllerId) -> bool {
        self.link.as_ref().is_some_and(|link| link.controller != *controller)
    }

    /// Whether a wait or a timeout is running.
    pub(super) fn is_timing(&self) -> bool {
        self.runs.iter().any(|run| run.is_active() || (run.is_open() && self.link.is_some()))
    }

    /// Until then, the node's absence or silence may be the controller's own doing.
    pub(super) fn excused_until(&self, facts: &Facts) -> Option<Monotonic> {
        let saw_it_all = self.linked_while == Some(facts.listening.since) && self.reconnect_by.is_none();
        (!saw_it_all).then(|| facts.listening.long_enough_at()).max(self.reconnect_by)
    }

    /// When an attempt that is under way is given up on, or assumed done.
    pub(super) fn due_of(&self, attempt: &Attempt, facts: &Facts) -> Option<Time> {
        let excused_until = self.excused_until(facts).map(|until| self.offset.time(until));
        attempt.due(self.link.as_ref()).map(|due| excused_until.map_or(due, |until| due.max(until)))
    }

    /// When something next happens if no news comes.
    pub(super) fn due(&self, Scene { facts, now }: &Scene<'_>) -> Option<Monotonic> {
        let waits = self.runs.iter().filter_map(|run| match run.state {
            State::Active(Waiting::Node) if self.link.is_some() && run.pass.probed_for != run.pass.deadline => {
                run.pass.deadline.map(|deadline| deadline.minus(ANSWER_TIME))
            }
            State::Active(Waiting::Node) => run.pass.deadline,
            State::Active(Waiting::Retry(at)) => Some(at),
            State::Active(Waiting::Controller) => Some(*now),
            _ => None,
        });
        let attempts = self.runs.iter().flat_map(Run::in_flight).filter_map(|attempt| self.due_of(attempt, facts));
        let redial = self.reconnect_by.and(self.excused_until(facts));
        waits.chain(attempts).map(|time| self.offset.monotonic(time)).chain(redial).min()
    }
}
