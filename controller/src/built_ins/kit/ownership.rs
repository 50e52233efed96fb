//! Whose a record in an outside system is. Names come round again, so a record that names a machine
//! is the node's only if it names this one, and any other only if no newer node has the name.

use std::fmt::Display;
use std::net::IpAddr;

use lastrites_model::api::Node;
use lastrites_model::overlay_vars;
use lastrites_protocol::template::{self, Piece, Values};

use super::task::{Failure, Task};
use crate::fleet::membership::subject;
use crate::store::nodes;

/// What a record says of its machine. Leave out what it does not say.
#[derive(Debug, Default)]
pub(in crate::built_ins) struct Marks {
    /// One that an agent on that machine would report too.
    pub(in crate::built_ins) instance_id: Option<String>,
    /// An id of unknown form. It counts if it is some node's instance id, and otherwise says nothing.
    pub(in crate::built_ins) other_id: Option<String>,
    pub(in crate::built_ins) machine_id: Option<String>,
    pub(in crate::built_ins) macs: Vec<String>,
    pub(in crate::built_ins) addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::built_ins) enum Owner {
    /// By what the record says of its machine.
    ThisMachine,
    /// It names no machine for certain, and no newer node has the name.
    Unrivalled,
    Other(Other),
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::built_ins) struct Other {
    why: String,
    /// Whether a newer node is known that explains it.
    has_rival: bool,
}

impl Other {
    /// For a built-in that judges its records by itself.
    pub(in crate::built_ins) fn new(why: String, has_rival: bool) -> Self {
        Self { why, has_rival }
    }
}

impl Task {
    /// Of the record whose name is `template`, filled. Ask just before acting: nodes keep joining.
    pub(in crate::built_ins) async fn owner(&self, template: &str, marks: &Marks) -> Result<Owner, Failure> {
        Ok(owner(&self.node, &self.rivals(template).await?, marks))
    }

    /// Says that a record stays, and why. A rehearsal fails on one that no newer node explains, since
    /// that is most often a wrong `name`, which a teardown would pass over.
    pub(in crate::built_ins) fn leave(
        &self,
        record: impl Display,
        Other { why, has_rival }: &Other,
    ) -> Result<(), Failure> {
        if self.rehearse && !has_rival {
            return Err(format!("a teardown would leave {record}: {why}").into());
        }
        self.say(format_args!("{} {record}: {why}", if self.rehearse { "would leave" } else { "left" }));
        Ok(())
    }

