//! Compares the hosts of a state with the nodes of a fleet. It is a pure function of the two.

mod emit;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use lastrites_model::NodeId;
use lastrites_model::api::{Node, NodeState};

use crate::Fleet;
use crate::hosts::{Clues, Directory, Evidence, Fit, Host, HostType, HostTypes, is_bare_metal, spelling};
use crate::index::grouped;
use crate::object::Object;
use crate::records::{GUARD, Guard};
use crate::state::State;

pub struct Comparison<'s, 'f> {
    pub hosts: Vec<Compared<'s, 'f>>,
    /// Those that are not torn down, and that no host is or may be.
    pub nodes_not_in_state: Vec<&'f Node>,
    /// All that were compared.
    nodes: &'f [Node],
}

pub struct Compared<'s, 'f> {
    pub instance_id: Option<String>,
    pub found: Found<'f>,
    /// Whether a guard in the state is on its node.
    pub guarded: bool,
    object: &'s Object<'s>,
    host: Host,
    clues: Clues,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Found<'f> {
    Node(&'f Node, Evidence),
    /// Several nodes fit it, another host fits its node as well, or the cloud may be another.
    Ambiguous(Vec<&'f Node>, Evidence),
    NoAgent,
}

/// The nodes that the state's guards were made on.
pub fn nodes_named(state: &State<'_>) -> Vec<NodeId> {
    guards(state).map(|guard| guard.node_id).collect()
}

fn guards(state: &State<'_>) -> impl Iterator<Item = Guard> {
    state.objects.iter().filter(|object| object.resource_type == GUARD).filter_map(Object::read)
}

pub fn compare<'s, 'f>(state: &'s State<'s>, fleet: &'f Fleet, host_types: &[HostType]) -> Comparison<'s, 'f> {
    let types = HostTypes::with(host_types);
    let hosts = state.objects.iter().filter_map(|object| {
        let host = types.host(object)?;
        let (instance_id, clues) = (host.instance_id.clone(), Clues::of(object));
        Some(Compared { instance_id, found: Found::NoAgent, guarded: false, object, host, clues })
    });
    let mut hosts: Vec<_> = hosts.collect();

    let by_id: HashMap<_, _> = fleet.nodes.iter().map(|node| (&node.id, node)).collect();
    let guarded = guards(state).filter(|guard| Some(&guard.fleet_id) == fleet.id.as_ref()).filter_map(|guard| {
        let effective_node = fleet.effective_nodes.get(&guard.node_id).and_then(Option::as_ref);
        Some((guard.host_resource_id, *by_id.get(effective_node.unwrap_or(&guard.node_id))?))
    });
    let guarded: Vec<_> = guarded.collect();
    // A claimant is no host's node until an operator has promoted it.
    let members = || fleet.nodes.iter().filter(|node| node.state != NodeState::Conflict);
    let is_live = |node: &&Node| node.state != NodeState::TornDown;

    let by_spelling = grouped(members().map(|node| (spelling(&node.instance_id), node)));
    settle(&mut hosts, Evidence::InstanceId, |compared| {
        let nodes = compared.host.spellings().into_iter().filter_map(|id| by_spelling.get(&id)).flatten().copied();
        let (mut live, past): (Vec<_>, Vec<_>) =
            nodes.filter(|node| compared.host.fit(node) != Fit::No).partition(is_live);
        live.extend(past.last().filter(|_| live.is_empty()));
        live
    });
    let by_resource = grouped(guarded.iter().filter_map(|(resource, node)| Some((resource.clone()?, *node))));
    let by_guard = |compared: &Compared<'_, 'f>, live: bool| {
        let mut nodes = compared.object.id().and_then(|id| by_resource.get(&id).cloned()).unwrap_or_default();
        nodes.retain(|node| is_live(node) == live);
        nodes.dedup_by_key(|node| &node.id);
        nodes
    };
    settle(&mut hosts, Evidence::Guard, |compared| by_guard(compared, true));
    let directory = Directory::new(members().filter(is_live));
    for evidence in Evidence::WEAK {
        settle(&mut hosts, evidence, |compared| directory.find(&compared.host, &compared.clues, evidence));
    }
    // Last, since a machine that was installed anew keeps its id, and may have kept its old guard.
    settle(&mut hosts, Evidence::Guard, |compared| by_guard(compared, false));

    let guarded: HashSet<_> = guarded.iter().map(|(_, node)| &node.id).collect();
    for compared in &mut hosts {
        // Its guard has settled whether the cloud is the same.
        if let Found::Ambiguous(nodes, Evidence::InstanceId) = &compared.found
            && let [node] = nodes[..]
            && guarded.contains(&node.id)
            && compared.host.fit(node) == Fit::Perhaps
        {
            compared.found = Found::Node(node, Evidence::InstanceId);
        }
        compared.guarded = compared.node().is_some_and(|node| guarded.contains(&node.id));
    }
    let named: HashSet<_> = hosts.iter().flat_map(|compared| compared.found.nodes()).map(|node| &node.id).collect();
    let nodes_not_in_state = fleet.nodes.iter().filter(is_live).filter(|node| !named.contains(&node.id)).collect();
    Comparison { hosts, nodes_not_in_state, nodes: &fleet.nodes }
}

/// Tries one kind of evidence on the hosts that no stronger one has said anything of.
fn settle<'f>(hosts: &mut [Compared<'_, 'f>], evidence: Evidence, find: impl Fn(&Compared<'_, 'f>) -> Vec<&'f Node>) {
    let taken = grouped(hosts.iter().enumerate().filter_map(|(at, compared)| Some((&compared.node()?.id, at))));
    let open = hosts.iter().enumerate().filter(|(_, compared)| compared.found == Found::NoAgent);
    let candidates: Vec<_> = open
        .map(|(at, compared)| {
            let is_free =
                |node: &&Node| taken.get(&node.id).is_none_or(|by| compared.is_one_machine_with(&hosts[by[0]]));
            (at, find(compared).into_iter().filter(is_free).collect::<Vec<_>>())
        })
        .collect();
    let claims = grouped(candidates.iter().flat_map(|(at, nodes)| nodes.iter().map(|node| (&node.id, *at))));
    let verdict = |at: usize, nodes: &[&'f Node]| {
        let compared = &hosts[at];
        let is_alone = |node: &Node| {
            claims[&node.id].iter().all(|other| *other == at || compared.is_one_machine_with(&hosts[*other]))
        };
        let is_sure = |node: &Node| evidence != Evidence::InstanceId || compared.host.fit(node) == Fit::Yes;
        match nodes {
            [] => Found::NoAgent,
            [node] if is_alone(node) && is_sure(node) => Found::Node(node, evidence),
            _ => Found::Ambiguous(nodes.to_vec(), evidence),
        }
    };
    let verdicts: Vec<_> = candidates.iter().map(|(at, nodes)| (*at, verdict(*at, nodes))).collect();
    verdicts.into_iter().for_each(|(at, found)| hosts[at].found = found);
}

impl<'f> Found<'f> {
    pub(crate) fn nodes(&self) -> Vec<&'f Node> {
        match self {
            Self::Node(node, _) => vec![node],
            Self::Ambiguous(nodes, _) => nodes.clone(),
            Self::NoAgent => Vec::new(),
        }
    }
}

