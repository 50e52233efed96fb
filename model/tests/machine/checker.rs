//! Keeps an independent record of what callers requested and what really ran, and panics when a guarantee is
//! broken. It does not trust the node runtime state about any step. The guarantees are:
//!
//! 1. A run succeeds only if every step succeeded, or was skipped or tolerated for a true and visible reason.
//! 2. A step with a known result runs again only as a retry or on request.
//! 3. A step with an unknown outcome runs again only if it is repeatable or resumed.
//! 4. Repeating a request is safe.
//! 5. Progress from before a reboot, or from over a day ago, is not trusted.
//! 6. A run starts nothing while it needs an offline node, never waits forever, and never blames a node for a
//!    controller outage.
//! 7. A run acts only on its own node.
//! 8. A node runs one step at a time, and teardowns respect `max_parallel`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_model::api::{self, Key, RunKind, RunState, StepState};
use lastrites_model::machine::{
    Action, Event, IdentityStatus, LinkEnd, NodeEvent, NodeRuntime, Removal, RemovalKind, Run, RunRequest,
};
use lastrites_model::runbook::{IfUnreachable, OnFailure, OnShutdown, Side, Step};
use lastrites_model::{RunId, StepName, Time};
use lastrites_protocol::{AttemptId, BootId, Outcome};

use crate::host::Host;
use crate::simulation::{NODES, RECONNECT_PERIOD, Simulation, view};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Checker {
    /// A logical clock that is incremented with each transition.
    clock: u64,
    dispatches: BTreeMap<AttemptId, Dispatch>,
    executions: Vec<Execution>,
    requests: Vec<SeenRequest>,
    cancels: BTreeSet<AttemptId>,
    /// Each node's boot, according to its last report.
    boots: [Option<BootId>; NODES],
    /// When each node last sent a message. `unlinked` is when its link last ended.
    last_message: [u64; NODES],
    unlinked: [u64; NODES],
    /// The controller's `listening_since` when each node last connected.
    listening_since_at_link: [Option<Time>; NODES],
    powering_off: [u64; NODES],
    /// Incremented with each revival or restart.
    generations: [u32; NODES],
    /// Nodes whose teardown has dispatched a step, and has not been finished, cancelled or abandoned by a
    /// revival.
    out_of_service: BTreeSet<usize>,
    /// A restored store has lost requests, so only what a journal can prove is checked.
    restored: bool,
    /// The cases that the histories have reached, so that a test can prove its coverage.
    pub(crate) seen: BTreeSet<String>,
}

/// Within one scope, a step must run only once.
#[derive(Debug, Clone, PartialEq)]
enum Scope {
    Teardown { node: usize, generation: u32 },
    Other(RunId),
}

#[derive(Clone)]
struct Dispatch {
    node: usize,
    scope: Scope,
    step: Step,
    clock: u64,
    at: Time,
}

/// An attempt that really started.
struct Execution {
    id: AttemptId,
    dispatch: Dispatch,
    boot: BootId,
    started_at: Time,
    outcome: Option<Outcome>,
    /// When the true outcome was reported to the controller.
    reported: Option<u64>,
    /// The start was reported to the controller.
    known_started: bool,
    /// After the start, the controller received a report of a system shutdown, or the link went silent.
    has_evidence: bool,
}

struct SeenRequest {
    scope: Scope,
    request: RunRequest,
    clock: u64,
    at: Time,
    /// The request started a pass, and did not just join one.
    new_pass: bool,
    /// No person is behind a notice, so it justifies no repeat.
    notice: Option<RemovalKind>,
}

impl Checker {
    pub(crate) fn store_was_restored(&mut self) {
        self.restored = true;
        self.executions.iter_mut().for_each(|execution| execution.reported = None);
    }

    pub(crate) fn runs_of(&self, step: &str) -> usize {
        self.executions.iter().filter(|execution| execution.id.step.as_str() == step).count()
    }

