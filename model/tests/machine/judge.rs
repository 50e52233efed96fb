//! Keeps its own account of what callers asked and what really ran, and panics when a promise is
//! broken. It trusts nothing that the ledger says of a step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::api::{self, Key, RunKind, RunState, StepState};
use lastrites_model::machine::{Action, Event, IdentityStatus, LinkEnd, NodeEvent, NodeRuntime, Run, RunRequest};
use lastrites_model::runbook::{IfUnreachable, OnFailure, OnShutdown, Side, Step};
use lastrites_model::{RunId, StepName, Time};
use lastrites_protocol::{AttemptId, BootId, Outcome};

use crate::host::Host;
use crate::world::{NODES, RECONNECT_PERIOD, World, view};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Judge {
    /// Orders all that the judge sees.
    clock: u64,
    orders: BTreeMap<AttemptId, Ordered>,
    executions: Vec<Execution>,
    asks: Vec<Asked>,
    cancels: BTreeSet<AttemptId>,
    /// Each node's boot, as its last report gave it.
    boots: [Option<BootId>; NODES],
    /// When each node last spoke, and when its link last went.
    spoke: [u64; NODES],
    unlinked: [u64; NODES],
    /// Since when the controller had been listening, as of each node's last link.
    linked_while: [Option<Time>; NODES],
    powering_off: [u64; NODES],
    /// Goes up with each revival or restart.
    lives: [u32; NODES],
    /// Nodes whose teardown has touched them and is not finished, cancelled or revived.
    out: BTreeSet<usize>,
    /// A restored store has forgotten what was asked, so only what a journal can prove is judged.
    restored: bool,
    /// What the histories have reached, so that a test can show that it is not empty.
    pub(crate) seen: BTreeSet<String>,
}

/// Within one scope, a step is to run once.
#[derive(Debug, Clone, PartialEq)]
enum Scope {
    Teardown { node: usize, life: u32 },
    Other(RunId),
}

#[derive(Clone)]
struct Ordered {
    node: usize,
    scope: Scope,
    step: Step,
    clock: u64,
    at: Time,
}

struct Execution {
    id: AttemptId,
    order: Ordered,
    boot: BootId,
    began_at: Time,
    outcome: Option<Outcome>,
    /// When the controller was told its true outcome.
    told: Option<u64>,
    /// The controller was told that it had started.
    known_started: bool,
    /// After that, it was told that the system was going down, or heard the link fall silent.
    has_evidence: bool,
}

struct Asked {
    scope: Scope,
    request: RunRequest,
    clock: u64,
    at: Time,
    /// It set a run going, and did not just join one.
    new_pass: bool,
}

impl Judge {
    pub(crate) fn store_was_restored(&mut self) {
        self.restored = true;
        self.executions.iter_mut().for_each(|execution| execution.told = None);
    }

    pub(crate) fn runs_of(&self, step: &str) -> usize {
        self.executions.iter().filter(|execution| execution.id.step.as_str() == step).count()
    }

    pub(crate) fn began(&mut self, id: &AttemptId, host: &Host, now: Time) {
        let order = self.orders[id].clone();
        let last = self.last(&order.scope, &id.step);
        let journalled = |last: &Execution| last.outcome == Some(Outcome::SUCCESS) && host.has(&last.id);
        let provable = |last: &Execution| matches!(order.scope, Scope::Teardown { .. }) && journalled(last);
        if let Some(last) = last.filter(|last| !self.restored || provable(last)) {
            let why = self.leave_to_repeat(last, &order);
            self.seen.insert(format!("repeat {why}"));
        }
        let (id, boot) = (id.clone(), host.boot());
        self.executions.push(Execution {
            id,
            order,
            boot,
            began_at: now,
            outcome: None,
            told: None,
            known_started: false,
            has_evidence: false,
        });
    }

    pub(crate) fn ended(&mut self, id: &AttemptId, outcome: &Outcome) {
        self.executions.iter_mut().rfind(|execution| execution.id == *id).unwrap().outcome = Some(outcome.clone());
    }

