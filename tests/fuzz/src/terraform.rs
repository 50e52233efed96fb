//! Fuzzes plans and states: parses them, and compares them with a small fleet.

use std::sync::LazyLock;

use lastrites_model::api::RunOptions;
use lastrites_terraform_core::evaluation::{Rules, evaluate, fleet_need};
use lastrites_terraform_core::fleet::Fleet;
use lastrites_terraform_core::plan::Plan;
use lastrites_terraform_core::{State, reconcile};
use serde_json::json;

static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
    let node = |(number, state): (usize, &str)| {
        let node = json!({
            "id": format!("node-{number:016}"), "name": format!("web-{number}"), "instance_id": format!("i-{number}"),
            "cloud": "aws", "state": state, "connected": number != 2, "labels": {}, "vars": {}, "runbook": "web",
            "hostname": "web", "addresses": [format!("192.0.2.{number}")], "macs": [format!("02:00:00:00:00:0{number}")],
            "agent_release": "1", "token_id": "token-0000000000000001",
            "joined_at": "2030-01-01T00:00:00Z", "link_changed_at": "2030-01-01T00:00:00Z",
        });
        serde_json::from_value(node).expect("the JSON is a valid node")
    };
    let states = ["in-service", "in-service", "in-service", "torn-down", "conflict"];
    Fleet { id: "fleet-1".parse().ok(), nodes: states.into_iter().enumerate().map(node).collect(), ..Fleet::default() }
});

pub(crate) fn plans(bytes: &[u8]) -> bool {
    let Some(plan) = str::from_utf8(bytes).ok().and_then(|text| Plan::parse(text).ok()) else { return false };
    let rules = Rules::default();
    fleet_need(&plan, &rules);
    let evaluation = evaluate(&plan, &FLEET, &rules);
    assert!(evaluation.has_same_decisions(&evaluate(&plan, &FLEET, &rules)));
    // Only an instance id or a guard may start a run, however well an address, a name or a MAC matches.
    let text = serde_json::from_slice::<serde_json::Value>(bytes).map(|json| json.to_string().to_lowercase());
    let text = text.unwrap_or_default() + &String::from_utf8_lossy(bytes);
    for node in evaluation.batches(&RunOptions::default()).into_iter().flat_map(|(_, nodes)| nodes) {
        assert!(text.contains(&node.instance_id) || text.contains(node.id.as_str()), "{}", node.node_ref());
    }
    true
}

pub(crate) fn states(bytes: &[u8]) -> bool {
    let Some(state) = str::from_utf8(bytes).ok().and_then(|text| State::parse(text).ok()) else { return false };
    reconcile::referenced_nodes(&state);
    let comparison = reconcile::compare(&state, &FLEET, &[]);
    for node in comparison.hosts.iter().filter_map(|host| host.node()) {
        assert!(!comparison.nodes_not_in_state.contains(&node), "{}", node.node_ref());
    }
    // Users paste this output into terminals, and append it to their configuration.
    for text in [comparison.guards(), comparison.imports(), comparison.hosts_file()] {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    true
}
