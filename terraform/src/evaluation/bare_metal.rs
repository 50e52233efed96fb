//! Bare metal. A `matchbox_group` only defines what a machine boots. A machine may have several groups, and none of
//! them is the machine itself. So a group that is created or destroyed is evaluated together with all other groups of
//! its machine.

use std::collections::HashMap;

use lastrites_model::NodeId;
use lastrites_model::api::{Node, Problem};

use super::identity::{Identity, cannot_tell, match_flag, weak_match_only};
use super::plan_index::PlanIndex;
use crate::fleet::is_live;
use crate::group_by::group_by_key;
use crate::hosts::{Evidence, is_bare_metal};
use crate::plan::RemovalKind;

pub(super) struct Machines<'f> {
    /// The live nodes that each group may describe.
    nodes: HashMap<usize, (Evidence, Vec<&'f Node>)>,
    groups: HashMap<&'f NodeId, Vec<usize>>,
}

impl<'f> Machines<'f> {
    pub(super) fn new(index: &PlanIndex<'_, 'f>) -> Self {
        let bound = group_by_key(
            index
                .bindings
                .iter()
                .filter(|binding| binding.hosts.len() == 1)
                .filter_map(|binding| Some((binding.hosts[0], binding.node?))),
        );
        let describe = |at: usize| {
            let known = bound.get(&at).or(index.formerly_bound.get(&at)).into_iter().flatten().copied();
            let mut known: Vec<_> =
                known.chain(index.explicit.get(&at).copied().flatten()).filter(|node| is_live(node)).collect();
            known.sort_by_key(|node| &node.id);
            known.dedup_by_key(|node| &node.id);
            let known = Some((Evidence::Guard, known)).filter(|(_, nodes)| !nodes.is_empty());
            // A `--match` on a group's address says nothing about the machine that the new group will describe.
            let is_new = kind_at(index, at) == Some(RemovalKind::Created);
            Some((
                at,
                if is_new { index.weak_matches(at).or(known) } else { known.or_else(|| index.weak_matches(at)) }?,
            ))
        };
        let all = (0..index.entries.len()).filter(|at| is_bare_metal(&index.entries[*at].object) && index.is_host(*at));
        let nodes: Vec<_> = all.filter_map(describe).collect();
        let groups = group_by_key(nodes.iter().flat_map(|(at, (_, nodes))| nodes.iter().map(|node| (&node.id, *at))));
        Self { nodes: nodes.into_iter().collect(), groups }
    }

    /// For a group that is created or destroyed. `bound` has the nodes of the guards and hooks whose host it is.
    pub(super) fn identify(&self, index: &PlanIndex<'_, 'f>, at: usize, bound: &[&'f Node]) -> Identity<'f> {
        let label = index.entries[at].object.label();
        let (evidence, node) = match self.nodes.get(&at).map(|(evidence, nodes)| (*evidence, nodes.as_slice())) {
            _ if index.is_dismissed(at) => return Identity::NoAgent,
            None if kind_at(index, at) == Some(RemovalKind::Created) => return Identity::NoAgent,
            None => {
                return bound
                    .last()
                    .copied()
                    .or(index.explicit.get(&at).copied().flatten())
                    .map_or(Identity::NoAgent, Identity::Is);
            }
            Some((evidence, [node])) => (evidence, *node),
            Some((evidence, nodes)) => return weak_match_only(&label, evidence, nodes),
        };
        let groups = self.groups[&node.id].iter().copied();
        let is_confirmed = |group: &usize| {
            index.is_removed(*group) && index.explicit.get(group).copied().flatten().is_some_and(|it| it.id == node.id)
        };
        if let Some(confirmed) = groups.clone().find(is_confirmed) {
            return if confirmed == at { Identity::Is(node) } else { Identity::SameMachine };
        }
        let mut new = groups.clone().filter(|group| kind_at(index, *group) == Some(RemovalKind::Created));
        if kind_at(index, at) != Some(RemovalKind::Deleted) {
            return recreates(&label, node, evidence);
        }
        match (new.clone().find(|group| !index.is_dismissed(*group)), new.next()) {
            (Some(group), _) => return recreates(&index.entries[group].object.label(), node, self.nodes[&group].0),
            (None, Some(_)) => return Identity::Stays,
            (None, None) => {}
        }
        if let Some(staying) = groups.clone().find(|group| !index.is_removed(*group)) {
            let why = format!(
                "it describes {}, but so does {}, which stays",
                node.node_ref(),
                index.entries[staying].object.label()
            );
            return cannot_tell(&label, &why, node.id.as_str());
        }
        let has_guard = |group: &usize| !index.is_dismissed(*group) && index.is_known_host_of(*group, node);
        match groups.clone().find(has_guard) {
            Some(guarded) if guarded == at => Identity::Is(node),
            Some(_) => Identity::SameMachine,
            None => weak_match_only(&label, evidence, &[node]),
        }
    }
}

fn kind_at(index: &PlanIndex<'_, '_>, at: usize) -> Option<RemovalKind> {
    index.entries[at].removal_kind()
}

fn recreates<'f>(label: &str, node: &Node, evidence: Evidence) -> Identity<'f> {
    let (evidence, id) = (evidence.label(), node.id.as_str());
    let message =
        format!("the plan would re-create {label}, whose machine is live: by its {evidence} it is {}", node.node_ref());
    let hint = format!(
        "If only the group's address has changed, add a `moved` block. To leave the machine as it is, or if it is a \
         different machine, pass `{}`. To tear the machine down and reinstall it, pass `{}`.",
        match_flag(label, "none"),
        match_flag(label, id)
    );
    Identity::Unknown(Problem::invalid(message).hint(hint))
}
