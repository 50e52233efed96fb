//! What `chef.delete` deletes, what it refuses to delete, and which errors must not count as "already deleted".

use serde_json::json;

use super::server::Chef;
use super::{BOTH, NEITHER};
use crate::run_checks::{RunChecks, assert_no_secret_leaked};

#[test]
fn a_new_host_gets_403_until_the_old_one_is_torn_down_whether_that_is_alive_or_dead() {
    let chef = Chef::new();
    chef.set("connection = 'chef'", "10m");
    let (first, _other) = (chef.host("web"), chef.host("web-2"));
    let mut second = chef.fleet.agent("web");
    chef.converge(&second).exits(1).says("403");
    chef.teardown(&first).exits(0);
    assert_eq!(chef.records("web"), NEITHER);
    chef.fleet.connect(&mut second);
    chef.converge(&second).exits(0);

    // This time the old host is dead, and the agent of the new host has already joined.
    chef.fleet.kill_agent(&mut second);
    let third = chef.fleet.join("web");
    chef.converge(&third).exits(1).says("403");
    chef.fleet.cli.ok(&format!("teardown {} --wait 0s", second.id));
    assert_eq!(chef.records("web"), NEITHER);
    chef.converge(&third).exits(0);
    assert_eq!(chef.records("web-2"), BOTH);
}

#[test]
fn chefs_library_accepts_signatures_from_both_key_formats_and_no_key_is_leaked() {
    let mut chef = Chef::new();
    let site = chef.fleet.site.clone();
    let pkcs1 = site.read("lastrites.pem");
    let pkcs8 = site.host().spawn("openssl", ["pkcs8", "-topk8", "-nocrypt", "-in", "lastrites.pem"]).wait().stdout;
    assert!(pkcs1.contains("BEGIN RSA PRIVATE KEY") && pkcs8.contains("BEGIN PRIVATE KEY"));
    let mut outputs = Vec::new();
    for (name, key) in [("one", &pkcs1), ("eight", &pkcs8)] {
        site.write("lastrites.pem", key);
        let agent = chef.host(name);
        outputs.push(chef.rehearse(name).exits(0));
        assert!(chef.proxy.stdout().contains(&format!("accepted GET /clients/{name}")));
        assert_eq!(chef.records(name), BOTH);
        outputs.push(chef.teardown(&agent).exits(0));
        assert!(chef.proxy.stdout().contains(&format!("accepted DELETE /clients/{name}")));
        assert_eq!(chef.records(name), NEITHER);
    }
    assert!(!chef.proxy.stdout().contains("rejected"));

    let agent = chef.host("web");
    chef.set("connection = 'wrong-key'", "10m");
    outputs.push(chef.teardown(&agent).step_fails_naming(&["401"]));
    assert!(chef.proxy.stdout().contains("rejected"));
    chef.set("connection = 'chef'", "10m");
    site.write("lastrites.pem", pkcs1.replacen("MII", "M?I", 1));
    outputs.push(chef.teardown(&agent).step_fails_naming(&["lastrites.pem", "RSA"]));
    site.write("lastrites.pem", site.read("admin.pem"));
    outputs.push(chef.teardown(&agent).step_fails_naming(&["401", "key_file"]));
    assert_eq!(chef.records("web"), BOTH);

    let keys = [pkcs1, pkcs8, site.read("admin.pem")].concat();
    let key_lines: Vec<_> = keys.lines().filter(|line| line.len() > 40).collect();
    for output in outputs {
        key_lines.iter().fold(output, |output, line| output.never_says(line));
    }
    assert_no_secret_leaked(&mut chef.fleet, &key_lines);
}

#[test]
fn a_missing_record_does_not_prevent_deleting_the_other() {
    let chef = Chef::new();
    for (name, missing, other) in [("a", "nodes", "clients"), ("b", "clients", "nodes")] {
        let agent = chef.host(name);
        chef.admin(&["DELETE", &format!("{missing}/{name}")]);
        assert_eq!(chef.records(name), [other]);
        chef.teardown(&agent).exits(0);
        assert_eq!(chef.records(name), NEITHER);
    }
    chef.set("connection = 'chef'", "10m");
    chef.teardown(&chef.fleet.join("c")).exits(0);
}

#[test]
fn a_refused_request_fails_the_step_but_the_other_record_is_deleted() {
    let chef = Chef::new();
    for (refused, stays) in [("DELETE-nodes", "nodes"), ("DELETE-clients", "clients"), ("GET-clients", "clients")] {
        let agent = chef.host(refused);
        chef.fault(refused, "403");
        chef.teardown(&agent).step_fails_naming(&[&format!("/{stays}/{refused}"), "403"]);
        assert_eq!(chef.records(refused), [stays]);
        chef.fault(refused, "");
        chef.teardown(&agent).exits(0);
        assert_eq!(chef.records(refused), NEITHER);
    }
}

