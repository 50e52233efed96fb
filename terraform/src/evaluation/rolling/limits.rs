//! Counts each runbook's hosts against its `max_unavailable`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use lastrites_model::api::Node;
use lastrites_model::runbook::{Outline, RunbookName};

use super::ReplacedHost;
use crate::evaluation::StopBatch;
use crate::evaluation::plan_index::PlanIndex;
use crate::evaluation::stops::proven_nodes_of;
use crate::fleet::{is_live, is_serving, why_unavailable};
use crate::hosts::IdMatch;

#[derive(Debug)]
pub(crate) struct Limit<'f> {
    /// `max_unavailable`, as a number of hosts.
    pub(crate) hosts: usize,
    /// The runbook's nodes in any Terraform state. Torn-down nodes are among them if their hosts stay in this one.
    pub(crate) members: Vec<&'f Node>,
    /// The members that no batch removes, and that are unavailable.
    pub(super) unavailable: Vec<&'f Node>,
    /// Only the gate can apply the plan within this limit.
    pub(crate) needs_gate: bool,
    pub(crate) timeout: Duration,
}

pub(super) fn is_available(index: &PlanIndex<'_, '_>, node: &Node) -> bool {
    why_unavailable(node).is_none() && !index.fleet.not_ready.contains(&node.id)
}

/// The limits of the runbooks whose hosts are replaced or stopped.
pub(super) fn count<'f>(
    index: &PlanIndex<'_, 'f>,
    outlines: &HashMap<RunbookName, Outline>,
    hosts: &[ReplacedHost<'f>],
    stop_batches: &[StopBatch<'f>],
) -> BTreeMap<RunbookName, Limit<'f>> {
    let limit = |(name, outline): (&RunbookName, &Outline)| {
        let (own, removed): (Vec<_>, Vec<_>) =
            hosts.iter().filter(|it| it.record.runbook == *name).partition(|it| it.is_limited);
        if own.is_empty() && stop_batches.iter().flat_map(|batch| &batch.nodes).all(|node| node.runbook != *name) {
            return None;
        }
        let is_member =
            |node: &&Node| node.runbook == *name && (is_serving(node) || (!is_live(node) && keeps_host(index, node)));
        let members: Vec<_> = index.fleet.nodes.iter().filter(is_member).collect();
        let batched = own.iter().chain(&removed).flat_map(|host| host.nodes.iter().chain(&host.successor));
        let batched: HashSet<_> = batched.map(|node| &node.id).collect();
        let staying: Vec<_> = members.iter().copied().filter(|node| !batched.contains(&node.id)).collect();
        let most = outline.max_unavailable?.of(staying.len() + own.len());
        let unavailable: Vec<_> = staying.into_iter().filter(|node| !is_available(index, node)).collect();

        let is_rolling = index.fleet.rolls.iter().flat_map(|roll| &roll.hosts).any(|host| host.runbook == *name);
        let others = if own.iter().any(|host| host.is_available) { unavailable.len() + removed.len() } else { 0 };
        let needs_gate = is_rolling || own.len() + others > most;
        Some((name.clone(), Limit { hosts: most, members, unavailable, needs_gate, timeout: outline.ready_timeout() }))
    };
    outlines.iter().filter_map(limit).collect()
}

/// Whether a torn-down node's host stays in the state, and has not joined again.
fn keeps_host(index: &PlanIndex<'_, '_>, node: &Node) -> bool {
    let by_id = index.hosts_with_id_of(node).filter(|at| index.hosts[at].id_match(node) == IdMatch::Yes);
    let by_guard = node.host_resource_id.iter().flat_map(|id| index.with_id(id)).copied();
    let by_guard = by_guard.filter(|at| index.bindings_on(*at).any(|it| it.node.is_some_and(|it| it.id == node.id)));
    by_id.chain(by_guard).any(|at| !index.is_removed(at) && proven_nodes_of(index, at).is_empty())
}
