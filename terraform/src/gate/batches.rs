//! Applies a plan that stops drained hosts in several batches. Each batch is a targeted plan, and a last plan does the
//! rest. None of them may do anything that the approved plan does not.

use lastrites_model::api::{Code, Node, Problem};

use super::prepare::{fetch_fleet, parse_plan};
use super::stage::Workflow;
use super::{Frontend, MAX_NAMED_NODES};
use crate::evaluation::{By, DeletedGroup, Evaluation, Row, StopBatch, evaluate};
use crate::fleet::describe_first_nodes;
use crate::plan::{Plan, ShownPlan};

const AVOID_BATCHES: &str = "run `lastrites node drain` on the nodes first, so that the gate needs no batches.";

impl<F: Frontend> Workflow<'_, F> {
    pub(super) async fn apply_in_batches(&mut self, approved: &Plan<'_>) -> Result<(), Problem> {
        let batches = &self.approved.drains.batches;
        for (batch, number) in batches.iter().zip(1..) {
            let names = match batch.nodes.is_empty() {
                true => batch.addresses.join(", "),
                false => describe_first_nodes(&batch.nodes, MAX_NAMED_NODES),
            };
            self.frontend.note(&format!("\nPlanning batch {number} of {}: {names}", batches.len()));
            self.plan_and_apply(approved, Some(batch)).await?;
        }
        self.frontend.note("\nPlanning the rest.");
        self.plan_and_apply(approved, None).await
    }

    /// Without a `batch`, this applies the rest of the plan.
    async fn plan_and_apply(&mut self, approved: &Plan<'_>, batch: Option<&StopBatch<'_>>) -> Result<(), Problem> {
        let planned = self.session.plan_again(approved, batch.map(|batch| &batch.addresses[..])).await;
        let (saved, has_same_sources) = planned.map_err(|problem| match problem.code {
            Code::TerraformFailed => problem.hint(format!(
                "Fix the error that it printed, and run this command again. A targeted plan cannot apply a `moved` \
                 block, so apply that first with `terraform apply -refresh-only`. Or {AVOID_BATCHES}"
            )),
            _ => problem,
        })?;
        let shown = ShownPlan { json: self.session.show().await?, saved };
        let (plan, rules) = (parse_plan(&shown)?, &self.options.rules);
        self.session.require_variables(&plan)?;
        let (_, fleet) = self.session.unless_interrupted(fetch_fleet(self.frontend, &plan, rules)).await??;
        let evaluation = evaluate(&plan, &fleet, rules);

        let excess = plan.exceeds(approved).map(|label| format!("changes {label} in a way that was not approved"));
        // Provisioners, imports and provider blocks are not among a plan's changes.
        let edited = (!has_same_sources).then(|| "is not from the configuration that was approved".to_owned());
        if let Some(why) = edited.or(excess).or_else(|| deviation(&evaluation, self.approved, batch)) {
            return Err(Problem::invalid(format!("{}, since the next plan {why}", self.progress()))
                .hint(format!("Approve a new plan. If this repeats, {AVOID_BATCHES}")));
        }
        // A value that was unknown may turn out not to change, and then the host does not stop.
        let needs_it = |node: &&Node| {
            node.drain.is_some() || evaluation.stops.iter().any(|stop| stop.node.is_some_and(|it| it.id == node.id))
        };
        let drained: Vec<_> = batch.iter().flat_map(|batch| &batch.nodes).copied().filter(needs_it).collect();
        self.apply_stage(&plan, &evaluation, &drained, batch).await
    }
}

/// How the evaluation of a later plan differs from the approved one, as the rest of the sentence "the next plan …".
fn deviation(later: &Evaluation<'_>, approved: &Evaluation<'_>, batch: Option<&StopBatch<'_>>) -> Option<String> {
    if let Some(refusal) = later.refusals.first() {
        return Some(format!("is refused: {}", refusal.problem.message));
    }
    let runs = |row: &&Row<'_>| matches!(row.by, By::Gate | By::Guard | By::Hook);
    let node_of = |row: &Row<'_>| row.node.map(|node| node.id.clone());
    let is_approved = |row: &&Row<'_>| {
        approved.rows.iter().filter(runs).any(|it| it.address == row.address && node_of(it) == node_of(row))
    };
    if let Some(row) = later.rows.iter().filter(runs).find(|row| !is_approved(row)) {
        return Some(format!("starts a run for {} that was not approved", row.address));
    }
    let is_new = |it: &&DeletedGroup<'_>| approved.deleted_groups.iter().all(|known| known.group.id != it.group.id);
    if let Some(deleted) = later.deleted_groups.iter().find(is_new) {
        return Some(format!("tears down the members of {}, which was not approved", deleted.address));
    }
    let own = batch.map(|batch| (&batch.addresses[..], &batch.nodes[..])).unwrap_or_default();
    let outside = later.stops.iter().find(|stop| batch.is_some() && !own.0.contains(&stop.address));
    let mut to_drain = later.drains.batches.iter().flat_map(|batch| &batch.nodes);
    let undrained = to_drain.find(|node| own.1.iter().all(|own| own.id != node.id));
    let outside = outside.map(|stop| format!("also stops {}, which is not in its batch", stop.address));
    let expected = approved.stops.iter().filter(|stop| stop.is_certain && own.0.contains(&stop.address));
    let missing = expected.into_iter().find(|stop| later.stops.iter().all(|it| it.address != stop.address));
    let missing = missing.map(|stop| format!("no longer makes the approved change to {}", stop.address));
    outside.or(missing).or(undrained.map(|node| format!("stops {} with no drain", node.node_ref())))
}
