//! A successor keeps its Chef node and client, at whichever point the old node's teardown is interrupted.

use lastrites_tests::{Agent, text};
use serde_json::json;

use super::server::Chef;
use super::{BOTH, NEITHER};
use crate::run_checks::RunChecks;

/// Kills the controller between the two deletes.
fn crash_between_deletes(chef: &mut Chef, old: &Agent) {
    chef.fault("DELETE-clients", "hang");
    chef.fleet.cli.ok(&format!("teardown {} --detach", old.id));
    chef.proxy.wait_for("DELETE /clients/web");
    chef.fleet.controller.kill();
    assert_eq!(chef.records("web"), ["clients"]);
    chef.fault("DELETE-clients", "");
}

#[test]
fn a_successor_keeps_its_records_and_the_run_names_it() {
    let chef = Chef::new();
    let (old, new) = (chef.fleet.join("web"), chef.host("web"));
    chef.teardown(&old).exits(0).says(&new.id);
    assert_eq!(chef.records("web"), BOTH);
    chef.converge(&new).exits(0);

    // The successor's first Chef run has not finished, so its Chef node does not identify a host yet.
    let (old, new) = (chef.fleet.join("db"), chef.fleet.join("db"));
    chef.run(&new, "db", None).exits(0);
    chef.teardown(&old).exits(0).says(&new.id);
    assert!(!chef.proxy.stdout().contains("DELETE"));
    chef.teardown(&new).exits(0);
    assert_eq!(chef.records("db"), NEITHER);
}

#[test]
fn a_host_without_an_agent_keeps_its_records_whichever_attribute_identifies_it() {
    let chef = Chef::new();
    let unmanaged = chef.fleet.agent("web");
    let agent = chef.fleet.join("web");
    for (ohai, identifier) in [
        (json!({ "ec2": { "instance_id": "i-other" } }), "i-other"),
        (json!({ "macaddress": "00:00:5E:00:53:01" }), "00:00:5E:00:53:01"),
        (json!({ "ipaddress": "203.0.113.9" }), "203.0.113.9"),
    ] {
        chef.run(&unmanaged, "web", Some(ohai)).exits(0);
        chef.rehearse("web").step_fails_naming(&[identifier]);
    }
    chef.teardown(&agent).exits(0).says("203.0.113.9");
    assert_eq!(chef.records("web"), BOTH);
}

#[test]
fn after_a_crash_between_the_deletes_the_old_client_is_still_deleted() {
    let mut chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.join("web"));
    crash_between_deletes(&mut chef, &old);
    chef.converge(&new).exits(1).says("403");
    chef.fleet.controller.start();
    chef.teardown(&old).exits(0);
    chef.converge(&new).exits(0);
}

#[test]
fn after_a_crash_during_the_last_delete_a_new_client_is_kept_even_if_its_agent_has_not_joined() {
    let mut chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.agent("web"));
    crash_between_deletes(&mut chef, &old);
    chef.admin(&["DELETE", "clients/web"]);
    chef.run(&new, "web", None).exits(0);
    chef.fleet.controller.start();
    chef.teardown(&old).exits(0);
    assert_eq!(chef.records("web"), BOTH);
    let run = text(&chef.fleet.cli.node(&old.id)["teardown_id"]);
    chef.fleet.cli.ok(&format!("run logs {run}")).says("key");
}

#[test]
fn a_new_client_is_kept_when_the_old_node_is_deleted_on_a_retry() {
    let chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.join("web"));
    chef.fault("DELETE-nodes", "403");
    chef.teardown(&old).step_fails_naming(&["403"]);
    assert_eq!(chef.records("web"), ["nodes"]);
    chef.run(&new, "web", None).exits(0);
    chef.fault("DELETE-nodes", "");
    chef.teardown(&old).exits(0);
    assert_eq!(chef.records("web"), ["clients"]);
    chef.converge(&new).exits(0);
}
