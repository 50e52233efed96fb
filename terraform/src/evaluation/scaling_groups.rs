//! Auto Scaling groups and similar resources, whose hosts are not in the state.
//!
//! A deleted group's members are torn down if the cloud's API or their own metadata places them in that very group. A
//! group that only shrinks needs the controller's lifecycle hook, because the cloud chooses which hosts to remove. Any
//! other loss of hosts is refused.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use lastrites_model::api::{Group, Node, Problem, Reason};
use lastrites_model::{NodeId, TokenId, printable};
use serde_json::Value;

use super::group_resources::{self, Fate, resource_of};
use super::group_tokens::GroupTokens;
use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::{Teardown, Teardowns};
use super::{By, Evaluation, Row, Rules};
use crate::document::object::{Attributes, Object};
use crate::fleet::{describe_nodes, is_running, is_serving, member_nodes};
use crate::hosts::{KnownGroup, TYPES};
use crate::plan::{Change, Difference, Entry, Removal, RemovalKind};

/// An Auto Scaling group that the plan deletes, and that the controller watches.
#[derive(Debug)]
pub struct DeletedGroup<'f> {
    pub address: String,
    pub group: &'f Group,
    pub reason: Reason,
    /// Its `lastrites_group` is destroyed before it, so a plain apply tears its members down too.
    pub has_resource: bool,
    /// Its members must serve until its replacement exists, so only the provider can tear them down in time.
    pub awaits_replacement: bool,
}

/// One group in the plan, and what is known of its hosts.
struct Planned<'a, 'f> {
    at: usize,
    entry: &'a Entry<'a>,
    known: &'static KnownGroup,
    watched: Vec<&'f Group>,
    /// The nodes that the cloud's API or their own metadata places in it.
    members: Vec<&'f Node>,
    /// The other nodes that its token has admitted, unless they are known to be in another group.
    possible: Vec<&'f Node>,
}

/// Adds to `teardowns`, and returns the nodes of every group, whether or not the group changes.
pub(super) fn decide<'f>(
    index: &PlanIndex<'_, 'f>,
    rules: &Rules,
    teardowns: &mut Teardowns<'f>,
    evaluation: &mut Evaluation<'f>,
) -> HashSet<&'f NodeId> {
    let (mut all, mut fates, group_tokens) = (HashSet::new(), HashMap::new(), OnceCell::new());
    let watched_nodes = index.fleet.groups.iter().flat_map(|group| member_nodes(group, &index.fleet.nodes));
    let watched_nodes: HashSet<_> = watched_nodes.filter_map(|(_, node)| Some(&node?.id)).collect();
    for (at, entry) in index.entries.iter().enumerate() {
        let Some(known) = TYPES.groups.get(&entry.object.resource_type) else { continue };
        let group_tokens = group_tokens.get_or_init(|| GroupTokens::new(index));
        let (tokens, watched) = (group_tokens.tokens_of(index, at, known), watched_as(index, &entry.object, known));
        let members = members(index, &entry.object, known, &watched);
        let mut possible = group_tokens.admitted_by(&tokens);
        all.extend(members.iter().chain(&possible).map(|node| &node.id));
        for group in &watched {
            fates.entry(&group.id).or_insert(Fate::KeepsHosts);
        }
        let Some(what) = loss(entry).filter(|_| !index.is_dismissed(at)) else { continue };
        // The cloud's API lists every member of a watched group, but a node may report another instance id.
        let without_node = without_node(index, &watched);
        let may_be_member = |node: &&Node| match &node.cloud_group {
            _ if watched_nodes.contains(&node.id) || members.iter().any(|member| member.id == node.id) => false,
            Some(reported) => has_same_name(reported, &entry.object.id().unwrap_or_default()),
            None => watched.is_empty() || (node.connected && !without_node.is_empty()),
        };
        possible.retain(may_be_member);
        let planned = Planned { at, entry, known, watched, members, possible };
        let may_have_unseen = index.fleet.is_partial && !tokens.is_empty();
        let obstacle = match entry.removal {
            Some(removal) => planned.delete(index, removal, rules, teardowns, evaluation),
            None => planned.shrink(index),
        };
        let fate = obstacle.clone().map(Fate::Refused).or(entry.removal.map(|removal| Fate::Deleted(removal.reason)));
        fates.extend(planned.watched.iter().filter_map(|group| Some((&group.id, fate.clone()?))));
        if rules.require_agent && !without_node.is_empty() {
            let message = format!("{} {what}, and {} has no node", entry.object.label(), without_node.join(", "));
            let problem = Problem::invalid(message).hint("Wait until it has joined, or leave out --require-agent.");
            evaluation.refusals.push(Refusal::new(RefusalKind::GateOnly, problem, []));
        }
        planned.refuse(what, obstacle, may_have_unseen, evaluation);
    }
    group_resources::decide(index, &fates, evaluation);
    all
}

