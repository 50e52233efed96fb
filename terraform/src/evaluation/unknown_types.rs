//! Refuses a plan that removes a resource whose `id` is a live node's instance id, if the resource is not known to be
//! that node's host. The evidence is too weak to tear the node down, and too strong to ignore.

use std::collections::HashSet;

use lastrites_model::api::{Node, Problem};

use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::HostDecisions;
use super::{By, Evaluation, Row};
use crate::fleet::is_serving;
use crate::hosts::{IdMatch, is_bare_metal, normalize_id};
use crate::plan::RemovalKind;

pub(super) fn refuse<'f>(index: &PlanIndex<'_, 'f>, decided: &HostDecisions<'f>, evaluation: &mut Evaluation<'f>) {
    let with_host: HashSet<_> = index
        .bindings
        .iter()
        .filter(|binding| !binding.hosts.is_empty())
        .filter_map(|binding| Some(&binding.node?.id))
        .collect();
    let has_host = |node: &Node| {
        with_host.contains(&node.id)
            || decided.teardowns.contains_key(&node.id)
            || index.explicit_by_node.contains_key(&node.id)
            || index.hosts_with_id_of(node).any(|at| index.hosts[&at].id_match(node) != IdMatch::No)
    };
    for (at, entry) in index.entries.iter().enumerate() {
        let (object, Some(removal)) = (&entry.object, entry.removal) else { continue };
        let is_settled = index.has_explicit_match(at)
            || decided.refused.contains(&at)
            || index.hosts.get(&at).is_some_and(|host| host.host_type.attribute().is_some());
        if is_settled || removal.kind == RemovalKind::Vanished || is_bare_metal(object) {
            continue;
        }
        let Some(id) = object.id() else { continue };
        // Some clouds prefix the id with a zone or a project.
        let own = normalize_id(id.rsplit('/').next().filter(|own| own.parse::<u64>().is_err()).unwrap_or(&id));
        let mut nodes = index.nodes_by_instance_id.get(&own).into_iter().flatten().copied();
        let Some(node) = nodes.find(|node| is_serving(node) && !has_host(node)) else { continue };
        if !index.without_attachments(&index.hosts_with(&id)).contains(&at) {
            continue;
        }
        let (label, resource_type) = (object.label(), &object.resource_type);
        let message = format!(
            "{label} is destroyed and has the instance id of {}, but {resource_type} is not known to be a host type \
             with that id",
            node.node_ref()
        );
        let as_host = match own == normalize_id(&id) {
            true => format!("--host-type {resource_type}=id"),
            false => match_flag(&label, node.id.as_str()),
        };
        let hint = format!(
            "If it is a host, pass `{as_host}` to tear the node down. If not, pass `--host-type {resource_type}=none`."
        );
        evaluation.refusals.push(Refusal::new(RefusalKind::PossibleHost, Problem::invalid(message).hint(hint), [node]));
        if index.is_host(at) {
            evaluation.rows.retain(|row| row.by != By::NoAgent || row.address != label);
        }
        evaluation.rows.push(Row::new(label, Some(node), Some(removal.reason), By::Unknown));
    }
}
