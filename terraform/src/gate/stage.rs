//! Applies one plan, with the runs before and after it. That is the approved plan, or one batch of it, or its rest.

use std::collections::HashSet;
use std::time::Duration;

use lastrites_client::{BatchRequest, Client, Outcome};
use lastrites_model::api::{Code, DrainRequest, DrainState, Node, Problem, RunOptions};
use lastrites_model::millis;
use lastrites_model::runbook::IfUnreachable;

use super::batches::Batch;
use super::session::Session;
use super::{ApplyOptions, Frontend, MAX_NAMED_NODES, Report, guard_runs, verify};
use crate::evaluation::Evaluation;
use crate::fleet::describe_first_nodes;
use crate::plan::Plan;
use crate::provider_contract::verdict_file::Verdicts;

/// How long a resume waits for its host to start again, unless the user gives `--wait`.
const BOOT_WAIT: Duration = Duration::from_secs(10 * 60);

/// The state of one `lastrites terraform apply`, from the evaluation on.
pub(super) struct Workflow<'a, F> {
    pub(super) frontend: &'a F,
    pub(super) options: &'a ApplyOptions,
    pub(super) session: Session,
    /// None if the plan needs no controller.
    pub(super) client: Option<&'a Client>,
    /// The evaluation of the plan that the user has approved.
    pub(super) approved: &'a Evaluation<'a>,
    pub(super) report: Report,
    /// The gate's own runs or Terraform's apply have started.
    pub(super) has_started: bool,
    pub(super) has_applied_a_batch: bool,
    /// The addresses of the replaced hosts whose successors have been ready.
    pub(super) ready: HashSet<String>,
}

