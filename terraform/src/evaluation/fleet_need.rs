//! Decides from the plan alone whether its evaluation needs the controller.

use lastrites_model::NodeId;

use super::{Rules, scaling_groups, stops};
use crate::hosts::{HostTypes, TYPES};
use crate::plan::{Change, Entry, Plan};
use crate::provider_contract::records::{self, GUARD, HOOK, RUNBOOK};

pub enum FleetNeed {
    /// The plan removes nothing, and changes no host, group or runbook.
    Nothing,
    /// No known host is removed, but the plan's changes may still affect a node.
    Optional,
    /// The fleet is required, along with the effective nodes of these ids from the plan's guards and hooks.
    Required(Vec<NodeId>),
}

pub fn fleet_need(plan: &Plan<'_>, rules: &Rules) -> FleetNeed {
    let types = HostTypes::with(&rules.host_types);
    let is_of = |entry: &Entry<'_>, wanted: &[&str]| wanted.contains(&entry.object.resource_type.as_str());
    let concerns_hosts = |entry: &Entry<'_>| match TYPES.groups.contains_key(&entry.object.resource_type) {
        true => scaling_groups::loss(entry).is_some(),
        false => types.host(&entry.object).is_some() && (entry.removal.is_some() || !stops::causes(entry).is_empty()),
    };
    let any_is_removed = plan.entries.iter().any(|entry| entry.removal.is_some());
    let has_bindings = plan.entries.iter().any(|entry| is_of(entry, &[GUARD, HOOK]));
    let is_edited = |entry: &Entry<'_>| is_of(entry, &[RUNBOOK]) && entry.change.as_ref().is_some_and(Change::acts);
    let stops_a_host = stops::power_offs(plan).next().is_some();
    if plan.entries.iter().any(concerns_hosts)
        || stops_a_host
        || (any_is_removed && (has_bindings || !rules.matches.is_empty()))
    {
        FleetNeed::Required(referenced_nodes(plan))
    } else if any_is_removed || plan.entries.iter().any(is_edited) {
        FleetNeed::Optional
    } else {
        FleetNeed::Nothing
    }
}

/// The nodes that the plan's guards and hooks are bound to.
pub fn referenced_nodes(plan: &Plan<'_>) -> Vec<NodeId> {
    let bindings = plan.entries.iter().filter(|entry| [GUARD, HOOK].contains(&entry.object.resource_type.as_str()));
    bindings.filter_map(|entry| Some(entry.object.read::<records::Guard>()?.node_id)).collect()
}
