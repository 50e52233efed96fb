//! Which node a host that goes is. Only an instance id, a guard or the caller can say; anything
//! weaker is a reason to ask.

use std::collections::HashMap;

use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_model::{NodeId, shell_word};

use super::pairing::{Pairing, is_live, is_serving};
use crate::hosts::{Clues, Directory, Evidence, Fit, is_bare_metal};
use crate::index::grouped;

/// Which node a host is.
pub(super) enum Identity<'f> {
    Is(&'f Node),
    NoAgent,
    /// It describes the same machine as another host, whose fate is that node's.
    Twin,
    /// It goes, but the caller has said that its machine stays.
    Stays,
    /// Why the gate cannot tell.
    Unknown(Problem),
}

impl<'f> Pairing<'_, 'f> {
    /// `tied` are the nodes of the guards and hooks whose host this object is.
    pub(super) fn identify(&self, at: usize, tied: &[&'f Node]) -> Identity<'f> {
        let label = self.entries[at].object.label();
        let (host, said) = (self.hosts.get(&at), self.said.get(&at));
        if said == Some(&None) {
            return Identity::NoAgent;
        }
        let (mut sure, mut unsure) = (tied.to_vec(), Vec::new());
        sure.extend(said.copied().flatten());
        for node in
            host.iter().flat_map(|host| host.spellings()).filter_map(|id| self.nodes_by_spelling.get(&id)).flatten()
        {
            let has_twin = || self.hosts_with_id_of(node).any(|other| self.stays_and_may_be(other, node));
            match host.map(|host| host.fit(node)) {
                // A claimant is torn down by nobody, and its incumbent's teardown will say so.
                _ if node.state == NodeState::Conflict || self.said_of.contains_key(&node.id) => {}
                Some(Fit::Yes) if !has_twin() => sure.push(node),
                Some(Fit::Yes | Fit::Perhaps) => unsure.push(*node),
                Some(Fit::No) | None => {}
            }
        }
        sure.sort_by_key(|node| (is_live(node), node.joined_at, &node.id));
        sure.dedup_by_key(|node| &node.id);
        unsure.retain(|node| is_live(node));

        if !sure.last().is_some_and(|node| is_live(node)) {
            let strays = self.strays.get(&at).map(|nodes| (Evidence::Guard, nodes.clone()));
            // A node that has its instance id is the host, though it is torn down.
            let has_its_id = sure.iter().chain(&unsure).any(|node| self.hosts_with_id_of(node).any(|host| host == at));
            if let Some((evidence, nodes)) =
                strays.or_else(|| self.resembling(at).filter(|_| !has_its_id && said.is_none()))
            {
                return only_resembles(&label, evidence, &nodes);
            }
        }
        let cannot_tell = |why: String, node: &str| cannot_tell(&label, &why, node);
        match (sure.as_slice(), unsure.first(), host) {
            ([.., one, other], ..) if is_live(one) => {
                let (one, other) = (one.node_ref(), other.node_ref());
                let hint = "Forget the one that is not the host with `lastrites node forget`, or correct --match.";
                Identity::Unknown(Problem::invalid(format!("{label} seems to be both {one} and {other}")).hint(hint))
            }
            ([.., node], unsure, _) if is_live(node) || unsure.is_none() => Identity::Is(node),
            (_, Some(node), Some(host)) => {
                let doubt = match (host.fit(node), &node.cloud) {
                    (Fit::Yes, _) => "so has a host that stays".to_owned(),
                    (_, Some(cloud)) => format!("is on the cloud {}, which the host may not be", shell_word(cloud)),
                    (_, None) => "names no cloud, and another cloud may use the same id".to_owned(),
                };
                cannot_tell(
                    format!("it may be {}, which has its instance id, but {doubt}", node.node_ref()),
                    node.id.as_str(),
                )
            }
            (_, _, Some(host)) if host.lacks_attribute => {
                let attribute = host.host_type.attribute().unwrap_or_default();
                let why = format!(
                    "it has no attribute `{attribute}` (--host-type {}=ATTRIBUTE names the one with the instance id), \
                     and may be any node",
                    self.entries[at].object.resource_type
                );
                cannot_tell(why, "NODE_ID")
            }
            _ => Identity::NoAgent,
        }
    }

    fn stays_and_may_be(&self, at: usize, node: &Node) -> bool {
        !self.goes(at) && !self.said.contains_key(&at) && self.hosts[&at].fit(node) != Fit::No
    }

    /// The strongest weak evidence that there is for a host, and the nodes that it points to.
    pub(super) fn resembling(&self, at: usize) -> Option<(Evidence, Vec<&'f Node>)> {
        let (host, object) = (self.hosts.get(&at)?, &self.entries[at].object);
        let clues = Some(Clues::of(object)).filter(|clues| !clues.is_empty())?;
        let mut fits = Evidence::WEAK.into_iter().map(|evidence| {
            let mut nodes = self.directory().0.find(host, &clues, evidence);
            // Several groups may describe one machine, but no other host has another's node.
            nodes.retain(|node| is_bare_metal(object) || self.known_hosts(node).is_empty());
            (evidence, nodes)
        });
        fits.find(|(_, nodes)| !nodes.is_empty())
    }

    /// Whether more than a resemblance ties the node to this host.
    pub(super) fn is_tied(&self, at: usize, node: &Node) -> bool {
        self.known_hosts(node).contains(&at)
    }

    fn known_hosts(&self, node: &Node) -> &[usize] {
        self.directory().1.get(&node.id).map(Vec::as_slice).unwrap_or_default()
    }

    fn directory(&self) -> &(Directory<'f>, HashMap<&'f NodeId, Vec<usize>>) {
        self.directory.get_or_init(|| {
            let nodes = || self.fleet.nodes.iter().filter(|node| is_serving(node));
            let by_id = nodes().flat_map(|node| {
                self.hosts_with_id_of(node)
                    .filter(|at| self.hosts[at].fit(node) == Fit::Yes)
                    .map(move |at| (&node.id, at))
            });
            let tied = self
                .ties
                .iter()
                .filter(|tie| tie.hosts.len() == 1)
                .filter_map(|tie| Some((&tie.node?.id, tie.hosts[0])));
            let said = self.said.iter().filter_map(|(at, node)| Some((&node.as_ref()?.id, *at)));
            (Directory::new(nodes()), grouped(by_id.chain(tied).chain(said)))
        })
    }
}

pub(super) fn flag(label: &str, node: &str) -> String {
    format!("--match {}", shell_word(&format!("{label}={node}")))
}

pub(super) fn cannot_tell<'f>(label: &str, why: &str, node: &str) -> Identity<'f> {
    let (confirm, dismiss) = (flag(label, node), flag(label, "none"));
    let hint = format!(
        "If it is that node, pass `{confirm}`, and that is torn down. If no node is to go with it, pass `{dismiss}`."
    );
    Identity::Unknown(Problem::invalid(format!("cannot tell which node {label} is: {why}")).hint(hint))
}

pub(super) fn only_resembles<'f>(label: &str, evidence: Evidence, nodes: &[&Node]) -> Identity<'f> {
    let names = nodes.iter().take(5).map(|node| node.node_ref().to_string()).collect::<Vec<_>>().join(" or ");
    let why = match evidence {
        Evidence::Guard => format!("it may be {names}, which a guard once bound to its id, but ids are used again"),
        weak => format!("by its {} it may be {names}, but that alone starts no teardown", weak.in_words()),
    };
    cannot_tell(label, &why, if let [node] = nodes { node.id.as_str() } else { "NODE_ID" })
}
