//! A successor keeps its Kubernetes Node and its pods.

use lastrites_tests::{Host, Site};
use serde_json::json;

use super::worker::{Worker, drain_and_delete, uses};
use crate::machine::Machine;
use crate::run_checks::RunChecks;

const OLD: &str = "11111111111111111111111111111111";
const NEW: &str = "22222222222222222222222222222222";

/// A host with this machine id. It shares the test's network, so it reaches the controller on loopback.
fn with_machine_id(site: &Site, machine_id: &str) -> (Machine, Host) {
    let machine = Machine::new(site, "node", 2);
    machine.sh(&format!("rm -f /etc/machine-id; echo {machine_id} >/etc/machine-id"));
    let host = site.host().under(["nsenter", "--mount", &format!("--target={}", machine.pid())]);
    (machine, host)
}

#[test]
fn a_successors_node_is_kept_and_the_run_names_the_successor() {
    let worker = Worker::new(&drain_and_delete());
    let successor = worker.fleet.join(&worker.name);
    worker.plane.delete(&worker.node_path());
    worker.register(&successor);
    worker.run_pod("app", |_| {});
    let before = worker.node();

    worker.tear_down().wait().exits(0).says(&successor.id);
    // Each of the two steps gives the reason.
    assert_eq!(worker.step_output().matches(successor.instance_id.as_ref().unwrap()).count(), 2);
    assert_eq!((worker.node(), worker.pods()), (before, vec!["app".to_owned()]));
}

#[test]
fn the_old_hosts_node_is_deleted_even_if_a_successor_has_joined() {
    let worker = Worker::new(&drain_and_delete());
    let _successor = worker.fleet.join(&worker.name);
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.node(), None);
}

#[test]
fn a_node_that_is_replaced_during_the_drain_is_left_alone() {
    let mut worker = Worker::new(&drain_and_delete());
    worker.run_protected_pod("db");
    let mut teardown = worker.tear_down();
    teardown.wait_for("keep-db");

    // The successor's agent has not joined yet.
    let successor = worker.fleet.agent(&worker.name);
    worker.fleet.controller.kill();
    worker.plane.delete(&worker.node_path());
    worker.register(&successor);
    worker.relax_budget("db");
    worker.fleet.controller.start();
    teardown.wait().exits(0).says(successor.instance_id.as_ref().unwrap());
    assert_eq!(worker.pods(), ["db"]);
    assert!(!worker.is_cordoned());
}

#[test]
fn a_node_that_a_successors_kubelet_takes_over_is_left_alone() {
    let site = Site::new();
    let ((_old, old_host), (_new, new_host)) = (with_machine_id(&site, OLD), with_machine_id(&site, NEW));
    let worker = Worker::on(&old_host, &drain_and_delete());
    worker.report(json!({ "nodeInfo": { "machineID": OLD } }));
    worker.run_protected_pod("db");
    let mut teardown = worker.tear_down();
    teardown.wait_for("keep-db");

    // The Node keeps its UID and its provider id.
    worker.report(json!({ "nodeInfo": { "machineID": NEW } }));
    worker.run_pod("new", |_| {});
    teardown.wait().has_step_states(&["succeeded", "failed"]).step_fails_naming(&[OLD, NEW, "--skip"]).says("cordoned");

    let mut successor = worker.fleet.agent_on(&new_host, &worker.name);
    worker.fleet.connect(&mut successor);
    worker.tear_down().wait().exits(0).says(NEW).says(&successor.id);
    assert_eq!(worker.pods(), ["db", "new"]);
    assert!(worker.node().is_some());
}

#[test]
fn a_takeover_from_the_same_image_is_noticed_across_a_crash() {
    let mut worker = Worker::new(&uses("drain", ""));
    worker.report(json!({ "nodeInfo": { "systemUUID": OLD } }));
    worker.run_protected_pod("db");
    let mut teardown = worker.tear_down();
    teardown.wait_for("keep-db");

    worker.fleet.controller.kill();
    worker.report(json!({ "nodeInfo": { "systemUUID": NEW } }));
    worker.relax_budget("db");
    worker.fleet.controller.start();
    teardown.wait().exits(0);
    assert_eq!(worker.pods(), ["db"]);
}
