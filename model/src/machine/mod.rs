//! The state machine that decides what runs on a node, and when. It is one pure function: [`transition`].
//!
//! # Terms
//!
//! - A **run** is one runbook applied to one node: a teardown, a task, a rehearsal, a drain, a resume or a
//!   readiness check. A node executes one run at a time, and its other runs wait in a queue.
//! - A **pass** is one execution of a run, from a request until the run stops or succeeds. A request for a run
//!   that has stopped starts a new pass, which keeps the steps that are done. A request for an active run joins
//!   the current pass.
//! - An **attempt** is one start of one step. A retry is a new attempt. To **dispatch** an attempt is to record it
//!   and return [`Action::Start`]. An attempt is **in flight** until its result is known, and **lost** if it may
//!   have run but its result cannot be known.
//! - A **generation** counts how often a node has been revived, or its teardown restarted. A node has at most one
//!   teardown in each generation, and only the current generation's teardown counts.
//! - A **slot** is a teardown's permit to run under its runbook's `max_parallel`. A teardown acquires a slot just
//!   before its first step, and keeps the slot if it fails.
//!
//! # The transition function
//!
//! ```text
//! transition(NodeRuntime, Event, Facts) -> (NodeRuntime, actions), or a Refusal
//! ```
//!
//! [`NodeRuntime`] is the state of one node: its link and its runs. An [`Event`] is a caller's request, a message
//! from the node, or a timer. [`Facts`] are the time, and what the function must know about other nodes.
//! Every transition does the same three things:
//!
//! 1. It applies the event: `request.rs` and `drain.rs` for callers, `removal.rs` for notices, `link.rs` for
//!    connections, `progress.rs` for the results of attempts, `upgrade.rs` for a new agent, and `restore.rs` after
//!    a restore from a backup.
//! 2. It expires attempts that are overdue.
//! 3. It advances the node's queue (`advance.rs`), which dispatches at most one attempt.
//!
//! The state is defined in `runtime.rs`, `run.rs` and `attempt.rs`. `view.rs` and `explain.rs` turn it into the
//! API's types and error messages.
//!
//! # Why no step starts twice
//!
//! The caller commits the new state by compare-and-swap, and only then performs the actions. Recovery after a
//! crash needs no separate code: it is just more events.
//!
//! A step is dispatched only in a transition that its executor caused: a node step when a message has just arrived
//! from the node, and a controller step on an event from the controller that will run it. So the process that
//! commits an attempt also starts it, at most once, and no start request is sent on a link that was already dead.
//!
//! # Stored data
//!
//! [`NodeRuntime`] and [`Run`] are stored as JSON in users' databases. A renamed field or variant needs
//! `#[serde(rename)]`, and a new field needs a default. `tests/machine/stored_json.rs` checks the names.

mod advance;
mod attempt;
mod clock;
mod drain;
mod explain;
mod link;
mod progress;
mod removal;
mod request;
mod restore;
mod run;
mod runtime;
mod upgrade;
mod view;

use lastrites_protocol::upgrade::{Staged, UpgradeId, UpgradeOutcome};
use lastrites_protocol::{AttemptId, NodeId, Outcome, RunId, StepName, Vars};
use serde::{Deserialize, Serialize};

pub use attempt::Attempt;
pub use clock::{Clocks, Listening};
pub use link::{LinkEnd, NewLink};
pub use removal::{Removal, RemovalKind};
pub use run::{Run, RunbookVersion, SCHEDULE, StopReason};
pub use runtime::{ControllerId, Link, LinkId, NodeRuntime};
pub use upgrade::{Upgrade, UpgradePhase, UpgradeRequest};
pub use view::AttemptView;

pub use crate::api::NodeRef;
use crate::api::{Key, RunKind, RunOptions};
use crate::runbook::RunbookName;
use crate::{Monotonic, Time};
use advance::Trigger;

