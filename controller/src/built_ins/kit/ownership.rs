//! Whose a record in an outside system is. Names come round again, so a record that names a machine
//! is the node's only if it names this one, and any other only if no newer node has the name.

use std::fmt::Display;
use std::net::IpAddr;

use lastrites_model::api::{Node, NodeState};
use lastrites_model::{overlay_vars, shell_word};
use lastrites_protocol::template::{self, Piece, Values};

use super::task::{Failure, Task};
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
        let rivals = self.rivals(template).await?;
        let elders = nodes::older_namesakes(&mut self.context.store.read().await?, &self.node).await?;
        owner(&self.node, &rivals, &elders, marks).map_err(|doubt| {
            let way_on = format!(
                "Remove it by hand if it is this node's, and tear down with `--skip {}`",
                shell_word(self.step.as_str())
            );
            format!("cannot tell whose {} is: {doubt}. {way_on}", self.target(template).unwrap_or_default()).into()
        })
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
        let conn = &mut self.context.store.read().await?;
        let mut newer = nodes::newer_namesakes(conn, &self.node, &target).await?;
        if !by_name_alone && !has(|piece| *piece == Piece::InstanceId) {
            let others = nodes::newer_in_service(conn, &self.node).await?.into_iter();
            newer.extend(others.filter(|other| self.fill_as(other, template).is_some_and(|name| name == target)));
        }
        Ok(newer)
    }

    /// Waits while a newer node of this name lacks a var that would show whether `template` comes to
    /// the same for it. Its guard is most likely about to set it.
    pub(in crate::built_ins) fn await_vars(&self, rivals: &[Node], template: &str) -> Result<(), Failure> {
        let may_get_them = |rival: &&Node| rival.name == self.node.name && rival.state == NodeState::InService;
        match rivals.iter().filter(may_get_them).find(|rival| self.fill_as(rival, template).is_none()) {
            Some(rival) => Err(Failure::Passing(format!(
                "the newer node {} has this name, and lacks a var of {template:?} that would tell the two apart",
                rival.node_ref()
            ))),
            None => Ok(()),
        }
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

/// The strongest mark that tells the node from its namesakes decides. `rivals` are the newer ones, and
/// `elders` the older ones that are still in service. The error is for marks that contradict each other.
fn owner(node: &Node, rivals: &[Node], elders: &[Node], marks: &Marks) -> Result<Owner, String> {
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
    let other = |why, has_rival| Ok(Owner::Other(Other { why, has_rival }));
    // What speaks for this node and what against it, where a weaker mark may yet say otherwise.
    let (mut cloned_id, mut foreign_id, mut shared_with) = (None, None, None);
    for (what, mut named, read, mismatch_counts) in tiers {
        named.retain(|value| !value.is_empty());
        let has = |node: &Node, value: &String| read(node).iter().any(|own| own.eq_ignore_ascii_case(value));
        let namesake_with = |value| rivals.iter().chain(elders).find(|namesake| has(namesake, value));
        let (ours, foreign): (Vec<_>, Vec<_>) = named.iter().partition(|value| has(node, value));
        if let Some((value, namesake)) = foreign.iter().find_map(|value| Some((value, namesake_with(value)?))) {
            let age = if rivals.contains(namesake) { "newer" } else { "older" };
            return other(format!("its {what} {value} is that of the {age} node {}", namesake.node_ref()), true);
        }
        let mismatch = foreign.first().filter(|_| ours.is_empty() && mismatch_counts);
        match (
            ours.iter().find(|value| namesake_with(value).is_none()),
            mismatch.map(|value| format!("its {what} {value} is not this node's")),
        ) {
            // Every copy of a carelessly baked image has the same one.
            (Some(value), _) if what == "machine id" && !value.eq_ignore_ascii_case(&node.instance_id) => {
                cloned_id = Some(what)
            }
            (Some(_), _) => match (foreign_id, cloned_id) {
                (None, _) => return Ok(Owner::ThisMachine),
                (Some(why), Some(_)) => return Err(format!("{why}, but its machine id and {what} are")),
                (Some(why), None) => return other(format!("{why}, so it is another machine's"), !rivals.is_empty()),
            },
            (None, Some(why)) if what == "instance id" => foreign_id = Some(why),
            (None, Some(why)) if cloned_id.is_some() && foreign_id.is_none() => {
                return Err(format!("its machine id is this node's, but {why}"));
            }
            (None, Some(why)) => {
                return other(format!("{}, so it is another machine's", foreign_id.unwrap_or(why)), !rivals.is_empty());
            }
            (None, None) => {
                shared_with = shared_with
                    .or(elders.iter().find(|elder| elder.connected && ours.iter().any(|value| has(elder, value))))
            }
        }
    }
    match (foreign_id, cloned_id, rivals.last(), shared_with) {
        (Some(why), ..) => other(format!("{why}, so it is another machine's"), !rivals.is_empty()),
        (None, Some(_), ..) => Ok(Owner::ThisMachine),
        (None, None, Some(rival), _) => {
            other(format!("the newer node {} has the name too, and nothing shows whose it is", rival.node_ref()), true)
        }
        (None, None, None, Some(elder)) => {
            Err(format!("all that it says of its machine fits {} too", elder.node_ref()))
        }
        (None, None, None, None) => Ok(Owner::Unrivalled),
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

    /// Each of instance id, machine id and addresses is left out if it is empty.
    fn whose(own: &Node, namesakes: &[Node], instance_id: &str, machine_id: &str, addresses: &[&str]) -> &'static str {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let (instance_id, machine_id) = (Some(instance_id.to_owned()), Some(machine_id.to_owned()));
        let (rivals, elders): (Vec<_>, Vec<_>) = namesakes.iter().cloned().partition(|other| other.id > own.id);
        match owner(own, &rivals, &elders, &Marks { instance_id, machine_id, addresses, ..Marks::default() }) {
            Ok(Owner::ThisMachine) => "ours",
            Ok(Owner::Unrivalled) => "unrivalled",
            Ok(Owner::Other(_)) => "other",
            Err(_) => "doubt",
        }
    }

    #[test]
    fn a_stronger_mark_outweighs_an_address_that_was_used_again() {
        let (old, new) = (node(1, "i-1", "m1", "10.0.0.1"), [node(2, "i-2", "m2", "10.0.0.1")]);
        assert_eq!(whose(&old, &new, "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "M1", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&old, &new, "", "", &["10.0.0.1"]), "other");
        // The successor's agent has yet to join.
        assert_eq!(whose(&old, &[], "i-2", "", &["10.0.0.1"]), "other");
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
    fn a_baked_machine_id_gives_no_right_to_another_host_s_record() {
        let (old, new) = ([node(1, "i-1", "baked", "10.0.0.1")], node(2, "i-2", "baked", "10.0.0.2"));
        assert_eq!(whose(&new, &old, "", "baked", &["10.0.0.1"]), "other");
        assert_eq!(whose(&new, &old, "", "baked", &["10.0.0.2"]), "ours");
        assert_eq!(whose(&new, &old, "", "baked", &[]), "doubt");
        assert_eq!(whose(&new, &[], "", "baked", &["10.0.0.3"]), "doubt");
        assert_eq!(whose(&new, &[], "i-3", "baked", &["10.0.0.3"]), "other");
    }

    #[test]
    fn an_instance_id_that_all_else_contradicts_is_not_passed_off_as_a_successor_s() {
        assert_eq!(whose(&node(1, "given", "m1", "10.0.0.1"), &[], "i-1", "m1", &["10.0.0.1"]), "doubt");
    }

    #[test]
    fn what_cannot_be_compared_says_nothing() {
        let own = node(1, "m1", "m1", "10.0.0.1");
        assert_eq!(whose(&own, &[], "i-1", "", &["10.0.0.1"]), "ours");
        assert_eq!(whose(&own, &[], "i-1", "", &["127.0.0.1"]), "unrivalled");
        assert_eq!(whose(&own, &[node(2, "m2", "m2", "10.0.0.2")], "", "", &[]), "other");
    }
}