impl<'f> Compared<'_, 'f> {
    pub fn address(&self) -> &str {
        &self.object.address
    }

    pub fn is_tainted(&self) -> bool {
        self.object.tainted
    }

    pub fn is_deposed(&self) -> bool {
        self.object.deposed.is_some()
    }

    pub fn node(&self) -> Option<&'f Node> {
        match self.found {
            Found::Node(node, _) => Some(node),
            Found::Ambiguous(..) | Found::NoAgent => None,
        }
    }

    /// Stronger evidence that speaks against its match, in words.
    pub fn doubt(&self) -> Option<&'static str> {
        let Found::Node(node, evidence) = self.found else { return None };
        // An agent that knows no better gives its machine id, which says nothing either way.
        let has_own_id = node.machine_id.as_ref() != Some(&node.instance_id);
        match evidence {
            Evidence::InstanceId | Evidence::Guard => None,
            _ if self.instance_id.is_some() && has_own_id => Some("the node has another instance id"),
            _ if self.clues.has_other_macs_than(node) => Some("the node has another MAC"),
            _ => None,
        }
    }

    /// A machine often has one group to install it, and another to boot it.
    fn is_one_machine_with(&self, other: &Self) -> bool {
        let shares_a_mac = self.clues.macs.iter().any(|mac| other.clues.macs.contains(mac));
        is_bare_metal(self.object) && is_bare_metal(other.object) && shares_a_mac
    }
}

impl Comparison<'_, '_> {
    /// Whether each host is beyond doubt one node that is not torn down, and each such node a host.
    pub fn is_whole(&self) -> bool {
        let serves =
            |compared: &Compared<'_, '_>| compared.node().is_some_and(|node| node.state != NodeState::TornDown);
        self.hosts.iter().all(|compared| serves(compared) && compared.doubt().is_none())
            && self.nodes_not_in_state.is_empty()
    }
}