/// The running instances that have no node.
fn without_node(index: &PlanIndex<'_, '_>, watched: &[&Group]) -> Vec<String> {
    let members = watched.iter().flat_map(|group| member_nodes(group, &index.fleet.nodes));
    let without = members.filter(|(member, node)| node.is_none() && is_running(member));
    without.map(|(member, _)| printable(&member.instance_id).into_owned()).collect()
}

/// One group's id has several forms, such as with a GCP project's id or its number.
fn has_same_name(first: &str, second: &str) -> bool {
    first.rsplit('/').next().zip(second.rsplit('/').next()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// The controller's groups for this resource. Another account or region may have a group of the same name.
fn watched_as<'f>(index: &PlanIndex<'_, 'f>, object: &Object<'_>, known: &KnownGroup) -> Vec<&'f Group> {
    let (attributes, place) =
        (object.attributes(), |arn: &str| arn.split(':').skip(3).take(2).collect::<Vec<_>>().join(":"));
    let names: Vec<_> = known.auto_scaling_groups.iter().flat_map(|path| attributes.at(path)).collect();
    let own = attributes.text("arn").map(|arn| place(&arn));
    let is_this = |group: &&Group| names.contains(&group.auto_scaling_group) && own == Some(place(&group.arn));
    index.fleet.groups.iter().filter(is_this).collect()
}

fn members<'f>(
    index: &PlanIndex<'_, 'f>,
    object: &Object<'_>,
    known: &KnownGroup,
    watched: &[&'f Group],
) -> Vec<&'f Node> {
    let id = object.id().filter(|_| known.in_metadata);
    let reports_it =
        |node: &&Node| node.cloud_group.as_ref().zip(id.as_ref()).is_some_and(|(own, id)| own.eq_ignore_ascii_case(id));
    // A host that is attached to the group, and is also in the state, is decided as a host.
    let reporting =
        index.fleet.nodes.iter().filter(reports_it).filter(|node| !index.nodes_in_state().contains(&node.id));
    let listed = watched.iter().flat_map(|group| member_nodes(group, &index.fleet.nodes)).filter_map(|(_, node)| node);
    let mut nodes: Vec<_> = listed.chain(reporting).filter(|node| is_serving(node)).collect();
    nodes.sort_by_key(|node| (node.joined_at, &node.id));
    nodes.dedup_by_key(|node| &node.id);
    nodes
}

impl<'f> Planned<'_, 'f> {
    /// Plans the teardown of the members. Returns why that is not possible, as a hint.
    fn delete(
        &self,
        index: &PlanIndex<'_, 'f>,
        removal: Removal,
        rules: &Rules,
        teardowns: &mut Teardowns<'f>,
        evaluation: &mut Evaluation<'f>,
    ) -> Option<String> {
        let (label, is_replaced_first) = (self.entry.object.label(), removal.kind == RemovalKind::CreatedThenDeleted);
        let resources = self.watched.iter().map(|group| resource_of(index, group).filter(|at| index.is_removed(*at)));
        let resources: Vec<_> = resources.collect();
        if resources.iter().flatten().any(|at| !index.depends(*at, self.at)) {
            return Some(format!("Its lastrites_group must refer to {label}. Apply that change first."));
        }
        let is_destroyed_late = |at: &usize| {
            let entry = &index.entries[*at];
            entry.object.deposed.is_some() || entry.removal_kind() == Some(RemovalKind::CreatedThenDeleted)
        };
        let awaits_replacement = is_replaced_first
            && !resources.is_empty()
            && resources.iter().all(|it| it.as_ref().is_some_and(is_destroyed_late));
        if is_replaced_first && !awaits_replacement && !rules.before_replacement {
            return Some(
                "Its nodes would be torn down before its replacement exists. Give it a lastrites_group that also has \
                 create_before_destroy, or pass --before-replacement to the gate."
                    .to_owned(),
            );
        }
        // A GCP instance that has been abandoned may still have its old group in its metadata.
        let connected = self.members.iter().filter(|node| node.connected).count();
        if self.watched.is_empty() && size(&self.entry.object, self.known).is_some_and(|size| connected as f64 > size) {
            return Some(
                "More nodes claim to be in it than it has hosts. Run `lastrites teardown` on those that are."
                    .to_owned(),
            );
        }
        for (group, resource) in self.watched.iter().copied().zip(&resources) {
            let (address, reason, has_resource) = (label.clone(), removal.reason, resource.is_some());
            evaluation.deleted_groups.push(DeletedGroup { address, group, reason, has_resource, awaits_replacement });
        }
        let by = if self.watched.is_empty() { By::Gate } else { By::Group };
        for node in self.members.iter().copied() {
            let host = self.entry.object.id().map(|id| (self.entry.object.resource_type.clone(), id));
            evaluation.rows.push(Row { host, ..Row::new(label.clone(), Some(node), Some(removal.reason), by) });
            teardowns.entry(&node.id).or_insert(Teardown { node, host: self.at, removal, guard: None });
        }
        None
    }

    /// Returns why no hook tears down the hosts that the cloud will choose, as a hint.
    fn shrink(&self, index: &PlanIndex<'_, '_>) -> Option<String> {
        let obstacle = |group: &Group| match (&group.error, resource_of(index, group)) {
            (Some(error), _) => Some(format!("Its group {} does not work: {}.", group.name, printable(&error.message))),
            (None, at) if group.is_being_removed || at.is_some_and(|at| index.is_removed(at)) => {
                Some(format!("Its group {} is removed too. Apply the two changes one after the other.", group.name))
            }
            (None, _) => None,
        };
        match self.watched.iter().map(|group| obstacle(group)).min() {
            Some(obstacle) => obstacle,
            None => Some("The cloud chooses which hosts to remove.".to_owned()),
        }
    }

    /// With an `obstacle` nothing has been planned for the members, so they are refused too.
    fn refuse(self, what: &str, obstacle: Option<String>, may_have_unseen: bool, evaluation: &mut Evaluation<'f>) {
        let nodes = [if obstacle.is_some() { self.members } else { Vec::new() }, self.possible].concat();
        let affected = match nodes.is_empty() {
            false => describe_nodes(&nodes),
            true if may_have_unseen => "nodes that the API key may not see".to_owned(),
            true => return,
        };
        let label = self.entry.object.label();
        let message = format!("{label} {what}, which would remove hosts with no teardown. It may have {affected}");
        let remedy = match self.known {
            _ if !self.watched.is_empty() => "",
            KnownGroup { in_metadata: true, .. } if obstacle.is_none() => {
                "An agent reports its group if it has `notices` on. "
            }
            known if !known.auto_scaling_groups.is_empty() => "Give it a lastrites_group, and apply that first. ",
            _ => "",
        };
        let hint = format!(
            "{}{remedy}Otherwise, run `lastrites teardown` on each node that will be removed, and `lastrites node \
             forget` on each whose host no longer exists.",
            obstacle.map(|why| why + " ").unwrap_or_default(),
        );
        let reason = self.entry.removal.map(|removal| removal.reason);
        evaluation.rows.extend(nodes.iter().map(|node| Row::new(label.clone(), Some(node), reason, By::Unknown)));
        let keep = format!(
            "To keep some hosts, remove the others from the group yourself, and pass `{}`.",
            match_flag(&label, "none")
        );
        let problem = Problem::invalid(message).hint(format!("{hint}\n{keep}"));
        evaluation.refusals.push(Refusal::new(RefusalKind::Group, problem, nodes));
    }
}