/// The input of a transition.
#[derive(Debug, Clone)]
pub enum Event {
    /// A caller requests the node's teardown. With `restart`, the teardown starts again in a new generation.
    Teardown {
        request: RunRequest,
        restart: bool,
    },
    /// A caller requests a task. On one node, the same `key` means the same run.
    Task {
        request: RunRequest,
        key: Key,
        vars: Vars,
    },
    Rehearse(RunRequest),
    CheckReadiness(RunRequest),
    /// A caller requests the steps that run before the host is stopped.
    Drain {
        request: RunRequest,
        restart: bool,
        by_gate: bool,
    },
    /// A caller requests the steps that run once the host is back.
    Resume {
        request: RunRequest,
        restart: bool,
        by_gate: bool,
    },
    /// There is a notice that the host is about to be removed, or has been.
    Removal(Box<Removal>),
    Cancel(RunId),
    /// An operator returns the node to service.
    Revive,
    /// An operator removes the node.
    Forget,
    /// A caller requests that the node replace its agent.
    Upgrade(Box<UpgradeRequest>),
    /// The node has connected. The new link replaces any other.
    Linked(Box<NewLink>),
    /// A host with the node's key is connecting, while the node already has a link.
    Connecting,
    /// Two live hosts have the node's key, and [either may be the original](NodeRuntime::may_be_original).
    Disputed,
    /// An operator has forgotten the last candidate node that claimed this node's instance id.
    DisputeResolved,
    /// Something happened on a link. The event is refused unless that link is the node's current link.
    FromNode(LinkId, NodeEvent),
    /// A controller has finished running a controller step.
    Executed(ControllerId, AttemptId, Outcome),
    /// Like `Executed`, from a controller that is stopping, and so starts no further step.
    ExecutedWhileStopping(ControllerId, AttemptId, Outcome),
    /// A controller has died. Its links are closed, and the steps that it was running are lost.
    ControllerDied(ControllerId),
    /// The state was restored from a backup, so its runs may have continued since the backup was taken.
    Restored,
    /// The time of an [`Action::WakeAt`] has been reached, and this controller is ready to run a step.
    Tick(ControllerId),
}

/// A message from the node, or the end of its link.
#[derive(Debug, Clone)]
pub enum NodeEvent {
    /// The response to an [`Action::Probe`].
    Pong,
    /// The host is powering off, and the node requests its own teardown.
    ShuttingDown(Box<RunRequest>),
    Started(AttemptId),
    /// The host's system is shutting down while the attempt runs.
    GoingDown(AttemptId),
    Finished(AttemptId, Outcome),
    /// The response to an [`Action::CheckSyntax`]: the steps that cannot run, each with its error.
    SyntaxChecked(PassId, Vec<(StepName, String)>),
    /// The node has verified its new agent. If it may install that now, this ends the link.
    UpgradeReady(Staged),
    UpgradeEnded(UpgradeId, UpgradeOutcome),
    LinkLost(LinkEnd),
}

/// Identifies one pass of one run.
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

/// The inputs of a transition other than the node's state and the event. Read them in the transaction that
/// commits the result.
#[derive(Debug, Clone)]
pub struct Facts {
    pub clocks: Clocks,
    pub listening: Listening,
    pub identity: IdentityStatus,
    /// The slots of the runbook that [`Event::limited_runbook`] returns.
    pub slots: Slots,
    /// The id for a new run, if this transition creates one.
    pub fresh_id: RunId,
}

/// The facts, and the current time on the node's [clock](clock).
struct Context<'a> {
    facts: &'a Facts,
    now: Time,
}

/// Whether another node may be the same host as this node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IdentityStatus {
    Unique,
    /// This is the current node for its instance id, and a candidate node claims the same id.
    HasCandidate {
        candidate: NodeId,
    },
    /// This node claims the instance id of the `current` node. Nothing runs on a candidate.
    Candidate {
        current: NodeId,
    },
    /// Since this node was last connected, a host that may be the same host has connected with this node's
    /// state directory and a new key. `other` is that host's node, if the host was able to join.
    PossiblyRejoined {
        other: Option<NodeId>,
    },
}

