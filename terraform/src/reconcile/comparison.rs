//! Matches the hosts of a state with the nodes of a fleet. This is a pure function of the two.

use std::collections::{HashMap, HashSet};

use lastrites_model::NodeId;
use lastrites_model::api::{Node, NodeState};

use crate::document::object::Object;
use crate::fleet::{Fleet, is_live};
use crate::group_by::group_by_key;
use crate::hosts::{
    Evidence, Fingerprint, Host, HostType, HostTypes, IdMatch, NodeLookup, fingerprint_of, is_bare_metal, normalize_id,
};
use crate::provider_contract::records::{GUARD, Guard};
use crate::state::State;

pub struct Comparison<'s, 'f> {
    pub hosts: Vec<ComparedHost<'s, 'f>>,
    /// Live nodes that no host matches, not even ambiguously.
    pub nodes_not_in_state: Vec<&'f Node>,
    /// The fleet may have more nodes than were compared. See [`Fleet::is_partial`].
    pub is_partial: bool,
    /// All nodes that were compared.
    pub(super) nodes: &'f [Node],
}

pub struct ComparedHost<'s, 'f> {
    pub instance_id: Option<String>,
    pub found: NodeMatch<'f>,
    /// Whether a guard in the state is bound to the host's node.
    pub guarded: bool,
    pub(super) object: &'s Object<'s>,
    pub(super) host: Host,
    pub(super) fingerprint: Fingerprint,
}

#[derive(Debug, Clone, PartialEq)]
pub enum NodeMatch<'f> {
    Node(&'f Node, Evidence),
    /// Several nodes match the host, another host matches the same node, or the cloud may be different.
    Ambiguous(Vec<&'f Node>, Evidence),
    NoAgent,
}

/// The nodes that the state's guards are bound to.
pub fn referenced_nodes(state: &State<'_>) -> Vec<NodeId> {
    guards(state).map(|guard| guard.node_id).collect()
}

fn guards(state: &State<'_>) -> impl Iterator<Item = Guard> {
    state.objects.iter().filter(|object| object.resource_type == GUARD).filter_map(Object::read)
}

pub fn compare<'s, 'f>(state: &'s State<'s>, fleet: &'f Fleet, host_types: &[HostType]) -> Comparison<'s, 'f> {
    let types = HostTypes::with(host_types);
    let hosts = state.objects.iter().filter_map(|object| {
        let host = types.host(object)?;
        let (instance_id, fingerprint) = (host.instance_id.clone(), fingerprint_of(object));
        Some(ComparedHost { instance_id, found: NodeMatch::NoAgent, guarded: false, object, host, fingerprint })
    });
    let mut hosts: Vec<_> = hosts.collect();

    let by_id: HashMap<_, _> = fleet.nodes.iter().map(|node| (&node.id, node)).collect();
    let guarded = guards(state).filter(|guard| Some(&guard.fleet_id) == fleet.id.as_ref()).filter_map(|guard| {
        let effective_node = fleet.effective_nodes.get(&guard.node_id).and_then(Option::as_ref);
        Some((guard.host_resource_id, *by_id.get(effective_node.unwrap_or(&guard.node_id))?))
    });
    let guarded: Vec<_> = guarded.collect();
    // A candidate is not a host's node until an operator has promoted it.
    let members = || fleet.nodes.iter().filter(|node| node.state != NodeState::Conflict);

    let by_instance_id = group_by_key(members().map(|node| (normalize_id(&node.instance_id), node)));
    match_by(&mut hosts, Evidence::InstanceId, |compared| {
        let nodes = compared.host.id_variants().into_iter().filter_map(|id| by_instance_id.get(&id)).flatten().copied();
        let (mut live, past): (Vec<_>, Vec<_>) =
            nodes.filter(|node| compared.host.id_match(node) != IdMatch::No).partition(|node| is_live(node));
        live.extend(past.last().filter(|_| live.is_empty()));
        live
    });
    let by_resource = group_by_key(guarded.iter().filter_map(|(resource, node)| Some((resource.clone()?, *node))));
    let by_guard = |compared: &ComparedHost<'_, 'f>, live: bool| {
        let mut nodes = compared.object.id().and_then(|id| by_resource.get(&id).cloned()).unwrap_or_default();
        nodes.retain(|node| is_live(node) == live);
        nodes.dedup_by_key(|node| &node.id);
        nodes
    };
    match_by(&mut hosts, Evidence::Guard, |compared| by_guard(compared, true));
    let node_lookup = NodeLookup::new(members().filter(|node| is_live(node)));
    for evidence in Evidence::WEAK {
        match_by(&mut hosts, evidence, |compared| {
            node_lookup.find(compared.host.instance_id.is_some(), &compared.fingerprint, evidence)
        });
    }
    // Guards of torn-down nodes come last, because a reinstalled machine keeps its id and may still have its old guard.
    match_by(&mut hosts, Evidence::Guard, |compared| by_guard(compared, false));

    let guarded: HashSet<_> = guarded.iter().map(|(_, node)| &node.id).collect();
    for compared in &mut hosts {
        // A guard on the node confirms that the cloud is the same.
        if let NodeMatch::Ambiguous(nodes, Evidence::InstanceId) = &compared.found
            && let [node] = nodes[..]
            && guarded.contains(&node.id)
            && compared.host.id_match(node) == IdMatch::Maybe
        {
            compared.found = NodeMatch::Node(node, Evidence::InstanceId);
        }
        compared.guarded = compared.node().is_some_and(|node| guarded.contains(&node.id));
    }
    let named: HashSet<_> = hosts.iter().flat_map(|compared| compared.found.nodes()).map(|node| &node.id).collect();
    let nodes_not_in_state = fleet.nodes.iter().filter(|node| is_live(node) && !named.contains(&node.id)).collect();
    Comparison { hosts, nodes_not_in_state, is_partial: fleet.is_partial, nodes: &fleet.nodes }
}

/// Tries one kind of evidence on the hosts for which stronger evidence has found nothing.
fn match_by<'f>(
    hosts: &mut [ComparedHost<'_, 'f>],
    evidence: Evidence,
    find: impl Fn(&ComparedHost<'_, 'f>) -> Vec<&'f Node>,
) {
    let taken = group_by_key(hosts.iter().enumerate().filter_map(|(at, compared)| Some((&compared.node()?.id, at))));
    let open = hosts.iter().enumerate().filter(|(_, compared)| compared.found == NodeMatch::NoAgent);
    let candidates: Vec<_> = open
        .map(|(at, compared)| {
            let is_free =
                |node: &&Node| taken.get(&node.id).is_none_or(|by| compared.is_one_machine_with(&hosts[by[0]]));
            (at, find(compared).into_iter().filter(is_free).collect::<Vec<_>>())
        })
        .collect();
    let claims = group_by_key(candidates.iter().flat_map(|(at, nodes)| nodes.iter().map(|node| (&node.id, *at))));
    let verdict = |at: usize, nodes: &[&'f Node]| {
        let compared = &hosts[at];
        let is_alone = |node: &Node| {
            claims[&node.id].iter().all(|other| *other == at || compared.is_one_machine_with(&hosts[*other]))
        };
        let is_sure = |node: &Node| evidence != Evidence::InstanceId || compared.host.id_match(node) == IdMatch::Yes;
        match nodes {
            [] => NodeMatch::NoAgent,
            [node] if is_alone(node) && is_sure(node) => NodeMatch::Node(node, evidence),
            _ => NodeMatch::Ambiguous(nodes.to_vec(), evidence),
        }
    };
    let verdicts: Vec<_> = candidates.iter().map(|(at, nodes)| (*at, verdict(*at, nodes))).collect();
    verdicts.into_iter().for_each(|(at, found)| hosts[at].found = found);
}

