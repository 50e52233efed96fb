//! The workflow of `lastrites terraform apply` and `destroy`: plan, evaluate, confirm, and then apply in one or
//! more stages.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use lastrites_model::api::Problem;

use super::arguments::Arguments;
use super::prepare::{Prepared, fetch_fleet, parse_plan};
use super::session::Session;
use super::stage::Workflow;
use super::{Frontend, PlanSource, Report, readiness, verify};
use crate::evaluation::{Drains, Rules, evaluate};
use crate::fleet::Fleet;
use crate::plan::Plan;

pub struct ApplyOptions {
    pub source: PlanSource,
    /// Terraform or OpenTofu.
    pub binary: PathBuf,
    pub terraform_arguments: Vec<String>,
    /// Variables to set for Terraform.
    pub environment: Vec<(String, String)>,
    /// Sends Terraform's output to stderr, to keep stdout free for a JSON document.
    pub output_to_stderr: bool,
    pub rules: Rules,
    /// How long to wait for a node that is offline.
    pub wait: Option<Duration>,
    pub dry_run: bool,
    /// Skips the confirmation prompt.
    pub approved: bool,
    /// The gate stands in for Terraform, and asks for confirmation only where Terraform would.
    pub is_wrapped: bool,
}

/// Returns `Err` only for a failure before the plan has been evaluated. A later failure is shown through the frontend
/// and recorded in the report.
pub async fn apply(frontend: &impl Frontend, options: &ApplyOptions) -> Result<Report, Problem> {
    let ApplyOptions { source, rules, .. } = options;
    let arguments = Arguments::parse(options.terraform_arguments.clone(), matches!(source, PlanSource::File(_)))?;
    let command = if matches!(source, PlanSource::NewDestroy) { "destroy" } else { "apply" };
    let arguments = arguments.inherit(command, options.is_wrapped)?;
    let inherited_approval = arguments.inherited.as_ref().and_then(|it| it.approved).filter(|_| options.is_wrapped);
    let approved = options.approved
        || arguments.approved.or(inherited_approval) == Some(true)
        || (options.is_wrapped && matches!(source, PlanSource::File(_)));
    let start = |arguments| {
        Session::start(options.binary.clone(), arguments, options.environment.clone(), options.output_to_stderr)
    };
    let Prepared { mut session, shown, has_changes } = Prepared::new(frontend, source, arguments, rules, start).await?;
    let plan = parse_plan(&shown)?;
    let lineage = session.lineage();
    let (client, mut fleet) = session.unless_interrupted(fetch_fleet(frontend, &plan, rules, lineage)).await??;
    if let Some(client) = &client {
        fleet.not_ready =
            session.unless_interrupted(readiness::not_ready(frontend, client, &plan, &fleet, rules)).await?;
    }
    let evaluation = evaluate(&plan, &fleet, rules);
    let mut report = Report::new(&evaluation);
    if let Some(client) = &client {
        report.findings = session.unless_interrupted(readiness::findings(frontend, client, &evaluation)).await?;
    }
    frontend.show_evaluation(&report);

    let needs_confirmation = !approved
        && (has_changes || plan.changes_resources() || !evaluation.rows.is_empty() || !report.resumes.is_empty());
    let mut workflow = Workflow {
        frontend,
        options,
        session,
        client: client.as_ref(),
        approved: &evaluation,
        report,
        has_started: false,
        has_applied_a_batch: false,
        ready: HashSet::new(),
    };
    if let Err(problem) = workflow.check_and_apply(&plan, &fleet, needs_confirmation).await {
        workflow.record_failure(problem).await;
    }
    if let Some(client) = client.as_ref().filter(|_| workflow.has_started) {
        workflow.report.drained = verify::still_drained(frontend, &mut workflow.session, client, &evaluation).await;
    }
    Ok(workflow.report)
}