/// The label and the tokens of each group that loses hosts, unless this namespace has all of its nodes.
pub(super) fn tokens_of_shrinking(index: &PlanIndex<'_, '_>) -> Vec<(String, Vec<TokenId>)> {
    let group_tokens = OnceCell::new();
    let groups =
        index.entries.iter().enumerate().filter(|(at, entry)| loss(entry).is_some() && !index.is_dismissed(*at));
    let with_tokens = groups.filter_map(|(at, Entry { object, .. })| {
        let known = TYPES.groups.get(&object.resource_type)?;
        let watched = watched_as(index, object, known);
        if !watched.is_empty() && without_node(index, &watched).is_empty() {
            return None;
        }
        Some((object.label(), group_tokens.get_or_init(|| GroupTokens::new(index)).tokens_of(index, at, known)))
    });
    with_tokens.collect()
}

/// Describes how a group loses hosts in the plan. The text follows the group's address in a message.
pub(super) fn loss(entry: &Entry<'_>) -> Option<&'static str> {
    let known = TYPES.groups.get(&entry.object.resource_type)?;
    match (entry.removal_kind(), entry.update()) {
        (Some(RemovalKind::Deleted), _) => Some("is deleted"),
        (Some(RemovalKind::DeletedThenCreated | RemovalKind::CreatedThenDeleted), _) => Some("is replaced"),
        (_, Some(change)) => {
            shrinking(&entry.object, change, known).or(rolls(change, known).then_some("replaces its instances"))
        }
        (_, None) => None,
    }
}

fn number(values: &Attributes<'_>, path: &str) -> Option<f64> {
    values.values(path).iter().find_map(Value::as_f64)
}

fn size(group: &Object<'_>, known: &KnownGroup) -> Option<f64> {
    let attributes = group.attributes();
    known.size.iter().chain(&known.max_size).find_map(|path| number(&attributes, path))
}

fn shrinking(group: &Object<'_>, change: &Change<'_>, known: &KnownGroup) -> Option<&'static str> {
    let (size, after) = (size(group, known)?, Attributes::of(change.after));
    let mut limits = known.size.iter().chain(&known.max_size);
    if limits.clone().any(|path| number(&after, path).is_some_and(|limit| limit < size)) {
        return Some("is scaled down");
    }
    limits.any(|path| change.is_unknown(path)).then_some("gets a size that is not known until the apply")
}

fn rolls(change: &Change<'_>, known: &KnownGroup) -> bool {
    let after = Attributes::of(change.after);
    known.replaced_by.iter().any(|path| change.difference(path) != Difference::None)
        && (known.replaced_if.is_empty() || known.replaced_if.iter().any(|condition| after.meets(condition)))
}
