//! What an evaluation means for a plain `terraform apply`, where there is no gate and only guards and hooks run
//! anything.

use std::collections::HashSet;

use lastrites_model::api::{DrainState, Node, Problem, RollHost};
use lastrites_model::runbook::RunbookName;
use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, RefusalKind};
use super::{By, DeletedGroup, Evaluation, Row, Stop};
use crate::fleet::{describe_nodes, is_live};

const UNEXPECTED_STOP: &str = "stop a host that stays, and its runbook's on_shutdown would tear it down";

const UNDRAINED_STOP: &str = "stop a host with no drain, although its runbook has steps for that, or max_unavailable";

const UNEMPTIED_GROUP: &str = "delete a group before its instances are torn down";

const UNROLLED: &str = "replace more hosts at once than their runbook's max_unavailable allows";

const USE_THE_GATE: &str = "Run the same command through the gate, as in `lastrites terraform apply -- OPTIONS`, with \
    `--binary tofu` before the `--` for OpenTofu.";

/// The provider's `skip_nodes` and `tear_down_nodes`: ids of nodes, instances and hooks.
#[derive(Debug, Clone, Default)]
pub struct NodeOverrides {
    pub skip: Vec<String>,
    pub tear_down: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PlainApplyFindings {
    /// If there is any refusal, no guard or hook may run.
    pub refusals: Vec<Problem>,
    /// What the apply gets wrong regardless of the guards. Only stopping the apply before it starts prevents these.
    pub losses: Vec<Problem>,
    /// One of the losses is a guarded host whose guard would act too late. The user relies on a plain apply for such a
    /// host, so the plan must not even be saved.
    pub has_late_guard: bool,
    pub warnings: Vec<Problem>,
}

impl Evaluation<'_> {
    /// The address of each resource that a plain apply would get wrong, with the rest of the sentence "a plain apply
    /// would …".
    pub(crate) fn plain_apply_errors(&self, reads_plan: bool) -> Vec<(&str, &'static str)> {
        let rows = self.rows.iter().filter_map(|row| Some((row.address.as_str(), row_error(row, reads_plan)?)));
        let unnotified = self.stops.iter().filter(|stop| stop.needs_notice() && (stop.guard.is_none() || !reads_plan));
        let undrained = self.undrained().map(|(address, _)| (address.as_str(), UNDRAINED_STOP));
        let groups = self.deleted_groups.iter().filter(|deleted| !deleted.has_resource || !reads_plan);
        let rows = rows.chain(self.unrolled().map(|(address, _)| (address.as_str(), UNROLLED)));
        let rows = rows.chain(groups.map(|deleted| (deleted.address.as_str(), UNEMPTIED_GROUP)));
        rows.chain(unnotified.map(|stop| (stop.address.as_str(), UNEXPECTED_STOP))).chain(undrained).collect()
    }

    /// The hosts that only the gate can replace within their limit. A guard cannot wait for another host's successor,
    /// because Terraform may create that only after it has destroyed every old host.
    fn unrolled(&self) -> impl Iterator<Item = (&String, &RunbookName)> {
        let records = self.rolling.hosts().map(|host| &host.record);
        let needs_gate = |host: &&RollHost| self.rolling.limits.get(&host.runbook).is_some_and(|it| it.needs_gate);
        records.filter(needs_gate).map(|host| (&host.address, &host.runbook))
    }

    /// The stops that only the gate would drain a node for. A hook that runs before the update stands in for a drain.
    fn undrained(&self) -> impl Iterator<Item = (&String, &Node)> {
        let hooked = self.rows.iter().filter(|row| row.is_before_update).filter_map(|row| row.node);
        let is_unfinished = |node: &&&Node| node.drain.as_ref().is_none_or(|drain| drain.state != DrainState::Drained);
        let batched = self.drains.batches.iter().flat_map(|batch| &batch.nodes);
        let mut nodes: HashSet<_> =
            batched.chain(self.drains.by_hand.iter().filter(is_unfinished)).map(|node| &node.id).collect();
        hooked.for_each(|node| _ = nodes.remove(&node.id));
        self.stops.iter().filter_map(move |stop| Some((&stop.address, stop.node.filter(|it| nodes.contains(&it.id))?)))
    }