#[test]
fn a_wrong_address_or_missing_permission_never_counts_as_already_deleted() {
    let chef = Chef::new();
    chef.create_client("reader", false);
    let agent = chef.host("web");
    for (connection, timeout, cause) in [
        ("no-admin", "10m", "403"),
        ("no-ca", "10m", "certificate"),
        ("other-organisation", "10m", "`url`"),
        ("no-organisation", "10m", "`url`"),
        ("goiardi-with-organisation", "10m", "`url`"),
        ("offline", "2s", "Connection refused"),
    ] {
        chef.set(&format!("connection = '{connection}'"), timeout);
        chef.rehearse("web").step_fails_naming(&[cause]);
        chef.teardown(&agent).step_fails_naming(&[cause]);
    }
    assert_eq!(chef.records("web"), BOTH);
}

#[test]
fn nothing_is_deleted_if_the_chef_node_cannot_be_read() {
    let chef = Chef::new();
    let agent = chef.host("web");
    chef.fault("GET-nodes", "403");
    chef.teardown(&agent).step_fails_naming(&["GET /nodes/web", "403"]);
    assert!(!chef.proxy.stdout().contains("DELETE"));
}

#[test]
fn a_busy_server_is_retried_and_the_node_is_still_deleted_first() {
    let chef = Chef::new();
    let agent = chef.host("web");
    chef.fault("DELETE-nodes", "503");
    let mut teardown = chef.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("503");
    assert_eq!(chef.records("web"), BOTH);
    chef.fault("DELETE-nodes", "");
    teardown.wait().exits(0);
    assert_eq!(chef.records("web"), NEITHER);
}

#[test]
fn a_validator_and_the_connections_own_client_are_never_deleted() {
    let chef = Chef::new();
    for name in ["chef-validator", "lastrites"] {
        let agent = chef.fleet.join(name);
        chef.rehearse(name).step_fails_naming(&[name, "`name`"]);
        chef.teardown(&agent).step_fails_naming(&[name, "`name`"]);
        assert_eq!(chef.records(name), ["clients"]);
    }
    assert!(!chef.proxy.stdout().contains("DELETE"));
}

#[test]
fn the_chef_name_can_be_set_and_an_invalid_name_is_never_sent() {
    let chef = Chef::new();
    let (cli, _bystander) = (&chef.fleet.cli, chef.host("db"));
    chef.teardown(&chef.fleet.join("x/../db?\"'")).step_fails_naming(&["`name`"]);

    chef.set("connection = 'acme', name = '{{ vars.chef }}'", "10m");
    let agent = chef.fleet.join("web");
    let set = |name: &str| cli.run_args(["node", "set", &agent.id, "--var", &format!("chef={name}")]).exits(0);
    for name in ["../clients/db", "..", "db/", "db?x", "db#", "%64b", "\"db\"", "db\nX-Ops-UserId:admin"] {
        set(name);
        chef.teardown(&agent).step_fails_naming(&["`name`"]);
    }
    assert_eq!(chef.proxy.stdout(), "listening\n");

    chef.run(&agent, "web.example.com", Some(json!({ "ec2": { "instance_id": agent.instance_id } }))).exits(0);
    set("web.example.com");
    chef.teardown(&agent).exits(0);
    assert_eq!(chef.records("web.example.com"), NEITHER);
    assert_eq!(chef.records("db"), BOTH);
}

#[test]
fn records_under_the_hosts_qualified_name_do_not_count_as_already_deleted() {
    let chef = Chef::new();
    chef.set("connection = 'chef'", "10m");
    let (app, other) = (chef.fleet.join("app"), chef.fleet.join("db"));
    chef.run(&app, "app.example.com", Some(json!({ "ec2": { "instance_id": app.instance_id } }))).exits(0);
    chef.run(&other, "db.example.com", Some(json!({ "ec2": { "instance_id": "i-another" } }))).exits(0);
    chef.rehearse("app").step_fails_naming(&["app.example.com"]);
    chef.teardown(&app).step_fails_naming(&["app.example.com", "`name`"]);
    chef.teardown(&other).exits(0);
    assert_eq!([chef.records("app.example.com"), chef.records("db.example.com")], [BOTH; 2]);
}

#[test]
fn listing_nodes_on_a_busy_server_is_retried_after_its_retry_after() {
    let chef = Chef::new();
    let app = chef.fleet.join("app");
    chef.run(&app, "app.example.com", Some(json!({ "ec2": { "instance_id": app.instance_id } }))).exits(0);
    chef.fault("LIST-nodes", "503 1");
    let mut teardown = chef.fleet.cli.spawn("teardown app --json");
    teardown.wait_for("Retry-After: 1s");
    chef.fault("LIST-nodes", "");
    teardown.wait().step_fails_naming(&["app.example.com"]);
}
