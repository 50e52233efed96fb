//! The workflow of `lastrites terraform apply` and `destroy`: plan, evaluate, confirm, tear down, apply, verify.

use std::path::PathBuf;
use std::time::Duration;

use lastrites_client::Client;
use lastrites_model::api::{Code, Problem, RunOptions};
use lastrites_model::millis;

use super::arguments::Arguments;
use super::prepare::{Prepared, fetch_fleet, parse_plan};
use super::session::Session;
use super::{Frontend, MAX_NAMED_NODES, PlanSource, Report, verify};
use crate::evaluation::{Evaluation, Rules, evaluate};
use crate::fleet::{Fleet, describe_first_nodes};
use crate::plan::Plan;
use crate::provider_contract::verdict_file::Verdicts;

pub struct ApplyOptions {
    pub source: PlanSource,
    /// Terraform or OpenTofu.
    pub binary: PathBuf,
    pub terraform_arguments: Vec<String>,
    /// Sends Terraform's output to stderr, to keep stdout free for a JSON document.
    pub output_to_stderr: bool,
    pub rules: Rules,
    /// How long to wait for a node that is offline.
    pub wait: Option<Duration>,
    pub dry_run: bool,
    /// Skips the confirmation prompt.
    pub approved: bool,
}

/// Returns `Err` only for a failure before the plan has been evaluated. A later failure is shown through the frontend
/// and recorded in the report.
pub async fn apply(frontend: &impl Frontend, options: &ApplyOptions) -> Result<Report, Problem> {
    let ApplyOptions { source, rules, .. } = options;
    let arguments = Arguments::parse(options.terraform_arguments.clone(), matches!(source, PlanSource::File(_)))?;
    let arguments = arguments.inherit(if matches!(source, PlanSource::NewDestroy) { "destroy" } else { "apply" })?;
    let approved = options.approved || arguments.approved;
    let start = |arguments| Session::start(options.binary.clone(), arguments, options.output_to_stderr);
    let Prepared { mut session, shown, has_changes } = Prepared::new(frontend, source, arguments, rules, start).await?;
    let plan = parse_plan(&shown)?;
    let (client, fleet) = session.unless_interrupted(fetch_fleet(frontend, &plan, rules)).await??;
    let evaluation = evaluate(&plan, &fleet, rules);
    let report = Report::new(&evaluation);
    frontend.show_evaluation(&report);

    let needs_confirmation = !approved && (has_changes || plan.changes_resources() || !evaluation.rows.is_empty());
    let mut workflow = Workflow {
        frontend,
        options,
        session,
        client: client.as_ref(),
        evaluation: &evaluation,
        report,
        may_have_torn_down: false,
    };
    if let Err(problem) = workflow.run(&plan, &fleet, needs_confirmation).await {
        workflow.record_failure(problem).await;
    }
    Ok(workflow.report)
}

/// The steps that follow the evaluation.
struct Workflow<'a, F> {
    frontend: &'a F,
    options: &'a ApplyOptions,
    session: Session,
    /// None if the plan needs no controller.
    client: Option<&'a Client>,
    evaluation: &'a Evaluation<'a>,
    report: Report,
    /// The gate's own runs or Terraform's apply have started.
    may_have_torn_down: bool,
}