impl IdentityStatus {
    fn candidate(&self) -> Option<NodeId> {
        if let Self::HasCandidate { candidate } = self { Some(candidate.clone()) } else { None }
    }
}

/// The slots that other nodes' teardowns hold under a runbook's `max_parallel`.
#[derive(Debug, Clone, Default)]
pub struct Slots {
    pub held: u32,
    /// A holder that has stopped before finishing. It blocks every teardown that has no slot yet.
    pub broken: Option<SlotHolder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotHolder {
    pub run: RunId,
    pub node_id: NodeId,
    pub node_name: String,
}

/// Something that the caller must do after it has committed the transition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Start this attempt, on the link or the controller that the event came from. This action is returned
    /// once, and must never be sent again from memory.
    Start(AttemptId),
    /// For the controller that has the node's link: check that the node responds.
    Probe,
    /// For the controller that has the node's link: have the node check the syntax of its remaining steps.
    CheckSyntax(PassId),
    /// For the controller that runs this attempt or has its node's link: stop the attempt.
    Cancel(AttemptId),
    /// For any controller: send an [`Event::Tick`] at this time. Replaces any earlier `WakeAt`.
    WakeAt(Monotonic),
}

/// The result of an accepted event.
#[derive(Debug, Clone)]
pub struct Transition {
    pub runtime: NodeRuntime,
    pub actions: Vec<Action>,
    /// The run that the event requested or cancelled, if any.
    pub run: Option<RunId>,
}

/// Why an event was not accepted. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Stopped(StopReason),
    /// The run's earlier progress or success may no longer be valid.
    Stale(StopReason, Box<Run>),
    NoSuchStep {
        step: StepName,
        definition: Box<RunbookVersion>,
    },
    InProgress(RunKind, RunId),
    /// The host is said to be gone, but its node is connected.
    Connected,
    /// A drain or a resume was requested for a node whose teardown has started.
    NotInService,
    NotDrained,
    /// The gate requested the resume of a node that a person has drained.
    DrainedByHand,
    StepRunning(StepName, RunId),
    /// A task with this key exists, with another runbook or other vars.
    KeyTaken {
        key: Key,
        runbook: RunbookName,
    },
    AlreadySucceeded(RunId),
    NoSuchRun(RunId),
    /// The event came from a link that is no longer the node's current link.
    LinkReplaced,
}