impl<'f> NodeMatch<'f> {
    fn nodes(&self) -> Vec<&'f Node> {
        match self {
            Self::Node(node, _) => vec![node],
            Self::Ambiguous(nodes, _) => nodes.clone(),
            Self::NoAgent => Vec::new(),
        }
    }
}

impl<'f> ComparedHost<'_, 'f> {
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
            NodeMatch::Node(node, _) => Some(node),
            NodeMatch::Ambiguous(..) | NodeMatch::NoAgent => None,
        }
    }

    /// Describes stronger evidence that contradicts the match.
    pub fn doubt(&self) -> Option<&'static str> {
        let NodeMatch::Node(node, evidence) = self.found else { return None };
        // An agent that finds no instance id reports its machine id, which neither confirms nor contradicts a match.
        let has_own_id = node.machine_id.as_ref() != Some(&node.instance_id);
        match evidence {
            Evidence::InstanceId | Evidence::Guard => None,
            _ if self.instance_id.is_some() && has_own_id => Some("the node has another instance id"),
            _ if self.fingerprint.has_other_macs_than(node) => Some("the node has another MAC"),
            _ => None,
        }
    }

    /// A machine often has one group to install it, and another to boot it.
    fn is_one_machine_with(&self, other: &Self) -> bool {
        let shares_a_mac = self.fingerprint.macs.iter().any(|mac| other.fingerprint.macs.contains(mac));
        is_bare_metal(self.object) && is_bare_metal(other.object) && shares_a_mac
    }
}

impl Comparison<'_, '_> {
    /// Whether every host matches exactly one live node with no contradicting evidence, and every live node matches a
    /// host.
    pub fn is_consistent(&self) -> bool {
        self.hosts.iter().all(|compared| compared.node().is_some_and(is_live) && compared.doubt().is_none())
            && self.nodes_not_in_state.is_empty()
    }
}
