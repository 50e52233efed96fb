//! `consul.leave` against a real Consul.

mod cluster;

use lastrites_tests::until;
use nix::sys::signal::Signal;

use self::cluster::{Cluster, RULES, SERVER};
use crate::neighbours::Neighbours;
use crate::run_checks::{RunChecks, assert_no_secret_leaked};

const CONFIG: &str = "
[connections]
main = { kind = 'consul', url = 'http://127.0.0.1:8500', token_file = 'token' }
anonymous = { kind = 'consul', url = 'http://127.0.0.1:8500' }
wrong-path = { kind = 'consul', url = 'http://127.0.0.1:8500/v1', token_file = 'token' }
down = { kind = 'consul', url = 'http://127.0.0.1:8499', token_file = 'token' }
";

fn scene() -> (Neighbours, Cluster) {
    let scene = Neighbours::new("consul.leave", CONFIG);
    let cluster = Cluster::start(&scene.hub);
    scene.fleet.site.write("token", cluster.token("lastrites", RULES) + "\n");
    (scene, cluster)
}

#[test]
fn a_live_member_is_waited_for_and_then_goes_with_its_services_and_checks_alone() {
    let (mut scene, cluster) = scene();
    let _bystander = cluster.client(&scene.new, "web-10");
    let others = cluster.records();
    let mut member = cluster.client(&scene.old, "Web-1");
    let (agent, before) = (scene.join(&scene.old, "web-1"), cluster.records());
    assert_eq!(before.len(), others.len() + 5, "{before:?}");

    scene.run("rehearse", &agent).exits(0);
    let mut teardown = scene.fleet.cli.spawn("teardown web-1");
    teardown.wait_for("systemctl stop consul");
    assert_eq!(cluster.records(), before);
    member.kill();
    teardown.wait().exits(0).says("Web-1").says("192.0.2.2");
    assert_eq!(cluster.records(), others);

    scene.run("node revive", &agent).exits(0);
    scene.run_with(&agent, "").exits(0);
    assert_eq!(cluster.records(), others);
    let token = scene.fleet.site.read("token");
    assert_no_secret_leaked(&mut scene.fleet, &[token.trim()]);
}

#[test]
fn a_member_that_has_left_is_pruned_and_its_name_stays_text() {
    let (scene, cluster) = scene();
    let (name, others) = ("a/b?\"c\" #%41", cluster.records());
    let mut member = cluster.client(&scene.old, name);
    member.signal(Signal::SIGINT);
    until("the leader has deleted its entry", || cluster.records().len() == others.len() + 1);
    scene.run("teardown", &scene.join(&scene.old, name)).exits(0);
    assert_eq!(cluster.records(), others);
}

#[test]
fn an_entry_with_no_member_goes_whatever_its_name() {
    let (scene, cluster) = scene();
    cluster.register("web-2", "192.0.2.2");
    let (agent, others) = (scene.join(&scene.old, "web-1"), cluster.records());
    scene.set("connection = 'main', name = '{{ vars.x }}'", "2m");
    for name in ["..", "x/../web-2", "web-2?dc=dc1", "web-2\"", "web-2\nweb-3", "web%2D2", "web"] {
        cluster.register(name, "192.0.2.2");
        scene.run_with(&agent, name).exits(0);
        assert_eq!(cluster.records(), others, "{name}");
    }
    scene.run_with(&agent, "").step_fails_naming(&["empty"]);
}

#[test]
fn a_successor_keeps_its_member_and_its_entry() {
    let (scene, cluster) = scene();
    let old = scene.join(&scene.old, "web-1");
    let mut member = cluster.client(&scene.new, "web-1");
    let before = cluster.records();
    scene.run_with(&old, "").exits(0).says("192.0.2.3");

    // Not even one that is down for the moment, and so could be pruned.
    member.kill();
    let new = scene.join(&scene.new, "web-1");
    cluster.wait_until_failed("web-1");
    scene.run("teardown", &old).exits(0).says("192.0.2.3").says(&new.id);
    assert_eq!(cluster.records(), before);
    scene.run("teardown", &new).exits(0);
    assert!(cluster.records().iter().all(|record| !record.contains("web-1")));
}

#[test]
fn a_successor_at_the_same_address_keeps_its_entry() {
    let (scene, cluster) = scene();
    let (old, new) = (scene.join(&scene.old, "web-1"), scene.join(&scene.old, "web-1"));
    cluster.register("web-1", "192.0.2.2");
    let before = cluster.records();
    scene.run("teardown", &old).exits(0).says(&new.id);
    assert_eq!(cluster.records(), before);
}

#[test]
fn a_server_is_not_removed_for_its_name() {
    let (scene, cluster) = scene();
    let wan_name = format!("{SERVER}.dc1");
    cluster.client(&scene.new, &wan_name).kill();
    let before = cluster.records();
    let namesake = scene.join(&scene.old, &SERVER.to_uppercase());
    scene.run("teardown", &namesake).exits(0).says("192.0.2.1");
    scene.run("teardown", &scene.join(&scene.new, &wan_name)).step_fails_naming(&[&wan_name, "WAN"]);
    // A node on the hub reports no address once the hub has only its loopback device.
    scene.hub.sh("ip link delete old; ip link delete new");
    scene.run("teardown", &scene.join(&scene.hub, SERVER)).step_fails_naming(&["consul force-leave -prune"]);
    assert_eq!(cluster.records(), before);
}

#[test]
fn what_is_hidden_forbidden_or_out_of_reach_is_never_taken_for_gone() {
    let (mut scene, cluster) = scene();
    cluster.client(&scene.old, "web-1").kill();
    let (agent, before) = (scene.join(&scene.old, "web-1"), cluster.records());
    let refused = |connection: &str, cause: &str| {
        scene.set(&format!("connection = '{connection}'"), "2m");
        scene.run("rehearse", &agent).step_fails_naming(&[cause]);
        scene.run_with(&agent, "").step_fails_naming(&[cause]);
    };
    let needs_node_write = r#"node = "write""#;
    refused("anonymous", needs_node_write);
    refused("wrong-path", "404");
    scene.set("connection = 'down'", "3s");
    scene.run_with(&agent, "").step_fails_naming(&["timed out", "127.0.0.1:8499", "Connection refused"]);

    let tokens = [
        (cluster.token("other-nodes", r#"operator = "write" node_prefix "db" { policy = "write" }"#), needs_node_write),
        (cluster.token("reader", r#"operator = "write" node_prefix "" { policy = "read" }"#), needs_node_write),
        (cluster.token("no-operator", r#"node_prefix "" { policy = "write" }"#), "operator = \"write\""),
        ("a-token-that-was-revoked".to_owned(), "ACL not found"),
    ];
    for (token, cause) in &tokens {
        scene.fleet.site.write("token", token);
        refused("main", cause);
    }
    assert_eq!(cluster.records(), before);
    assert_no_secret_leaked(&mut scene.fleet, &tokens.each_ref().map(|(token, _)| token.as_str()));
}
