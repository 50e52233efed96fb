//! A fleet with no I/O: the store as the controller uses it, links that delay and drop, and a clock.

use std::collections::VecDeque;
use std::time::Duration;

use lastrites_model::api::{self, Key, RunOptions};
use lastrites_model::machine::*;
use lastrites_model::runbook::{Format, OnShutdown, Outline, Source};
use lastrites_model::{Monotonic, NodeId, RunId, Time};
use lastrites_protocol::message::{Checkpoint, StartRequest};
use lastrites_protocol::{AttemptId, Outcome, StepContext};

use crate::host::Host;
use crate::judge::Judge;

pub(crate) const NODES: usize = 3;
pub(crate) const RECONNECT_PERIOD: Duration = Duration::from_secs(45);

pub(crate) struct World {
    /// The true time, which the monotonic clock keeps.
    pub(crate) now: Time,
    /// How far the controller's wall clock has been set from that.
    pub(crate) wall_ahead_ms: i64,
    pub(crate) listening_since: Time,
    pub(crate) definition: RunbookVersion,
    pub(crate) nodes: Vec<Node>,
    pub(crate) judge: Judge,
    controller: ControllerId,
    /// Makes ids, so that a history is the same each time.
    serial: u64,
}

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) identity: IdentityStatus,
    /// With every run that the node ever had.
    pub(crate) runtime: NodeRuntime,
    pub(crate) host: Host,
    /// Steps that the controller is running for it.
    pub(crate) on_controller: Vec<AttemptId>,
    pub(crate) due: Option<Time>,
    wire: Option<Wire>,
    /// News that was under way when a link was cut, and may yet be read.
    stragglers: Vec<(LinkId, NodeEvent)>,
    last_request: Option<Event>,
}

struct Wire {
    id: LinkId,
    down: VecDeque<Down>,
    up: VecDeque<NodeEvent>,
}

