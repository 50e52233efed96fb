//! What is worth a warning in a plan that may be applied.

use std::collections::{BTreeMap, HashSet};

use lastrites_model::NodeId;

use super::pairing::{Pairing, is_live, is_serving};
use super::refusal::listed;
use super::teardowns::{Doomed, DoomedNodes};
use crate::index::grouped;
use crate::plan::Manner;

pub(super) fn add(
    pairing: &Pairing<'_, '_>,
    doomed: &DoomedNodes<'_>,
    in_groups: &HashSet<&NodeId>,
    warnings: &mut Vec<String>,
) {
    let doomed: Vec<_> =
        doomed.values().filter(|doomed| is_live(doomed.node) && doomed.end.manner != Manner::Vanished).collect();
    whole_runbooks(pairing, &doomed, warnings);
    loose_attachments(pairing, &doomed, warnings);
    hosts_that_may_go(pairing, warnings);
    lost_hosts(pairing, in_groups, warnings);
    survivors(pairing, warnings);
}

/// When one teardown fails, Terraform keeps every host of that resource, and the guards of the others are gone.
fn survivors(pairing: &Pairing<'_, '_>, warnings: &mut Vec<String>) {
    let tied: HashSet<_> =
        pairing.ties.iter().filter(|tie| tie.is_guard).filter_map(|tie| Some(&tie.node?.id)).collect();
    let torn_down = pairing.fleet.nodes.iter().filter(|node| !is_live(node) && node.connected);
    let left: Vec<_> =
        torn_down.filter(|it| !tied.contains(&it.id) && pairing.nodes_in_state().contains(&it.id)).collect();
    warnings.extend((!left.is_empty()).then(|| {
        format!(
            "these nodes are torn down, and their hosts still exist: {}. Apply to finish, or start their services and \
             run `lastrites node revive ID`",
            listed(&left)
        )
    }));
}

/// A host with no guard goes with no word to the provider. What is left is a node that joined with a
/// token of this state, and has no host in it.
fn lost_hosts(pairing: &Pairing<'_, '_>, in_groups: &HashSet<&NodeId>, warnings: &mut Vec<String>) {
    let tokens = pairing.tokens();
    let offline = pairing.fleet.nodes.iter().filter(|node| is_serving(node) && !node.connected);
    let mut lost: Vec<_> = offline.filter(|node| tokens.contains(&node.token_id)).collect();
    lost.retain(|node| !in_groups.contains(&node.id) && !pairing.nodes_in_state().contains(&node.id));
    if !lost.is_empty() {
        let resembling = pairing.hosts.keys().filter_map(|at| pairing.resembling(*at));
        let resembling: HashSet<_> = resembling.flat_map(|(_, nodes)| nodes).map(|node| &node.id).collect();
        lost.retain(|node| !resembling.contains(&node.id));
    }
    warnings.extend((!lost.is_empty()).then(|| {
        format!(
            "hosts may have gone with no teardown. These nodes joined with a token of this state, have no host in it, \
             and are offline: {}. If one is gone, `lastrites teardown ID --if-unreachable skip --wait 0` runs its controller steps",
            listed(&lost)
        )
    }));
}

/// Only a guard that is itself made before it is destroyed waits for the new host.
fn waits_for_replacement(pairing: &Pairing<'_, '_>, doomed: &Doomed<'_>) -> bool {
    let end = doomed.guard.and_then(|guard| pairing.entries[guard].end);
    (pairing.entries[doomed.host].object.deposed.is_some() && doomed.end.manner == Manner::Deleted)
        || end.is_some_and(|end| end.manner == Manner::CreatedThenDeleted)
}

