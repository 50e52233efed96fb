//! Reads the controller's state through the CLI's JSON.

use lastrites_tests::{Cli, eventually, text, until};
use serde_json::Value;

/// The id of the node's teardown.
#[track_caller]
pub(crate) fn teardown_id(cli: &Cli, node: &str) -> String {
    text(&cli.node(node)["teardown_id"])
}

/// The node's teardown, as `run show` returns it.
#[track_caller]
pub(crate) fn teardown(cli: &Cli, node: &str) -> Value {
    cli.json(&format!("run show {}", teardown_id(cli, node)))
}

/// The state of each step of the node's teardown.
#[track_caller]
pub(crate) fn step_states(cli: &Cli, node: &str) -> Vec<String> {
    column(&teardown(cli, node)["steps"], "state")
}

#[track_caller]
pub(crate) fn wait_for_steps(cli: &Cli, node: &str, states: &[&str]) {
    until(&format!("the steps of {node} are {states:?}"), || step_states(cli, node) == states);
}

/// Waits until a step of one of the node's runs has this `waiting.kind`, and returns the id of that run.
#[track_caller]
pub(crate) fn wait_for_waiting_run(cli: &Cli, node: &str, kind: &str) -> String {
    let is_waiting = |run: &&Value| run["steps"].as_array().unwrap().iter().any(|step| step["waiting"]["kind"] == kind);
    eventually(&format!("a step of {node} has waiting.kind = {kind}"), || {
        let runs = cli.json(&format!("run list --node {node}"));
        runs.as_array().unwrap().iter().find(is_waiting).map(|run| text(&run["id"]))
    })
}

/// One field of each item of an array.
#[track_caller]
pub(crate) fn column(items: &Value, field: &str) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

/// Fails if `action` changes any runbook, token, node or run.
#[track_caller]
pub(crate) fn changes_nothing(cli: &Cli, action: impl FnOnce()) {
    let everything = || ["runbook", "token", "node", "run"].map(|what| cli.list(what));
    let before = everything();
    action();
    assert_eq!(everything(), before);
}