impl<F: Frontend> Workflow<'_, F> {
    async fn check_and_apply(
        &mut self,
        plan: &Plan<'_>,
        fleet: &Fleet,
        needs_confirmation: bool,
    ) -> Result<(), Problem> {
        let evaluation = self.approved;
        if let Some(exit_code) = evaluation.refusals.iter().map(|refusal| refusal.problem.exit_code).max() {
            let refused = Problem::invalid("the gate refuses this plan, so nothing was torn down or applied")
                .hint("Resolve each refusal, and run the command again.");
            return Err(Problem { exit_code, ..refused });
        }
        let required_role = evaluation.verdicts.required_role.as_ref().filter(|_| !plan.provider_has_own_key());
        let prerequisites = required_role
            .map_or(Ok(()), |required| required.check(fleet.role))
            .and(self.session.require_variables(plan));
        let acts_before_apply = !evaluation.rows_before_apply().is_empty()
            || !evaluation.edits.is_empty()
            || !evaluation.rolling.batches.is_empty()
            || !evaluation.deleted_groups.is_empty()
            || evaluation.drains.nodes().next().is_some();
        if self.options.dry_run {
            // This is only a warning, because the real apply may have another API key and more variables.
            prerequisites.unwrap_or_else(|problem| self.frontend.warn(&problem.message));
            if acts_before_apply {
                self.session.refuse_if_stale().await?;
            }
            self.frontend.note("This was a dry run: nothing was torn down, drained or applied.");
            return Ok(());
        }
        prerequisites?;
        if needs_confirmation {
            self.confirm(plan).await?;
        }
        if let Some(client) = self.client.filter(|_| acts_before_apply) {
            self.session.refuse_if_locked().await?;
            self.session.refuse_if_stale().await?;
            for edit in &evaluation.edits {
                self.session.unless_interrupted(edit.apply(client)).await??;
                self.frontend.note(&format!("Set runbook {} to its planned text.", edit.name));
            }
        }
        self.apply_approved(plan).await
    }

    async fn apply_approved(&mut self, plan: &Plan<'_>) -> Result<(), Problem> {
        let Drains { batches, by_hand, left_drained, powered_on, .. } = &self.approved.drains;
        self.has_started = true;
        // A host that is left drained is unavailable, so it must be back before a batch takes more. Without batches
        // it can wait, and the apply may be what brings it back.
        let rolled = &self.approved.rolling.batches;
        let (first, last) = if batches.is_empty() && rolled.is_empty() {
            (&[][..], &left_drained[..])
        } else {
            (&left_drained[..], &[][..])
        };
        self.resume(first).await?;
        self.drain(by_hand).await?;
        self.record_roll().await?;
        match (&batches[..], &rolled[..]) {
            ([], []) => self.apply_stage(plan, self.approved, &[], None).await?,
            ([only], []) => {
                self.await_successors(0).await?;
                self.await_room_to_stop(plan, &only.nodes).await?;
                self.apply_stage(plan, self.approved, &only.nodes, None).await?;
            }
            ([], [_]) => {
                self.await_successors(0).await?;
                self.replace_batch(0, plan, self.approved, None).await?;
            }
            _ => self.apply_in_batches(plan).await?,
        }
        self.resume(&[last, powered_on].concat()).await?;
        self.finish_roll().await
    }

    async fn confirm(&mut self, plan: &Plan<'_>) -> Result<(), Problem> {
        match self.session.unless_interrupted(self.frontend.confirm()).await? {
            Some(true) => {}
            Some(false) => return Err(Problem::invalid("not confirmed, so nothing was torn down or applied")),
            None => {
                let flag = if self.options.is_wrapped { "-auto-approve" } else { "--yes" };
                return Err(Problem::invalid("there is no terminal to confirm the plan")
                    .hint(format!("Add {flag} to apply it without confirmation.")));
            }
        }
        // The prompt may have been open for hours.
        let rules = &self.options.rules;
        let fetched = fetch_fleet(self.frontend, plan, rules, self.session.lineage());
        let (_, current) = self.session.unless_interrupted(fetched).await??;
        if !evaluate(plan, &current, rules).has_same_decisions(self.approved) {
            return Err(Problem::invalid("the nodes have changed since the table was shown")
                .hint("Nothing was torn down or applied. Run the command again."));
        }
        Ok(())
    }

    async fn record_failure(&mut self, problem: Problem) {
        self.frontend.error(&problem);
        if let Some(client) = self.client.filter(|_| self.has_started && !self.report.applied) {
            self.report.survivors =
                verify::after_failure(self.frontend, &mut self.session, client, self.approved).await;
            self.resume_groups().await;
            self.forget_unstarted_roll().await;
        }
        (self.report.exit_code, self.report.error) = (problem.exit_code.max(1), Some(problem));
    }
}