impl<F: Frontend> Workflow<'_, F> {
    async fn run(&mut self, plan: &Plan<'_>, fleet: &Fleet, needs_confirmation: bool) -> Result<(), Problem> {
        let evaluation = self.evaluation;
        if let Some(exit_code) = evaluation.refusals.iter().map(|refusal| refusal.problem.exit_code).max() {
            let refused = Problem::invalid("the gate refuses this plan, so nothing was torn down or applied")
                .hint("Resolve each refusal, and run the command again.");
            return Err(Problem { exit_code, ..refused });
        }
        let required_role = evaluation.verdicts.required_role.as_ref().filter(|_| !plan.provider_has_own_key());
        let prerequisites = required_role
            .map_or(Ok(()), |required| required.check(fleet.role))
            .and(self.session.require_variables(plan));
        let acts_before_apply = !evaluation.rows_before_apply().is_empty() || !evaluation.edits.is_empty();
        if self.options.dry_run {
            // This is only a warning, because the real apply may have another API key and more variables.
            prerequisites.unwrap_or_else(|problem| self.frontend.warn(&problem.message));
            if acts_before_apply {
                self.session.refuse_if_stale().await?;
            }
            return Ok(());
        }
        prerequisites?;
        if needs_confirmation {
            self.confirm(plan).await?;
        }
        self.session.unless_interrupted(expect_stops(self.client, evaluation, true)).await??;
        if let Some(client) = self.client.filter(|_| acts_before_apply) {
            self.act_before_apply(client).await?;
        }
        self.apply_plan().await?;
        match self.client {
            Some(client) => {
                let verification = verify::after_success(self.frontend, client, evaluation, &mut self.report);
                self.session.unless_interrupted(verification).await?
            }
            None => Ok(()),
        }
    }

    async fn confirm(&mut self, plan: &Plan<'_>) -> Result<(), Problem> {
        match self.session.unless_interrupted(self.frontend.confirm()).await? {
            Some(true) => {}
            Some(false) => return Err(Problem::invalid("not confirmed, so nothing was torn down or applied")),
            None => {
                return Err(Problem::invalid("there is no terminal to confirm the plan")
                    .hint("Add --yes to apply it without confirmation."));
            }
        }
        // The prompt may have been open for hours.
        let rules = &self.options.rules;
        let (_, current) = self.session.unless_interrupted(fetch_fleet(self.frontend, plan, rules)).await??;
        if !evaluate(plan, &current, rules).has_same_decisions(self.evaluation) {
            return Err(Problem::invalid("the nodes have changed since the table was shown")
                .hint("Nothing was torn down or applied. Run the command again."));
        }
        Ok(())
    }

    /// Sets the planned text of runbooks, and runs the hooks and teardowns that the provider would not run in time. No
    /// batch starts after an earlier one has failed.
    async fn act_before_apply(&mut self, client: &Client) -> Result<(), Problem> {
        self.session.refuse_if_locked().await?;
        self.session.refuse_if_stale().await?;
        for edit in &self.evaluation.edits {
            self.session.unless_interrupted(edit.apply(client)).await??;
            self.frontend.note(&format!("Set runbook {} to its planned text.", edit.name));
        }
        self.may_have_torn_down = true;
        let (wait_ms, if_unreachable) = (self.options.wait.map(millis), self.options.rules.if_unreachable);
        for (request, nodes) in
            self.evaluation.batches(&RunOptions { wait_ms, if_unreachable, ..RunOptions::default() })
        {
            let outcomes = self.frontend.run_batch(client, request, &nodes).await?;
            let failures = nodes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.exit_code() != 0);
            if let Some((_, worst)) = failures.clone().max_by_key(|(_, outcome)| outcome.exit_code()) {
                let failed: Vec<_> = failures.map(|(node, _)| *node).collect();
                let names = describe_first_nodes(&failed, MAX_NAMED_NODES);
                let code = worst.error.as_ref().map_or(Code::Other, |error| error.code);
                let problem =
                    Problem::new(code, format!("nothing was applied, since the run on {names} did not succeed"));
                let hint = "Fix the cause, and run this command again. Completed steps do not run twice.";
                return Err(Problem { exit_code: worst.exit_code(), ..problem.hint(hint) });
            }
        }
        Ok(())
    }

    async fn apply_plan(&mut self) -> Result<(), Problem> {
        self.may_have_torn_down = true;
        let (wait_ms, if_unreachable) = (self.options.wait.map(millis), self.options.rules.if_unreachable);
        // After a failure or an interrupt a host may still be stopped, so `on_shutdown` stays suspended.
        self.session.apply(&Verdicts { if_unreachable, wait_ms, ..self.evaluation.verdicts.clone() }).await?;
        self.report.applied = true;
        if let Err(problem) = self.session.unless_interrupted(expect_stops(self.client, self.evaluation, false)).await?
        {
            self.frontend.warn(&format!("on_shutdown stays suspended for up to 24 hours: {}", problem.message));
        }
        Ok(())
    }

    async fn record_failure(&mut self, problem: Problem) {
        self.frontend.error(&problem);
        if let Some(client) = self.client.filter(|_| self.may_have_torn_down && !self.report.applied) {
            self.report.survivors =
                verify::after_failure(self.frontend, &mut self.session, client, self.evaluation).await;
        }
        (self.report.exit_code, self.report.error) = (problem.exit_code.max(1), Some(problem));
    }
}

/// Suspends or resumes `on_shutdown` on the nodes whose hosts the plan stops.
async fn expect_stops(client: Option<&Client>, evaluation: &Evaluation<'_>, expected: bool) -> Result<(), Problem> {
    for (client, node) in evaluation.nodes_to_notify().filter_map(|node| Some((client?, node))) {
        client.expect_stop(&node.id, expected).await?;
    }
    Ok(())
}
