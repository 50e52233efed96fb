//! Adoption of new hosts, and of hosts that are already nodes.

use std::fs;

use lastrites_tests::{agent_binary, step, text};
use serde_json::json;

use super::{fleet, host_file};
use crate::records::{changes_nothing, column};

#[test]
fn each_host_joins_in_one_session_with_a_token_of_its_own() {
    let fleet = fleet();
    let hosts = ["web", "user", "noisy"];
    let done = fleet.cli.ok("adopt web user noisy --runbook web --label role=db --json").never_says("lrt1_");
    assert_eq!(column(&done.json(), "result"), ["adopted"; 3]);
    for (index, host) in hosts.into_iter().enumerate() {
        let node = fleet.cli.node(host);
        assert_eq!(done.json()[index]["node"], node);
        assert_eq!(json!([node["connected"], node["labels"]]), json!([true, { "role": "db" }]));
        assert_eq!(host_file(&fleet, host, "calls").lines().count(), 1);
        assert!(["calls", "environment", "script"].iter().all(|file| !host_file(&fleet, host, file).contains("lrt1_")));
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
    assert_eq!(host_file(&fleet, "web", "commands").matches("receive").count(), 1);

    fleet.site.write("hosts/web/agent", "an older one");
    let again = &fleet.cli.json("adopt web --runbook db --label a=1 --label b=2")[0];
    assert_eq!(again["result"], "upgraded");
    assert!(text(&again["warnings"][0]).contains(&format!("lastrites node set {id} --runbook db --label ")));
    let nodes = fleet.cli.list("node");
    assert_eq!(json!([nodes.len(), nodes[0]["id"], nodes[0]["runbook"]]), json!([1, id, "web"]));
    assert_eq!(json!([nodes[0]["labels"], nodes[0]["connected"]]), json!([{ "a": "1" }, true]));
    assert_eq!(fleet.cli.list("token").len(), 1);

    changes_nothing(&fleet.cli, || {
        fleet.cli.fails("adopt web --instance-id i-2", 2, "invalid").mentions("--instance-id").mentions("i-web");
    });
}

#[test]
fn two_arguments_for_the_same_host_cause_a_warning() {
    let fleet = fleet();
    fleet.cli.ok("adopt web --runbook web").never_says("warning:");
    std::os::unix::fs::symlink("web", fleet.site.path("hosts/alias")).unwrap();
    let id = text(&fleet.cli.node("web")["id"]);
    fleet.cli.ok("adopt web alias --dry-run").mentions_on_one_line(&["warning:", "web", "alias", &id]);
}

#[test]
fn a_packaged_agent_is_sent_no_binary_and_needs_none_on_the_controller() {
    let fleet = fleet();
    fs::remove_file(fleet.site.path("agents/lastrites-agent")).unwrap();
    assert_eq!(fleet.cli.json("adopt packaged --runbook web")[0]["result"], "adopted");
    assert_eq!(fleet.cli.json("adopt packaged")[0]["result"], "packaged");
    assert!(!host_file(&fleet, "packaged", "commands").contains("receive"));
    fleet.cli.fails("adopt web --runbook web", 2, "not-found").mentions("--agent-dir");
}

#[test]
fn a_dry_run_sends_no_command_and_creates_no_token() {
    let fleet = fleet();
    changes_nothing(&fleet.cli, || {
        let hosts = fleet.cli.fails("adopt web riscv --runbook web --dry-run", 2, "not-found").mentions("riscv64");
        assert_eq!(column(&hosts.json(), "result"), ["adopted", "failed"]);
    });
    assert!(!host_file(&fleet, "web", "script").is_empty() && host_file(&fleet, "web", "commands").is_empty());
}

#[test]
fn a_host_with_another_nodes_instance_id_fails_as_a_conflict() {
    let fleet = fleet();
    fleet.cli.ok("adopt web.old --runbook web");
    for _ in 0..2 {
        let host = &fleet.cli.fails("adopt web.new --runbook web", 5, "conflict").json()[0];
        assert_eq!(json!([host["result"], host["node"]["state"]]), json!(["failed", "conflict"]));
    }
}

#[test]
fn the_agent_of_another_controller_or_of_a_forgotten_node_is_left_alone() {
    let (ours, theirs) = (fleet(), fleet());
    theirs.cli.ok("adopt web --runbook web");
    let commands = host_file(&theirs, "web", "commands");
    let other_controller = theirs.cli.env("LASTRITES_CONFIG", ours.controller.admin_file());
    let id = text(&theirs.cli.node("web")["id"]);
    changes_nothing(&ours.cli, || {
        other_controller.fails("adopt web --runbook web", 3, "unknown-node").mentions(&id).never_says("forgotten");
    });

    theirs.cli.ok("node forget web");
    theirs
        .cli
        .fails("adopt web --runbook web", 3, "unknown-node")
        .mentions_all(&["forgotten", "lastrites-agent uninstall"]);
    assert_eq!(host_file(&theirs, "web", "commands"), commands);
}
