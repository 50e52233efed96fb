//! Responses from a newer controller, with values and fields that this release does not know.

use std::time::Duration;

use lastrites_client::{BatchRequest, Client, Purpose};
use lastrites_model::api::{RehearsalRequest, Role};
use serde_json::{Value, json, to_value};

use crate::server::{NODE, RUN, accepted, output, response, run, run_batch, serve, teardown};

fn with(mut object: Value, field: &str, value: impl Into<Value>) -> Value {
    object[field] = value.into();
    object
}

fn node(state: &str) -> Value {
    json!({
        "id": NODE, "name": "web-1", "instance_id": "i-1", "state": state, "connected": true,
        "labels": { "role": "web" }, "vars": {}, "runbook": "web", "hostname": "web-1", "addresses": [], "macs": [],
        "agent_release": "9", "token_id": "token-0000000000000001", "joined_at": "2030-01-01T00:00:00Z",
        "link_changed_at": "2030-01-01T00:00:00Z", "new_field": { "a": 1 },
    })
}

fn controller(role: &str) -> Value {
    json!({
        "fleet_id": "fleet-1", "role": role, "selector": {}, "release": "9", "addresses": [], "ca_pem": "",
        "agents": [], "new_field": true,
    })
}

/// A client whose server responds to each request with the next of `bodies`.
async fn client(bodies: &[Value]) -> Client {
    let responses = bodies.iter().map(|body| response(200, std::slice::from_ref(body))).collect();
    let (client, mut requests) = serve(responses, true).await;
    tokio::spawn(async move { while requests.recv().await.is_some() {} });
    client
}

#[tokio::test]
async fn a_run_that_ends_in_an_unrecognized_state_is_not_a_success() {
    for (exit_code, expected) in [(0, 5), (7, 7)] {
        let ended = run("abandoned", Some(exit_code));
        let at_once = vec![accepted(ended.clone())];
        let while_followed = vec![accepted(run("running", None)), response(200, &[ended])];
        for responses in [at_once, while_followed] {
            let (outcome, ..) = teardown(&responses).await;
            assert_eq!(outcome.exit_code(), expected);
            assert!(outcome.error.unwrap().message.contains("abandoned"));
            assert_eq!(to_value(outcome.run).unwrap()["state"], "abandoned");
        }
    }
}

#[tokio::test]
async fn a_run_in_an_unrecognized_state_is_followed_until_it_has_an_exit_code() {
    let watch = response(200, &[run("paused", None), output(1), run("succeeded", Some(0))]);
    let (outcome, seen, _) = teardown(&[accepted(run("paused", None)), watch]).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1]));
}

#[tokio::test]
async fn waiting_for_a_run_ends_at_an_unrecognized_final_state() {
    let client = client(&[run("abandoned", Some(1))]).await;
    assert_eq!(client.wait_for_run(&RUN.parse().unwrap()).await.unwrap().state.as_str(), "abandoned");
}

#[tokio::test]
async fn a_run_of_an_unrecognized_kind_does_not_count_as_a_teardown() {
    let responses = [accepted(with(run("succeeded", Some(0)), "kind", "snapshot"))];
    let (outcome, ..) = teardown(&responses).await;
    assert_eq!(outcome.exit_code(), 5);
    assert!(outcome.error.unwrap().message.contains("snapshot"));

    let (outcome, ..) = run_batch(BatchRequest::Rehearsal(RehearsalRequest::default()), &responses).await;
    assert_eq!((outcome.exit_code(), outcome.run.unwrap().kind.as_str()), (0, "snapshot"));
}

#[tokio::test]
async fn an_unrecognized_reason_step_state_or_wait_is_kept_and_does_not_decide_the_outcome() {
    let steps = json!([
        { "name": "a", "on": "node", "state": "deferred", "attempts": 0, "waiting": { "kind": "approval" } },
    ]);
    for (state, exit_code) in [("succeeded", 0), ("failed", 1)] {
        let ended = with(with(run(state, Some(exit_code)), "reason", "scale-in"), "steps", steps.clone());
        let (outcome, ..) = teardown(&[accepted(ended)]).await;
        assert_eq!(outcome.exit_code(), exit_code);
        let run = to_value(outcome.run).unwrap();
        assert_eq!(run["reason"], "scale-in");
        assert_eq!(run["steps"][0]["state"], "deferred");
        assert_eq!(run["steps"][0]["waiting"]["kind"], "approval");
    }
}

#[tokio::test]
async fn unknown_fields_are_ignored() {
    let extend = |object| with(object, "new_field", json!({ "a": [1] }));
    let step = extend(json!({ "name": "a", "on": "node", "state": "running", "attempts": 1 }));
    let running = extend(with(run("running", None), "steps", json!([step])));
    let accepted = response(200, &[extend(json!({ "run": running, "output_after": 0 }))]);
    let watch = response(200, &[running, extend(output(1)), extend(run("succeeded", Some(0)))]);
    let (outcome, seen, _) = teardown(&[accepted, watch]).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1]));
}

#[tokio::test]
async fn an_unknown_watch_event_is_skipped_even_if_it_looks_like_a_success() {
    let unknown = with(run("succeeded", Some(0)), "type", "forecast");
    let watch = response(200, &[unknown, output(1), run("failed", Some(1))]);
    let (outcome, seen, requests) = teardown(&[accepted(run("running", None)), watch]).await;
    assert_eq!((outcome.exit_code(), seen, requests.len()), (1, vec![1], 2));
}

#[tokio::test]
async fn a_selector_never_skips_a_node_in_an_unrecognized_state_as_torn_down() {
    for purpose in [Purpose::Teardown, Purpose::Restart, Purpose::Rehearsal] {
        let nodes = json!({ "items": [with(node("hibernating"), "connected", false)], "total": 1 });
        let client = client(&[controller("admin"), nodes]).await;
        let selection = client.select(&"role=web".parse().unwrap(), purpose).await.unwrap();
        assert_eq!(selection.nodes[0].state.as_str(), "hibernating");
        assert!(selection.skipped_torn_down.is_empty());
    }
}

#[tokio::test]
async fn waiting_for_a_node_ends_when_it_is_connected_in_an_unrecognized_state() {
    let client = client(&[json!({ "node": node("hibernating"), "predecessors": [] })]).await;
    let node = client.wait_for_node(&"web-1".parse().unwrap(), Duration::from_secs(60)).await.unwrap();
    assert_eq!(node.state.as_str(), "hibernating");
}

#[tokio::test]
async fn an_unrecognized_role_is_kept_and_ranks_below_every_known_role() {
    let role = client(&[controller("auditor")]).await.controller().await.unwrap().role.unwrap();
    assert_eq!(role.as_str(), "auditor");
    assert!(role < Role::Viewer);
}