    /// Promises 2 and 3.
    fn leave_to_repeat(&self, last: &Execution, next: &Ordered) -> &'static str {
        let mut asks = self.asks.iter().filter(|asked| asked.scope == next.scope);
        // An order that was lost on its way may, for all that the controller knows, have begun.
        let between = |order: &Ordered| (last.order.clock + 1..next.clock).contains(&order.clock);
        let lost_order =
            |order: &Ordered| order.scope == next.scope && order.step.name == next.step.name && between(order);
        match (last.told.filter(|told| *told <= next.clock && !self.orders.values().any(lost_order)), &last.outcome) {
            (Some(_), Some(Outcome::SUCCESS)) => panic!("promise 2: {} is known to be done, and runs again", last.id),
            (Some(_), _)
                if asks.any(|asked| asked.new_pass && asked.clock > last.order.clock) && !self.unseen(last) =>
            {
                "when asked"
            }
            (Some(_), _) => {
                let since = self.pass_start(&next.scope);
                let failed =
                    |e: &&Execution| e.told.is_some_and(|told| told > since) && e.outcome != Some(Outcome::SUCCESS);
                let failures = self
                    .executions_of(&next.scope, &last.id.step)
                    .filter(failed)
                    .filter(|e| !self.cancels.contains(&e.id))
                    .count();
                assert!(
                    failures <= next.step.retries as usize,
                    "promise 2: {} failed, and runs again unasked",
                    last.id
                );
                "as a retry"
            }
            (None, _) if next.step.repeatable => "as repeatable",
            (None, _) => {
                let resumed = asks.any(|asked| asked.request.options.resume && asked.clock > last.order.clock);
                assert!(resumed, "promise 3: the outcome of {} is unknown, and it runs again", last.id);
                "on resume"
            }
        }
    }

    /// Whether its failure came after the last caller had asked, who so cannot have meant it.
    fn unseen(&self, failed: &Execution) -> bool {
        failed.told > Some(self.pass_start(&failed.order.scope)) && !self.cancels.contains(&failed.id)
    }

    pub(crate) fn transition(
        &mut self,
        world: &World,
        n: usize,
        before: &NodeRuntime,
        event: &Event,
        answer: Option<&RunId>,
        actions: &[Action],
    ) {
        self.clock += 1;
        let (node, runtime) = (&world.nodes[n], &world.nodes[n].runtime);
        if matches!(event, Event::Linked(_)) {
            self.linked_while[n] = Some(world.listening_since);
        }
        let has_listened = self.linked_while[n] == Some(world.listening_since)
            || world.now.since(world.listening_since) >= RECONNECT_PERIOD;
        self.hear(n, before, event, has_listened);
        if before.link.is_some() && runtime.link != before.link {
            self.unlinked[n] = self.clock;
        }
        if runtime.generation() != before.generation() && !matches!(event, Event::Linked(_)) {
            self.lives[n] += 1;
        }
        if let (Event::Teardown { request, .. } | Event::Task { request, .. } | Event::Rehearse(request), Some(id)) =
            (event, answer)
        {
            self.asked(world, n, before, request, id);
        }
        if let (Event::FromNode(_, NodeEvent::ShuttingDown(request)), Some(id)) = (event, answer) {
            self.asked(world, n, before, request, id);
        }
        for action in actions {
            match action {
                Action::Start(id) => self.ordered(world, n, id),
                Action::Cancel(id) => drop(self.cancels.insert(id.clone())),
                Action::Probe | Action::CheckSyntax(_) | Action::WakeAt(_) => {}
            }
        }
        for run in &runtime.runs {
            let was = before.run(run.id());
            if was == Some(run) && answer != Some(run.id()) {
                continue;
            }
            let shown = view(node, runtime, run.id());
            assert_eq!(shown.exit_code == Some(0), shown.state == RunState::Succeeded);
            let is_news = was.is_none_or(|was| was.state() != run.state() || was.pass_number() != run.pass_number());
            let skipped = |run: &api::Run| {
                run.steps.iter().any(|step| step.detail.as_ref().is_some_and(|detail| detail.contains("out of reach")))
            };
            let gave_up = (is_news && shown.state == RunState::Unreachable)
                || (skipped(&shown) && was.is_none_or(|_| !skipped(&view(node, before, run.id()))));
            assert!(!gave_up || has_listened, "promise 6: {} gave up on a node that nobody listened for", run.id());
            self.seen.extend(shown.error.iter().map(|error| format!("{:?}", error.code)));
            if shown.state == RunState::Succeeded && !self.restored {
                let fresh =
                    was.is_none_or(|was| was.state() != RunState::Succeeded || was.pass_number() != run.pass_number());
                self.succeeded(world, n, run, &shown, fresh);
            }
        }
        let holds = |run: &Run| !matches!(run.state(), RunState::Succeeded | RunState::Cancelled);
        if !runtime.teardown().is_some_and(holds) || runtime.generation() != before.generation() {
            self.out.remove(&n);
        }
    }

    fn hear(&mut self, n: usize, before: &NodeRuntime, event: &Event, has_listened: bool) {
        let mut results = Vec::new();
        match event {
            Event::Linked(arrival) => {
                let report = &arrival.report;
                (self.boots[n], self.spoke[n]) = (Some(report.boot.clone()), self.clock);
                results
                    .extend(report.entries.iter().filter_map(|entry| Some((&entry.attempt, entry.outcome.as_ref()?))));
            }
            Event::FromNode(link, news) => {
                assert_eq!(
                    before.link.as_ref().map(|link| &link.id),
                    Some(link),
                    "promise 7: a replaced link was heard"
                );
                match news {
                    NodeEvent::LinkLost(end) => {
                        let here = self.executions.iter_mut().filter(|e| e.order.node == n && e.known_started);
                        return here.for_each(|e| e.has_evidence |= *end == LinkEnd::Silent && has_listened);
                    }
                    NodeEvent::GoingDown(id) => self
                        .executions
                        .iter_mut()
                        .filter(|e| e.id == *id)
                        .for_each(|e| e.has_evidence |= e.known_started),
                    NodeEvent::Answered | NodeEvent::SyntaxChecked(..) => {}
                    NodeEvent::ShuttingDown(_) => self.powering_off[n] = self.clock,
                    NodeEvent::Started(id) => {
                        self.executions.iter_mut().filter(|e| e.id == *id).for_each(|e| e.known_started = true)
                    }
                    NodeEvent::Finished(id, outcome) => results.push((id, outcome)),
                }
                self.spoke[n] = self.clock;
                results.retain(|(id, _)| self.orders.get(id).is_some_and(|order| order.step.on == Side::Node));
            }
            Event::Executed(_, id, outcome) => results.push((id, outcome)),
            _ => {}
        }
        for (id, _) in results.into_iter().filter(|(_, outcome)| **outcome != Outcome::Lost) {
            if let Some(execution) = self.executions.iter_mut().find(|execution| execution.id == *id) {
                execution.told.get_or_insert(self.clock);
            }
        }
    }

    /// Promise 4.
    fn asked(&mut self, world: &World, n: usize, before: &NodeRuntime, request: &RunRequest, id: &RunId) {
        let runtime = &world.nodes[n].runtime;
        let (run, was) = (runtime.run(id).unwrap(), before.run(id));
        let new_pass = was.map_or(0, Run::pass_number) != run.pass_number();
        let id_of = |asked: &Asked| -> Option<Key> { asked.request.options.request_id.clone() };
        if self.asks.iter().any(|asked| id_of(asked) == request.options.request_id) {
            assert!(!new_pass || self.restored, "promise 4: a request that was only sent again set {id} going");
            return;
        }
        if run.kind() == RunKind::Teardown && runtime.generation() == before.generation() {
            assert!(before.teardown().is_none_or(|run| run.id() == id), "promise 4: a second teardown");
        }
        assert!(!(new_pass && was.is_some_and(Run::is_active)), "promise 4: a second caller did not join");
        assert!(
            !new_pass || run.definition().version == request.definition.version,
            "promise 4: {id} goes on with an old runbook"
        );
        let shown = view(&world.nodes[n], runtime, id);
        if !new_pass && was.is_some_and(|was| was.state() == RunState::Succeeded) && runtime.link.is_some() {
            let mut details = shown.steps.iter().filter_map(|step| step.detail.as_ref());
            assert!(
                !details.any(|detail| detail.contains("out of reach")),
                "promise 4: the node is back, and steps stay skipped"
            );
        }
        self.asks.push(Asked {
            scope: self.scope(n, run),
            request: request.clone(),
            clock: self.clock,
            at: world.now,
            new_pass,
        });
        if !new_pass && shown.state == RunState::Succeeded && run.kind() == RunKind::Teardown && !self.restored {
            self.nothing_is_stale(world, n, run);
        }
    }

    fn ordered(&mut self, world: &World, n: usize, id: &AttemptId) {
        let (node, runtime) = (&world.nodes[n], &world.nodes[n].runtime);
        let (run, _) = runtime.attempt(id).unwrap();
        let (scope, step) = (self.scope(n, run), run.definition().outline.step(&id.step).unwrap().clone());
        let pass_start = self.pass_start(&scope);
        let order = Ordered { node: n, scope, step: step.clone(), clock: self.clock, at: world.now };
        self.orders.insert(id.clone(), order);
        if self.restored {
            return;
        }
        let shown = view(node, runtime, run.id());
        let present = runtime.link.is_some() && self.spoke[n] >= pass_start;

        let planned: Vec<_> =
            shown.steps.iter().filter(|shown| run.definition().outline.step(&shown.name).is_some()).collect();
        let (earlier, rest) = planned.split_at(planned.iter().position(|shown| shown.name == id.step).unwrap());
        let in_pass = |asked: &&Asked| asked.scope == self.scope(n, run) && asked.clock >= pass_start;
        let modes: Vec<_> =
            self.asks.iter().filter(in_pass).map(|asked| asked.request.definition.outline.on_shutdown).collect();
        let node_only = modes.iter().all(|mode| *mode != OnShutdown::Off) && modes[0] == OnShutdown::NodeSteps;
        assert!(!node_only || step.on == Side::Node, "{id} runs on the controller, for a shutdown that is not to");
        // What a shutdown has left out, a caller who joins it takes up later.
        let left_out = |shown: &api::RunStep| shown.on == Side::Controller && modes.contains(&OnShutdown::NodeSteps);
        earlier.iter().filter(|shown| !left_out(shown)).for_each(|shown| self.is_behind(n, run, shown));

        let completed = |state| {
            matches!(state, StepState::Succeeded | StepState::Assumed | StepState::Skipped | StepState::Tolerated)
        };
        let node_steps_remain = rest.iter().any(|shown| shown.on == Side::Node && !completed(shown.state));
        assert!(present || !node_steps_remain, "promise 6: {id} starts while node steps wait for an absent node");
        self.nothing_is_stale(world, n, run);

        match node.identity {
            IdentityStatus::Candidate { .. } => panic!("promise 7: {id} starts on a node in conflict"),
            IdentityStatus::Contested { .. } => assert!(present, "promise 7: {id} starts for an absent incumbent"),
            IdentityStatus::Unique | IdentityStatus::PossiblyRejoined { .. } => {}
        }

        let overdue = |e: &Execution| world.now.since(e.order.at) > Duration::from_millis(e.order.step.timeout_ms);
        let in_sight =
            |e: &Execution| e.order.step.on == Side::Controller || (present && !e.order.step.expect_disconnect);
        let rival =
            self.executions.iter().find(|e| e.order.node == n && e.outcome.is_none() && in_sight(e) && !overdue(e));
        assert!(rival.is_none(), "promise 8: {id} starts beside {}", rival.unwrap().id);

        let shutting_down = self.powering_off[n] >= pass_start;
        if let (RunKind::Teardown, Some(limit), false) =
            (run.kind(), run.definition().outline.max_parallel, shutting_down)
        {
            let really = |other: &usize| self.executions.iter().any(|e| e.order.scope == self.teardown_scope(*other));
            let out: Vec<_> = self.out.iter().filter(|other| **other != n && really(other)).collect();
            assert!(out.len() < limit as usize, "promise 8: {id} starts while {out:?} are out");
            self.out.insert(n);
        }
    }

    /// Promise 1.
    fn succeeded(&mut self, world: &World, n: usize, run: &Run, shown: &api::Run, fresh: bool) {
        let current =
            run.kind() != RunKind::Teardown || world.nodes[n].runtime.teardown().is_some_and(|t| t.id() == run.id());
        if !current {
            return;
        }
        for step in &run.definition().outline.steps {
            self.is_behind(n, run, shown.steps.iter().find(|shown| shown.name == step.name).unwrap());
        }
        if fresh {
            self.nothing_is_stale(world, n, run);
        }
    }

    /// A run may go past a step only for a reason that is true, and that it shows.
    fn is_behind(&mut self, n: usize, run: &Run, shown: &api::RunStep) {
        let (scope, name) = (self.scope(n, run), &shown.name);
        let asks = || self.asks.iter().filter(|asked| asked.scope == scope).map(|asked| &asked.request);
        let last = self.last(&scope, name);
        let true_to_life = match shown.state {
            StepState::Unrecognized(_) => false,
            StepState::Succeeded => last.is_some_and(|last| last.outcome == Some(Outcome::SUCCESS)),
            StepState::Assumed => last.is_some_and(|last| {
                last.order.step.expect_disconnect && last.has_evidence && self.unlinked[n] > last.order.clock
            }),
            StepState::Tolerated | StepState::Failed => {
                let allowed = |request: &RunRequest| {
                    request.definition.outline.step(name).is_some_and(|step| step.on_failure == OnFailure::Continue)
                };
                (run.is_rehearsal() || (shown.state == StepState::Tolerated && asks().any(allowed)))
                    && last.is_some_and(|last| last.told.is_some())
            }
            StepState::Skipped => asks().any(|request| {
                let policy = request.options.if_unreachable.unwrap_or(request.definition.outline.if_unreachable);
                request.options.skip.contains(name) || (policy == IfUnreachable::Skip && shown.on == Side::Node)
            }),
            StepState::Cancelled => run.is_rehearsal(),
            StepState::Pending | StepState::Running | StepState::Unknown => false,
        };
        assert!(true_to_life, "promise 1: {} went past {shown:?}", run.id());
        assert!(
            shown.state == StepState::Succeeded || shown.detail.is_some(),
            "promise 1: nothing is said of {shown:?}"
        );
        self.seen.insert(format!("past {:?}", shown.state));
    }

    /// Promise 5.
    fn nothing_is_stale(&self, world: &World, n: usize, run: &Run) {
        if world.nodes[n].runtime.link.is_none() || run.is_rehearsal() {
            return;
        }
        let scope = self.scope(n, run);
        let names = run.definition().outline.steps.iter().map(|step| &step.name);
        let done = names.filter_map(|name| self.last(&scope, name));
        for done in done.filter(|done| done.told.is_some() && done.outcome == Some(Outcome::SUCCESS)) {
            let again = |order: &Ordered| {
                order.scope == scope && order.step.name == done.id.step && order.clock > done.order.clock
            };
            if self.orders.values().any(again) {
                continue;
            }
            let resumes =
                self.asks.iter().filter(|a| a.scope == scope && a.request.options.resume && a.clock > done.order.clock);
            let resumed_at = resumes.map(|asked| asked.at).next_back();
            let rebooted = done.order.step.on == Side::Node && Some(&done.boot) != self.boots[n].as_ref();
            assert!(!rebooted || resumed_at.is_some(), "promise 5: {} is trusted across a reboot", done.id);
            let over_by = done.began_at + Duration::from_millis(done.order.step.timeout_ms);
            let old = world.now.since(over_by) > DAY;
            assert!(!old || resumed_at.is_some(), "promise 5: {} is trusted after a day", done.id);
        }
    }

    fn scope(&self, n: usize, run: &Run) -> Scope {
        if run.kind() == RunKind::Teardown { self.teardown_scope(n) } else { Scope::Other(run.id().clone()) }
    }

    fn teardown_scope(&self, node: usize) -> Scope {
        Scope::Teardown { node, life: self.lives[node] }
    }

    fn pass_start(&self, scope: &Scope) -> u64 {
        self.asks.iter().rfind(|asked| asked.scope == *scope && asked.new_pass).map_or(0, |asked| asked.clock)
    }

    fn executions_of(&self, scope: &Scope, step: &StepName) -> impl DoubleEndedIterator<Item = &Execution> {
        let (scope, step) = (scope.clone(), step.clone());
        self.executions.iter().filter(move |execution| execution.order.scope == scope && execution.id.step == step)
    }

    fn last(&self, scope: &Scope, step: &StepName) -> Option<&Execution> {
        self.executions_of(scope, step).next_back()
    }
}
