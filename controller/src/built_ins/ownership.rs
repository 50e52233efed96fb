//! Decides whether a record in an external system belongs to this node.
//!
//! Names are reused. So a record that identifies a machine belongs to the node only if it identifies this
//! machine. Any other record belongs to the node only if no newer node has the same name.

use std::fmt::Display;
use std::net::IpAddr;

use lastrites_model::api::{Node, NodeState};
use lastrites_model::{overlay_vars, shell_word};
use lastrites_protocol::template::{self, Piece, Values};

use super::invocation::{Failure, Invocation};
use crate::store::nodes;

/// The identifiers of a machine that a record contains. Leave the others empty.
#[derive(Debug, Default)]
pub(super) struct MachineIds {
    /// An instance id in the form that an agent on that machine would report.
    pub(super) instance_id: Option<String>,
    /// An id of unknown form. It counts only if it equals some node's instance id.
    pub(super) other_id: Option<String>,
    pub(super) machine_id: Option<String>,
    pub(super) macs: Vec<String>,
    pub(super) addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// The record's identifiers match this node.
    ThisMachine,
    /// The record does not identify a machine, and no newer node has the same name.
    Uncontested,
    Other(Other),
}

/// Why a record belongs to another machine.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Other {
    why: String,
    /// Whether another known node explains this.
    is_explained: bool,
}

impl Other {
    /// For a built-in that decides on ownership by itself.
    pub(super) fn new(why: String, is_explained: bool) -> Self {
        Self { why, is_explained }
    }
}

impl Invocation {
    /// Returns the owner of the record that `template` names. Call this just before changing the record, because
    /// new nodes can join at any time.
    pub(super) async fn owner(&self, template: &str, ids: &MachineIds) -> Result<Owner, Failure> {
        let newer_nodes = self.newer_nodes(template).await?;
        let older_nodes = nodes::older_with_name(&mut self.store.read().await?, &self.node).await?;
        owner(&self.node, &newer_nodes, &older_nodes, ids).map_err(|contradiction| {
            let hint = format!(
                "Remove it by hand if it is this node's, and tear down with `--skip {}`",
                shell_word(self.step.as_str())
            );
            format!("cannot tell whose {} is: {contradiction}. {hint}", self.target(template).unwrap_or_default())
                .into()
        })
    }

    /// Reports that a record is not changed, and why. A rehearsal fails if no other node explains the record,
    /// because the usual cause is a wrong `name`, which a teardown would silently skip.
    pub(super) fn leave(&self, record: impl Display, Other { why, is_explained }: &Other) -> Result<(), Failure> {
        if self.rehearse && !is_explained {
            return Err(format!("a teardown would leave {record}: {why}").into());
        }
        self.log(format_args!("{} {record}: {why}", if self.rehearse { "would leave" } else { "left" }));
        Ok(())
    }

