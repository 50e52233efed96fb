//! The Node that a step acts on: its name, and whether it still belongs to this machine.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use lastrites_model::api;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cluster::{Cluster, is_missing, refusal};
use crate::built_ins::invocation::NODE_NAME;
use crate::built_ins::ownership::{MachineIds, Owner};
use crate::built_ins::{Failure, Invocation};

pub(super) struct Target<'a> {
    invocation: &'a Invocation,
    pub(super) cluster: Cluster,
    template: &'a str,
    /// Validated, so it needs no escaping in a path or a selector.
    pub(super) name: String,
    /// The Node's identity when this run last found that it belongs to this machine.
    seen: Option<Identity>,
}

/// A kubelet takes over an existing Node that has its name. The UID then stays the same, and the other two fields
/// change.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    uid: String,
    machine_id: String,
    system_uuid: String,
}

impl<'a> Target<'a> {
    pub(super) async fn of(invocation: &'a Invocation) -> Result<Self, Failure> {
        let template = invocation.with.get("name").and_then(|name| name.as_str()).unwrap_or(NODE_NAME);
        // The kubelet also converts the host name to lower case.
        let name = invocation.target(template)?.to_ascii_lowercase();
        if !is_node_name(&name) {
            return Err(format!("no Node can be named {name:?}: set `name` to what Kubernetes calls this host").into());
        }
        let seen = invocation.load_note().await?.and_then(|note| serde_json::from_str(&note).ok());
        Ok(Self { invocation, cluster: Cluster::connect(invocation).await?, template, name, seen })
    }

    /// Reads the Node. If it does not exist or belongs to another machine, logs that and returns `None`.
    pub(super) async fn fetch(&mut self) -> Result<Option<Node>, Failure> {
        let (invocation, name) = (self.invocation, &self.name);
        let node = match self.cluster.send(self.cluster.all::<Node>().get(name)).await? {
            Ok(node) => node,
            Err(status) if is_missing(&status, name) => return self.report_missing().await.map(|()| None),
            Err(status) => return Err(refusal(format_args!("read the Node {name}"), &status)),
        };
        let now = Identity::of(&node).ok_or_else(|| self.cluster.not_kubernetes())?;
        let mut ids = machine_ids(&node);
        // A provider id is immutable, so after a takeover it still names the old machine.
        if invocation.newer_nodes(self.template).await?.iter().any(|newer| points_to(&ids, newer, &invocation.node)) {
            (ids.instance_id, ids.other_id) = (None, None);
        }
        let owner = invocation.owner(self.template, &ids).await?;
        let cordon = if is_cordoned(&node) { " (which is cordoned)" } else { "" };
        if let Owner::Other(other) = &owner {
            return invocation.leave(format_args!("the Node {name}{cordon}"), other).map(|()| None);
        }
        if self.seen.as_ref().is_some_and(|seen| seen.is_replaced_by(&now, owner == Owner::ThisMachine)) {
            invocation.log(format_args!("left the Node {name}{cordon}: another machine has registered under its name"));
            return Ok(None);
        }
        if let Some(own) = invocation.node.machine_id.as_ref().filter(|own| differ(own, &now.machine_id)) {
            return Err(format!(
                "cannot tell whose the Node {name} is: its provider id is this node's, but its machine id is {} and \
                 not {own}. If another machine has taken it over, tear down with `--skip {}`",
                now.machine_id, invocation.step
            )
            .into());
        }
        if !invocation.rehearse && self.seen.as_ref() != Some(&now) {
            invocation.save_note(&json!(now).to_string()).await?;
            self.seen = Some(now);
        }
        Ok(Some(node))
    }

    /// Cordons or uncordons the Node that [`Self::fetch`] has returned. Returns whether that changed it.
    pub(super) async fn set_cordon(&self, node: &Node, cordoned: bool) -> Result<bool, Failure> {
        if is_cordoned(node) == cordoned {
            return Ok(false);
        }
        let (name, nodes) = (&self.name, self.cluster.all::<Node>());
        let verb = if cordoned { "cordon" } else { "uncordon" };
        // Both are preconditions. The resource version also detects a takeover by another kubelet, which keeps the
        // UID.
        let metadata = json!({ "uid": node.uid(), "resourceVersion": node.resource_version() });
        let patch = Patch::Merge(json!({ "metadata": metadata, "spec": { "unschedulable": cordoned } }));
        match self.cluster.send(nodes.patch(name, &PatchParams::default(), &patch)).await? {
            Ok(_) => self.invocation.log(format_args!("{verb}ed the Node {name}")),
            Err(status) if is_missing(&status, name) => return Err(Failure::Transient(status.message)),
            Err(status) => return Err(refusal(format_args!("{verb} the Node {name}"), &status)),
        }
        Ok(true)
    }

