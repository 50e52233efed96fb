//! A resource that goes, has a live node's instance id as its `id`, and is not known to be its host.
//! That is too little to tear the node down, and too much to pass over.

use std::collections::HashSet;

use lastrites_model::api::{Node, Problem};

use super::identity::flag;
use super::pairing::{Pairing, is_serving};
use super::refusal::{Kind, Refusal};
use super::teardowns::Decided;
use super::{By, Judgement, Row};
use crate::hosts::{Fit, is_bare_metal, spelling};
use crate::plan::Manner;

pub(super) fn refuse<'f>(pairing: &Pairing<'_, 'f>, decided: &Decided<'f>, judgement: &mut Judgement<'f>) {
    let with_host: HashSet<_> =
        pairing.ties.iter().filter(|tie| !tie.hosts.is_empty()).filter_map(|tie| Some(&tie.node?.id)).collect();
    let has_host = |node: &Node| {
        with_host.contains(&node.id)
            || decided.nodes.contains_key(&node.id)
            || pairing.said_of.contains_key(&node.id)
            || pairing.hosts_with_id_of(node).any(|at| pairing.hosts[&at].fit(node) != Fit::No)
    };
    for (at, entry) in pairing.entries.iter().enumerate() {
        let (object, Some(end)) = (&entry.object, entry.end) else { continue };
        let is_settled = pairing.is_said(at)
            || decided.refused.contains(&at)
            || pairing.hosts.get(&at).is_some_and(|host| host.host_type.attribute().is_some());
        if is_settled || end.manner == Manner::Vanished || is_bare_metal(object) {
            continue;
        }
        let Some(id) = object.id() else { continue };
        // Some clouds put a zone or a project before it.
        let own = spelling(id.rsplit('/').next().filter(|own| own.parse::<u64>().is_err()).unwrap_or(&id));
        let mut nodes = pairing.nodes_by_spelling.get(&own).into_iter().flatten().copied();
        let Some(node) = nodes.find(|node| is_serving(node) && !has_host(node)) else { continue };
        if !pairing.without_attachments(&pairing.hosts_with(&id)).contains(&at) {
            continue;
        }
        let (label, resource_type) = (object.label(), &object.resource_type);
        let message = format!(
            "{label} goes, and has the instance id of {}, but {resource_type} is not known to be a host by that id",
            node.node_ref()
        );
        let as_host = match own == spelling(&id) {
            true => format!("--host-type {resource_type}=id"),
            false => flag(&label, node.id.as_str()),
        };
        let hint = format!(
            "If it is a host, pass `{as_host}`, and the node is torn down. If not, pass `--host-type \
             {resource_type}=none`."
        );
        judgement.refusals.push(Refusal::new(Kind::Doubt, Problem::invalid(message).hint(hint), [node]));
        if pairing.is_host(at) {
            judgement.rows.retain(|row| row.by != By::NoAgent || row.address != label);
        }
        judgement.rows.push(Row::new(label, Some(node), Some(end.reason), By::Unknown));
    }
}