    /// Returns the newer nodes that have this node's name, or for which `template` gives the same value.
    pub(super) async fn newer_nodes(&self, template: &str) -> Result<Vec<Node>, Failure> {
        let (target, pieces) = (self.target(template)?, template::pieces(template)?);
        let has = |wanted: fn(&Piece<'_>) -> bool| pieces.iter().any(wanted);
        let by_name_alone = has(|piece| *piece == Piece::NodeName) && !has(|piece| matches!(piece, Piece::Var(_)));
        let conn = &mut self.store.read().await?;
        let mut found = nodes::newer_with_name(conn, &self.node, &target).await?;
        if !by_name_alone && !has(|piece| *piece == Piece::InstanceId) {
            let others = nodes::newer_in_service(conn, &self.node).await?.into_iter();
            found.extend(others.filter(|other| self.render_for(other, template).is_some_and(|name| name == target)));
        }
        Ok(found)
    }

    /// Fails transiently while a newer node with this name lacks a var that `template` needs. Without the var,
    /// the two nodes cannot be compared, and the newer node's guard is probably about to set it.
    pub(super) fn await_vars(&self, newer_nodes: &[Node], template: &str) -> Result<(), Failure> {
        let may_get_them = |newer: &&Node| newer.name == self.node.name && newer.state == NodeState::InService;
        match newer_nodes.iter().filter(may_get_them).find(|newer| self.render_for(newer, template).is_none()) {
            Some(newer) => Err(Failure::Transient(format!(
                "the newer node {} has this name, and lacks a var of {template:?} that would tell the two apart",
                newer.node_ref()
            ))),
            None => Ok(()),
        }
    }

    /// Renders `template` for another node. `None` if that node lacks one of the vars.
    pub(super) fn render_for(&self, other: &Node, template: &str) -> Option<String> {
        // The runbook's default vars also apply to its other nodes, but this node's own vars do not.
        let is_default = |name| other.runbook == self.node.runbook && !self.node.vars.contains_key(name);
        let defaults = self.vars.iter().filter(|(name, _)| is_default(*name));
        let vars = overlay_vars(defaults.map(|(name, value)| (name.clone(), value.clone())).collect(), &other.vars);
        let values = Values { node_name: &other.name, instance_id: &other.instance_id, vars: &vars };
        template::fill(template, values, |value| Ok(value.to_owned())).ok()
    }
}

/// The strongest identifier that distinguishes the node from others with its name decides. `newer_nodes` joined
/// after the node, and `older_nodes` joined before it and are still in service. The error means that the
/// identifiers contradict each other.
fn owner(node: &Node, newer_nodes: &[Node], older_nodes: &[Node], ids: &MachineIds) -> Result<Owner, String> {
    type Read = fn(&Node) -> Vec<String>;
    let instance_id: Read = |node| vec![node.instance_id.clone()];
    // Without cloud-init, the agent reports its machine id as its instance id. That never equals a cloud's id.
    let has_cloud_id = node.machine_id.as_ref() != Some(&node.instance_id);
    let addresses = ids.addresses.iter().filter(|address| !address.is_loopback() && !address.is_unspecified());
    let tiers: [(&str, Vec<String>, Read, bool); 5] = [
        ("instance id", Vec::from_iter(ids.instance_id.clone()), instance_id, has_cloud_id),
        ("id", Vec::from_iter(ids.other_id.clone()), instance_id, false),
        (
            "machine id",
            Vec::from_iter(ids.machine_id.clone()),
            |node| node.machine_id.iter().chain([&node.instance_id]).cloned().collect(),
            node.machine_id.is_some(),
        ),
        ("MAC", ids.macs.clone(), |node| node.macs.clone(), !node.macs.is_empty()),
        (
            "address",
            addresses.map(IpAddr::to_string).collect(),
            |node| node.addresses.clone(),
            !node.addresses.is_empty(),
        ),
    ];
    let other = |why, is_explained| Ok(Owner::Other(Other { why, is_explained }));
    // Evidence for and against this node, which a weaker identifier may still contradict.
    let (mut cloned_id, mut foreign_id, mut shared_with) = (None, None, None);
    for (what, mut named, read, mismatch_counts) in tiers {
        named.retain(|value| !value.is_empty());
        let has = |node: &Node, value: &String| read(node).iter().any(|own| own.eq_ignore_ascii_case(value));
        let same_name_node_with = |value| newer_nodes.iter().chain(older_nodes).find(|same_name| has(same_name, value));
        let (ours, foreign): (Vec<_>, Vec<_>) = named.iter().partition(|value| has(node, value));
        if let Some((value, same_name)) = foreign.iter().find_map(|value| Some((value, same_name_node_with(value)?))) {
            let age = if newer_nodes.contains(same_name) { "newer" } else { "older" };
            return other(format!("its {what} {value} is that of the {age} node {}", same_name.node_ref()), true);
        }
        let mismatch = foreign.first().filter(|_| ours.is_empty() && mismatch_counts);
        match (
            ours.iter().find(|value| same_name_node_with(value).is_none()),
            mismatch.map(|value| format!("its {what} {value} is not this node's")),
        ) {
            // Not conclusive: all hosts from one image have the same machine id if the image was not cleaned.
            (Some(value), _) if what == "machine id" && !value.eq_ignore_ascii_case(&node.instance_id) => {
                cloned_id = Some(what)
            }
            (Some(_), _) => match (foreign_id, cloned_id) {
                (None, _) => return Ok(Owner::ThisMachine),
                (Some(why), Some(_)) => return Err(format!("{why}, but its machine id and {what} are")),
                (Some(why), None) => {
                    return other(format!("{why}, so it is another machine's"), !newer_nodes.is_empty());
                }
            },
            (None, Some(why)) if what == "instance id" => foreign_id = Some(why),
            (None, Some(why)) if cloned_id.is_some() && foreign_id.is_none() => {
                return Err(format!("its machine id is this node's, but {why}"));
            }
            (None, Some(why)) => {
                return other(
                    format!("{}, so it is another machine's", foreign_id.unwrap_or(why)),
                    !newer_nodes.is_empty(),
                );
            }
            (None, None) => {
                shared_with = shared_with
                    .or(older_nodes.iter().find(|older| older.connected && ours.iter().any(|value| has(older, value))))
            }
        }
    }
    match (foreign_id, cloned_id, newer_nodes.last(), shared_with) {
        (Some(why), ..) => other(format!("{why}, so it is another machine's"), !newer_nodes.is_empty()),
        (None, Some(_), ..) => Ok(Owner::ThisMachine),
        (None, None, Some(newer), _) => {
            other(format!("the newer node {} has the name too, and nothing shows whose it is", newer.node_ref()), true)
        }
        (None, None, None, Some(older)) => Err(format!("all of its identifiers also match {}", older.node_ref())),
        (None, None, None, None) => Ok(Owner::Uncontested),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(number: u8, instance_id: &str, machine_id: &str, address: &str) -> Node {
        let node = json!({
            "id": format!("node-{number:016x}"), "name": "web", "instance_id": instance_id, "state": "in-service",
            "connected": true, "labels": {}, "vars": {}, "runbook": "web", "hostname": "h", "machine_id": machine_id,
            "addresses": ["172.17.0.1", address], "macs": [], "agent_release": "1", "token_id": "token-0000000000000001",
            "joined_at": "2030-01-01T00:00:00Z", "link_changed_at": "2030-01-01T00:00:00Z",
        });
        serde_json::from_value(node).unwrap()
    }

    /// An empty instance id, machine id or address list means that the record does not have it.
    fn whose(
        own: &Node,
        same_name_nodes: &[Node],
        instance_id: &str,
        machine_id: &str,
        addresses: &[&str],
    ) -> &'static str {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let (instance_id, machine_id) = (Some(instance_id.to_owned()), Some(machine_id.to_owned()));
        let (newer_nodes, older_nodes): (Vec<_>, Vec<_>) =
            same_name_nodes.iter().cloned().partition(|other| other.id > own.id);
        match owner(
            own,
            &newer_nodes,
            &older_nodes,
            &MachineIds { instance_id, machine_id, addresses, ..MachineIds::default() },
        ) {
            Ok(Owner::ThisMachine) => "ours",
            Ok(Owner::Uncontested) => "uncontested",
            Ok(Owner::Other(_)) => "other",
            Err(_) => "doubt",
        }
    }

    #[test]
    fn a_stronger_identifier_outweighs_a_reused_address() {
        let (old, new) = (node(1, "i-1", "m1", "10.0.0.1"), [node(2, "i-2", "m2", "10.0.0.1")]);
        assert_eq!(whose(&old, &new, "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "M1", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "", &["10.0.0.1"]), "other");
        // The successor's agent has not joined yet.
        assert_eq!(whose(&old, &[], "i-2", "", &["10.0.0.1"]), "other");
        assert_eq!(whose(&old, &[], "", "m2", &["10.0.0.1"]), "other");
    }

    #[test]
    fn if_both_nodes_share_an_identifier_the_next_one_decides() {
        let (old, new) = (node(1, "i-1", "baked", "10.0.0.1"), [node(2, "i-2", "baked", "10.0.0.2")]);
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1", "10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1", "10.0.0.2"]), "other");
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1"]), "other");
    }

    #[test]
    fn a_machine_id_from_a_shared_image_does_not_claim_the_record_of_another_host() {
        let (old, new) = ([node(1, "i-1", "baked", "10.0.0.1")], node(2, "i-2", "baked", "10.0.0.2"));
        assert_eq!(whose(&new, &old, "", "baked", &["10.0.0.1"]), "other");
        assert_eq!(whose(&new, &old, "", "baked", &["10.0.0.2"]), "ours");
        assert_eq!(whose(&new, &old, "", "baked", &[]), "doubt");
        assert_eq!(whose(&new, &[], "", "baked", &["10.0.0.3"]), "doubt");
        assert_eq!(whose(&new, &[], "i-3", "baked", &["10.0.0.3"]), "other");
    }

    #[test]
    fn an_instance_id_that_contradicts_all_other_identifiers_is_an_error() {
        assert_eq!(whose(&node(1, "given", "m1", "10.0.0.1"), &[], "i-1", "m1", &["10.0.0.1"]), "doubt");
    }

    #[test]
    fn an_identifier_that_cannot_be_compared_is_ignored() {
        let own = node(1, "m1", "m1", "10.0.0.1");
        assert_eq!(whose(&own, &[], "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&own, &[], "i-1", "", &["127.0.0.1"]), "uncontested");
        assert_eq!(whose(&own, &[node(2, "m2", "m2", "10.0.0.2")], "", "", &[]), "other");
    }
}