    pub(crate) fn started(&mut self, id: &AttemptId, host: &Host, now: Time) {
        let dispatch = self.dispatches[id].clone();
        let last = self.last(&dispatch.scope, &id.step);
        let journalled = |last: &Execution| last.outcome == Some(Outcome::SUCCESS) && host.has(&last.id);
        let provable = |last: &Execution| matches!(dispatch.scope, Scope::Teardown { .. }) && journalled(last);
        if let Some(last) = last.filter(|last| !self.restored || provable(last)) {
            let why = self.reason_to_repeat(last, &dispatch);
            self.seen.insert(format!("repeat {why}"));
        }
        let (id, boot) = (id.clone(), host.boot());
        self.executions.push(Execution {
            id,
            dispatch,
            boot,
            started_at: now,
            outcome: None,
            reported: None,
            known_started: false,
            has_evidence: false,
        });
    }

    pub(crate) fn ended(&mut self, id: &AttemptId, outcome: &Outcome) {
        self.executions.iter_mut().rfind(|execution| execution.id == *id).unwrap().outcome = Some(outcome.clone());
    }

    /// Guarantees 2 and 3.
    fn reason_to_repeat(&self, last: &Execution, next: &Dispatch) -> &'static str {
        let mut requests = self.requests.iter().filter(|it| it.scope == next.scope);
        // As far as the controller knows, a start request that was lost in transit may have started the step.
        let between = |dispatch: &Dispatch| (last.dispatch.clock + 1..next.clock).contains(&dispatch.clock);
        let lost_dispatch = |dispatch: &Dispatch| {
            dispatch.scope == next.scope && dispatch.step.name == next.step.name && between(dispatch)
        };
        match (
            last.reported.filter(|reported| *reported <= next.clock && !self.dispatches.values().any(lost_dispatch)),
            &last.outcome,
        ) {
            (Some(_), Some(Outcome::SUCCESS)) => panic!("guarantee 2: {} is known to be done, and runs again", last.id),
            (Some(_), _)
                if requests.any(|it| it.new_pass && it.notice.is_none() && it.clock > last.dispatch.clock)
                    && !self.failed_after_last_request(last) =>
            {
                "on request"
            }
            (Some(_), _) => {
                let since = self.pass_start(&next.scope);
                let failed = |e: &&Execution| {
                    e.reported.is_some_and(|reported| reported > since) && e.outcome != Some(Outcome::SUCCESS)
                };
                let failures = self
                    .executions_of(&next.scope, &last.id.step)
                    .filter(failed)
                    .filter(|e| !self.cancels.contains(&e.id))
                    .count();
                assert!(
                    failures <= next.step.retries as usize,
                    "guarantee 2: {} failed, and runs again with no retry left and no request",
                    last.id
                );
                "as a retry"
            }
            (None, _) if next.step.repeatable => "as repeatable",
            (None, _) => {
                let resumed = requests.any(|it| it.request.options.resume && it.clock > last.dispatch.clock);
                assert!(resumed, "guarantee 3: the outcome of {} is unknown, and it runs again", last.id);
                "on resume"
            }
        }
    }

    /// Whether the failure was reported after the last request, so that the caller cannot have intended a
    /// retry.
    fn failed_after_last_request(&self, failed: &Execution) -> bool {
        failed.reported > Some(self.pass_start(&failed.dispatch.scope)) && !self.cancels.contains(&failed.id)
    }

    pub(crate) fn transition(
        &mut self,
        sim: &Simulation,
        n: usize,
        before: &NodeRuntime,
        event: &Event,
        requested_run: Option<&RunId>,
        actions: &[Action],
    ) {
        self.clock += 1;
        let (node, runtime) = (&sim.nodes[n], &sim.nodes[n].runtime);
        if matches!(event, Event::Linked(_)) {
            self.listening_since_at_link[n] = Some(sim.listening_since);
        }
        let has_listened = self.listening_since_at_link[n] == Some(sim.listening_since)
            || sim.now.since(sim.listening_since) >= RECONNECT_PERIOD;
        self.observe(n, before, event, has_listened);
        if before.link.is_some() && runtime.link != before.link {
            self.unlinked[n] = self.clock;
        }
        if runtime.generation() != before.generation() && !matches!(event, Event::Linked(_)) {
            self.generations[n] += 1;
        }
        if let (
            Event::Teardown { request, .. }
            | Event::Task { request, .. }
            | Event::Rehearse(request)
            | Event::Drain { request, .. }
            | Event::Resume { request, .. },
            Some(id),
        ) = (event, requested_run)
        {
            self.requested(sim, n, before, request, id);
        }
        if let (Event::FromNode(_, NodeEvent::ShuttingDown(request)), Some(id)) = (event, requested_run) {
            self.requested(sim, n, before, request, id);
        }
        if let (Event::Removal(removal), Some(id)) = (event, requested_run) {
            self.noticed(sim, n, before, removal, id);
        }
        for action in actions {
            match action {
                Action::Start(id) => self.dispatched(sim, n, id),
                Action::Cancel(id) => drop(self.cancels.insert(id.clone())),
                Action::Probe | Action::CheckSyntax(_) | Action::WakeAt(_) => {}
            }
        }
        for run in &runtime.runs {
            let was = before.run(run.id());
            if was == Some(run) && requested_run != Some(run.id()) {
                continue;
            }
            let shown = view(node, runtime, run.id());
            assert_eq!(shown.exit_code == Some(0), shown.state == RunState::Succeeded);
            let has_changed =
                was.is_none_or(|was| was.state() != run.state() || was.pass_number() != run.pass_number());
            if has_unreachable_skip(&shown) {
                self.seen.insert("skipped as unreachable".to_owned());
            }
            let gave_up = (has_changed && shown.state == RunState::Unreachable)
                || (has_unreachable_skip(&shown)
                    && was.is_none_or(|_| !has_unreachable_skip(&view(node, before, run.id()))));
            assert!(
                !gave_up || has_listened,
                "guarantee 6: {} gave up on a node within the reconnect period",
                run.id()
            );
            self.seen.extend(shown.error.iter().map(|error| format!("{:?}", error.code)));
            if shown.state == RunState::Succeeded && !self.restored {
                let fresh =
                    was.is_none_or(|was| was.state() != RunState::Succeeded || was.pass_number() != run.pass_number());
                self.succeeded(sim, n, run, &shown, fresh);
            }
        }
        let is_unfinished = |run: &Run| match run.state() {
            RunState::Succeeded | RunState::Cancelled | RunState::Missed => false,
            // After a notice, a node that has run only its own steps is not waited for.
            RunState::Interrupted => run.has_slot() || self.requests.iter().all(|it| it.notice.is_none()),
            _ => true,
        };
        if !runtime.teardown().is_some_and(is_unfinished) || runtime.generation() != before.generation() {
            self.out_of_service.remove(&n);
        }
    }

    fn observe(&mut self, n: usize, before: &NodeRuntime, event: &Event, has_listened: bool) {
        let mut results = Vec::new();
        match event {
            Event::Linked(new_link) => {
                let report = &new_link.report;
                (self.boots[n], self.last_message[n]) = (Some(report.boot.clone()), self.clock);
                results
                    .extend(report.entries.iter().filter_map(|entry| Some((&entry.attempt, entry.outcome.as_ref()?))));
            }
            Event::FromNode(link, events) => {
                assert_eq!(
                    before.link.as_ref().map(|link| &link.id),
                    Some(link),
                    "guarantee 7: an event from a replaced link was accepted"
                );
                match events {
                    NodeEvent::LinkLost(end) => {
                        let here = self.executions.iter_mut().filter(|e| e.dispatch.node == n && e.known_started);
                        return here.for_each(|e| e.has_evidence |= *end == LinkEnd::Silent && has_listened);
                    }
                    NodeEvent::GoingDown(id) => self
                        .executions
                        .iter_mut()
                        .filter(|e| e.id == *id)
                        .for_each(|e| e.has_evidence |= e.known_started),
                    NodeEvent::Pong
                    | NodeEvent::SyntaxChecked(..)
                    | NodeEvent::UpgradeReady(_)
                    | NodeEvent::UpgradeEnded(..) => {}
                    NodeEvent::ShuttingDown(_) => self.powering_off[n] = self.clock,
                    NodeEvent::Started(id) => {
                        self.executions.iter_mut().filter(|e| e.id == *id).for_each(|e| e.known_started = true)
                    }
                    NodeEvent::Finished(id, outcome) => results.push((id, outcome)),
                }
                self.last_message[n] = self.clock;
                results
                    .retain(|(id, _)| self.dispatches.get(id).is_some_and(|dispatch| dispatch.step.on == Side::Node));
            }
            Event::Executed(_, id, outcome) | Event::ExecutedWhileStopping(_, id, outcome) => {
                results.push((id, outcome))
            }
            _ => {}
        }
        for (id, _) in results.into_iter().filter(|(_, outcome)| **outcome != Outcome::Lost) {
            if let Some(execution) = self.executions.iter_mut().find(|execution| execution.id == *id) {
                execution.reported.get_or_insert(self.clock);
            }
        }
    }

    /// Guarantee 4.
    fn requested(&mut self, sim: &Simulation, n: usize, before: &NodeRuntime, request: &RunRequest, id: &RunId) {
        let runtime = &sim.nodes[n].runtime;
        let (run, was) = (runtime.run(id).unwrap(), before.run(id));
        let new_pass = was.map_or(0, Run::pass_number) != run.pass_number();
        let id_of = |it: &SeenRequest| -> Option<Key> { it.request.options.request_id.clone() };
        if self.requests.iter().any(|it| id_of(it) == request.options.request_id) {
            assert!(!new_pass || self.restored, "guarantee 4: a request that was only repeated started a pass of {id}");
            return;
        }
        if run.kind() == RunKind::Teardown && runtime.generation() == before.generation() {
            assert!(before.teardown().is_none_or(|run| run.id() == id), "guarantee 4: a second teardown");
        }
        assert!(!(new_pass && was.is_some_and(Run::is_active)), "guarantee 4: a second caller did not join");
        assert!(
            !new_pass || run.definition().version == request.definition.version,
            "guarantee 4: {id} continues with an old runbook"
        );
        let shown = view(&sim.nodes[n], runtime, id);
        if !new_pass && was.is_some_and(|was| was.state() == RunState::Succeeded) && runtime.link.is_some() {
            assert!(!has_unreachable_skip(&shown), "guarantee 4: the node is back, and steps stay skipped");
        }
        self.requests.push(SeenRequest {
            scope: self.scope(n, run),
            request: request.clone(),
            clock: self.clock,
            at: sim.now,
            new_pass,
            notice: None,
        });
        if !new_pass && shown.state == RunState::Succeeded && run.kind() == RunKind::Teardown && !self.restored {
            self.assert_nothing_is_stale(sim, n, run);
        }
    }

    fn noticed(&mut self, sim: &Simulation, n: usize, before: &NodeRuntime, removal: &Removal, id: &RunId) {
        let run = sim.nodes[n].runtime.run(id).unwrap();
        assert!(before.teardown().is_none_or(|run| run.id() == id), "guarantee 4: a second teardown");
        if removal.kind == RemovalKind::Gone {
            assert!(before.link.is_none(), "guarantee 7: a connected node is taken for dead");
            self.out_of_service.remove(&n);
        }
        self.requests.push(SeenRequest {
            scope: self.scope(n, run),
            request: removal.request.clone(),
            clock: self.clock,
            at: sim.now,
            new_pass: before.run(id).map_or(0, Run::pass_number) != run.pass_number(),
            notice: Some(removal.kind),
        });
    }

    fn dispatched(&mut self, sim: &Simulation, n: usize, id: &AttemptId) {
        let (node, runtime) = (&sim.nodes[n], &sim.nodes[n].runtime);
        let (run, _) = runtime.attempt(id).unwrap();
        let (scope, step) = (self.scope(n, run), run.definition().outline.step(&id.step).unwrap().clone());
        let pass_start = self.pass_start(&scope);
        let dispatch = Dispatch { node: n, scope, step: step.clone(), clock: self.clock, at: sim.now };
        self.dispatches.insert(id.clone(), dispatch);
        if self.restored {
            return;
        }
        let shown = view(node, runtime, run.id());
        let present = runtime.link.is_some() && self.last_message[n] >= pass_start;
        self.seen.insert(format!("step of a {:?}", shown.kind));
        assert!(
            shown.kind != RunKind::Resume || runtime.state() != api::NodeState::TornDown,
            "{id} puts a torn-down node back to work"
        );

        let planned: Vec<_> =
            shown.steps.iter().filter(|shown| run.definition().outline.step(&shown.name).is_some()).collect();
        let (earlier, rest) = planned.split_at(planned.iter().position(|shown| shown.name == id.step).unwrap());
        let in_pass = |it: &&SeenRequest| it.scope == self.scope(n, run) && it.clock >= pass_start;
        let modes: Vec<_> =
            self.requests.iter().filter(in_pass).map(|it| it.request.definition.outline.on_shutdown).collect();
        let node_only = modes.iter().all(|mode| *mode != OnShutdown::Off) && modes[0] == OnShutdown::NodeSteps;
        assert!(
            !node_only || step.on == Side::Node,
            "{id} runs on the controller, for a shutdown that runs only node steps"
        );
        let is_reported = self.requests.iter().filter(in_pass).any(|it| it.notice == Some(RemovalKind::ReportedByNode));
        // A caller that joins a shutdown's pass runs the omitted controller steps later.
        let left_out = |shown: &api::RunStep| {
            shown.on == Side::Controller && (modes.contains(&OnShutdown::NodeSteps) || is_reported)
        };
        earlier.iter().filter(|shown| !left_out(shown)).for_each(|shown| self.assert_may_move_past(n, run, shown));

        let completed = |state| {
            use StepState::{Assumed, Missed, Skipped, Succeeded, Tolerated};
            matches!(state, Succeeded | Assumed | Skipped | Tolerated | Missed)
        };
        let node_steps_remain = rest.iter().any(|shown| shown.on == Side::Node && !completed(shown.state));
        assert!(present || !node_steps_remain, "guarantee 6: {id} starts while node steps wait for an offline node");
        self.assert_nothing_is_stale(sim, n, run);

        match node.identity {
            IdentityStatus::Candidate { .. } => panic!("guarantee 7: {id} starts on a node in conflict"),
            IdentityStatus::HasCandidate { .. } => {
                assert!(present, "guarantee 7: {id} starts for an offline node whose instance id is contested")
            }
            IdentityStatus::Unique | IdentityStatus::PossiblyRejoined { .. } => {}
        }

        let overdue = |e: &Execution| sim.now.since(e.dispatch.at) > Duration::from_millis(e.dispatch.step.timeout_ms);
        let is_observable =
            |e: &Execution| e.dispatch.step.on == Side::Controller || (present && !e.dispatch.step.expect_disconnect);
        let concurrent = self
            .executions
            .iter()
            .find(|e| e.dispatch.node == n && e.outcome.is_none() && is_observable(e) && !overdue(e));
        assert!(concurrent.is_none(), "guarantee 8: {id} starts at the same time as {}", concurrent.unwrap().id);

        let timeouts = run.definition().outline.steps.iter().map(|step| step.timeout_ms * u64::from(step.retries + 1));
        let is_urgent = run.deadline().is_some_and(|at| at <= sim.now + Duration::from_millis(timeouts.sum()));
        let cannot_wait = self.powering_off[n] >= pass_start || is_urgent;
        if let (RunKind::Teardown, Some(limit), false) =
            (run.kind(), run.definition().outline.max_parallel, cannot_wait)
        {
            let has_run_a_step =
                |other: &usize| self.executions.iter().any(|e| e.dispatch.scope == self.teardown_scope(*other));
            let out_of_service: Vec<_> =
                self.out_of_service.iter().filter(|other| **other != n && has_run_a_step(other)).collect();
            assert!(
                out_of_service.len() < limit as usize,
                "guarantee 8: {id} starts while {out_of_service:?} are out of service"
            );
            self.out_of_service.insert(n);
        }
    }

    /// Guarantee 1.
    fn succeeded(&mut self, sim: &Simulation, n: usize, run: &Run, shown: &api::Run, fresh: bool) {
        let current =
            run.kind() != RunKind::Teardown || sim.nodes[n].runtime.teardown().is_some_and(|t| t.id() == run.id());
        if !current {
            return;
        }
        for step in &run.definition().outline.steps {
            self.assert_may_move_past(n, run, shown.steps.iter().find(|shown| shown.name == step.name).unwrap());
        }
        if fresh {
            self.assert_nothing_is_stale(sim, n, run);
        }
    }

    /// A run may move past a step only for a reason that is true, and that the run shows.
    fn assert_may_move_past(&mut self, n: usize, run: &Run, shown: &api::RunStep) {
        let (scope, name) = (self.scope(n, run), &shown.name);
        let requests = || self.requests.iter().filter(|it| it.scope == scope).map(|it| &it.request);
        let last = self.last(&scope, name);
        let is_justified = match shown.state {
            StepState::Unrecognized(_) => false,
            StepState::Missed => {
                let is_gone = |it: &SeenRequest| it.scope == scope && it.notice == Some(RemovalKind::Gone);
                shown.on == Side::Node && self.requests.iter().any(is_gone)
            }
            StepState::Succeeded => last.is_some_and(|last| last.outcome == Some(Outcome::SUCCESS)),
            StepState::Assumed => last.is_some_and(|last| {
                last.dispatch.step.expect_disconnect && last.has_evidence && self.unlinked[n] > last.dispatch.clock
            }),
            StepState::Tolerated | StepState::Failed => {
                let allowed = |request: &RunRequest| {
                    request.definition.outline.step(name).is_some_and(|step| step.on_failure == OnFailure::Continue)
                };
                (run.is_rehearsal() || (shown.state == StepState::Tolerated && requests().any(allowed)))
                    && last.is_some_and(|last| last.reported.is_some())
            }
            StepState::Skipped => requests().any(|request| {
                let policy = request.options.if_unreachable.unwrap_or(request.definition.outline.if_unreachable);
                request.options.skip.contains(name) || (policy == IfUnreachable::Skip && shown.on == Side::Node)
            }),
            StepState::Cancelled => run.is_rehearsal(),
            StepState::Pending | StepState::Running | StepState::Unknown => false,
        };
        assert!(is_justified, "guarantee 1: {} moved past {shown:?}", run.id());
        assert!(shown.state == StepState::Succeeded || shown.detail.is_some(), "guarantee 1: {shown:?} has no detail");
        self.seen.insert(format!("past {:?}", shown.state));
    }

    /// Guarantee 5.
    fn assert_nothing_is_stale(&self, sim: &Simulation, n: usize, run: &Run) {
        if sim.nodes[n].runtime.link.is_none() || run.is_rehearsal() {
            return;
        }
        let scope = self.scope(n, run);
        let names = run.definition().outline.steps.iter().map(|step| &step.name);
        let done = names.filter_map(|name| self.last(&scope, name));
        for done in done.filter(|done| done.reported.is_some() && done.outcome == Some(Outcome::SUCCESS)) {
            let again = |dispatch: &Dispatch| {
                dispatch.scope == scope && dispatch.step.name == done.id.step && dispatch.clock > done.dispatch.clock
            };
            if self.dispatches.values().any(again) {
                continue;
            }
            let resumes = self
                .requests
                .iter()
                .filter(|a| a.scope == scope && a.request.options.resume && a.clock > done.dispatch.clock);
            let resumed_at = resumes.map(|it| it.at).next_back();
            let rebooted = done.dispatch.step.on == Side::Node && Some(&done.boot) != self.boots[n].as_ref();
            assert!(!rebooted || resumed_at.is_some(), "guarantee 5: {} is trusted across a reboot", done.id);
            let ended_by = done.started_at + Duration::from_millis(done.dispatch.step.timeout_ms);
            let old = sim.now.since(ended_by) > DAY;
            assert!(!old || resumed_at.is_some(), "guarantee 5: {} is trusted after a day", done.id);
        }
    }

    fn scope(&self, n: usize, run: &Run) -> Scope {
        if run.kind() == RunKind::Teardown { self.teardown_scope(n) } else { Scope::Other(run.id().clone()) }
    }

    fn teardown_scope(&self, node: usize) -> Scope {
        Scope::Teardown { node, generation: self.generations[node] }
    }

    fn pass_start(&self, scope: &Scope) -> u64 {
        self.requests.iter().rfind(|it| it.scope == *scope && it.new_pass).map_or(0, |it| it.clock)
    }

    fn executions_of(&self, scope: &Scope, step: &StepName) -> impl DoubleEndedIterator<Item = &Execution> {
        let (scope, step) = (scope.clone(), step.clone());
        self.executions.iter().filter(move |execution| execution.dispatch.scope == scope && execution.id.step == step)
    }

    fn last(&self, scope: &Scope, step: &StepName) -> Option<&Execution> {
        self.executions_of(scope, step).next_back()
    }
}

/// Only a step's `detail` says why it was skipped. `random.rs` fails if this function never matches.
fn has_unreachable_skip(run: &api::Run) -> bool {
    run.steps.iter().filter_map(|step| step.detail.as_ref()).any(|detail| detail.contains("unreachable"))
}
