//! The Node that a step acts on: its name, and whether it is still this machine's.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use lastrites_model::api;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cluster::{Cluster, is_missing, refusal};
use crate::built_ins::kit::ownership::{Marks, Owner};
use crate::built_ins::kit::task::NODE_NAME;
use crate::built_ins::{Failure, Task};

pub(super) struct Target<'a> {
    task: &'a Task,
    pub(super) cluster: Cluster,
    template: &'a str,
    /// Safe as it is in a path and in a selector.
    pub(super) name: String,
    /// As of the last look in this run that found it to be this machine's.
    seen: Option<Identity>,
}

/// A kubelet that finds a Node of its name takes it over: the UID stays, and the other two change.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    uid: String,
    machine_id: String,
    system_uuid: String,
}

impl<'a> Target<'a> {
    pub(super) async fn of(task: &'a Task) -> Result<Self, Failure> {
        let template = task.with.get("name").and_then(|name| name.as_str()).unwrap_or(NODE_NAME);
        // As the kubelet does with a host's name.
        let name = task.target(template)?.to_ascii_lowercase();
        if !is_node_name(&name) {
            return Err(format!("no Node can be named {name:?}: set `name` to what Kubernetes calls this host").into());
        }
        let seen = task.recall().await?.and_then(|note| serde_json::from_str(&note).ok());
        Ok(Self { task, cluster: Cluster::connect(task).await?, template, name, seen })
    }

    /// The Node as it is now. None if it is gone or another's, which has then been said.
    pub(super) async fn look(&mut self) -> Result<Option<Node>, Failure> {
        let (task, name) = (self.task, &self.name);
        let node = match self.cluster.send(self.cluster.all::<Node>().get(name)).await? {
            Ok(node) => node,
            Err(status) if is_missing(&status, name) => return self.account_for_absence().await.map(|()| None),
            Err(status) => return Err(refusal(format_args!("read the Node {name}"), &status)),
        };
        let now = Identity::of(&node).ok_or_else(|| self.cluster.foreign())?;
        let mut marks = marks(&node);
        // A provider id cannot be changed, so after a takeover it still names the old machine.
        if task.rivals(self.template).await?.iter().any(|rival| points_to(&marks, rival, &task.node)) {
            (marks.instance_id, marks.other_id) = (None, None);
        }
        let owner = task.owner(self.template, &marks).await?;
        let cordon = if is_cordoned(&node) { " (which is cordoned)" } else { "" };
        if let Owner::Other(other) = &owner {
            return task.leave(format_args!("the Node {name}{cordon}"), other).map(|()| None);
        }
        if self.seen.as_ref().is_some_and(|seen| seen.gave_way_to(&now, owner == Owner::ThisMachine)) {
            task.say(format_args!("left the Node {name}{cordon}: another machine has registered under its name"));
            return Ok(None);
        }
        if let Some(own) = task.node.machine_id.as_ref().filter(|own| differ(own, &now.machine_id)) {
            return Err(format!(
                "cannot tell whose the Node {name} is: its provider id is this node's, but its machine id is {} and \
                 not {own}. If another machine has taken it over, tear down with `--skip {}`",
                now.machine_id, task.step
            )
            .into());
        }
        if !task.rehearse && self.seen.as_ref() != Some(&now) {
            task.remember(&json!(now).to_string()).await?;
            self.seen = Some(now);
        }
        Ok(Some(node))
    }

    /// A wrong `name` looks just like a Node that is gone, and would let a busy host be destroyed.
    async fn account_for_absence(&self) -> Result<(), Failure> {
        let (task, name) = (self.task, &self.name);
        if self.seen.is_none() {
            let own = |node: Node| is_surely(&marks(&node), &task.node).then(|| node.name_any());
            if let Some(other) = self.cluster.list("", own).await?.first() {
                return Err(format!("there is no Node {name}, but the Node {other} is this machine: set `name`").into());
            }
        }
        if task.rehearse {
            let hint = "check `name` and the connection's `context`";
            return Err(format!("there is no Node {name}, so a teardown would do nothing: {hint}").into());
        }
        task.say(format_args!("the Node {name} is {}gone", if self.seen.is_none() { "already " } else { "" }));
        Ok(())
    }
}

impl Identity {
    fn of(node: &Node) -> Option<Self> {
        let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
        Some(Self { uid: node.uid()?, machine_id: info.machine_id, system_uuid: info.system_uuid })
    }

    /// A new UID alone may be this machine's own kubelet, registering again.
    fn gave_way_to(&self, now: &Self, names_this_machine: bool) -> bool {
        differ(&self.machine_id, &now.machine_id)
            || differ(&self.system_uuid, &now.system_uuid)
            || (self.uid != now.uid && !names_this_machine)
    }
}

pub(super) fn is_cordoned(node: &Node) -> bool {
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

fn marks(node: &Node) -> Marks {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    let last = provider_id.rsplit('/').next().filter(|id| !id.is_empty());
    // Elsewhere it is a name (GCE, Azure), or an id that cloud-init may know under another form.
    let is_instance_id = last.is_some_and(|id| match provider_id.split("://").next() {
        Some("aws") => id.starts_with("i-"),
        Some("digitalocean" | "hcloud") => id.bytes().all(|byte| byte.is_ascii_digit()),
        _ => false,
    });
    let status = node.status.as_ref();
    let addresses = status.into_iter().flat_map(|status| status.addresses.iter().flatten());
    Marks {
        instance_id: last.filter(|_| is_instance_id).map(str::to_owned),
        other_id: last.filter(|_| !is_instance_id).map(str::to_owned),
        machine_id: status.and_then(|status| Some(status.node_info.as_ref()?.machine_id.clone())),
        addresses: addresses.filter_map(|address| address.address.parse().ok()).collect(),
        macs: Vec::new(),
    }
}

fn has_machine_id(node: &api::Node, marks: &Marks) -> bool {
    node.machine_id.as_ref().zip(marks.machine_id.as_ref()).is_some_and(|(own, named)| own.eq_ignore_ascii_case(named))
}

fn has_address(node: &api::Node, address: &IpAddr) -> bool {
    node.addresses.contains(&address.to_string())
}

/// Whether what the kubelet reports holds something that is the rival's, and not this node's too.
fn points_to(marks: &Marks, rival: &api::Node, own: &api::Node) -> bool {
    (has_machine_id(rival, marks) && !has_machine_id(own, marks))
        || marks.addresses.iter().any(|address| has_address(rival, address) && !has_address(own, address))
}

/// For a Node of any name. Images share machine ids and addresses come round, so it takes both.
fn is_surely(marks: &Marks, own: &api::Node) -> bool {
    let by_kubelet = has_machine_id(own, marks) && marks.addresses.iter().any(|address| has_address(own, address));
    marks.instance_id.as_ref().or(marks.other_id.as_ref()) == Some(&own.instance_id)
        || (marks.instance_id.is_none() && by_kubelet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_id_is_an_instance_id_only_where_cloud_init_agrees() {
        let read = |provider_id: &str| {
            let marks = marks(&serde_json::from_value(json!({ "spec": { "providerID": provider_id } })).unwrap());
            [marks.instance_id, marks.other_id].map(Option::unwrap_or_default)
        };
        assert_eq!(read("aws:///eu-west-1a/i-0abc"), ["i-0abc", ""]);
        assert_eq!(read("hcloud://42"), ["42", ""]);
        assert_eq!(read("hcloud://bm-42"), ["", "bm-42"]);
        assert_eq!(read("gce://project/europe-west1-b/web-1"), ["", "web-1"]);
        assert_eq!(read(""), ["", ""]);
    }
}
