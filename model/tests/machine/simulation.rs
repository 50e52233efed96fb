//! A simulated fleet with no I/O: the store as the controller uses it, links that delay and drop frames, and a
//! clock. The parameter `n` is always the index of a node.

use std::collections::VecDeque;
use std::time::Duration;

use lastrites_model::api::{self, Key, RunOptions};
use lastrites_model::machine::*;
use lastrites_model::runbook::{Format, OnShutdown, Outline, Source};
use lastrites_model::{Monotonic, NodeId, RunId, Time};
use lastrites_protocol::message::{Checkpoint, StartRequest};
use lastrites_protocol::upgrade::{Order, Staged, UpgradeId};
use lastrites_protocol::{AttemptId, Outcome, StepContext};

use crate::checker::Checker;
use crate::host::Host;

pub(crate) const NODES: usize = 3;
pub(crate) const RECONNECT_PERIOD: Duration = Duration::from_secs(45);

pub(crate) struct Simulation {
    /// The true time, which the monotonic clock follows.
    pub(crate) now: Time,
    /// How far the controller's wall clock is ahead of the true time.
    pub(crate) wall_ahead_ms: i64,
    pub(crate) listening_since: Time,
    pub(crate) definition: RunbookVersion,
    pub(crate) nodes: Vec<Node>,
    pub(crate) checker: Checker,
    controller: ControllerId,
    /// A counter for ids, so that a history is reproducible.
    serial: u64,
}

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) identity: IdentityStatus,
    /// Contains every run that the node has ever had.
    pub(crate) runtime: NodeRuntime,
    pub(crate) host: Host,
    /// The attempts that the controller is running for this node.
    pub(crate) on_controller: Vec<AttemptId>,
    pub(crate) due: Option<Time>,
    connection: Option<Connection>,
    /// Events that were in transit when a link was cut, and that may still be delivered.
    late_events: Vec<(LinkId, NodeEvent)>,
    last_request: Option<Event>,
}

struct Connection {
    id: LinkId,
    to_agent: VecDeque<ToAgent>,
    to_controller: VecDeque<NodeEvent>,
}

#[derive(Clone, PartialEq)]
enum ToAgent {
    Start(Box<StartRequest>),
    Ping,
    Checkpoint(Checkpoint),
    CheckSyntax(PassId),
    Cancel(AttemptId),
    Recorded(AttemptId),
    Generation(u32),
}

pub(crate) fn outline(toml: &str) -> Outline {
    Source::load(Format::Toml, toml.as_bytes(), None, &mut |_| unreachable!()).unwrap().1.outline
}

impl Simulation {
    pub(crate) fn new(outline: Outline) -> Self {
        let node = |index| Node {
            id: format!("node-{index:016x}").parse().unwrap(),
            identity: IdentityStatus::Unique,
            runtime: NodeRuntime::default(),
            host: Host::default(),
            on_controller: Vec::new(),
            due: None,
            connection: None,
            late_events: Vec::new(),
            last_request: None,
        };
        let mut sim = Self {
            now: Time::from_millis(1_800_000_000_000),
            wall_ahead_ms: 0,
            listening_since: Time::from_millis(1_800_000_000_000),
            definition: RunbookVersion { runbook: "web".parse().unwrap(), version: 1, outline },
            nodes: (0..NODES).map(node).collect(),
            checker: Checker::default(),
            controller: "controller-0".parse().unwrap(),
            serial: 0,
        };
        (0..NODES).for_each(|n| sim.connect(n));
        sim
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{:016x}", self.serial)
    }

    pub(crate) fn set_runbook(&mut self, outline: Outline) {
        self.definition =
            RunbookVersion { version: self.definition.version + 1, outline, runbook: self.definition.runbook.clone() };
    }

    // The store.

