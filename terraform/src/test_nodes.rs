//! Sample nodes for this crate's tests.

use lastrites_model::NodeId;
use lastrites_model::api::Node;
use serde_json::json;

pub(crate) fn id(number: u8) -> NodeId {
    format!("node-{number:016x}").parse().unwrap()
}

/// The node is named `n` followed by its number. A node with a higher number has joined later.
pub(crate) fn node(number: u8, instance_id: &str, cloud: Option<&str>, state: &str) -> Node {
    let node = json!({
        "id": id(number), "name": format!("n{number}"), "instance_id": instance_id, "cloud": cloud, "state": state,
        "connected": true, "labels": {}, "vars": {}, "runbook": "web", "hostname": "", "addresses": [], "macs": [],
        "agent_release": "1", "token_id": "token-0000000000000001",
        "joined_at": format!("2030-01-01T00:00:{number:02}Z"), "link_changed_at": "2030-01-01T00:00:00Z",
    });
    serde_json::from_value(node).unwrap()
}
