//! The output of `reconcile --json`, which is a released format.

use lastrites_model::NodeId;
use lastrites_model::api::{Node, NodeState};
use serde::Serialize;

use super::{ComparedHost, Comparison, NodeMatch};
use crate::hosts::Evidence;

#[derive(Serialize)]
struct ReconcileReport<'a> {
    hosts: Vec<ReportHost<'a>>,
    nodes_not_in_state: &'a [&'a Node],
}

#[derive(Serialize)]
struct ReportHost<'a> {
    address: &'a str,
    instance_id: Option<&'a str>,
    node: Option<&'a NodeId>,
    node_name: Option<&'a str>,
    node_state: Option<NodeState>,
    matched_by: Option<Evidence>,
    /// Evidence against the match, as text for people.
    doubt: Option<&'static str>,
    guarded: bool,
    tainted: bool,
    deposed: bool,
    /// The nodes that the host may be, if its match is ambiguous.
    candidates: Vec<&'a NodeId>,
}

impl Comparison<'_, '_> {
    pub fn report(&self) -> impl Serialize {
        ReconcileReport {
            hosts: self.hosts.iter().map(ReportHost::new).collect(),
            nodes_not_in_state: &self.nodes_not_in_state,
        }
    }
}

impl<'a> ReportHost<'a> {
    fn new(compared: &'a ComparedHost<'_, '_>) -> Self {
        let (node, matched_by, candidates) = match &compared.found {
            NodeMatch::Node(node, evidence) => (Some(*node), Some(*evidence), Vec::new()),
            NodeMatch::Ambiguous(nodes, _) => (None, None, nodes.iter().map(|node| &node.id).collect()),
            NodeMatch::NoAgent => (None, None, Vec::new()),
        };
        Self {
            address: compared.address(),
            instance_id: compared.instance_id.as_deref(),
            node: node.map(|node| &node.id),
            node_name: node.map(|node| node.name.as_str()),
            node_state: node.map(|node| node.state),
            matched_by,
            doubt: compared.doubt(),
            guarded: compared.guarded,
            tainted: compared.is_tainted(),
            deposed: compared.is_deposed(),
            candidates,
        }
    }
}