    /// Runs one transition, with only the runs that the controller would load, and performs its actions.
    pub(crate) fn apply(&mut self, n: usize, event: Event) -> Result<Option<api::Run>, Refusal> {
        let stored = &self.nodes[n].runtime;
        let wanted = |run: &Run| {
            run.is_open()
                || stored.teardown().is_some_and(|teardown| teardown.id() == run.id())
                || stored.drain_runs().any(|id| id == run.id())
                || event.run() == Some(run.id())
                || event.key().is_some_and(|key| run.key() == Some(key))
        };
        let (loaded, not_loaded): (Vec<_>, Vec<_>) = stored.runs.iter().cloned().partition(wanted);
        let mut runtime = stored.clone();
        runtime.runs = loaded;

        let slots = event.limited_runbook(&runtime).map(|_| self.slots(n)).unwrap_or_default();
        let fresh_id = self.fresh("run").parse().unwrap();
        let clocks = Clocks {
            wall: Time::from_millis(self.now.as_millis() + self.wall_ahead_ms),
            monotonic: monotonic(self.now),
        };
        let listening = Listening { since: monotonic(self.listening_since), reconnect_period: RECONNECT_PERIOD };
        let facts = Facts { clocks, listening, identity: self.nodes[n].identity.clone(), slots, fresh_id };
        let Transition { mut runtime, actions, run } = transition(runtime, event.clone(), &facts)?;
        runtime.runs.extend(not_loaded);
        let before = std::mem::replace(&mut self.nodes[n].runtime, runtime);

        let mut checker = std::mem::take(&mut self.checker);
        checker.transition(self, n, &before, &event, run.as_ref(), &actions);
        self.checker = checker;
        self.nodes[n].due = None;
        let checkpoint = self.nodes[n].runtime.checkpoint(Time::from_millis(0));
        if let Some(checkpoint) = checkpoint.filter(|it| self.nodes[n].host.checkpoint.as_ref() != Some(it)) {
            self.send(n, ToAgent::Checkpoint(checkpoint));
        }
        actions.into_iter().for_each(|action| self.act(n, action));
        if self.nodes[n].runtime.generation() != before.generation() {
            self.send(n, ToAgent::Generation(self.nodes[n].runtime.generation()));
        }
        Ok(run.map(|id| self.view(n, &id)))
    }

    fn slots(&self, asking: usize) -> Slots {
        let others = self.nodes.iter().enumerate().filter(|(n, _)| *n != asking).map(|(_, node)| node);
        let holders: Vec<_> = others.flat_map(|node| node.runtime.runs.iter().map(move |run| (node, run))).collect();
        let holders = || holders.iter().filter(|(_, run)| run.has_slot());
        let broken = holders().find(|(_, run)| !run.is_active());
        Slots {
            held: holders().count().try_into().unwrap(),
            broken: broken.map(|(node, run)| SlotHolder {
                run: run.id().clone(),
                node_id: node.id.clone(),
                node_name: "n".into(),
            }),
        }
    }

    fn act(&mut self, n: usize, action: Action) {
        let node = &mut self.nodes[n];
        match action {
            Action::Start(id) => {
                let (run, attempt) = node.runtime.attempt(&id).unwrap();
                let (node_id, text) = (node.id.clone(), String::new);
                let context = StepContext {
                    deadline: None,
                    secrets: Default::default(),
                    node_id,
                    node_name: text(),
                    instance_id: text(),
                    reason: text(),
                    successor: None,
                    vars: [].into(),
                };
                match attempt.start_request(run, Vec::new(), context) {
                    Some(request) => self.send(n, ToAgent::Start(Box::new(request))),
                    None => {
                        self.checker.started(&id, &self.nodes[n].host, self.now);
                        self.nodes[n].on_controller.push(id);
                    }
                }
            }
            Action::Probe => self.send(n, ToAgent::Ping),
            Action::CheckSyntax(pass) => self.send(n, ToAgent::CheckSyntax(pass)),
            Action::Cancel(id) if node.runtime.attempt(&id).unwrap().1.is_on_node() => {
                self.send(n, ToAgent::Cancel(id))
            }
            Action::Cancel(_) => {}
            Action::WakeAt(time) => node.due = Some(Time::from_millis(time.as_millis())),
        }
    }

