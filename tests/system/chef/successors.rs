//! A newer host that has taken the name keeps its node and its client, whenever a teardown is cut off.

use lastrites_tests::{Agent, text};
use serde_json::json;

use super::server::Chef;
use super::{BOTH, NEITHER};
use crate::run_checks::RunChecks;

/// Kills the controller between the two deletes.
fn crash_midway(chef: &mut Chef, old: &Agent) {
    chef.fault("DELETE-clients", "silence");
    chef.fleet.cli.ok(&format!("teardown {} --detach", old.id));
    chef.front.wait_for("DELETE /clients/web");
    chef.fleet.controller.kill();
    assert_eq!(chef.holds("web"), ["clients"]);
    chef.fault("DELETE-clients", "");
}

#[test]
fn the_records_of_a_successor_stay_and_the_run_says_why() {
    let chef = Chef::new();
    let (old, new) = (chef.fleet.join("web"), chef.host("web"));
    chef.teardown(&old).exits(0).says(&new.id);
    assert_eq!(chef.holds("web"), BOTH);
    chef.converge(&new).exits(0);

    // Its first Chef run has yet to end, so nothing names its machine.
    let (old, new) = (chef.fleet.join("db"), chef.fleet.join("db"));
    chef.run(&new, "db", None).exits(0);
    chef.teardown(&old).exits(0).says(&new.id);
    assert!(!chef.front.stdout().contains("DELETE"));
    chef.teardown(&new).exits(0);
    assert_eq!(chef.holds("db"), NEITHER);
}

#[test]
fn the_records_of_a_machine_that_has_no_agent_stay_whichever_mark_names_it() {
    let chef = Chef::new();
    let stranger = chef.fleet.agent("web");
    let agent = chef.fleet.join("web");
    for (ohai, identifier) in [
        (json!({ "ec2": { "instance_id": "i-other" } }), "i-other"),
        (json!({ "macaddress": "00:00:5E:00:53:01" }), "00:00:5E:00:53:01"),
        (json!({ "ipaddress": "203.0.113.9" }), "203.0.113.9"),
    ] {
        chef.run(&stranger, "web", Some(ohai)).exits(0);
        chef.rehearse("web").step_fails_naming(&[identifier]);
    }
    chef.teardown(&agent).exits(0).says("203.0.113.9");
    assert_eq!(chef.holds("web"), BOTH);
}

#[test]
fn after_a_crash_between_the_deletes_the_old_client_goes_although_no_node_names_it() {
    let mut chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.join("web"));
    crash_midway(&mut chef, &old);
    chef.converge(&new).exits(1).says("403");
    chef.fleet.controller.start();
    chef.teardown(&old).exits(0);
    chef.converge(&new).exits(0);
}

#[test]
fn after_a_crash_that_hid_the_last_delete_a_new_client_stays_even_if_its_agent_has_not_joined() {
    let mut chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.agent("web"));
    crash_midway(&mut chef, &old);
    chef.admin(&["DELETE", "clients/web"]);
    chef.run(&new, "web", None).exits(0);
    chef.fleet.controller.start();
    chef.teardown(&old).exits(0);
    assert_eq!(chef.holds("web"), BOTH);
    let run = text(&chef.fleet.cli.node(&old.id)["teardown_id"]);
    chef.fleet.cli.ok(&format!("run logs {run}")).says("key");
}

#[test]
fn a_new_client_stays_although_the_old_node_that_was_refused_still_has_its_name() {
    let chef = Chef::new();
    let (old, new) = (chef.host("web"), chef.fleet.join("web"));
    chef.fault("DELETE-nodes", "403");
    chef.teardown(&old).step_fails_naming(&["403"]);
    assert_eq!(chef.holds("web"), ["nodes"]);
    chef.run(&new, "web", None).exits(0);
    chef.fault("DELETE-nodes", "");
    chef.teardown(&old).exits(0);
    assert_eq!(chef.holds("web"), ["clients"]);
    chef.converge(&new).exits(0);
}