    /// Restates the evaluation for the provider. Hints name the provider's settings instead of the gate's flags.
    pub fn without_gate(&self, overrides: &NodeOverrides) -> PlainApplyFindings {
        let names =
            |ids: &[String], node: &Node| ids.iter().any(|id| id == node.id.as_str() || *id == node.instance_id);
        let is_skipped = |node: &Node| names(&overrides.skip, node);
        let mut findings = PlainApplyFindings::default();
        for Refusal { problem, kind, nodes, hook, host_id } in &self.refusals {
            let is_named = |ids: &[String]| hook.as_ref().is_some_and(|hook| ids.iter().any(|id| id == hook.as_str()));
            let is_waived =
                |node: &&Node| is_skipped(node) || (*kind != RefusalKind::Group && names(&overrides.tear_down, node));
            if is_named(&overrides.skip)
                || host_id.as_ref().is_some_and(|id| overrides.skip.contains(id))
                || is_named(&overrides.tear_down)
                || (!nodes.is_empty() && nodes.iter().all(is_waived))
            {
                continue;
            }
            let ids = hook.as_ref().map_or_else(|| ids(nodes), |hook| format!("[\"{hook}\"]"));
            let (list, hint) = match kind {
                RefusalKind::GateOnly => continue,
                RefusalKind::Configuration => (&mut findings.refusals, problem.hint.clone().unwrap_or_default()),
                RefusalKind::PossibleHost => (
                    &mut findings.warnings,
                    format!(
                        "The resource has no guard, so nothing is torn down. {USE_THE_GATE} The gate explains how to \
                         confirm the node."
                    ),
                ),
                RefusalKind::Undecided => (
                    &mut findings.refusals,
                    format!(
                        "If the guard or hook should run, add to the provider block:\n  tear_down_nodes = {ids}\nIf \
                         not, add:\n  skip_nodes = {ids}"
                    ),
                ),
                RefusalKind::UnknownGroup => (
                    &mut findings.refusals,
                    format!(
                        "If this apply destroys the Auto Scaling group, add to the provider block:\n  tear_down_nodes \
                         = {ids}\nIf the group stays, add:\n  skip_nodes = {ids}"
                    ),
                ),
                RefusalKind::HostMissing => (
                    &mut findings.refusals,
                    format!(
                        "Check the cloud provider's account and region. If the host no longer exists, add this to the \
                         provider block. It runs only the controller's steps, like the gate's `--if-unreachable \
                         skip`:\n  if_unreachable = \"skip\"\nIf the host still exists, add:\n  skip_nodes = {ids}"
                    ),
                ),
                RefusalKind::OtherNamespace => (
                    &mut findings.losses,
                    format!(
                        "The host has no guard. {USE_THE_GATE} If that node is not this host, add to the provider \
                         block:\n  skip_nodes = {:?}",
                        Vec::from_iter(host_id)
                    ),
                ),
                RefusalKind::Group => (
                    &mut findings.losses,
                    // The hint's second line names a flag of the gate.
                    format!(
                        "{} To continue while some are in service, add to the provider block:\n  skip_nodes = {ids}",
                        problem.hint.iter().flat_map(|hint| hint.lines()).next().unwrap_or_default()
                    ),
                ),
            };
            list.push(problem.clone().hint(hint));
        }

        let unrolled: String =
            self.unrolled().map(|(address, runbook)| format!("\n  {address}: runbook {runbook}")).collect();
        if !unrolled.is_empty() {
            let hint = format!(
                "{USE_THE_GATE} It replaces them in batches. Hosts that are offline or drained count against the limit, \
                 and so does a rolling replacement that has not finished."
            );
            findings.refusals.push(Problem::invalid(format!("a plain apply would {UNROLLED}{unrolled}")).hint(hint));
        }

        let mut lost = Vec::new();
        for row in self.rows.iter().filter(|row| row.by == By::Gate) {
            let Some(node) = row.node.filter(|node| is_live(node) && !is_skipped(node)) else { continue };
            match &row.hook {
                Some((id, _)) if overrides.skip.iter().any(|skipped| skipped == id.as_str()) => {}
                Some((id, _)) => findings.losses.push(
                    Problem::invalid(format!(
                        "{} would not run, although its `before` resource is destroyed",
                        row.address
                    ))
                    .hint(format!(
                        "{USE_THE_GATE} To continue without the hook, add to the provider \
                                 block:\n  skip_nodes = [\"{id}\"]"
                    )),
                ),
                None if self.verdicts.vanished.contains(&node.id) => findings.warnings.push(
                    Problem::invalid(format!("{} was deleted with no teardown of {}", row.address, node.node_ref()))
                        .hint(format!(
                            "`lastrites teardown {} --if-unreachable skip --wait 0` runs the controller's steps.",
                            node.id
                        )),
                ),
                None => lost.push((&row.address, node)),
            }
        }
        // A skipped guard does not contact the controller, so it cannot notify its node.
        let notifies =
            |stop: &Stop<'_>| stop.guard.as_ref().is_some_and(|id| !overrides.skip.contains(&id.to_string()));
        let stops = self.stops.iter().filter(|stop| stop.needs_notice()).filter_map(|stop| Some((stop, stop.node?)));
        let unnotified =
            stops.filter(|(stop, node)| !notifies(stop) || is_skipped(node)).map(|(it, node)| (&it.address, node));
        let accept = format!("To accept this, add to the provider block:\n  skip_nodes = {}", ids(&nodes_of(&lost)));
        findings.losses.extend(loss(
            &lost,
            "destroy or rebuild a host with no teardown, since no guard is destroyed before it",
            &accept,
        ));
        let expect_stop = "Or first run `lastrites node expect-stop ID` for each node.";
        findings.losses.extend(loss(&unnotified.collect::<Vec<_>>(), UNEXPECTED_STOP, expect_stop));
        let undrained: Vec<_> = self.undrained().filter(|(_, node)| !is_skipped(node)).collect();
        let drain = "Or run `lastrites node drain ID` for each node first, and `lastrites node resume ID` afterwards.";
        findings.losses.extend(loss(&undrained, UNDRAINED_STOP, drain));
        let is_waived = |deleted: &DeletedGroup<'_>| overrides.skip.iter().any(|id| id == deleted.group.id.as_str());
        for deleted in self.deleted_groups.iter().filter(|deleted| !deleted.has_resource && !is_waived(deleted)) {
            let hint = format!(
                "{USE_THE_GATE} Or give it a lastrites_group that refers to its `id`, so that the two are destroyed \
                 together. To accept this, add to the provider block:\n  skip_nodes = [\"{}\"]",
                deleted.group.id
            );
            let message = format!("a plain apply would {UNEMPTIED_GROUP}: {}", deleted.address);
            findings.losses.push(Problem::invalid(message).hint(hint));
        }
        findings.has_late_guard = self.has_late_guard;

        let stopped: Vec<_> = self.stops.iter().filter_map(|stop| stop.node).collect();
        let stopped =
            (!stopped.is_empty()).then(|| format!("this plan stops the hosts of {}", describe_nodes(&stopped)));
        findings.warnings.extend(self.warnings.iter().cloned().chain(stopped).map(Problem::invalid));
        findings
    }
}