    pub(crate) fn view(&self, n: usize, id: &RunId) -> api::Run {
        view(&self.nodes[n], &self.nodes[n].runtime, id)
    }

    pub(crate) fn teardown_view(&self, n: usize) -> api::Run {
        self.view(n, self.nodes[n].runtime.teardown().unwrap().id())
    }

    // Callers.

    pub(crate) fn request(&mut self, mut options: RunOptions) -> RunRequest {
        options.request_id = Some(self.fresh("request").parse().unwrap());
        RunRequest { definition: self.definition.clone(), options, by: "test".into() }
    }

    pub(crate) fn teardown(&mut self, n: usize, options: RunOptions, restart: bool) -> Result<api::Run, Refusal> {
        let request = self.request(options);
        self.submit(n, Event::Teardown { request, restart })
    }

    pub(crate) fn task(&mut self, n: usize, key: &str, options: RunOptions) -> Result<api::Run, Refusal> {
        let (request, key) = (self.request(options), key.parse::<Key>().unwrap());
        self.submit(n, Event::Task { request, key, vars: [].into() })
    }

    /// Both use the teardown's steps, whose names must not be confused between the runs.
    pub(crate) fn drain_or_resume(&mut self, n: usize, is_drain: bool, options: RunOptions, restart: bool) {
        let (mut request, by_gate) = (self.request(options), false);
        let outline = &mut request.definition.outline;
        outline.drain_steps = outline.steps.iter().filter(|step| !step.expect_disconnect).cloned().collect();
        outline.resume_steps = outline.drain_steps.clone();
        let _ = match is_drain {
            true => self.submit(n, Event::Drain { request, restart, by_gate }),
            false => self.submit(n, Event::Resume { request, restart, by_gate }),
        };
    }

    /// `deadline` is in seconds from now.
    pub(crate) fn notice(&mut self, n: usize, kind: RemovalKind, deadline: Option<u64>) {
        let (request, deadline) =
            (self.request(RunOptions::default()), deadline.map(|it| self.now + Duration::from_secs(it)));
        let _ = self.apply(n, Event::Removal(Box::new(Removal { request, kind, deadline })));
    }

    fn submit(&mut self, n: usize, event: Event) -> Result<api::Run, Refusal> {
        let run = self.apply(n, event.clone())?.unwrap();
        self.nodes[n].last_request = Some(event);
        Ok(run)
    }

    pub(crate) fn shut_down(&mut self, n: usize, mode: OnShutdown) {
        let mut request = self.request(RunOptions::default());
        request.definition.outline.on_shutdown = mode;
        // The request id stays the same throughout one boot.
        request.options.request_id =
            Some(format!("{n}-{}-{}", self.nodes[n].host.boot(), self.nodes[n].runtime.generation()).parse().unwrap());
        if let Some(link) = self.nodes[n].connection.as_ref().map(|connection| connection.id.clone()) {
            let _ = self.apply(n, Event::FromNode(link, NodeEvent::ShuttingDown(Box::new(request))));
        }
    }

    /// Sends the last request again, as a caller does when the response was lost.
    pub(crate) fn repeat_request(&mut self, n: usize) {
        if let Some(event) = self.nodes[n].last_request.clone() {
            let _ = self.apply(n, event);
        }
    }

    pub(crate) fn revive(&mut self, n: usize) {
        if self.apply(n, Event::Revive).is_ok() {
            self.nodes[n].last_request = None;
        }
    }

