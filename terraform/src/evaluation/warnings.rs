//! Warnings about a plan. None of them stops the apply.

use std::collections::{BTreeMap, HashSet};

use lastrites_model::NodeId;

use super::Rolling;
use super::plan_index::PlanIndex;
use super::teardowns::{Teardown, Teardowns};
use crate::fleet::{describe_nodes, is_live, is_serving};
use crate::group_by::group_by_key;
use crate::plan::RemovalKind;

pub(super) fn add(
    index: &PlanIndex<'_, '_>,
    teardowns: &Teardowns<'_>,
    in_groups: &HashSet<&NodeId>,
    rolling: &Rolling<'_>,
    warnings: &mut Vec<String>,
) {
    let teardowns: Vec<_> =
        teardowns.values().filter(|it| is_live(it.node) && it.removal.kind != RemovalKind::Vanished).collect();
    whole_runbooks(index, &teardowns, rolling, warnings);
    unordered_attachments(index, &teardowns, warnings);
    guards_without_known_host(index, warnings);
    lost_hosts(index, in_groups, warnings);
    survivors(index, warnings);
}

/// When one teardown fails, Terraform keeps every host of that resource, but has already destroyed the guards of the
/// other hosts.
fn survivors(index: &PlanIndex<'_, '_>, warnings: &mut Vec<String>) {
    let bound: HashSet<_> = index
        .bindings
        .iter()
        .filter(|binding| binding.is_guard)
        .filter_map(|binding| Some(&binding.node?.id))
        .collect();
    let torn_down = index.fleet.nodes.iter().filter(|node| !is_live(node) && node.connected);
    let left: Vec<_> =
        torn_down.filter(|it| !bound.contains(&it.id) && index.nodes_in_state().contains(&it.id)).collect();
    warnings.extend((!left.is_empty()).then(|| {
        format!(
            "these nodes are torn down, but their hosts still exist: {}. Apply to finish, or start their services and \
             run `lastrites node revive ID`",
            describe_nodes(&left)
        )
    }));
}

/// The provider is not called when a host with no guard is destroyed. The only trace is a node that joined with a token
/// of this state, and has no host in the state.
fn lost_hosts(index: &PlanIndex<'_, '_>, in_groups: &HashSet<&NodeId>, warnings: &mut Vec<String>) {
    let tokens = index.tokens();
    let offline = index.fleet.nodes.iter().filter(|node| is_serving(node) && !node.connected);
    let mut lost: Vec<_> = offline.filter(|node| tokens.contains(&node.token_id)).collect();
    lost.retain(|node| !in_groups.contains(&node.id) && !index.nodes_in_state().contains(&node.id));
    if !lost.is_empty() {
        let weak_matches = index.hosts.keys().filter_map(|at| index.weak_matches(*at));
        let weak_matches: HashSet<_> = weak_matches.flat_map(|(_, nodes)| nodes).map(|node| &node.id).collect();
        lost.retain(|node| !weak_matches.contains(&node.id));
    }
    warnings.extend((!lost.is_empty()).then(|| {
        format!(
            "hosts may have been destroyed with no teardown. These nodes joined with a token of this state, have no \
             host in it, and are offline: {}. If a host no longer exists, `lastrites teardown ID --if-unreachable \
             skip --wait 0` runs its controller steps",
            describe_nodes(&lost)
        )
    }));
}

/// A guard waits for the new host only if the guard itself has `create_before_destroy`.
fn waits_for_replacement(index: &PlanIndex<'_, '_>, teardown: &Teardown<'_>) -> bool {
    let removal = teardown.guard.and_then(|guard| index.entries[guard].removal);
    (index.entries[teardown.host].object.deposed.is_some() && teardown.removal.kind == RemovalKind::Deleted)
        || removal.is_some_and(|removal| removal.kind == RemovalKind::CreatedThenDeleted)
}

