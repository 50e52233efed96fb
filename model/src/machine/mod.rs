//! What a run promises, as one pure function: [`transition`].
//!
//! The state is one node's [`Ledger`]. The caller commits the new ledger by compare-and-swap, and
//! only then carries out the actions. Recovery after a crash is more events, not other code.
//!
//! A step is ordered only in a transition that its executor caused: a node step when the node has
//! just spoken, a controller step on a controller's [`Event::Tick`]. So whoever commits the order
//! also carries it out, at most once, and no order is sent into a link that had already died.

mod advance;
mod attempt;
mod explain;
mod ledger;
mod news;
mod request;
mod run;
mod view;

use lastrites_protocol::message::Report;
use lastrites_protocol::{AttemptId, NodeId, Outcome, RunId, StepName, Vars};
use serde::{Deserialize, Serialize};

pub use attempt::Attempt;
pub use ledger::{ControllerId, Ledger, Link, LinkId};
pub use news::REDIAL;
pub use run::{Plan, Run, Stop};
pub use view::Subject;

use crate::Time;
use crate::api::{Key, RunOptions};
use crate::runbook::RunbookName;
use advance::Cue;

#[derive(Debug, Clone)]
pub enum Event {
    Teardown {
        ask: Ask,
        restart: bool,
    },
    Task {
        ask: Ask,
        key: Key,
        vars: Vars,
    },
    Rehearse(Ask),
    Cancel(RunId),
    Revive,
    Forget,
    /// A link has come up, in place of any other. `plan` is the node's runbook, for a teardown that
    /// only the node knows of.
    Linked {
        link: LinkId,
        controller: ControllerId,
        report: Report,
        plan: Plan,
    },
    /// News on a link. It counts only while that link is the node's.
    FromNode(LinkId, News),
    /// A controller has run one of its steps.
    Executed(ControllerId, AttemptId, Outcome),
    /// A controller has died, and with it its links and the steps that it was running.
    ControllerGone(ControllerId),
    /// The ledger is from a backup, and its runs may have gone on since, on some such controller.
    Restored(ControllerId),
    /// The time of an [`Action::WakeAt`] has come, and this controller is ready to run a step.
    Tick(ControllerId),
}

#[derive(Debug, Clone)]
pub enum News {
    /// To a probe.
    Answered,
    /// The node is powering off, and asks for its own teardown.
    ShuttingDown(Box<Ask>),
    Started(AttemptId),
    Finished(AttemptId, Outcome),
    LinkLost,
}

/// A caller's request for a run.
#[derive(Debug, Clone)]
pub struct Ask {
    /// The runbook's newest version.
    pub plan: Plan,
    pub options: RunOptions,
    pub by: String,
}

/// What a transition needs to know of the world beyond its ledger. Read it in the transaction that
/// commits the result.
#[derive(Debug, Clone)]
pub struct Facts {
    pub now: Time,
    pub standing: Standing,
    /// Of the runbook that [`Event::limited_runbook`] names.
    pub places: Places,
    /// Becomes the id of the run that this transition creates, if it does.
    pub fresh_id: RunId,
}

/// Whether the node has its instance id to itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Sole,
    Contested { claimant: NodeId },
    Claimant { incumbent: NodeId },
}

/// Other nodes' teardowns that hold a place under a runbook's `max_parallel`.
#[derive(Debug, Clone, Default)]
pub struct Places {
    pub held: u32,
    /// One of them that has stopped short.
    pub broken: Option<Holder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub run: RunId,
    pub node_id: NodeId,
    pub node_name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Run this attempt: on the link that the event came from, or on the controller that ticked.
    /// It is given once, and must never be repeated from memory.
    Start(AttemptId),
    /// Whoever has the node's link: see whether it answers.
    Probe,
    /// Whoever runs this attempt: end it.
    Cancel(AttemptId),
    /// Some controller: send a [`Event::Tick`] then. It replaces any earlier such action.
    WakeAt(Time),
}