    /// Requests an upgrade, for which the node is ready at once. Returns whether it may install, which ends its link.
    pub(crate) fn upgrade(&mut self, n: usize) -> bool {
        let Some(link) = self.nodes[n].connection.as_ref().map(|connection| connection.id.clone()) else {
            return false;
        };
        let id: UpgradeId = self.fresh("upgrade").parse().unwrap();
        let order = Order { id: id.clone(), signatures: Vec::new(), allow_downgrade: false };
        let request = UpgradeRequest { order, from: "1.0.0".into(), wait: Duration::from_secs(60) };
        self.apply(n, Event::Upgrade(Box::new(request))).unwrap();
        let _ = self.apply(n, Event::FromNode(link, NodeEvent::UpgradeReady(Staged { id, sha256: [0; 32] })));
        let installs = matches!(self.nodes[n].runtime.upgrade().unwrap().phase, UpgradePhase::Installing(_));
        if installs {
            self.cut(n);
        }
        installs
    }

    // Links.

    fn send(&mut self, n: usize, message: ToAgent) {
        let node = &mut self.nodes[n];
        let current = node.runtime.link.as_ref().map(|link| &link.id);
        if let Some(connection) = node
            .connection
            .as_mut()
            .filter(|connection| Some(&connection.id) == current && !connection.to_agent.contains(&message))
        {
            connection.to_agent.push_back(message);
        }
    }

    pub(crate) fn connect(&mut self, n: usize) {
        self.cut(n);
        let link: LinkId = self.fresh("link").parse().unwrap();
        let (report, events) = self.nodes[n].host.report(self.now);
        self.nodes[n].connection =
            Some(Connection { id: link.clone(), to_agent: VecDeque::new(), to_controller: events.into() });
        let new_link = NewLink {
            link,
            controller: self.controller.clone(),
            listening_since: monotonic(self.listening_since),
            report,
            checkpoint: self.nodes[n].host.checkpoint.clone(),
            checks_syntax: true,
            definition: self.definition.clone(),
        };
        self.apply(n, Event::Linked(Box::new(new_link))).unwrap();
        self.send(n, ToAgent::Generation(self.nodes[n].runtime.generation()));
    }

    /// Breaks the link silently: the controller does not notice until the link is [ended](Self::end_link).
    pub(crate) fn cut(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        if let Some(Connection { id, to_controller, .. }) = node.connection.take() {
            node.late_events.extend(to_controller.into_iter().map(|events| (id.clone(), events)));
            node.late_events.push((id, NodeEvent::LinkLost(LinkEnd::Closed)));
        }
    }

    pub(crate) fn end_link(&mut self, n: usize, end: LinkEnd) {
        self.cut(n);
        if let Some(link) = self.nodes[n].runtime.link.clone() {
            self.apply(n, Event::FromNode(link.id, NodeEvent::LinkLost(end))).unwrap();
        }
    }

    pub(crate) fn disconnect(&mut self, n: usize) {
        self.end_link(n, LinkEnd::Closed);
    }

    /// The agent reports a system shutdown for every running attempt.
    pub(crate) fn go_down(&mut self, n: usize) {
        let events = self.nodes[n].host.running().into_iter().map(NodeEvent::GoingDown).collect();
        self.send_from_node(n, events);
    }

    pub(crate) fn deliver_late_event(&mut self, n: usize) {
        if !self.nodes[n].late_events.is_empty() {
            let (link, events) = self.nodes[n].late_events.remove(0);
            let _ = self.apply(n, Event::FromNode(link, events));
        }
    }

