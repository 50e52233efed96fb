//! Decides from the plan alone whether its evaluation needs the controller, and fetches what it needs.

use lastrites_client::Client;
use lastrites_model::NodeId;
use lastrites_model::api::Problem;

use super::{Rules, other_namespaces, scaling_groups, stops};
use crate::fleet::Fleet;
use crate::hosts::{HostTypes, TYPES};
use crate::plan::{Change, Entry, Plan};
use crate::provider_contract::records::{self, GROUP, GUARD, HOOK, RUNBOOK};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FleetNeed {
    /// The plan removes nothing, and changes no runbook. Its state has no host.
    Nothing,
    /// The plan cannot remove or stop a host. But an earlier apply may have left one drained.
    Hosts,
    /// No known host is removed, but the plan's changes may still affect a node.
    Optional,
    Required,
}

/// Fetches the fleet against which to evaluate a plan.
pub async fn fetch_fleet(client: &Client, plan: &Plan<'_>, rules: &Rules) -> Result<Fleet, Problem> {
    Fleet::fetch(client, &referenced_nodes(plan), |fleet| other_namespaces::hosts_to_locate(plan, fleet, rules)).await
}

pub fn fleet_need(plan: &Plan<'_>, rules: &Rules) -> FleetNeed {
    let types = HostTypes::with(&rules.host_types);
    let is_of = |entry: &Entry<'_>, wanted: &[&str]| wanted.contains(&entry.object.resource_type.as_str());
    let concerns_hosts = |entry: &Entry<'_>| match TYPES.groups.contains_key(&entry.object.resource_type) {
        true => scaling_groups::loss(entry).is_some(),
        false => types.host(&entry.object).is_some() && (entry.removal.is_some() || !stops::causes(entry).is_empty()),
    };
    let any_is_removed = plan.entries.iter().any(|entry| entry.removal.is_some());
    let has_bindings = plan.entries.iter().any(|entry| is_of(entry, &[GROUP, GUARD, HOOK]));
    let is_edited = |entry: &Entry<'_>| is_of(entry, &[RUNBOOK]) && entry.change.as_ref().is_some_and(Change::acts);
    let stops_a_host = stops::power_offs(plan).next().is_some();
    if plan.entries.iter().any(concerns_hosts)
        || stops_a_host
        || (any_is_removed && (has_bindings || !rules.matches.is_empty()))
    {
        FleetNeed::Required
    } else if any_is_removed || plan.entries.iter().any(is_edited) {
        FleetNeed::Optional
    } else if has_bindings || plan.entries.iter().any(|entry| types.host(&entry.object).is_some()) {
        FleetNeed::Hosts
    } else {
        FleetNeed::Nothing
    }
}

/// The nodes that the plan's guards and hooks are bound to.
fn referenced_nodes(plan: &Plan<'_>) -> Vec<NodeId> {
    let bindings = plan.entries.iter().filter(|entry| [GUARD, HOOK].contains(&entry.object.resource_type.as_str()));
    bindings.filter_map(|entry| Some(entry.object.read::<records::Guard>()?.node_id)).collect()
}
