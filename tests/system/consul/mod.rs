//! `consul.leave` against a real Consul.

mod cluster;

use lastrites_tests::until;

use self::cluster::{Cluster, RULES, SERVER};
use crate::routed_testbed::RoutedTestbed;
use crate::run_checks::{RunChecks, assert_no_secret_leaked};

const CONFIG: &str = "
[connections]
main = { kind = 'consul', url = 'http://127.0.0.1:8500', token_file = 'token' }
anonymous = { kind = 'consul', url = 'http://127.0.0.1:8500' }
wrong-path = { kind = 'consul', url = 'http://127.0.0.1:8500/v1', token_file = 'token' }
down = { kind = 'consul', url = 'http://127.0.0.1:8499', token_file = 'token' }
";

fn testbed() -> (RoutedTestbed, Cluster) {
    let testbed = RoutedTestbed::new("consul.leave", CONFIG);
    let cluster = Cluster::start(&testbed.hub);
    testbed.fleet.site.write("token", cluster.token("lastrites", RULES) + "\n");
    (testbed, cluster)
}

#[test]
fn a_live_member_is_waited_for_and_then_removed_with_only_its_own_services_and_checks() {
    let (mut testbed, cluster) = testbed();
    let _bystander = cluster.client(&testbed.new, "web-10");
    let others = cluster.records();
    let mut member = cluster.client(&testbed.old, "Web-1");
    let (agent, before) = (testbed.join(&testbed.old, "web-1"), cluster.records());
    assert_eq!(before.len(), others.len() + 5, "{before:?}");

    testbed.run("rehearse", &agent).exits(0);
    let mut teardown = testbed.fleet.cli.spawn("teardown web-1");
    teardown.wait_for("systemctl stop consul");
    assert_eq!(cluster.records(), before);
    member.kill();
    teardown.wait().exits(0).says("Web-1").says("192.0.2.2");
    assert_eq!(cluster.records(), others);

    testbed.run("node revive", &agent).exits(0);
    testbed.run_with(&agent, "").exits(0);
    assert_eq!(cluster.records(), others);
    let token = testbed.fleet.site.read("token");
    assert_no_secret_leaked(&mut testbed.fleet, &[token.trim()]);
}

#[test]
fn a_member_that_has_left_is_pruned_even_with_special_characters_in_its_name() {
    let (testbed, cluster) = testbed();
    let (name, others) = ("a/b?\"c\" #%41", cluster.records());
    let _member = cluster.client(&testbed.old, name);
    testbed.old.sh(&format!("consul leave -token={}", cluster::ROOT_TOKEN));
    until("the leader has deleted its entry", || cluster.records().len() == others.len() + 1);
    testbed.run("teardown", &testbed.join(&testbed.old, name)).exits(0);
    assert_eq!(cluster.records(), others);
}

#[test]
fn a_catalog_entry_without_a_member_is_removed_whatever_its_name() {
    let (testbed, cluster) = testbed();
    cluster.register("web-2", "192.0.2.2");
    let (agent, others) = (testbed.join(&testbed.old, "web-1"), cluster.records());
    testbed.set("connection = 'main', name = '{{ vars.x }}'", "2m");
    for name in ["..", "x/../web-2", "web-2?dc=dc1", "web-2\"", "web-2\nweb-3", "web%2D2", "web"] {
        cluster.register(name, "192.0.2.2");
        testbed.run_with(&agent, name).exits(0);
        assert_eq!(cluster.records(), others, "{name}");
    }
    testbed.run_with(&agent, "").step_fails_naming(&["empty"]);
}

#[test]
fn a_successor_keeps_its_member_and_its_entry() {
    let (testbed, cluster) = testbed();
    let old = testbed.join(&testbed.old, "web-1");
    let mut member = cluster.client(&testbed.new, "web-1");
    let before = cluster.records();
    testbed.run_with(&old, "").exits(0).says("192.0.2.3");

    // The successor's member also stays while it is down, although Consul would allow pruning it.
    member.kill();
    let new = testbed.join(&testbed.new, "web-1");
    cluster.wait_until_failed("web-1");
    testbed.run("teardown", &old).exits(0).says("192.0.2.3").says(&new.id);
    assert_eq!(cluster.records(), before);
    testbed.run("teardown", &new).exits(0);
    assert!(cluster.records().iter().all(|record| !record.contains("web-1")));
}

#[test]
fn a_successor_at_the_same_address_keeps_its_entry() {
    let (testbed, cluster) = testbed();
    let (old, new) = (testbed.join(&testbed.old, "web-1"), testbed.join(&testbed.old, "web-1"));
    cluster.register("web-1", "192.0.2.2");
    let before = cluster.records();
    testbed.run("teardown", &old).exits(0).says(&new.id);
    assert_eq!(cluster.records(), before);
}

#[test]
fn a_server_is_not_removed_only_because_its_name_matches() {
    let (testbed, cluster) = testbed();
    let wan_name = format!("{SERVER}.dc1");
    cluster.client(&testbed.new, &wan_name).kill();
    let before = cluster.records();
    let same_name = testbed.join(&testbed.old, &SERVER.to_uppercase());
    testbed.run("teardown", &same_name).exits(0).says("192.0.2.1");
    testbed.run("teardown", &testbed.join(&testbed.new, &wan_name)).step_fails_naming(&[&wan_name, "WAN"]);
    // A node on the hub reports no address once the hub has only its loopback device.
    testbed.hub.sh("ip link delete old; ip link delete new");
    testbed.run("teardown", &testbed.join(&testbed.hub, SERVER)).step_fails_naming(&["consul force-leave -prune"]);
    assert_eq!(cluster.records(), before);
}

#[test]
fn a_hidden_forbidden_or_unreachable_entry_never_counts_as_already_removed() {
    let (mut testbed, cluster) = testbed();
    cluster.client(&testbed.old, "web-1").kill();
    let (agent, before) = (testbed.join(&testbed.old, "web-1"), cluster.records());
    let refused = |connection: &str, cause: &str| {
        testbed.set(&format!("connection = '{connection}'"), "2m");
        testbed.run("rehearse", &agent).step_fails_naming(&[cause]);
        testbed.run_with(&agent, "").step_fails_naming(&[cause]);
    };
    let needs_node_write = r#"node = "write""#;
    refused("anonymous", needs_node_write);
    refused("wrong-path", "404");
    testbed.set("connection = 'down'", "3s");
    testbed.run_with(&agent, "").step_fails_naming(&["timed out", "127.0.0.1:8499", "Connection refused"]);

    let tokens = [
        (cluster.token("other-nodes", r#"operator = "write" node_prefix "db" { policy = "write" }"#), needs_node_write),
        (cluster.token("reader", r#"operator = "write" node_prefix "" { policy = "read" }"#), needs_node_write),
        (cluster.token("no-operator", r#"node_prefix "" { policy = "write" }"#), "operator = \"write\""),
        ("a-token-that-was-revoked".to_owned(), "ACL not found"),
    ];
    for (token, cause) in &tokens {
        testbed.fleet.site.write("token", token);
        refused("main", cause);
    }
    assert_eq!(cluster.records(), before);
    assert_no_secret_leaked(&mut testbed.fleet, &tokens.each_ref().map(|(token, _)| token.as_str()));
}
