//! The verdict on each `lastrites_group` that a plan destroys. That deletes the lifecycle hook, so it is spared only if
//! its Auto Scaling group is known to keep its hosts.

use std::collections::HashMap;

use lastrites_model::api::{Group, Key, Problem, Reason};

use super::Evaluation;
use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use crate::document::object::Attributes;
use crate::plan::RemovalKind;
use crate::provider_contract::records::GROUP;
use crate::provider_contract::verdict_file::Verdict;

/// Resources that a teardown may need, and that a group does not refer to by itself.
const NETWORK_TYPES: [&str; 10] = [
    "aws_ec2_transit_gateway_vpc_attachment",
    "aws_eks_addon",
    "aws_internet_gateway",
    "aws_nat_gateway",
    "aws_route",
    "aws_route_table_association",
    "aws_security_group_rule",
    "aws_vpc_endpoint",
    "aws_vpc_peering_connection",
    "aws_vpc_security_group_egress_rule",
];

/// What the plan does to the Auto Scaling group of one of the controller's groups.
#[derive(Clone)]
pub(super) enum Fate {
    KeepsHosts,
    Deleted(Reason),
    /// It loses hosts, and this hint says why nothing can tear them down.
    Refused(String),
}

pub(super) fn resource_of(index: &PlanIndex<'_, '_>, group: &Group) -> Option<usize> {
    let mut entries = index.entries.iter().map(|entry| &entry.object);
    entries.position(|it| it.resource_type == GROUP && it.id().is_some_and(|id| id == group.id.as_str()))
}

/// `fates` has the groups whose Auto Scaling groups are in the plan, keyed by their ids.
pub(super) fn decide(index: &PlanIndex<'_, '_>, fates: &HashMap<&Key, Fate>, evaluation: &mut Evaluation<'_>) {
    let destroyed = |at: &usize| index.is_removed(*at) && index.entries[*at].object.resource_type == GROUP;
    for at in (0..index.entries.len()).filter(destroyed) {
        let object = &index.entries[at].object;
        let Some(id) = object.id().and_then(|id| id.parse::<Key>().ok()) else { continue };
        match verdict(index, at, &id, fates.get(&id)) {
            Ok(verdict) => {
                evaluation.warnings.extend(unordered_network(index, at).filter(|_| verdict != Verdict::Spare));
                evaluation.verdicts.verdicts.insert(id.to_string(), verdict);
            }
            Err((kind, why, hint)) => {
                let problem = Problem::invalid(format!("{} {why}", object.label())).hint(hint);
                evaluation.refusals.push(Refusal { hook: Some(id), ..Refusal::new(kind, problem, []) });
            }
        }
    }
}

fn verdict(
    index: &PlanIndex<'_, '_>,
    at: usize,
    id: &Key,
    fate: Option<&Fate>,
) -> Result<Verdict, (RefusalKind, &'static str, String)> {
    let (entry, fleet) = (&index.entries[at], index.fleet);
    let own = |name| entry.object.attributes().text(name).unwrap_or_default();
    let is_visible = fleet.id.as_ref().is_some_and(|id| id.as_str() == own("fleet_id"))
        && fleet.namespace.as_str() == own("namespace")
        && !fleet.is_partial;
    let new_name = entry.change.as_ref().and_then(|change| Attributes::of(change.after).text("name"));
    let needs_removed = |other: usize| {
        index.is_removed(other)
            && !index.entries[other].object.resource_type.starts_with("lastrites_")
            && index.depends(at, other)
    };
    match fate {
        _ if !is_visible => Err((
            RefusalKind::GateOnly,
            "is destroyed, and the gate cannot see its group",
            format!("Use its controller, `--namespace {}`, and an API key with no selector.", own("namespace")),
        )),
        _ if entry.removal_kind() == Some(RemovalKind::CreatedThenDeleted) && new_name == Some(own("name")) => Err((
            RefusalKind::Configuration,
            "is created before it is destroyed, and two groups cannot have one name",
            "Leave its `name` unset.".to_owned(),
        )),
        Some(Fate::Deleted(reason)) => Ok(Verdict::Run(*reason)),
        Some(Fate::Refused(hint)) => Err((
            RefusalKind::Configuration,
            "would delete its lifecycle hook while its group loses hosts",
            hint.clone(),
        )),
        None if fleet.groups.iter().any(|group| group.id == *id)
            && !index.is_dismissed(at)
            && (0..index.entries.len()).any(needs_removed) =>
        {
            Err((
                RefusalKind::UnknownGroup,
                "depends on a resource that is destroyed, which may contain its Auto Scaling group",
                format!(
                    "If it does, apply without the gate, with \"{id}\" in the provider's `tear_down_nodes`. If the \
                     group stays, pass `{}`.",
                    match_flag(&entry.object.label(), "none")
                ),
            ))
        }
        Some(Fate::KeepsHosts) | None => Ok(Verdict::Spare),
    }
}

fn unordered_network(index: &PlanIndex<'_, '_>, group: usize) -> Option<String> {
    let is_network = |at: &usize| NETWORK_TYPES.contains(&index.entries[*at].object.resource_type.as_str());
    let unordered =
        (0..index.entries.len()).filter(is_network).filter(|at| index.is_removed(*at) && !index.depends(group, *at));
    let labels: Vec<_> = unordered.map(|at| index.entries[at].object.label()).collect();
    let more = if labels.len() > 1 { format!(" and {} more", labels.len() - 1) } else { String::new() };
    Some(format!(
        "without the gate, {}{more} may be destroyed while {} tears its members down. Add what the teardown needs to \
         its depends_on, and apply that change first",
        labels.first()?,
        index.entries[group].object.label()
    ))
}