#[derive(Debug, Clone)]
pub struct Transition {
    pub ledger: Ledger,
    pub actions: Vec<Action>,
    /// The run that answers a caller's request.
    pub run: Option<RunId>,
}

/// Why an event was not accepted. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Stop(Stop),
    /// The run succeeded, but that may no longer hold.
    Distrusted(Stop, Box<Run>),
    NoSuchStep {
        step: StepName,
        plan: Plan,
    },
    StillGoing(RunId),
    StepRunning(StepName, RunId),
    KeyTaken {
        key: Key,
        runbook: RunbookName,
    },
    AlreadySucceeded(RunId),
    NoSuchRun(RunId),
    /// The event came on a link that is no longer the node's.
    LinkReplaced,
}

pub fn transition(mut ledger: Ledger, event: Event, facts: &Facts) -> Result<Transition, Refusal> {
    let (mut cue, mut run) = (Cue::Other, None);
    match event {
        Event::Teardown { ask, restart } => run = Some(request::teardown(&mut ledger, ask, restart, facts)?),
        Event::Task { ask, key, vars } => run = Some(request::task(&mut ledger, ask, key, vars, facts)?),
        Event::Rehearse(ask) => run = Some(request::rehearse(&mut ledger, ask, facts)?),
        Event::Cancel(id) => run = Some(request::cancel(&mut ledger, id, facts)?),
        Event::Revive => request::revive(&mut ledger)?,
        Event::Forget => request::forget(&mut ledger, facts),
        Event::Linked { link, controller, report, plan } => {
            news::linked(&mut ledger, link, controller, report, plan, facts);
            cue = Cue::NodeSpoke;
        }
        Event::FromNode(link, news) => {
            if ledger.link.as_ref().is_none_or(|current| current.id != link) {
                return Err(Refusal::LinkReplaced);
            }
            match news {
                News::Answered => {}
                News::ShuttingDown(ask) => run = request::shutdown(&mut ledger, *ask, facts)?,
                News::Started(id) => news::started(&mut ledger, &id, facts.now),
                News::Finished(id, outcome) => news::finished(&mut ledger, &id, outcome, facts.now),
                News::LinkLost => news::link_lost(&mut ledger, facts.now),
            }
            if ledger.link.is_some() {
                cue = Cue::NodeSpoke;
            }
        }
        Event::Executed(controller, id, outcome) => {
            news::executed(&mut ledger, &controller, &id, outcome, facts.now);
            cue = Cue::Ready(controller);
        }
        Event::ControllerGone(controller) => news::controller_gone(&mut ledger, &controller, facts.now),
        Event::Restored(controller) => news::restored(&mut ledger, &controller, facts.now),
        Event::Tick(controller) => cue = Cue::Ready(controller),
    }
    news::drop_assumptions(&mut ledger, facts.now);
    news::time_passed(&mut ledger, facts.now);
    let mut actions: Vec<_> = advance::queue(&mut ledger, &cue, facts).into_iter().map(Action::Start).collect();
    actions.extend(ledger.errands());
    actions.extend(ledger.due(facts.now).map(Action::WakeAt));
    Ok(Transition { ledger, actions, run })
}

impl Event {
    /// The runbook whose [`Places`] the transition may need.
    pub fn limited_runbook<'a>(&'a self, ledger: &'a Ledger) -> Option<&'a RunbookName> {
        let going = ledger.teardown().filter(|run| run.is_active()).map(Run::plan);
        let asked = match self {
            Self::Teardown { ask, .. } | Self::Rehearse(ask) => Some(&ask.plan),
            _ => None,
        };
        going.or(asked).filter(|plan| plan.outline.max_parallel.is_some()).map(|plan| &plan.runbook)
    }

    /// A run that the event is about. If the node has it, it must be in the ledger even when it is
    /// no longer open. So must a task with the event's [`key`](Self::key).
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Cancel(run) => Some(run),
            Self::FromNode(_, News::Finished(attempt, _)) | Self::Executed(_, attempt, _) => Some(&attempt.run),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Task { key, .. } => Some(key),
            _ => None,
        }
    }
}