impl<F: Frontend> Workflow<'_, F> {
    /// Applies the session's current plan. `drained` are drained before it, and resumed after it. Without a `batch`,
    /// the plan is the last one.
    pub(super) async fn apply_stage(
        &mut self,
        plan: &Plan<'_>,
        evaluation: &Evaluation<'_>,
        drained: &[&Node],
        batch: Option<Batch<'_>>,
    ) -> Result<(), Problem> {
        self.has_started = true;
        self.session.unless_interrupted(expect_stops(self.client, evaluation, true)).await??;
        self.drain(drained).await?;
        let options = self.run_options();
        let hooks = batch.map(|batch| self.approved.hooks_before_batch(batch.stopping(), evaluation, &options));
        for (request, nodes) in hooks.into_iter().flatten().chain(evaluation.batches(&options)) {
            let outcomes = self.run(request, &nodes).await?;
            self.require_success(&nodes, &outcomes)?;
        }
        for deleted in evaluation.deleted_groups.iter().filter(|deleted| !deleted.awaits_replacement) {
            self.tear_down_members(deleted).await?;
        }
        self.require_drained(drained).await?;

        // After a failure or an interrupt a host may still be stopped, so `on_shutdown` stays suspended.
        self.apply_plan(plan, evaluation).await?;
        (self.has_applied_a_batch, self.report.applied) = (true, batch.is_none());
        if let Err(problem) = self.session.unless_interrupted(expect_stops(self.client, evaluation, false)).await? {
            self.frontend.warn(&format!("on_shutdown stays suspended for up to 24 hours: {}", problem.message));
        }
        if let Some(client) = self.client {
            let verification = verify::after_success(self.frontend, client, evaluation, &mut self.report);
            self.session.unless_interrupted(verification).await??;
        }
        self.resume(drained).await
    }

    async fn apply_plan(&mut self, plan: &Plan<'_>, evaluation: &Evaluation<'_>) -> Result<(), Problem> {
        let RunOptions { wait_ms, if_unreachable, .. } = self.run_options();
        let mut verdicts = Verdicts { if_unreachable, wait_ms, ..evaluation.verdicts.clone() };
        let Some(client) = self.client.filter(|_| !verdicts.verdicts.is_empty()) else {
            return self.session.apply(plan, &verdicts).await;
        };
        let (path, runs) = self.session.run_file()?;
        verdicts.run_file = Some(path);
        guard_runs::show_during(self.session.apply(plan, &verdicts), self.frontend, client, runs).await
    }

    /// For a node that is already drained, this only checks that the drain is still valid.
    pub(super) async fn drain(&mut self, nodes: &[&Node]) -> Result<(), Problem> {
        self.await_runs(nodes, DrainState::Resuming).await?;
        let request = BatchRequest::Drain(DrainRequest { options: self.run_options(), restart: false, by_gate: true });
        let mut outcomes = self.run(request.clone(), nodes).await?;
        let is_stale = |(node, outcome): &(&&Node, &Outcome)| {
            has_code(outcome, Code::Stale) && node.drain.as_ref().is_some_and(|drain| drain.by_gate)
        };
        let stale: Vec<_> = nodes.iter().zip(&outcomes).filter(is_stale).map(|(node, _)| *node).collect();
        if !stale.is_empty() {
            self.frontend.note("The drain of an earlier apply no longer counts. Resuming first, and draining again.");
            self.resume_now(&stale).await?;
            outcomes = self.run(request, nodes).await?;
        }
        self.require_success(nodes, &outcomes)
    }

    /// Leaves out the nodes whose hosts stay off.
    pub(super) async fn resume(&mut self, nodes: &[&Node]) -> Result<(), Problem> {
        let mut nodes = nodes.to_vec();
        nodes.retain(|node| !self.approved.drains.staying_off.contains(&node.id));
        self.resume_now(&nodes).await
    }

    async fn resume_now(&mut self, nodes: &[&Node]) -> Result<(), Problem> {
        self.await_runs(nodes, DrainState::Draining).await?;
        let options =
            RunOptions { wait_ms: Some(millis(self.options.wait.unwrap_or(BOOT_WAIT))), ..Default::default() };
        let mut outcomes =
            self.run(BatchRequest::Resume(DrainRequest { options, restart: false, by_gate: true }), nodes).await?;
        // `skip` accepts that a host which was off before the apply is still off. Its node stays drained.
        let may_stay_off = self.options.rules.if_unreachable == Some(IfUnreachable::Skip);
        for (node, outcome) in nodes.iter().zip(&mut outcomes) {
            if may_stay_off && !node.connected && has_code(outcome, Code::NodeUnreachable) {
                outcome.error = None;
            }
        }
        self.require_success(nodes, &outcomes)
    }

    /// Waits for a run that an interrupted gate has left in progress. A drain and a resume cannot overlap.
    async fn await_runs(&mut self, nodes: &[&Node], state: DrainState) -> Result<(), Problem> {
        let drains = nodes.iter().filter_map(|node| node.drain.as_ref()).filter(|drain| drain.state == state);
        for (client, drain) in drains.filter_map(|drain| Some((self.client?, drain))) {
            self.frontend.note(&format!("Waiting until {} has ended.", drain.run_id));
            self.session.unless_interrupted(client.wait_for_run(&drain.run_id)).await??;
        }
        Ok(())
    }

    /// Somebody may have resumed a node while the other runs were in progress.
    async fn require_drained(&mut self, nodes: &[&Node]) -> Result<(), Problem> {
        for (client, node) in nodes.iter().filter_map(|node| Some((self.client?, node))) {
            let now = self.session.unless_interrupted(client.effective_node_with_retries(&node.id)).await??;
            if now.and_then(|now| now.drain).is_none_or(|drain| drain.state != DrainState::Drained) {
                let message = format!("{}, since {} is no longer drained", self.progress(), node.node_ref());
                return Err(Problem::new(Code::Conflict, message).hint("Run this command again."));
            }
        }
        Ok(())
    }

    pub(super) fn run_options(&self) -> RunOptions {
        let (wait_ms, if_unreachable) = (self.options.wait.map(millis), self.options.rules.if_unreachable);
        RunOptions { wait_ms, if_unreachable, ..RunOptions::default() }
    }

    pub(super) async fn run(&self, request: BatchRequest, nodes: &[&Node]) -> Result<Vec<Outcome>, Problem> {
        match self.client.filter(|_| !nodes.is_empty()) {
            Some(client) => self.frontend.run_batch(client, request, nodes).await,
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn require_success(&self, nodes: &[&Node], outcomes: &[Outcome]) -> Result<(), Problem> {
        let failures = nodes.iter().zip(outcomes).filter(|(_, outcome)| outcome.exit_code() != 0);
        let Some((_, worst)) = failures.clone().max_by_key(|(_, outcome)| outcome.exit_code()) else { return Ok(()) };
        let failed: Vec<_> = failures.map(|(node, _)| *node).collect();
        let names = describe_first_nodes(&failed, MAX_NAMED_NODES);
        let code = worst.error.as_ref().map_or(Code::Other, |error| error.code);
        let link = if self.report.applied { "but" } else { "since" };
        let problem = Problem::new(code, format!("{}, {link} the run on {names} did not succeed", self.progress()));
        let hint = "Fix the cause, and run this command again. Completed steps do not run twice.";
        Err(Problem { exit_code: worst.exit_code(), ..problem.hint(hint) })
    }

    /// The start of the message of an error that stops the gate now.
    pub(super) fn progress(&self) -> &'static str {
        match (self.report.applied, self.has_applied_a_batch) {
            (true, _) => "the plan was applied",
            (false, true) => "the rest of the plan was not applied",
            (false, false) => "nothing was applied",
        }
    }
}

fn has_code(outcome: &Outcome, code: Code) -> bool {
    outcome.error.as_ref().is_some_and(|error| error.code == code)
}

/// Suspends or resumes `on_shutdown` on the nodes whose hosts the plan stops.
async fn expect_stops(client: Option<&Client>, evaluation: &Evaluation<'_>, expected: bool) -> Result<(), Problem> {
    for (client, node) in evaluation.nodes_to_notify().filter_map(|node| Some((client?, node))) {
        client.expect_stop(&node.id, expected).await?;
    }
    Ok(())
}