/// Applies one event to one node's state. See the [module documentation](self).
pub fn transition(mut runtime: NodeRuntime, event: Event, facts: &Facts) -> Result<Transition, Refusal> {
    // Follow the wall clock only while no timer is running, or when a controller has died. The next controller
    // may have a different monotonic clock, so every wait restarts in that case.
    if !runtime.has_running_timer()
        || matches!(&event, Event::ControllerDied(dead) if !runtime.is_linked_elsewhere(dead))
    {
        runtime.offset.sync(facts.clocks);
    }
    let now = runtime.offset.time(facts.clocks.monotonic);
    let context = &Context { facts, now };
    link::end_reconnect_period(&mut runtime, facts);

    if matches!(event, Event::Task { .. } | Event::CheckReadiness(_) | Event::Drain { .. } | Event::Resume { .. }) {
        request::cancel_scheduled(&mut runtime);
    }
    let (mut trigger, mut run) = (Trigger::Other, None);
    match event {
        Event::Teardown { request, restart } => run = Some(request::teardown(&mut runtime, request, restart, context)?),
        Event::Task { request, key, vars } => run = Some(request::task(&mut runtime, request, key, vars, context)?),
        Event::Rehearse(request) => run = Some(request::rehearse(&mut runtime, request, context)?),
        Event::CheckReadiness(request) => run = Some(request::check_readiness(&mut runtime, request, context)?),
        Event::Drain { request, restart, by_gate } => {
            run = Some(drain::drain(&mut runtime, request, restart, by_gate, context)?);
        }
        Event::Resume { request, restart, by_gate } => {
            run = Some(drain::resume(&mut runtime, request, restart, by_gate, context)?);
        }
        Event::Removal(removal) => run = Some(removal::apply(&mut runtime, *removal, context)?),
        Event::Cancel(id) => run = Some(request::cancel(&mut runtime, id, now)?),
        Event::Revive => {
            request::revive(&mut runtime)?;
            runtime.disputed = false;
        }
        Event::Forget => request::forget(&mut runtime, now),
        Event::Upgrade(request) => upgrade::request(&mut runtime, *request, now),
        Event::Linked(new_link) => {
            upgrade::connected(&mut runtime);
            link::connected(&mut runtime, *new_link, context);
            trigger = Trigger::NodeMessage;
        }
        Event::Connecting => link::connecting(&mut runtime, facts),
        Event::Disputed => runtime.disputed = true,
        Event::DisputeResolved => runtime.disputed = false,
        Event::FromNode(link, node_event) => {
            if runtime.link.as_ref().is_none_or(|current| current.id != link) {
                return Err(Refusal::LinkReplaced);
            }
            match node_event {
                NodeEvent::Pong => {}
                NodeEvent::ShuttingDown(request) => run = request::shutdown(&mut runtime, *request, context)?,
                NodeEvent::Started(id) => progress::started(&mut runtime, &id, now),
                NodeEvent::GoingDown(id) => progress::going_down(&mut runtime, &id, now),
                NodeEvent::Finished(id, outcome) => progress::finished(&mut runtime, &id, outcome, now),
                NodeEvent::SyntaxChecked(pass, errors) => progress::syntax_checked(&mut runtime, &pass, errors, now),
                NodeEvent::UpgradeReady(staged) => upgrade::ready(&mut runtime, staged, context),
                NodeEvent::UpgradeEnded(id, outcome) => upgrade::ended(&mut runtime, &id, outcome),
                NodeEvent::LinkLost(end) => link::lost(&mut runtime, end, context),
            }
            if runtime.link.is_some() {
                trigger = Trigger::NodeMessage;
            }
        }
        Event::Executed(controller, id, outcome) => {
            progress::executed(&mut runtime, &controller, &id, outcome, now);
            trigger = Trigger::ControllerReady(controller);
        }
        Event::ExecutedWhileStopping(controller, id, outcome) => {
            progress::executed(&mut runtime, &controller, &id, outcome, now);
        }
        Event::ControllerDied(controller) => link::controller_died(&mut runtime, &controller, context),
        Event::Restored => restore::restored(&mut runtime, now),
        Event::Tick(controller) => trigger = Trigger::ControllerReady(controller),
    }
    progress::revoke_assumptions(&mut runtime, now);
    progress::expire_attempts(&mut runtime, context);
    restore::count_pass(&mut runtime);
    let mut actions: Vec<_> = advance::queue(&mut runtime, &trigger, context).into_iter().map(Action::Start).collect();
    actions.extend(runtime.pending_actions());
    actions.extend(runtime.next_wake_up(context).map(Action::WakeAt));
    Ok(Transition { runtime, actions, run })
}

impl Event {
    /// The runbook whose [`Slots`] the transition may need.
    pub fn limited_runbook<'a>(&'a self, runtime: &'a NodeRuntime) -> Option<&'a RunbookName> {
        let active = runtime.teardown().filter(|run| run.is_active()).map(Run::definition);
        let requested = match self {
            Self::Teardown { request, .. } | Self::Rehearse(request) => Some(&request.definition),
            Self::Removal(removal) => Some(&removal.request.definition),
            _ => None,
        };
        active
            .or(requested)
            .filter(|definition| definition.outline.max_parallel.is_some())
            .map(|definition| &definition.runbook)
    }

    /// The run that the event refers to. If the node has that run, the caller must load it into
    /// [`NodeRuntime::runs`] even if it has ended. The same applies to a task with the event's
    /// [`key`](Self::key).
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Cancel(run) => Some(run),
            Self::FromNode(_, NodeEvent::Finished(attempt, _))
            | Self::Executed(_, attempt, _)
            | Self::ExecutedWhileStopping(_, attempt, _) => Some(&attempt.run),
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
