//! Identifies the node of a host that is removed. Only an instance id, a guard or `--match` is proof. Weaker evidence
//! leads to a refusal that asks the user.

use std::collections::HashMap;

use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_model::{NodeId, shell_word};

use super::plan_index::PlanIndex;
use crate::fleet::{is_live, is_serving};
use crate::group_by::group_by_key;
use crate::hosts::{Evidence, IdMatch, NodeLookup, fingerprint_of, is_bare_metal};

/// Which node a host is.
pub(super) enum Identity<'f> {
    Is(&'f Node),
    NoAgent,
    /// The host describes the same machine as another host, and that other host decides what happens to the node.
    SameMachine,
    /// The resource is destroyed, but `--match` says that its machine stays.
    Stays,
    /// Why the gate cannot tell.
    Unknown(Problem),
}

impl<'f> PlanIndex<'_, 'f> {
    /// `bound` has the nodes of the guards and hooks whose host this object is.
    pub(super) fn identify(&self, at: usize, bound: &[&'f Node]) -> Identity<'f> {
        let label = self.entries[at].object.label();
        let (host, explicit) = (self.hosts.get(&at), self.explicit.get(&at));
        if explicit == Some(&None) {
            return Identity::NoAgent;
        }
        let (mut certain, mut possible) = (bound.to_vec(), Vec::new());
        certain.extend(explicit.copied().flatten());
        for node in host
            .iter()
            .flat_map(|host| host.id_variants())
            .filter_map(|id| self.nodes_by_instance_id.get(&id))
            .flatten()
        {
            let has_staying_duplicate = || self.hosts_with_id_of(node).any(|other| self.stays_and_may_be(other, node));
            match host.map(|host| host.id_match(node)) {
                // A candidate is never torn down. The teardown of the current node reports the conflict.
                _ if node.state == NodeState::Conflict || self.explicit_by_node.contains_key(&node.id) => {}
                Some(IdMatch::Yes) if !has_staying_duplicate() => certain.push(node),
                Some(IdMatch::Yes | IdMatch::Maybe) => possible.push(*node),
                Some(IdMatch::No) | None => {}
            }
        }
        certain.sort_by_key(|node| (is_live(node), node.joined_at, &node.id));
        certain.dedup_by_key(|node| &node.id);
        possible.retain(|node| is_live(node));

        if !certain.last().is_some_and(|node| is_live(node)) {
            let formerly_bound = self.formerly_bound.get(&at).map(|nodes| (Evidence::Guard, nodes.clone()));
            // A node that has the host's instance id is the host, even if the node is torn down.
            let has_its_id =
                certain.iter().chain(&possible).any(|node| self.hosts_with_id_of(node).any(|host| host == at));
            if let Some((evidence, nodes)) =
                formerly_bound.or_else(|| self.weak_matches(at).filter(|_| !has_its_id && explicit.is_none()))
            {
                return weak_match_only(&label, evidence, &nodes);
            }
        }
        let cannot_tell = |why: String, node: &str| cannot_tell(&label, &why, node);
        match (certain.as_slice(), possible.first(), host) {
            ([.., one, other], ..) if is_live(one) => {
                let (one, other) = (one.node_ref(), other.node_ref());
                let hint = "Run `lastrites node forget` on the node that is not the host, or correct --match.";
                Identity::Unknown(Problem::invalid(format!("{label} seems to be both {one} and {other}")).hint(hint))
            }
            ([.., node], possible, _) if is_live(node) || possible.is_none() => Identity::Is(node),
            (_, Some(node), Some(host)) => {
                let doubt = match (host.id_match(node), &node.cloud) {
                    (IdMatch::Yes, _) => "a host that stays has that id too".to_owned(),
                    (_, Some(cloud)) => {
                        format!("the node is on the cloud {}, and the host may not be", shell_word(cloud))
                    }
                    (_, None) => "the node reports no cloud, and another cloud may use the same id".to_owned(),
                };
                cannot_tell(
                    format!("it may be {}, which has its instance id, but {doubt}", node.node_ref()),
                    node.id.as_str(),
                )
            }
            (_, _, Some(host)) if host.lacks_attribute => {
                let attribute = host.host_type.attribute().unwrap_or_default();
                let why = format!(
                    "it has no attribute `{attribute}`, so it may be any node. Name the attribute that has the \
                     instance id with --host-type {}=ATTRIBUTE",
                    self.entries[at].object.resource_type
                );
                cannot_tell(why, "NODE_ID")
            }
            _ => Identity::NoAgent,
        }
    }

    fn stays_and_may_be(&self, at: usize, node: &Node) -> bool {
        !self.is_removed(at) && !self.explicit.contains_key(&at) && self.hosts[&at].id_match(node) != IdMatch::No
    }

    /// The strongest kind of weak evidence that finds nodes for a host, and those nodes.
    pub(super) fn weak_matches(&self, at: usize) -> Option<(Evidence, Vec<&'f Node>)> {
        let (host, object) = (self.hosts.get(&at)?, &self.entries[at].object);
        let fingerprint = Some(fingerprint_of(object)).filter(|fingerprint| !fingerprint.is_empty())?;
        let mut matches = Evidence::WEAK.into_iter().map(|evidence| {
            let mut nodes = self.node_lookup().0.find(host.instance_id.is_some(), &fingerprint, evidence);
            // Several groups may describe one machine. For any other type, a node that has a known host is taken.
            nodes.retain(|node| is_bare_metal(object) || self.known_hosts(node).is_empty());
            (evidence, nodes)
        });
        matches.find(|(_, nodes)| !nodes.is_empty())
    }

    /// Whether more than weak evidence links the node to this host.
    pub(super) fn is_known_host_of(&self, at: usize, node: &Node) -> bool {
        self.known_hosts(node).contains(&at)
    }

    fn known_hosts(&self, node: &Node) -> &[usize] {
        self.node_lookup().1.get(&node.id).map(Vec::as_slice).unwrap_or_default()
    }

    fn node_lookup(&self) -> &(NodeLookup<'f>, HashMap<&'f NodeId, Vec<usize>>) {
        self.node_lookup.get_or_init(|| {
            let nodes = || self.fleet.nodes.iter().filter(|node| is_serving(node));
            let by_id = nodes().flat_map(|node| {
                self.hosts_with_id_of(node)
                    .filter(|at| self.hosts[at].id_match(node) == IdMatch::Yes)
                    .map(move |at| (&node.id, at))
            });
            let bound = self
                .bindings
                .iter()
                .filter(|binding| binding.hosts.len() == 1)
                .filter_map(|binding| Some((&binding.node?.id, binding.hosts[0])));
            let explicit = self.explicit.iter().filter_map(|(at, node)| Some((&node.as_ref()?.id, *at)));
            (NodeLookup::new(nodes()), group_by_key(by_id.chain(bound).chain(explicit)))
        })
    }
}

pub(super) fn match_flag(label: &str, node: &str) -> String {
    format!("--match {}", shell_word(&format!("{label}={node}")))
}

pub(super) fn cannot_tell<'f>(label: &str, why: &str, node: &str) -> Identity<'f> {
    let (confirm, dismiss) = (match_flag(label, node), match_flag(label, "none"));
    let hint = format!(
        "If it is that node, pass `{confirm}` to tear the node down. If no node is removed with it, pass `{dismiss}`."
    );
    Identity::Unknown(Problem::invalid(format!("cannot tell which node {label} is: {why}")).hint(hint))
}

pub(super) fn weak_match_only<'f>(label: &str, evidence: Evidence, nodes: &[&Node]) -> Identity<'f> {
    let names = nodes.iter().take(5).map(|node| node.node_ref().to_string()).collect::<Vec<_>>().join(" or ");
    let why = match evidence {
        Evidence::Guard => format!("it may be {names}, which a guard once bound to its id, but ids can be reused"),
        weak => format!("by its {} it may be {names}, but that is too weak to start a teardown", weak.label()),
    };
    cannot_tell(label, &why, if let [node] = nodes { node.id.as_str() } else { "NODE_ID" })
}