    /// Delivers one frame to the agent. With `again`, the frame stays queued and is delivered a second time.
    pub(crate) fn deliver_to_agent(&mut self, n: usize, again: bool) -> bool {
        let Some(connection) = &mut self.nodes[n].connection else { return false };
        let Some(message) = connection.to_agent.pop_front() else { return false };
        connection.to_agent.extend(again.then(|| message.clone()));
        let host = &mut self.nodes[n].host;
        let events = match message {
            ToAgent::Ping => vec![NodeEvent::Pong],
            ToAgent::Checkpoint(checkpoint) => {
                host.checkpoint = Some(checkpoint);
                Vec::new()
            }
            ToAgent::CheckSyntax(pass) => {
                vec![NodeEvent::SyntaxChecked(
                    pass,
                    host.syntax_errors.iter().map(|step| (step.clone(), "no fi".into())).collect(),
                )]
            }
            ToAgent::Start(request) => {
                let id = request.attempt.clone();
                let (starts, events) = host.start(*request, self.now);
                if starts {
                    self.checker.started(&id, host, self.now);
                }
                events
            }
            ToAgent::Cancel(id) if host.running().contains(&id) => return self.end_on_node(n, &id, Outcome::Cancelled),
            ToAgent::Cancel(id) => host.reply(&id),
            ToAgent::Recorded(id) => {
                host.mark_recorded(&id);
                Vec::new()
            }
            ToAgent::Generation(generation) => {
                host.observe_generation(generation);
                Vec::new()
            }
        };
        self.send_from_node(n, events);
        true
    }

    /// Delivers one frame to the controller. With `again`, the frame stays queued and is delivered a second
    /// time.
    pub(crate) fn deliver_to_controller(&mut self, n: usize, again: bool) -> bool {
        let Some(connection) = &mut self.nodes[n].connection else { return false };
        let Some(events) = connection.to_controller.pop_front() else { return false };
        connection.to_controller.extend(again.then(|| events.clone()));
        let event = Event::FromNode(connection.id.clone(), events.clone());
        if let (Ok(_), NodeEvent::Finished(id, _)) = (self.apply(n, event), events) {
            self.send(n, ToAgent::Recorded(id));
        }
        true
    }

    pub(crate) fn send_from_node(&mut self, n: usize, events: Vec<NodeEvent>) {
        self.nodes[n].connection.iter_mut().for_each(|connection| connection.to_controller.extend(events.clone()));
    }

    // Steps, crashes and time.

    fn end_on_node(&mut self, n: usize, id: &AttemptId, outcome: Outcome) -> bool {
        self.nodes[n].host.end(id, outcome.clone());
        self.checker.ended(id, &outcome);
        self.send_from_node(n, vec![NodeEvent::Finished(id.clone(), outcome)]);
        true
    }

    /// Ends every attempt that is running for the node. Returns false if there was none.
    pub(crate) fn end_steps(&mut self, n: usize, outcome: &Outcome) -> bool {
        let (on_node, on_controller) = (self.nodes[n].host.running(), std::mem::take(&mut self.nodes[n].on_controller));
        for id in &on_node {
            self.end_on_node(n, id, outcome.clone());
        }
        for id in &on_controller {
            self.checker.ended(id, outcome);
            self.apply(n, Event::Executed(self.controller.clone(), id.clone(), outcome.clone())).unwrap();
        }
        !on_node.is_empty() || !on_controller.is_empty()
    }

    /// Kills the agent together with its steps, and then does `damage` to the host.
    pub(crate) fn crash_host(&mut self, n: usize, damage: impl FnOnce(&mut Host)) {
        self.cut(n);
        for id in self.nodes[n].host.running() {
            self.end_on_node(n, &id, Outcome::Lost);
        }
        damage(&mut self.nodes[n].host);
    }

    pub(crate) fn pause_controller(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.listening_since = self.now;
        self.tick();
    }

    /// The controller lets its own steps end before it exits.
    pub(crate) fn stop_controller(&mut self) {
        for n in 0..NODES {
            for id in std::mem::take(&mut self.nodes[n].on_controller) {
                self.checker.ended(&id, &Outcome::SUCCESS);
                self.apply(n, Event::ExecutedWhileStopping(self.controller.clone(), id, Outcome::SUCCESS)).unwrap();
            }
            assert_eq!(self.nodes[n].on_controller, [], "a controller that is stopping starts a step");
        }
        self.crash_controller();
    }

