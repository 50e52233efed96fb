//! Applies a plan that stops or replaces hosts in several batches. Each batch is a targeted plan, and a last plan does the
//! rest. None of them may do anything that the approved plan does not.

use std::collections::HashSet;
use std::ops::Range;

use lastrites_model::api::{Code, Node, Problem};

use super::prepare::{fetch_fleet, parse_plan};
use super::stage::Workflow;
use super::{Frontend, MAX_NAMED_NODES};
use crate::evaluation::{By, DeletedGroup, Evaluation, RollBatch, Rolling, Row, StopBatch, evaluate};
use crate::fleet::{describe_first_nodes, is_live};
use crate::plan::{Plan, ShownPlan};

const AVOID_STOP_BATCHES: &str = "run `lastrites node drain` on the nodes first, so that the gate needs no batches.";
const AVOID_ROLL_BATCHES: &str = "apply the changes that replace no host first, with -target.";

/// Hosts that one targeted plan changes.
#[derive(Clone, Copy)]
pub(super) enum Batch<'a> {
    Stop(&'a StopBatch<'a>),
    /// With its position among the roll's batches.
    Replace(usize, &'a RollBatch<'a>),
}

impl<'a> Batch<'a> {
    pub(super) fn stopping(self) -> Option<&'a StopBatch<'a>> {
        match self {
            Self::Stop(batch) => Some(batch),
            Self::Replace(..) => None,
        }
    }

    fn replacing(self) -> Option<&'a RollBatch<'a>> {
        match self {
            Self::Stop(_) => None,
            Self::Replace(_, batch) => Some(batch),
        }
    }

    fn targets(self) -> Vec<String> {
        match self {
            Self::Stop(batch) => batch.addresses.clone(),
            Self::Replace(_, batch) => batch.targets(),
        }
    }
}

impl<F: Frontend> Workflow<'_, F> {
    pub(super) async fn apply_in_batches(&mut self, approved: &Plan<'_>) -> Result<(), Problem> {
        let (stops, rolling) = (&self.approved.drains.batches, &self.approved.rolling);
        self.await_successors(0).await?;
        self.stop_in_batches(approved, 0..rolling.stop_batches_first).await?;
        for (at, batch) in rolling.batches.iter().enumerate() {
            let addresses: Vec<_> = batch.hosts.iter().map(|host| host.record.address.as_str()).collect();
            let (number, count) = (at + 1, rolling.batches.len());
            self.frontend.note(&format!("\nReplacing batch {number} of {count}: {}", addresses.join(", ")));
            self.plan_and_apply(approved, Some(Batch::Replace(at, batch))).await?;
            self.await_successors(number).await?;
        }
        self.stop_in_batches(approved, rolling.stop_batches_first..stops.len()).await?;
        self.frontend.note("\nPlanning the rest.");
        self.plan_and_apply(approved, None).await
    }

    async fn stop_in_batches(&mut self, approved: &Plan<'_>, positions: Range<usize>) -> Result<(), Problem> {
        let batches = &self.approved.drains.batches;
        for at in positions {
            let batch = &batches[at];
            let names = match batch.nodes.is_empty() {
                true => batch.addresses.join(", "),
                false => describe_first_nodes(&batch.nodes, MAX_NAMED_NODES),
            };
            self.frontend.note(&format!("\nPlanning batch {} of {}: {names}", at + 1, batches.len()));
            self.plan_and_apply(approved, Some(Batch::Stop(batch))).await?;
        }
        Ok(())
    }

    /// Without a `batch`, this applies the rest of the plan.
    async fn plan_and_apply(&mut self, approved: &Plan<'_>, batch: Option<Batch<'_>>) -> Result<(), Problem> {
        // A value that forced a replacement while it was unknown may be known by now, and be unchanged.
        let recreated =
            batch.and_then(Batch::replacing).into_iter().flat_map(|it| &it.hosts).filter(|it| it.is_recreated);
        let forced: Vec<_> = recreated.map(|host| host.record.address.clone()).collect();
        let planned = self.session.plan_again(approved, batch.map(Batch::targets).as_deref(), &forced).await;
        let avoid = if self.approved.rolling.batches.is_empty() { AVOID_STOP_BATCHES } else { AVOID_ROLL_BATCHES };
        let (saved, has_same_sources) = planned.map_err(|problem| match problem.code {
            Code::TerraformFailed => problem.hint(format!(
                "Fix the error that it printed, and run this command again. A targeted plan cannot apply a `moved` \
                 block, so apply that first with `terraform apply -refresh-only`. Or {avoid}"
            )),
            _ => problem,
        })?;
        let shown = ShownPlan { json: self.session.show().await?, saved };
        let (plan, rules) = (parse_plan(&shown)?, &self.options.rules);
        self.session.require_variables(&plan)?;
        let (_, fleet) = self.session.unless_interrupted(fetch_fleet(self.frontend, &plan, rules, None)).await??;
        let evaluation = evaluate(&plan, &fleet, rules);

        let excess = plan.exceeds(approved).map(|label| format!("changes {label} in a way that was not approved"));
        // Provisioners, imports and provider blocks are not among a plan's changes.
        let edited = (!has_same_sources).then(|| "is not from the configuration that was approved".to_owned());
        if let Some(why) = edited
            .or(excess)
            .or_else(|| early_deletion(&plan, &self.approved.rolling, batch))
            .or_else(|| deviation(&evaluation, self.approved, batch))
        {
            return Err(Problem::invalid(format!("{}, since the next plan {why}", self.progress()))
                .hint(format!("Approve a new plan. If this repeats, {avoid}")));
        }
        if let Some(Batch::Replace(at, _)) = batch {
            return self.replace_batch(at, &plan, &evaluation, batch).await;
        }
        // A value that was unknown may turn out not to change, and then the host does not stop.
        let needs_it = |node: &&Node| {
            node.drain.is_some() || evaluation.stops.iter().any(|stop| stop.node.is_some_and(|it| it.id == node.id))
        };
        let drained: Vec<_> =
            batch.and_then(Batch::stopping).iter().flat_map(|batch| &batch.nodes).copied().filter(needs_it).collect();
        self.await_room_to_stop(&plan, &drained).await?;
        self.apply_stage(&plan, &evaluation, &drained, batch).await
    }
}