#[derive(Clone, PartialEq)]
enum Down {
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

impl World {
    pub(crate) fn new(outline: Outline) -> Self {
        let node = |index| Node {
            id: format!("node-{index:016x}").parse().unwrap(),
            identity: IdentityStatus::Unique,
            runtime: NodeRuntime::default(),
            host: Host::default(),
            on_controller: Vec::new(),
            due: None,
            wire: None,
            stragglers: Vec::new(),
            last_request: None,
        };
        let mut world = Self {
            now: Time::from_millis(1_800_000_000_000),
            wall_ahead_ms: 0,
            listening_since: Time::from_millis(1_800_000_000_000),
            definition: RunbookVersion { runbook: "web".parse().unwrap(), version: 1, outline },
            nodes: (0..NODES).map(node).collect(),
            judge: Judge::default(),
            controller: "controller-0".parse().unwrap(),
            serial: 0,
        };
        (0..NODES).for_each(|n| world.connect(n));
        world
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

    /// Hands the function only the runs that the controller would load.
    pub(crate) fn apply(&mut self, n: usize, event: Event) -> Result<Option<api::Run>, Refusal> {
        let stored = &self.nodes[n].runtime;
        let wanted = |run: &Run| {
            run.is_open()
                || stored.teardown().is_some_and(|teardown| teardown.id() == run.id())
                || event.run() == Some(run.id())
                || event.key().is_some_and(|key| run.key() == Some(key))
        };
        let (loaded, shelved): (Vec<_>, Vec<_>) = stored.runs.iter().cloned().partition(wanted);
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
        runtime.runs.extend(shelved);
        let before = std::mem::replace(&mut self.nodes[n].runtime, runtime);

        let mut judge = std::mem::take(&mut self.judge);
        judge.transition(self, n, &before, &event, run.as_ref(), &actions);
        self.judge = judge;
        self.nodes[n].due = None;
        let checkpoint = self.nodes[n].runtime.checkpoint(Time::from_millis(0));
        if let Some(checkpoint) = checkpoint.filter(|it| self.nodes[n].host.checkpoint.as_ref() != Some(it)) {
            self.send(n, Down::Checkpoint(checkpoint));
        }
        actions.into_iter().for_each(|action| self.act(n, action));
        if self.nodes[n].runtime.generation() != before.generation() {
            self.send(n, Down::Generation(self.nodes[n].runtime.generation()));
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
                    secrets: Default::default(),
                    node_id,
                    node_name: text(),
                    instance_id: text(),
                    reason: text(),
                    successor: None,
                    vars: [].into(),
                };
                match attempt.order(run, Vec::new(), context) {
                    Some(order) => self.send(n, Down::Start(Box::new(order))),
                    None => {
                        self.judge.began(&id, &self.nodes[n].host, self.now);
                        self.nodes[n].on_controller.push(id);
                    }
                }
            }
            Action::Probe => self.send(n, Down::Ping),
            Action::CheckSyntax(pass) => self.send(n, Down::CheckSyntax(pass)),
            Action::Cancel(id) if node.runtime.attempt(&id).unwrap().1.is_on_node() => self.send(n, Down::Cancel(id)),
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

    fn submit(&mut self, n: usize, event: Event) -> Result<api::Run, Refusal> {
        let run = self.apply(n, event.clone())?.unwrap();
        self.nodes[n].last_request = Some(event);
        Ok(run)
    }

    pub(crate) fn shut_down(&mut self, n: usize, mode: OnShutdown) {
        let mut request = self.request(RunOptions::default());
        request.definition.outline.on_shutdown = mode;
        // It is the same request for as long as the boot lasts.
        request.options.request_id =
            Some(format!("{n}-{}-{}", self.nodes[n].host.boot(), self.nodes[n].runtime.generation()).parse().unwrap());
        if let Some(link) = self.nodes[n].wire.as_ref().map(|wire| wire.id.clone()) {
            let _ = self.apply(n, Event::FromNode(link, NodeEvent::ShuttingDown(Box::new(request))));
        }
    }

    /// As a caller does whose answer was lost.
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

    // Links.

    fn send(&mut self, n: usize, message: Down) {
        let node = &mut self.nodes[n];
        let current = node.runtime.link.as_ref().map(|link| &link.id);
        if let Some(wire) = node.wire.as_mut().filter(|wire| Some(&wire.id) == current && !wire.down.contains(&message))
        {
            wire.down.push_back(message);
        }
    }

    pub(crate) fn connect(&mut self, n: usize) {
        self.cut(n);
        let link: LinkId = self.fresh("link").parse().unwrap();
        let (report, news) = self.nodes[n].host.report(self.now);
        self.nodes[n].wire = Some(Wire { id: link.clone(), down: VecDeque::new(), up: news.into() });
        let arrival = NewLink {
            link,
            controller: self.controller.clone(),
            listening_since: monotonic(self.listening_since),
            report,
            checkpoint: self.nodes[n].host.checkpoint.clone(),
            checks_syntax: true,
            definition: self.definition.clone(),
        };
        self.apply(n, Event::Linked(Box::new(arrival))).unwrap();
        self.send(n, Down::Generation(self.nodes[n].runtime.generation()));
    }

    /// Silently: the controller does not know until the link is [ended](Self::end_link).
    pub(crate) fn cut(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        if let Some(Wire { id, up, .. }) = node.wire.take() {
            node.stragglers.extend(up.into_iter().map(|news| (id.clone(), news)));
            node.stragglers.push((id, NodeEvent::LinkLost(LinkEnd::Closed)));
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

    /// The agent says so of whatever is running.
    pub(crate) fn go_down(&mut self, n: usize) {
        let news = self.nodes[n].host.running().into_iter().map(NodeEvent::GoingDown).collect();
        self.say(n, news);
    }

    pub(crate) fn straggle(&mut self, n: usize) {
        if !self.nodes[n].stragglers.is_empty() {
            let (link, news) = self.nodes[n].stragglers.remove(0);
            let _ = self.apply(n, Event::FromNode(link, news));
        }
    }

    /// One frame reaches the agent. With `again`, it will reach it once more.
    pub(crate) fn deliver_down(&mut self, n: usize, again: bool) -> bool {
        let Some(wire) = &mut self.nodes[n].wire else { return false };
        let Some(message) = wire.down.pop_front() else { return false };
        wire.down.extend(again.then(|| message.clone()));
        let host = &mut self.nodes[n].host;
        let news = match message {
            Down::Ping => vec![NodeEvent::Answered],
            Down::Checkpoint(checkpoint) => {
                host.checkpoint = Some(checkpoint);
                Vec::new()
            }
            Down::CheckSyntax(pass) => {
                vec![NodeEvent::SyntaxChecked(
                    pass,
                    host.malformed.iter().map(|step| (step.clone(), "no fi".into())).collect(),
                )]
            }
            Down::Start(order) => {
                let id = order.attempt.clone();
                let (starts, news) = host.admit(*order, self.now);
                if starts {
                    self.judge.began(&id, host, self.now);
                }
                news
            }
            Down::Cancel(id) if host.running().contains(&id) => return self.end_on_node(n, &id, Outcome::Cancelled),
            Down::Cancel(id) => host.answer(&id),
            Down::Recorded(id) => {
                host.bury(&id);
                Vec::new()
            }
            Down::Generation(generation) => {
                host.note_generation(generation);
                Vec::new()
            }
        };
        self.say(n, news);
        true
    }

    /// One frame reaches the controller. With `again`, it will reach it once more.
    pub(crate) fn deliver_up(&mut self, n: usize, again: bool) -> bool {
        let Some(wire) = &mut self.nodes[n].wire else { return false };
        let Some(news) = wire.up.pop_front() else { return false };
        wire.up.extend(again.then(|| news.clone()));
        let event = Event::FromNode(wire.id.clone(), news.clone());
        if let (Ok(_), NodeEvent::Finished(id, _)) = (self.apply(n, event), news) {
            self.send(n, Down::Recorded(id));
        }
        true
    }

    pub(crate) fn say(&mut self, n: usize, news: Vec<NodeEvent>) {
        self.nodes[n].wire.iter_mut().for_each(|wire| wire.up.extend(news.clone()));
    }

    // Steps, crashes and time.

    fn end_on_node(&mut self, n: usize, id: &AttemptId, outcome: Outcome) -> bool {
        self.nodes[n].host.end(id, outcome.clone());
        self.judge.ended(id, &outcome);
        self.say(n, vec![NodeEvent::Finished(id.clone(), outcome)]);
        true
    }

    /// Ends whatever is running for the node. False if nothing was.
    pub(crate) fn end_steps(&mut self, n: usize, outcome: &Outcome) -> bool {
        let (on_node, on_controller) = (self.nodes[n].host.running(), std::mem::take(&mut self.nodes[n].on_controller));
        for id in &on_node {
            self.end_on_node(n, id, outcome.clone());
        }
        for id in &on_controller {
            self.judge.ended(id, outcome);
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

    pub(crate) fn crash_controller(&mut self) {
        self.now = self.now + Duration::from_millis(1);
        self.listening_since = self.now;
        let next = self.fresh("controller").parse().unwrap();
        let dead = std::mem::replace(&mut self.controller, next);
        for n in 0..NODES {
            // What the controller had already written to its socket still arrives, or does not.
            if self.serial.is_multiple_of(2) {
                while self.deliver_down(n, false) {}
            }
            self.nodes[n].wire = None;
            self.nodes[n].stragglers.clear();
            self.nodes[n].runtime = reread(&self.nodes[n].runtime);
            for id in std::mem::take(&mut self.nodes[n].on_controller) {
                self.judge.ended(&id, &Outcome::Lost);
            }
            self.apply(n, Event::ControllerGone(dead.clone())).unwrap();
        }
    }

    /// Puts back a copy of the node's ledger, as a restore of the store would.
    pub(crate) fn restore(&mut self, n: usize, runtime: NodeRuntime) {
        self.crash_controller();
        self.nodes[n].runtime = runtime;
        self.nodes[n].last_request = None;
        self.judge.store_was_restored();
        let dead = self.nodes[n].runtime.link.as_ref().map_or(self.controller.clone(), |link| link.controller.clone());
        self.apply(n, Event::ControllerGone(dead)).unwrap();
    }

    /// As [`Self::restore`], by the command that says so.
    pub(crate) fn restore_backup(&mut self, n: usize, runtime: NodeRuntime) {
        self.restore(n, runtime);
        self.apply(n, Event::Restored(self.controller.clone())).unwrap();
    }

    /// The driver's loop, once over. True if it changed anything.
    pub(crate) fn tick(&mut self) -> bool {
        let mut changed = false;
        for n in 0..NODES {
            let before = self.nodes[n].runtime.clone();
            if self.nodes[n].due.is_some_and(|due| due <= self.now) || before.runs.iter().any(Run::wants_slot) {
                self.apply(n, Event::Tick(self.controller.clone())).unwrap();
                assert!(self.nodes[n].due.is_none_or(|due| due > self.now), "the driver would spin");
            }
            changed |= self.nodes[n].runtime != before;
        }
        changed
    }

    /// Everything that happens with no time passing and no step ending.
    pub(crate) fn settle(&mut self) {
        for _ in 0..1000 {
            if !(self.tick()
                | (0..NODES).fold(false, |any, n| any | self.deliver_down(n, false) | self.deliver_up(n, false)))
            {
                return;
            }
        }
        panic!("the links never fall quiet");
    }

    pub(crate) fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.tick();
    }

    /// Lets every step succeed and every timer run out.
    pub(crate) fn run_out(&mut self) {
        for _ in 0..1000 {
            self.settle();
            if (0..NODES).fold(false, |any, n| any | self.end_steps(n, &Outcome::SUCCESS)) {
                continue;
            }
            let Some(due) = self.nodes.iter().filter_map(|node| node.due).min() else { return };
            self.wait(due.since(self.now));
        }
        panic!("the fleet never comes to rest");
    }
}

fn monotonic(time: Time) -> Monotonic {
    Monotonic::from_millis(time.as_millis())
}

pub(crate) fn view(node: &Node, runtime: &NodeRuntime, id: &RunId) -> api::Run {
    runtime.run(id).unwrap().view(NodeRef { id: &node.id, name: "n" }, runtime.link.is_some())
}

/// What a controller finds after a restart: only what the stored form holds.
fn reread(runtime: &NodeRuntime) -> NodeRuntime {
    let mut found: NodeRuntime = serde_json::from_str(&serde_json::to_string(runtime).unwrap()).unwrap();
    found.runs = serde_json::from_str(&serde_json::to_string(&runtime.runs).unwrap()).unwrap();
    (found.link, found.reconnect_by) = (runtime.link.clone(), runtime.reconnect_by);
    assert_eq!(found, *runtime);
    found
}
