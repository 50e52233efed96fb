//! Bare metal. A group only says what a machine boots, a machine may have several, and none of them
//! is the machine. So a group that comes or goes is judged with all others of its machine.

use std::collections::HashMap;

use lastrites_model::NodeId;
use lastrites_model::api::{Node, Problem};

use super::identity::{Identity, cannot_tell, flag, only_resembles};
use super::pairing::{Pairing, is_live};
use crate::hosts::{Evidence, is_bare_metal};
use crate::index::grouped;
use crate::plan::Manner;

pub(super) struct Machines<'f> {
    /// The live nodes that each group may describe.
    nodes: HashMap<usize, (Evidence, Vec<&'f Node>)>,
    groups: HashMap<&'f NodeId, Vec<usize>>,
}

impl<'f> Machines<'f> {
    pub(super) fn new(pairing: &Pairing<'_, 'f>) -> Self {
        let tied = grouped(
            pairing.ties.iter().filter(|tie| tie.hosts.len() == 1).filter_map(|tie| Some((tie.hosts[0], tie.node?))),
        );
        let describe = |at: usize| {
            let known = tied.get(&at).or(pairing.strays.get(&at)).into_iter().flatten().copied();
            let mut known: Vec<_> =
                known.chain(pairing.said.get(&at).copied().flatten()).filter(|node| is_live(node)).collect();
            known.sort_by_key(|node| &node.id);
            known.dedup_by_key(|node| &node.id);
            let known = Some((Evidence::Guard, known)).filter(|(_, nodes)| !nodes.is_empty());
            // What was said of a group's address is no word on the machine that it is to describe next.
            let is_new = manner(pairing, at) == Some(Manner::Created);
            Some((
                at,
                if is_new { pairing.resembling(at).or(known) } else { known.or_else(|| pairing.resembling(at)) }?,
            ))
        };
        let all =
            (0..pairing.entries.len()).filter(|at| is_bare_metal(&pairing.entries[*at].object) && pairing.is_host(*at));
        let nodes: Vec<_> = all.filter_map(describe).collect();
        let groups = grouped(nodes.iter().flat_map(|(at, (_, nodes))| nodes.iter().map(|node| (&node.id, *at))));
        Self { nodes: nodes.into_iter().collect(), groups }
    }

    /// For a group that comes or goes. `tied` are the nodes of the guards and hooks whose host it is.
    pub(super) fn identify(&self, pairing: &Pairing<'_, 'f>, at: usize, tied: &[&'f Node]) -> Identity<'f> {
        let label = pairing.entries[at].object.label();
        let (evidence, node) = match self.nodes.get(&at).map(|(evidence, nodes)| (*evidence, nodes.as_slice())) {
            _ if pairing.is_dismissed(at) => return Identity::NoAgent,
            None if manner(pairing, at) == Some(Manner::Created) => return Identity::NoAgent,
            None => {
                return tied
                    .last()
                    .copied()
                    .or(pairing.said.get(&at).copied().flatten())
                    .map_or(Identity::NoAgent, Identity::Is);
            }
            Some((evidence, [node])) => (evidence, *node),
            Some((evidence, nodes)) => return only_resembles(&label, evidence, nodes),
        };
        let groups = self.groups[&node.id].iter().copied();
        let is_confirmed = |group: &usize| {
            pairing.goes(*group) && pairing.said.get(group).copied().flatten().is_some_and(|it| it.id == node.id)
        };
        if let Some(confirmed) = groups.clone().find(is_confirmed) {
            return if confirmed == at { Identity::Is(node) } else { Identity::Twin };
        }
        let mut new = groups.clone().filter(|group| manner(pairing, *group) == Some(Manner::Created));
        if manner(pairing, at) != Some(Manner::Deleted) {
            return recreates(&label, node, evidence);
        }
        match (new.clone().find(|group| !pairing.is_dismissed(*group)), new.next()) {
            (Some(group), _) => return recreates(&pairing.entries[group].object.label(), node, self.nodes[&group].0),
            (None, Some(_)) => return Identity::Stays,
            (None, None) => {}
        }
        if let Some(staying) = groups.clone().find(|group| !pairing.goes(*group)) {
            let why = format!(
                "it describes {}, but so does {}, which stays",
                node.node_ref(),
                pairing.entries[staying].object.label()
            );
            return cannot_tell(&label, &why, node.id.as_str());
        }
        let has_guard = |group: &usize| !pairing.is_dismissed(*group) && pairing.is_tied(*group, node);
        match groups.clone().find(has_guard) {
            Some(guarded) if guarded == at => Identity::Is(node),
            Some(_) => Identity::Twin,
            None => only_resembles(&label, evidence, &[node]),
        }
    }
}

fn manner(pairing: &Pairing<'_, '_>, at: usize) -> Option<Manner> {
    pairing.entries[at].end.map(|end| end.manner)
}

fn recreates<'f>(label: &str, node: &Node, evidence: Evidence) -> Identity<'f> {
    let (evidence, id) = (evidence.in_words(), node.id.as_str());
    let message =
        format!("the plan would re-create {label}, whose machine is live: by its {evidence} it is {}", node.node_ref());
    let hint = format!(
        "If only its address has changed, add a `moved` block. If the machine is to stay as it is, or is another, pass \
         `{}`. If it is to be installed anew, pass `{}`, and it is torn down first.",
        flag(label, "none"),
        flag(label, id)
    );
    Identity::Unknown(Problem::invalid(message).hint(hint))
}
