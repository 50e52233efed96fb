//! Refuses a plan that removes or stops a host whose node is in another namespace. To the rest of the evaluation, such
//! a host looks as if it had no agent.

use std::collections::{HashMap, HashSet};

use lastrites_model::api::{HostIdentifiers, NamespaceName, Problem};

use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::{By, Evaluation, Row, Rules, scaling_groups, stops};
use crate::fleet::{Fleet, is_serving};
use crate::hosts::{HostTypes, fingerprint_of};
use crate::plan::{Plan, RemovalKind};
use crate::provider_contract::records::{self, GUARD};

/// The objects that are removed or stopped and are not proven to be nodes in this namespace, each with its label.
pub(super) fn hosts_to_locate(plan: &Plan<'_>, fleet: &Fleet, rules: &Rules) -> Vec<(String, HostIdentifiers)> {
    let evaluation = super::evaluate(plan, fleet, rules);
    let index = PlanIndex::new(plan, fleet, HostTypes::with(&rules.host_types), rules, &mut Evaluation::default());
    // A name or an address proves nothing here, because teams use the same ones.
    let rows = evaluation.rows.iter().filter(|row| row.by != By::Unknown).map(|row| (&row.address, row.node));
    let is_weak = |at: usize| index.hosts.contains_key(&at) && stops::proven_nodes_of(&index, at).is_empty();
    let stopped = evaluation.stops.iter().filter(|stop| !stop.at.is_some_and(is_weak));
    let proven = rows.chain(stopped.map(|stop| (&stop.address, stop.node)));
    let proven: Vec<_> = proven.filter_map(|(label, node)| Some((label, node?))).collect();
    let settled = proven.iter().filter(|(_, node)| is_serving(node) || node.connected);
    let settled: HashSet<_> = settled.map(|(label, _)| *label).collect();
    // The host of a torn-down node may have joined another namespace since, under the same id.
    let torn_down: HashSet<_> = proven.iter().map(|(label, _)| *label).collect();

    let by_id = |ids: Vec<String>| HostIdentifiers { ids, has_instance_id: true, ..HostIdentifiers::default() };
    let mut hosts = Vec::new();
    for (at, entry) in index.entries.iter().enumerate().filter(|(at, _)| !index.has_explicit_match(*at)) {
        let object = &entry.object;
        let is_removed = entry.removal_kind().is_some_and(|kind| kind != RemovalKind::Vanished);
        let identifiers = match index.hosts.get(&at) {
            Some(host) if is_removed || !stops::causes(entry).is_empty() => {
                let fingerprint = fingerprint_of(object);
                HostIdentifiers {
                    ids: host.id_variants().into_iter().chain(object.id()).collect(),
                    has_instance_id: host.instance_id.is_some(),
                    macs: fingerprint.macs.clone(),
                    addresses: fingerprint.addresses.clone(),
                    names: fingerprint.names().into_iter().collect(),
                }
            }
            None if is_removed
                && index.types.may_be_host(object)
                && !object.resource_type.starts_with("lastrites_") =>
            {
                // An attachment may have its host's id.
                let id = object.id().filter(|id| index.without_attachments(&index.hosts_with(id)).contains(&at));
                by_id(id.iter().flat_map(|id| [id, id.rsplit('/').next().unwrap_or(id)]).map(str::to_owned).collect())
            }
            _ => continue,
        };
        let label = object.label();
        let identifiers = if torn_down.contains(&label) { by_id(identifiers.ids) } else { identifiers };
        hosts.push((label, identifiers));
    }
    let groups = scaling_groups::tokens_of_shrinking(&index).into_iter();
    hosts.extend(groups.map(|(label, tokens)| (label, by_id(tokens.iter().map(ToString::to_string).collect()))));
    hosts.extend(stops::power_offs(plan).map(|(label, instance_id, _)| (label, by_id(vec![instance_id]))));
    hosts.retain(|(label, host)| !settled.contains(label) && *host != by_id(Vec::new()));
    hosts
}

pub(super) fn refuse(index: &PlanIndex<'_, '_>, evaluation: &mut Evaluation<'_>) {
    if index.fleet.elsewhere.is_empty() {
        return;
    }
    let guards = index.entries.iter().filter(|entry| entry.object.resource_type == GUARD);
    let guards = guards.filter_map(|entry| entry.object.read::<records::Guard>());
    let guarded: HashSet<_> = guards
        .filter(|guard| guard.namespace() != index.fleet.namespace)
        .flat_map(|guard| [guard.instance_id].into_iter().chain(guard.host_resource_id))
        .collect();
    let mut elsewhere: Vec<_> = index.fleet.elsewhere.iter().collect();
    elsewhere.sort();
    let positions: HashMap<_, _> = index.entries.iter().enumerate().map(|(at, it)| (it.object.label(), at)).collect();
    evaluation.rows.retain(|row| !index.fleet.elsewhere.contains_key(&row.address));
    for (label, namespace) in elsewhere {
        let at = positions.get(label).copied();
        let ids = at.and_then(|at| index.entries[at].object.id()).into_iter();
        let ids: Vec<_> = ids.chain(at.and_then(|at| index.hosts.get(&at)?.instance_id.clone())).collect();
        // Without the gate, a guard in that namespace has a provider block of its own, which evaluates the plan too.
        let kind =
            if ids.iter().any(|id| guarded.contains(id)) { RefusalKind::GateOnly } else { RefusalKind::OtherNamespace };
        let refusal = Refusal::new(kind, outside(label, &index.fleet.namespace, namespace.as_ref()), []);
        evaluation.refusals.push(Refusal { host_id: ids.into_iter().next(), ..refusal });
        if let Some(removal) = at.and_then(|at| index.entries[at].removal) {
            evaluation.rows.push(Row::new(label.clone(), None, Some(removal.reason), By::Unknown));
        }
    }
}

fn outside(label: &str, selected: &NamespaceName, found: Option<&NamespaceName>) -> Problem {
    let (place, remedy) = match found {
        Some(found) => (format!("in namespace {found}"), format!("Pass `--namespace {found}`")),
        None => ("in another namespace".to_owned(), "Use a key for that namespace".to_owned()),
    };
    let message = format!("{label} matches a live node {place}, and no id links it to one in namespace {selected}");
    let hint = format!(
        "{remedy}. If that node is not this host, pass `{}`, or the id of its own node in place of `none`.",
        match_flag(label, "none")
    );
    Problem::invalid(message).hint(hint)
}
