//! Hosts that become nodes, and hosts that are nodes already.

use std::fs;

use lastrites_tests::{agent_binary, step, text};
use serde_json::json;

use super::{fleet, kept};
use crate::records::{changes_nothing, column};

#[test]
fn each_host_joins_in_one_session_with_a_token_of_its_own() {
    let fleet = fleet();
    let hosts = ["web", "user", "noisy"];
    let done = fleet.cli.ok("adopt web user noisy --runbook web --label role=db --json").never_says("lrt1_");
    assert_eq!(column(&done.json(), "result"), ["adopted"; 3]);
    for (at, host) in hosts.into_iter().enumerate() {
        let node = fleet.cli.node(host);
        assert_eq!(done.json()[at]["node"], node);
        assert_eq!(json!([node["connected"], node["labels"]]), json!([true, { "role": "db" }]));
        assert_eq!(kept(&fleet, host, "calls").lines().count(), 1);
        assert!(["calls", "environment", "script"].iter().all(|file| !kept(&fleet, host, file).contains("lrt1_")));
    }
    assert!(fs::read(fleet.site.path("hosts/web/agent")).unwrap() == fs::read(agent_binary()).unwrap());
    let tokens = json!(fleet.cli.list("token"));
    assert_eq!(column(&tokens, "state"), ["used-up"; 3]);
    assert!(tokens[0]["expires_at"].is_string());
}

#[test]
fn a_node_is_upgraded_with_no_token_and_keeps_its_identity_runbook_and_labels() {
    let fleet = fleet();
    fleet.set("db", "", &[step("stop", "true")]);
    let id = text(&fleet.cli.json("adopt web --runbook web --label a=1")[0]["node"]["id"]);
    assert_eq!(fleet.cli.json("adopt web")[0]["result"], "unchanged");
    assert_eq!(kept(&fleet, "web", "orders").matches("receive").count(), 1);

    fleet.site.write("hosts/web/agent", "an older one");
    let again = fleet.cli.ok("adopt web --runbook db --label a=1 --label b=2").says("upgraded");
    again.says(&format!("`lastrites node set {id} --runbook db --label "));
    let nodes = fleet.cli.list("node");
    assert_eq!(json!([nodes.len(), nodes[0]["id"], nodes[0]["runbook"]]), json!([1, id, "web"]));
    assert_eq!(json!([nodes[0]["labels"], nodes[0]["connected"]]), json!([{ "a": "1" }, true]));
    assert_eq!(fleet.cli.list("token").len(), 1);

    changes_nothing(&fleet.cli, || _ = fleet.cli.run("adopt web --instance-id i-2").exits(2).says("fixed at joining"));
}

#[test]
fn two_words_for_one_machine_get_a_warning() {
    let fleet = fleet();
    fleet.cli.ok("adopt web --runbook web").never_says("one machine");
    std::os::unix::fs::symlink("web", fleet.site.path("hosts/alias")).unwrap();
    fleet.cli.ok("adopt web alias --dry-run").says("web and alias led to one machine");
}

#[test]
fn a_packaged_agent_is_sent_no_binary_and_needs_none_on_the_controller() {
    let fleet = fleet();
    fs::remove_file(fleet.site.path("agents/lastrites-agent")).unwrap();
    assert_eq!(fleet.cli.json("adopt packaged --runbook web")[0]["result"], "adopted");
    assert_eq!(fleet.cli.json("adopt packaged")[0]["result"], "packaged");
    assert!(!kept(&fleet, "packaged", "orders").contains("receive"));
    fleet.cli.run("adopt web --runbook web").exits(2).says("nor for any other architecture");
}

#[test]
fn a_dry_run_gives_no_order_and_makes_no_token() {
    let fleet = fleet();
    changes_nothing(&fleet.cli, || {
        fleet.cli.run("adopt web riscv --runbook web --dry-run").exits(2).says("would adopt").says("riscv64");
    });
    assert!(!kept(&fleet, "web", "script").is_empty() && kept(&fleet, "web", "orders").is_empty());
}

#[test]
fn a_host_with_another_nodes_instance_id_fails_as_a_conflict() {
    let fleet = fleet();
    fleet.cli.ok("adopt web.old --runbook web");
    for _ in 0..2 {
        let host = &fleet.cli.run("adopt web.new --runbook web --json").exits(5).says("is in conflict").json()[0];
        assert_eq!(json!([host["result"], host["node"]["state"]]), json!(["failed", "conflict"]));
    }
}

#[test]
fn the_agent_of_another_controller_or_of_a_forgotten_node_is_left_alone() {
    let (ours, theirs) = (fleet(), fleet());
    theirs.cli.ok("adopt web --runbook web");
    let orders = kept(&theirs, "web", "orders");
    let confused = theirs.cli.env("LASTRITES_CONFIG", ours.controller.admin_file());
    changes_nothing(&ours.cli, || _ = confused.run("adopt web --runbook web").exits(3).says("of another controller"));

    theirs.cli.ok("node forget web");
    theirs.cli.run("adopt web --runbook web").exits(3).says("was forgotten").says("lastrites-agent uninstall");
    assert_eq!(kept(&theirs, "web", "orders"), orders);
}