fn whole_runbooks(
    index: &PlanIndex<'_, '_>,
    teardowns: &[&Teardown<'_>],
    rolling: &Rolling<'_>,
    warnings: &mut Vec<String>,
) {
    let serving = index.fleet.nodes.iter().filter(|node| is_serving(node));
    let serving = group_by_key(serving.map(|node| (&node.runbook, ())));
    let early = teardowns.iter().filter(|teardown| !waits_for_replacement(index, teardown));
    for (runbook, early) in BTreeMap::from_iter(group_by_key(early.map(|teardown| (&teardown.node.runbook, teardown))))
    {
        let replaced = early
            .iter()
            .any(|teardown| teardown.removal.kind != RemovalKind::Deleted && !teardown.removal.kind.is_in_place());
        let is_rolled = rolling.batches.iter().filter(|batch| batch.runbook.as_ref() == Some(runbook)).count() > 1;
        if replaced && !is_rolled && serving.get(runbook).is_some_and(|all| all.len() == early.len()) {
            warnings.push(format!(
                "every node of runbook {runbook} ({}) is torn down before any replacement is up. To keep one in \
                 service, set the runbook's max_unavailable, or set create_before_destroy on both host and guard",
                early.len()
            ));
        }
    }
}

/// An attachment or an IP address is recognized because it depends on its host, and has the host's id in some
/// attribute.
fn unordered_attachments(index: &PlanIndex<'_, '_>, teardowns: &[&Teardown<'_>], warnings: &mut Vec<String>) {
    let ids = |teardown: &Teardown<'_>| {
        let id = index.entries[teardown.host].object.id().filter(|id| *id != teardown.node.instance_id);
        id.into_iter().chain([teardown.node.instance_id.clone()])
    };
    let guarded = teardowns.iter().filter_map(|teardown| Some((teardown, teardown.guard?)));
    let by_id =
        group_by_key(guarded.flat_map(|(teardown, guard)| ids(teardown).map(move |id| (id, (teardown, guard)))));
    if by_id.is_empty() {
        return;
    }
    for (at, entry) in index.entries.iter().enumerate().filter(|(at, _)| index.is_removed(*at) && !index.is_host(*at)) {
        let object = &entry.object;
        if object.depends_on.is_empty() || object.resource_type.starts_with("lastrites_") {
            continue;
        }
        let attributes = object.attributes();
        let mut named = attributes.texts().filter_map(|text| by_id.get(&text)).flatten();
        let unordered = named.find(|(teardown, guard)| index.depends(at, teardown.host) && !index.depends(*guard, at));
        if let Some((teardown, guard)) = unordered {
            warnings.push(format!(
                "{} may be destroyed while {} is torn down, since {} does not depend on it. If the teardown needs \
                 that resource, add it to the guard's depends_on, and apply that change first",
                object.label(),
                teardown.node.node_ref(),
                index.entries[*guard].object.label()
            ));
        }
    }
}

/// If a guard stays and its host is unknown, that is no reason to refuse the plan. But the host may be one of the
/// resources that are destroyed.
fn guards_without_known_host(index: &PlanIndex<'_, '_>, warnings: &mut Vec<String>) {
    let mut without_host = index
        .bindings
        .iter()
        .filter(|binding| binding.is_guard && binding.hosts.len() != 1 && !index.is_removed(binding.at))
        .peekable();
    if without_host.peek().is_none() {
        return;
    }
    let removed = index.entries.iter().filter(|entry| entry.removal.is_some());
    let removed: BTreeMap<_, _> = removed.map(|entry| (entry.object.resource(), &entry.object)).collect();
    for (binding, node) in
        without_host.filter_map(|binding| Some((binding, binding.node.filter(|node| is_live(node))?)))
    {
        let guard = &index.entries[binding.at].object;
        if let Some(object) = guard.depends_on.iter().find_map(|resource| removed.get(resource)) {
            warnings.push(format!(
                "{} stays while {} is destroyed, and the plan does not show which resource is the host of {}. If that \
                 resource is the host, it gets no teardown: set the guard's host_resource_id, or run the gate with \
                 --host-type {}=ATTRIBUTE",
                guard.label(),
                object.label(),
                node.node_ref(),
                object.resource_type
            ));
        } else if binding.hosts.is_empty() {
            warnings.push(format!(
                "{} depends on no resource that is the host of {}, so a plan that destroys the guard will be refused. \
                 If the host is in this state, set the guard's host_resource_id",
                guard.label(),
                node.node_ref()
            ));
        }
    }
}