fn row_error(row: &Row<'_>, reads_plan: bool) -> Option<&'static str> {
    let torn_down = row.node.is_some_and(|node| !is_live(node));
    match (row.by, &row.hook) {
        (By::Gate, Some(_)) => Some("not run the hook"),
        (By::Spared, Some(_)) if !reads_plan => Some("run the hook, although its `before` resource stays"),
        (By::Gate, None) if !torn_down => Some("destroy the host with no teardown before it"),
        (By::Spared, None) if !torn_down && !reads_plan => Some("tear down a node whose host stays"),
        (By::Gate | By::Spared | By::Guard | By::Hook | By::Group | By::NoAgent | By::Unknown, _) => None,
    }
}

fn loss(hosts: &[(&String, &Node)], error: &str, remedy: &str) -> Option<Problem> {
    let lines: String = hosts.iter().map(|(address, node)| format!("\n  {address}: {}", node.node_ref())).collect();
    let hint = format!("{USE_THE_GATE} {remedy}");
    (!hosts.is_empty()).then(|| Problem::invalid(format!("a plain apply would {error}{lines}")).hint(hint))
}

fn nodes_of<'f>(hosts: &[(&String, &'f Node)]) -> Vec<&'f Node> {
    hosts.iter().map(|(_, node)| *node).collect()
}

/// Formats the ids as an HCL list.
fn ids(nodes: &[&Node]) -> String {
    format!("{:?}", nodes.iter().map(|node| node.id.as_str()).collect::<Vec<_>>())
}
