//! What a run promises, as one pure function: [`transition`].
//!
//! The state is one node's [`NodeRuntime`]. The caller commits the new ledger by compare-and-swap, and
//! only then carries out the actions. Recovery after a crash is more events, not other code.
//!
//! A step is ordered only in a transition that its executor caused: a node step when the node has
//! just spoken, a controller step on a controller's [`Event::Tick`]. So whoever commits the order
//! also carries it out, at most once, and no order is sent into a link that had already died.

mod advance;
mod attempt;
mod clock;
mod explain;
mod link;
mod news;
mod request;
mod restore;
mod run;
mod runtime;
mod view;

use lastrites_protocol::{AttemptId, NodeId, Outcome, RunId, StepName, Vars};
use serde::{Deserialize, Serialize};

pub use attempt::Attempt;
pub use clock::{Clocks, Listening};
pub use link::{LinkEnd, NewLink};
pub use run::{Run, RunbookVersion, StopReason};
pub use runtime::{ControllerId, Link, LinkId, NodeRuntime};
pub use view::NodeRef;

use crate::api::{Key, RunOptions};
use crate::runbook::RunbookName;
use crate::{Monotonic, Time};
use advance::Cue;

#[derive(Debug, Clone)]
pub enum Event {
    Teardown {
        request: RunRequest,
        restart: bool,
    },
    Task {
        request: RunRequest,
        key: Key,
        vars: Vars,
    },
    Rehearse(RunRequest),
    Cancel(RunId),
    Revive,
    Forget,
    /// A link has come up, in place of any other.
    Linked(Box<NewLink>),
    /// A host with the node's key has dialled, while the node has a link.
    Connecting,
    /// That link answers, and [either host may be the original](NodeRuntime::may_be_original).
    Disputed,
    /// An operator has forgotten the node's last claimant.
    DisputeResolved,
    /// News on a link. It counts only while that link is the node's.
    FromNode(LinkId, NodeEvent),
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
pub enum NodeEvent {
    /// To a probe.
    Answered,
    /// The node is powering off, and asks for its own teardown.
    ShuttingDown(Box<RunRequest>),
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
pub struct RunRequest {
    /// The runbook's newest version.
    pub definition: RunbookVersion,
    pub options: RunOptions,
    pub by: String,
}

/// What a transition needs to know of the world beyond its ledger. Read it in the transaction that
/// commits the result.
#[derive(Debug, Clone)]
pub struct Facts {
    pub clocks: Clocks,
    pub listening: Listening,
    pub identity: IdentityStatus,
    /// Of the runbook that [`Event::limited_runbook`] names.
    pub slots: Slots,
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
pub enum IdentityStatus {
    Unique,
    Contested {
        candidate: NodeId,
    },
    Candidate {
        current: NodeId,
    },
    /// Since it was last connected, a host that may be the same one has dialled from its state folder under
    /// a new key. `other` is that host's node, if it could join.
    PossiblyRejoined {
        other: Option<NodeId>,
    },
}

impl IdentityStatus {
    fn candidate(&self) -> Option<NodeId> {
        if let Self::Contested { candidate } = self { Some(candidate.clone()) } else { None }
    }
}

/// Other nodes' teardowns that hold a place under a runbook's `max_parallel`.
#[derive(Debug, Clone, Default)]
pub struct Slots {
    pub held: u32,
    /// One of them that has stopped short.
    pub broken: Option<SlotHolder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotHolder {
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
    pub runtime: NodeRuntime,
    pub actions: Vec<Action>,
    /// The run that answers a caller's request.
    pub run: Option<RunId>,
}

/// Why an event was not accepted. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Stopped(StopReason),
    /// The run succeeded, but that may no longer hold.
    Distrusted(StopReason, Box<Run>),
    NoSuchStep {
        step: StepName,
        definition: RunbookVersion,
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

pub fn transition(mut runtime: NodeRuntime, event: Event, facts: &Facts) -> Result<Transition, Refusal> {
    // A new controller's monotonic clock may be another one, and every wait then begins anew.
    if !runtime.is_timing() || matches!(&event, Event::ControllerGone(gone) if !runtime.is_linked_elsewhere(gone)) {
        runtime.offset.follow(facts.clocks);
    }
    let now = runtime.offset.time(facts.clocks.monotonic);
    let scene = &Scene { facts, now };
    link::end_reconnect_period(&mut runtime, facts);

    let (mut cue, mut run) = (Cue::Other, None);
    match event {
        Event::Teardown { request, restart } => run = Some(request::teardown(&mut runtime, request, restart, scene)?),
        Event::Task { request, key, vars } => run = Some(request::task(&mut runtime, request, key, vars, scene)?),
        Event::Rehearse(request) => run = Some(request::rehearse(&mut runtime, request, scene)?),
        Event::Cancel(id) => run = Some(request::cancel(&mut runtime, id, now)?),
        Event::Revive => {
            request::revive(&mut runtime)?;
            runtime.disputed = false;
        }
        Event::Forget => request::forget(&mut runtime, now),
        Event::Linked(arrival) => {
            link::came_up(&mut runtime, *arrival, scene);
            cue = Cue::NodeSpoke;
        }
        Event::Connecting => link::dialled(&mut runtime, facts),
        Event::Disputed => runtime.disputed = true,
        Event::DisputeResolved => runtime.disputed = false,
        Event::FromNode(link, news) => {
            if runtime.link.as_ref().is_none_or(|current| current.id != link) {
                return Err(Refusal::LinkReplaced);
            }
            match news {
                NodeEvent::Answered => {}
                NodeEvent::ShuttingDown(request) => run = request::shutdown(&mut runtime, *request, scene)?,
                NodeEvent::Started(id) => news::started(&mut runtime, &id, now),
                NodeEvent::GoingDown(id) => news::going_down(&mut runtime, &id, now),
                NodeEvent::Finished(id, outcome) => news::finished(&mut runtime, &id, outcome, now),
                NodeEvent::SyntaxChecked(pass, errors) => news::syntax_checked(&mut runtime, &pass, errors, now),
                NodeEvent::LinkLost(end) => link::lost(&mut runtime, end, scene),
            }
            if runtime.link.is_some() {
                cue = Cue::NodeSpoke;
            }
        }
        Event::Executed(controller, id, outcome) => {
            news::executed(&mut runtime, &controller, &id, outcome, now);
            cue = Cue::Ready(controller);
        }
        Event::ControllerGone(controller) => link::controller_gone(&mut runtime, &controller, scene),
        Event::Restored(controller) => restore::restored(&mut runtime, &controller, now),
        Event::Tick(controller) => cue = Cue::Ready(controller),
    }
    news::drop_assumptions(&mut runtime, now);
    news::time_passed(&mut runtime, scene);
    restore::count_pass(&mut runtime);
    let mut actions: Vec<_> = advance::queue(&mut runtime, &cue, scene).into_iter().map(Action::Start).collect();
    actions.extend(runtime.pending_actions());
    actions.extend(runtime.due(scene).map(Action::WakeAt));
    Ok(Transition { runtime, actions, run })
}

impl Event {
    /// The runbook whose [`Slots`] the transition may need.
    pub fn limited_runbook<'a>(&'a self, runtime: &'a NodeRuntime) -> Option<&'a RunbookName> {
        let going = runtime.teardown().filter(|run| run.is_active()).map(Run::definition);
        let asked = match self {
            Self::Teardown { request, .. } | Self::Rehearse(request) => Some(&request.definition),
            _ => None,
        };
        going
            .or(asked)
            .filter(|definition| definition.outline.max_parallel.is_some())
            .map(|definition| &definition.runbook)
    }

    /// A run that the event is about. If the node has it, it must be in the ledger even when it is
    /// no longer open. So must a task with the event's [`key`](Self::key).
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Cancel(run) => Some(run),
            Self::FromNode(_, NodeEvent::Finished(attempt, _)) | Self::Executed(_, attempt, _) => Some(&attempt.run),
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
