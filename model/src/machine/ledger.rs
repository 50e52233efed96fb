//! All that the controller holds about one node's link and runs.

use lastrites_protocol::{AttemptId, BootId, JournalId, RunId, checked_string, random_id};
use serde::{Deserialize, Serialize};

use super::run::{Kind, State, Waiting};
use super::{Action, Attempt, Run};
use crate::Time;
use crate::api::NodeState;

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
}

impl LinkId {
    pub fn random() -> Self {
        Self(random_id("link"))
    }
}

/// The JSON form leaves out what the store keeps in columns and rows of their own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    #[serde(skip)]
    pub link: Option<Link>,
    /// Set if its link went with a controller. Until then, having none says nothing of the node.
    #[serde(skip)]
    pub redial_by: Option<Time>,
    /// As of the last link.
    pub(super) boot: Option<BootId>,
    pub(super) journal: Option<JournalId>,
    /// Goes up when the node is revived or its teardown restarted. Only this round's teardown
    /// counts.
    pub(super) round: u32,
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

impl Ledger {
    pub fn round(&self) -> u32 {
        self.round
    }

    pub fn teardown(&self) -> Option<&Run> {
        self.runs.iter().find(|run| run.kind == Kind::Teardown { round: self.round })
    }

    pub(super) fn teardown_mut(&mut self) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| run.kind == Kind::Teardown { round: self.round })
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
    pub fn errands(&self) -> Vec<Action> {
        let cancelled = self.runs.iter().flat_map(Run::in_flight).filter(|attempt| attempt.cancelled);
        let mut errands: Vec<_> = cancelled.map(|attempt| Action::Cancel(attempt.id.clone())).collect();
        if self.link.is_some() && self.runs.iter().any(|run| run.state == State::Active(Waiting::Node)) {
            errands.push(Action::Probe);
        }
        errands
    }

    /// When something next happens if no news comes.
    pub(super) fn due(&self, now: Time) -> Option<Time> {
        let waits = self.runs.iter().filter_map(|run| match run.state {
            State::Active(Waiting::Node) => run.pass.deadline,
            State::Active(Waiting::Retry(at)) => Some(at),
            State::Active(Waiting::Controller) => Some(now),
            _ => None,
        });
        let attempts = self.runs.iter().flat_map(Run::in_flight).filter_map(|attempt| attempt.due(self.link.as_ref()));
        waits.chain(attempts).min()
    }
}