    /// The newer nodes that have this node's name, or for which `template` comes to the same.
    pub(in crate::built_ins) async fn rivals(&self, template: &str) -> Result<Vec<Node>, Failure> {
        let (target, pieces) = (self.target(template)?, template::pieces(template)?);
        let has = |wanted: fn(&Piece<'_>) -> bool| pieces.iter().any(wanted);
        let by_name_alone = has(|piece| *piece == Piece::NodeName) && !has(|piece| matches!(piece, Piece::Var(_)));
        let conn = &mut *self.context.store.read().await?;
        let mut newer = nodes::newer_namesakes(conn, &self.node, &target).await?;
        if !by_name_alone && !has(|piece| *piece == Piece::InstanceId) {
            let others = nodes::newer_in_service(conn, &self.node).await?.into_iter();
            newer.extend(others.filter(|other| self.fill_as(other, template).is_some_and(|name| name == target)));
        }
        Ok(newer)
    }

    /// What `template` would come to for another node, if that has all of its vars.
    pub(in crate::built_ins) fn fill_as(&self, other: &Node, template: &str) -> Option<String> {
        // The runbook's defaults hold for its other nodes too, but this node's own vars do not.
        let is_default = |name| other.runbook == self.node.runbook && !self.node.vars.contains_key(name);
        let defaults = self.vars.iter().filter(|(name, _)| is_default(*name));
        let vars = overlay_vars(defaults.map(|(name, value)| (name.clone(), value.clone())).collect(), &other.vars);
        let values = Values { node_name: &other.name, instance_id: &other.instance_id, vars: &vars };
        template::fill(template, values, |value| Ok(value.to_owned())).ok()
    }
}

/// The strongest mark that tells the node from its rivals decides.
fn owner(node: &Node, rivals: &[Node], marks: &Marks) -> Owner {
    type Read = fn(&Node) -> Vec<String>;
    let instance_id: Read = |node| vec![node.instance_id.clone()];
    // With no cloud-init the agent gives its machine id instead, which no cloud's id would equal.
    let has_cloud_id = node.machine_id.as_ref() != Some(&node.instance_id);
    let addresses = marks.addresses.iter().filter(|address| !address.is_loopback() && !address.is_unspecified());
    let tiers: [(&str, Vec<String>, Read, bool); 5] = [
        ("instance id", Vec::from_iter(marks.instance_id.clone()), instance_id, has_cloud_id),
        ("id", Vec::from_iter(marks.other_id.clone()), instance_id, false),
        (
            "machine id",
            Vec::from_iter(marks.machine_id.clone()),
            |node| node.machine_id.iter().chain([&node.instance_id]).cloned().collect(),
            node.machine_id.is_some(),
        ),
        ("MAC", marks.macs.clone(), |node| node.macs.clone(), !node.macs.is_empty()),
        (
            "address",
            addresses.map(IpAddr::to_string).collect(),
            |node| node.addresses.clone(),
            !node.addresses.is_empty(),
        ),
    ];
    let other = |why| Owner::Other(Other { why, has_rival: !rivals.is_empty() });
    for (what, mut named, read, mismatch_counts) in tiers {
        named.retain(|value| !value.is_empty());
        let has = |node: &Node, value: &String| read(node).iter().any(|own| own.eq_ignore_ascii_case(value));
        let rival_with = |value| rivals.iter().find(|rival| has(rival, value));
        let (ours, foreign): (Vec<_>, Vec<_>) = named.iter().partition(|value| has(node, value));
        if let Some((value, rival)) = foreign.iter().find_map(|value| Some((value, rival_with(value)?))) {
            return other(format!("its {what} {value} is that of the newer node {}", subject(rival)));
        }
        if ours.iter().any(|value| rival_with(value).is_none()) {
            return Owner::ThisMachine;
        }
        if let Some(value) = foreign.first().filter(|_| ours.is_empty() && mismatch_counts) {
            return other(format!("its {what} {value} is not this node's, so it is another machine's"));
        }
    }
    match rivals.last() {
        Some(rival) => {
            other(format!("the newer node {} has the name too, and nothing shows whose it is", subject(rival)))
        }
        None => Owner::Unrivalled,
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
            "addresses": ["172.17.0.1", address], "macs": [], "agent_release": "1", "token": "token-0000000000000001",
            "joined_at": "2030-01-01T00:00:00Z", "link_changed_at": "2030-01-01T00:00:00Z",
        });
        serde_json::from_value(node).unwrap()
    }

    /// Each of instance id, machine id and addresses is left out if it is empty.
    fn whose(own: &Node, rivals: &[Node], instance_id: &str, machine_id: &str, addresses: &[&str]) -> &'static str {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let (instance_id, machine_id) = (Some(instance_id.to_owned()), Some(machine_id.to_owned()));
        match owner(own, rivals, &Marks { instance_id, machine_id, addresses, ..Marks::default() }) {
            Owner::ThisMachine => "ours",
            Owner::Unrivalled => "unrivalled",
            Owner::Other(_) => "other",
        }
    }

    #[test]
    fn a_stronger_mark_outweighs_an_address_that_was_used_again() {
        let (old, new) = (node(1, "i-1", "m1", "10.0.0.1"), [node(2, "i-2", "m2", "10.0.0.1")]);
        assert_eq!(whose(&old, &new, "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "M1", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "", &["10.0.0.1"]), "other");
        // The successor's agent has yet to join.
        assert_eq!(whose(&old, &[], "i-2", "m1", &["10.0.0.1"]), "other");
        assert_eq!(whose(&old, &[], "", "m2", &["10.0.0.1"]), "other");
    }

    #[test]
    fn a_mark_that_both_have_leaves_it_to_the_next() {
        let (old, new) = (node(1, "i-1", "baked", "10.0.0.1"), [node(2, "i-2", "baked", "10.0.0.2")]);
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1", "10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1", "10.0.0.2"]), "other");
        assert_eq!(whose(&old, &new, "", "baked", &["172.17.0.1"]), "other");
    }

    #[test]
    fn what_cannot_be_compared_says_nothing() {
        let own = node(1, "m1", "m1", "10.0.0.1");
        assert_eq!(whose(&own, &[], "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&own, &[], "i-1", "", &["127.0.0.1"]), "unrivalled");
        assert_eq!(whose(&own, &[node(2, "m2", "m2", "10.0.0.2")], "", "", &[]), "other");
    }
}