/// How the evaluation of a later plan differs from the approved one, as the rest of the sentence "the next plan …".
fn deviation(later: &Evaluation<'_>, approved: &Evaluation<'_>, batch: Option<Batch<'_>>) -> Option<String> {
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
    if let Some(why) = removal_deviation(later, batch) {
        return Some(why);
    }
    let batch = batch.and_then(Batch::stopping);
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

/// Terraform may add to a batch what belongs to a host of a later one, such as its disk.
fn early_deletion(later: &Plan<'_>, rolling: &Rolling<'_>, batch: Option<Batch<'_>>) -> Option<String> {
    let Some(Batch::Replace(at, own)) = batch else { return None };
    let (deleted, targets): (HashSet<_>, _) = (later.deleted().collect(), own.targets());
    rolling.batches[at + 1..].iter().flat_map(|batch| &batch.hosts).find_map(|host| {
        let companion = host.record.companions.iter().find(|it| deleted.contains(*it) && !targets.contains(it))?;
        Some(format!("also destroys {companion}, which belongs to {}", host.record.address))
    })
}

/// A batch of replacements removes exactly its own hosts, and no other plan replaces a host that has a limit.
fn removal_deviation(later: &Evaluation<'_>, batch: Option<Batch<'_>>) -> Option<String> {
    let own = batch.and_then(Batch::replacing);
    let hosts = own.map(|batch| &batch.hosts[..]).unwrap_or_default();
    let is_own = |address: &str| hosts.iter().any(|host| host.record.address == address);
    if let Some(host) = later.rolling.hosts().find(|host| !is_own(&host.record.address)) {
        return Some(format!("also replaces {}, outside of its batch", host.record.address));
    }
    let removals = || later.rows.iter().filter(|row| row.hook.is_none() && matches!(row.by, By::Gate | By::Guard));
    let expected: Vec<_> = own?.nodes().map(|node| &node.id).collect();
    let is_extra = |row: &&Row<'_>| row.node.is_some_and(|node| is_live(node) && !expected.contains(&&node.id));
    let extra = removals().find(is_extra).map(|row| format!("also removes {}, which is not in its batch", row.address));
    let is_removed = |node: &Node| removals().any(|row| row.node.is_some_and(|it| it.id == node.id));
    let missing = own?.nodes().find(|node| is_live(node) && !is_removed(node));
    extra.or(missing.map(|node| format!("no longer removes the host of {}", node.node_ref())))
}