    pub(crate) fn crash_controller(&mut self) {
        self.now = self.now + Duration::from_millis(1);
        self.listening_since = self.now;
        let next = self.fresh("controller").parse().unwrap();
        let dead = std::mem::replace(&mut self.controller, next);
        for n in 0..NODES {
            // Frames that the controller had already written to its socket arrive in only some histories.
            if self.serial.is_multiple_of(2) {
                while self.deliver_to_agent(n, false) {}
            }
            self.nodes[n].connection = None;
            self.nodes[n].late_events.clear();
            self.nodes[n].runtime = reread(&self.nodes[n].runtime);
            for id in std::mem::take(&mut self.nodes[n].on_controller) {
                self.checker.ended(&id, &Outcome::Lost);
            }
            self.apply(n, Event::ControllerDied(dead.clone())).unwrap();
        }
    }

    /// Replaces the node's state with an older copy, without telling the controller that this is a restore.
    pub(crate) fn restore(&mut self, n: usize, runtime: NodeRuntime) {
        self.crash_controller();
        self.nodes[n].runtime = runtime;
        self.nodes[n].last_request = None;
        self.checker.store_was_restored();
        let dead = self.nodes[n].runtime.link.as_ref().map_or(self.controller.clone(), |link| link.controller.clone());
        self.apply(n, Event::ControllerDied(dead)).unwrap();
    }

    /// Like [`Self::restore`], but through the restore command, so that the controller knows.
    pub(crate) fn restore_backup(&mut self, n: usize, runtime: NodeRuntime) {
        self.restore(n, runtime);
        self.apply(n, Event::Restored).unwrap();
    }

    /// Sends a tick for each node that is due or waits for a slot. Returns true if any state changed.
    pub(crate) fn tick(&mut self) -> bool {
        let mut changed = false;
        for n in 0..NODES {
            let before = self.nodes[n].runtime.clone();
            if self.nodes[n].due.is_some_and(|due| due <= self.now) || before.runs.iter().any(Run::wants_slot) {
                self.apply(n, Event::Tick(self.controller.clone())).unwrap();
                assert!(self.nodes[n].due.is_none_or(|due| due > self.now), "the controller would tick in a busy loop");
            }
            changed |= self.nodes[n].runtime != before;
        }
        changed
    }

    /// Delivers frames and ticks until nothing more happens. No time passes, and no step ends.
    pub(crate) fn settle(&mut self) {
        for _ in 0..1000 {
            if !(self.tick()
                | (0..NODES)
                    .fold(false, |any, n| any | self.deliver_to_agent(n, false) | self.deliver_to_controller(n, false)))
            {
                return;
            }
        }
        panic!("the links never become idle");
    }

    pub(crate) fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.tick();
    }

    /// Lets every step succeed and every timer expire.
    pub(crate) fn run_until_idle(&mut self) {
        for _ in 0..1000 {
            self.settle();
            if (0..NODES).fold(false, |any, n| any | self.end_steps(n, &Outcome::SUCCESS)) {
                continue;
            }
            let Some(due) = self.nodes.iter().filter_map(|node| node.due).min() else { return };
            self.wait(due.since(self.now));
        }
        panic!("the fleet never becomes idle");
    }
}

fn monotonic(time: Time) -> Monotonic {
    Monotonic::from_millis(time.as_millis())
}

pub(crate) fn view(node: &Node, runtime: &NodeRuntime, id: &RunId) -> api::Run {
    runtime.run(id).unwrap().view(NodeRef { id: &node.id, name: "n" }, runtime.link.is_some())
}

/// What a controller reads after a restart: the state after a round trip through its stored form.
fn reread(runtime: &NodeRuntime) -> NodeRuntime {
    let mut found: NodeRuntime = serde_json::from_str(&serde_json::to_string(runtime).unwrap()).unwrap();
    found.runs = serde_json::from_str(&serde_json::to_string(&runtime.runs).unwrap()).unwrap();
    (found.link, found.reconnect_by) = (runtime.link.clone(), runtime.reconnect_by);
    assert_eq!(found, *runtime);
    found
}