fn whole_runbooks(pairing: &Pairing<'_, '_>, doomed: &[&Doomed<'_>], warnings: &mut Vec<String>) {
    let serving = pairing.fleet.nodes.iter().filter(|node| is_serving(node));
    let serving = grouped(serving.map(|node| (&node.runbook, ())));
    let early = doomed.iter().filter(|doomed| !waits_for_replacement(pairing, doomed));
    for (runbook, early) in BTreeMap::from_iter(grouped(early.map(|doomed| (&doomed.node.runbook, doomed)))) {
        let replaced =
            early.iter().any(|doomed| doomed.end.manner != Manner::Deleted && !doomed.end.manner.is_in_place());
        if replaced && serving.get(runbook).is_some_and(|all| all.len() == early.len()) {
            warnings.push(format!(
                "every node of runbook {runbook} ({}) is torn down before any replacement is up. To keep one in \
                 service, replace one at a time, or set create_before_destroy on both host and guard",
                early.len()
            ));
        }
    }
}

/// An attachment or an address depends on its host, and holds the host's id in some attribute.
fn loose_attachments(pairing: &Pairing<'_, '_>, doomed: &[&Doomed<'_>], warnings: &mut Vec<String>) {
    let ids = |doomed: &Doomed<'_>| {
        let id = pairing.entries[doomed.host].object.id().filter(|id| *id != doomed.node.instance_id);
        id.into_iter().chain([doomed.node.instance_id.clone()])
    };
    let guarded = doomed.iter().filter_map(|doomed| Some((doomed, doomed.guard?)));
    let by_id = grouped(guarded.flat_map(|(doomed, guard)| ids(doomed).map(move |id| (id, (doomed, guard)))));
    if by_id.is_empty() {
        return;
    }
    for (at, entry) in pairing.entries.iter().enumerate().filter(|(at, _)| pairing.goes(*at) && !pairing.is_host(*at)) {
        let object = &entry.object;
        if object.depends_on.is_empty() || object.resource_type.starts_with("lastrites_") {
            continue;
        }
        let attributes = object.attributes();
        let mut named = attributes.texts().filter_map(|text| by_id.get(&text)).flatten();
        let loose = named.find(|(doomed, guard)| pairing.depends(at, doomed.host) && !pairing.depends(*guard, at));
        if let Some((doomed, guard)) = loose {
            warnings.push(format!(
                "{} may be destroyed while {} is torn down, since {} does not depend on it. If the teardown needs \
                 it, add it to the guard's depends_on, and apply that first",
                object.label(),
                doomed.node.node_ref(),
                pairing.entries[*guard].object.label()
            ));
        }
    }
}

/// A guard that stays is no reason to refuse where nothing points to its host, but that may be among what goes.
fn hosts_that_may_go(pairing: &Pairing<'_, '_>, warnings: &mut Vec<String>) {
    let mut adrift =
        pairing.ties.iter().filter(|tie| tie.is_guard && tie.hosts.len() != 1 && !pairing.goes(tie.at)).peekable();
    if adrift.peek().is_none() {
        return;
    }
    let going = pairing.entries.iter().filter(|entry| entry.end.is_some());
    let going: BTreeMap<_, _> = going.map(|entry| (entry.object.resource(), &entry.object)).collect();
    for (tie, node) in adrift.filter_map(|tie| Some((tie, tie.node.filter(|node| is_live(node))?))) {
        let guard = &pairing.entries[tie.at].object;
        if let Some(object) = guard.depends_on.iter().find_map(|resource| going.get(resource)) {
            warnings.push(format!(
                "{} stays while {} goes, and the plan does not show which resource is the host of {}. If that one is, \
                 it goes with no teardown: set the guard's host_resource_id, or give the gate --host-type {}=ATTRIBUTE",
                guard.label(),
                object.label(),
                node.node_ref(),
                object.resource_type
            ));
        } else if tie.hosts.is_empty() {
            warnings.push(format!(
                "{} depends on no resource that is the host of {}, so a plan that destroys it will stop and ask. If the \
                 host is in this state, set the guard's host_resource_id",
                guard.label(),
                node.node_ref()
            ));
        }
    }
}
