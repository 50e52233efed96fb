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
mod clock;
mod explain;
mod ledger;
mod link;
mod news;
mod request;
mod restore;
mod run;
mod view;

use lastrites_protocol::{AttemptId, NodeId, Outcome, RunId, StepName, Vars};
use serde::{Deserialize, Serialize};

pub use attempt::Attempt;
pub use clock::{Clocks, Listening};
pub use ledger::{ControllerId, Ledger, Link, LinkId};
pub use link::{Arrival, LinkEnd};
pub use run::{Plan, Run, Stop};
pub use view::Subject;

use crate::api::{Key, RunOptions};
use crate::runbook::RunbookName;
use crate::{Monotonic, Time};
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
    /// A link has come up, in place of any other.
    Linked(Box<Arrival>),
    /// A host with the node's key has dialled, while the node has a link.
    Dialled,
    /// That link answers, and [either host may be the original](Ledger::may_be_original).
    Disputed,
    /// An operator has forgotten the node's last claimant.
    Upheld,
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
    /// The system is going down while the attempt runs.
    GoingDown(AttemptId),
    Finished(AttemptId, Outcome),
    /// To an [`Action::CheckSyntax`], with the steps that cannot run.
    SyntaxChecked(PassId, Vec<(StepName, String)>),
    LinkLost(LinkEnd),
}

/// One pass of one run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PassId {
    pub run: RunId,
    pub number: u32,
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
    pub clocks: Clocks,
    pub listening: Listening,
    pub standing: Standing,
    /// Of the runbook that [`Event::limited_runbook`] names.
    pub places: Places,
    /// Becomes the id of the run that this transition creates, if it does.
    pub fresh_id: RunId,
}

/// The facts, with the time by the ledger's clock.
struct Scene<'a> {
    facts: &'a Facts,
    now: Time,
}

/// Whether the node has its instance id to itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Sole,
    Contested {
        claimant: NodeId,
    },
    Claimant {
        incumbent: NodeId,
    },
    /// Since it was last connected, a host that may be the same one has dialled from its state folder under
    /// a new key. `other` is that host's node, if it could join.
    MayBe {
        other: Option<NodeId>,
    },
}

impl Standing {
    fn claimant(&self) -> Option<NodeId> {
        if let Self::Contested { claimant } = self { Some(claimant.clone()) } else { None }
    }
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
    /// Whoever has the node's link: have it check the syntax of the pass's remaining node steps.
    CheckSyntax(PassId),
    /// Whoever runs this attempt: end it.
    Cancel(AttemptId),
    /// Some controller: send a [`Event::Tick`] then. It replaces any earlier such action.
    WakeAt(Monotonic),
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
    // A new controller's monotonic clock may be another one, and every wait then begins anew.
    if !ledger.is_timing() || matches!(&event, Event::ControllerGone(gone) if !ledger.is_linked_elsewhere(gone)) {
        ledger.offset.follow(facts.clocks);
    }
    let now = ledger.offset.time(facts.clocks.monotonic);
    let scene = &Scene { facts, now };
    link::end_reconnect_period(&mut ledger, facts);

    let (mut cue, mut run) = (Cue::Other, None);
    match event {
        Event::Teardown { ask, restart } => run = Some(request::teardown(&mut ledger, ask, restart, scene)?),
        Event::Task { ask, key, vars } => run = Some(request::task(&mut ledger, ask, key, vars, scene)?),
        Event::Rehearse(ask) => run = Some(request::rehearse(&mut ledger, ask, scene)?),
        Event::Cancel(id) => run = Some(request::cancel(&mut ledger, id, now)?),
        Event::Revive => {
            request::revive(&mut ledger)?;
            ledger.disputed = false;
        }
        Event::Forget => request::forget(&mut ledger, now),
        Event::Linked(arrival) => {
            link::came_up(&mut ledger, *arrival, scene);
            cue = Cue::NodeSpoke;
        }
        Event::Dialled => link::dialled(&mut ledger, facts),
        Event::Disputed => ledger.disputed = true,
        Event::Upheld => ledger.disputed = false,
        Event::FromNode(link, news) => {
            if ledger.link.as_ref().is_none_or(|current| current.id != link) {
                return Err(Refusal::LinkReplaced);
            }
            match news {
                News::Answered => {}
                News::ShuttingDown(ask) => run = request::shutdown(&mut ledger, *ask, scene)?,
                News::Started(id) => news::started(&mut ledger, &id, now),
                News::GoingDown(id) => news::going_down(&mut ledger, &id, now),
                News::Finished(id, outcome) => news::finished(&mut ledger, &id, outcome, now),
                News::SyntaxChecked(pass, errors) => news::syntax_checked(&mut ledger, &pass, errors, now),
                News::LinkLost(end) => link::lost(&mut ledger, end, scene),
            }
            if ledger.link.is_some() {
                cue = Cue::NodeSpoke;
            }
        }
        Event::Executed(controller, id, outcome) => {
            news::executed(&mut ledger, &controller, &id, outcome, now);
            cue = Cue::Ready(controller);
        }
        Event::ControllerGone(controller) => link::controller_gone(&mut ledger, &controller, scene),
        Event::Restored(controller) => restore::restored(&mut ledger, &controller, now),
        Event::Tick(controller) => cue = Cue::Ready(controller),
    }
    news::drop_assumptions(&mut ledger, now);
    news::time_passed(&mut ledger, scene);
    restore::count_pass(&mut ledger);
    let mut actions: Vec<_> = advance::queue(&mut ledger, &cue, scene).into_iter().map(Action::Start).collect();
    actions.extend(ledger.errands());
    actions.extend(ledger.due(scene).map(Action::WakeAt));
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