    /// Reports a missing Node. A wrong `name` looks the same as a deleted Node, and would let a host with running
    /// pods be destroyed. So this first looks for this machine under another name.
    async fn report_missing(&self) -> Result<(), Failure> {
        let (invocation, name) = (self.invocation, &self.name);
        if self.seen.is_none() {
            let own = |node: Node| is_certainly(&machine_ids(&node), &invocation.node).then(|| node.name_any());
            if let Some(other) = self.cluster.list("", own).await?.first() {
                return Err(format!("there is no Node {name}, but the Node {other} is this machine: set `name`").into());
            }
        }
        if invocation.rehearse {
            let hint = "check `name` and the connection's `context`";
            return Err(format!("there is no Node {name}, so a teardown would do nothing: {hint}").into());
        }
        invocation.log(format_args!("the Node {name} is {}gone", if self.seen.is_none() { "already " } else { "" }));
        Ok(())
    }
}

impl Identity {
    fn of(node: &Node) -> Option<Self> {
        let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
        Some(Self { uid: node.uid()?, machine_id: info.machine_id, system_uuid: info.system_uuid })
    }

    /// Whether another machine has replaced this one. A new UID alone may be this machine's kubelet registering
    /// again.
    fn is_replaced_by(&self, now: &Self, names_this_machine: bool) -> bool {
        differ(&self.machine_id, &now.machine_id)
            || differ(&self.system_uuid, &now.system_uuid)
            || (self.uid != now.uid && !names_this_machine)
    }
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

pub(super) fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn differ(one: &str, other: &str) -> bool {
    !one.is_empty() && !other.is_empty() && !one.eq_ignore_ascii_case(other)
}

fn is_node_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn machine_ids(node: &Node) -> MachineIds {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    let last = provider_id.rsplit('/').next().filter(|id| !id.is_empty());
    // On other clouds the last part is a name (GCE, Azure), or an id that cloud-init may report in another form.
    let is_instance_id = last.is_some_and(|id| match provider_id.split("://").next() {
        Some("aws") => id.starts_with("i-"),
        Some("digitalocean" | "hcloud") => id.bytes().all(|byte| byte.is_ascii_digit()),
        _ => false,
    });
    let status = node.status.as_ref();
    let addresses = status.into_iter().flat_map(|status| status.addresses.iter().flatten());
    MachineIds {
        instance_id: last.filter(|_| is_instance_id).map(str::to_owned),
        other_id: last.filter(|_| !is_instance_id).map(str::to_owned),
        machine_id: status.and_then(|status| Some(status.node_info.as_ref()?.machine_id.clone())),
        addresses: addresses.filter_map(|address| address.address.parse().ok()).collect(),
        macs: Vec::new(),
    }
}

fn has_machine_id(node: &api::Node, ids: &MachineIds) -> bool {
    node.machine_id.as_ref().zip(ids.machine_id.as_ref()).is_some_and(|(own, named)| own.eq_ignore_ascii_case(named))
}

fn has_address(node: &api::Node, address: &IpAddr) -> bool {
    node.addresses.contains(&address.to_string())
}

/// Whether the kubelet reports a machine id or an address that the newer node has and this node does not.
fn points_to(ids: &MachineIds, newer: &api::Node, own: &api::Node) -> bool {
    (has_machine_id(newer, ids) && !has_machine_id(own, ids))
        || ids.addresses.iter().any(|address| has_address(newer, address) && !has_address(own, address))
}

/// Whether a Node of any name is certainly this machine. Images share machine ids, and addresses are reused, so
/// without an instance id both must match.
fn is_certainly(ids: &MachineIds, own: &api::Node) -> bool {
    let by_kubelet = has_machine_id(own, ids) && ids.addresses.iter().any(|address| has_address(own, address));
    ids.instance_id.as_ref().or(ids.other_id.as_ref()) == Some(&own.instance_id)
        || (ids.instance_id.is_none() && by_kubelet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_id_is_an_instance_id_only_where_cloud_init_agrees() {
        let read = |provider_id: &str| {
            let ids = machine_ids(&serde_json::from_value(json!({ "spec": { "providerID": provider_id } })).unwrap());
            [ids.instance_id, ids.other_id].map(Option::unwrap_or_default)
        };
        assert_eq!(read("aws:///eu-west-1a/i-0abc"), ["i-0abc", ""]);
        assert_eq!(read("hcloud://42"), ["42", ""]);
        assert_eq!(read("hcloud://bm-42"), ["", "bm-42"]);
        assert_eq!(read("gce://project/europe-west1-b/web-1"), ["", "web-1"]);
        assert_eq!(read(""), ["", ""]);
    }
}
