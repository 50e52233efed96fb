//! Follows the manual's procedure for an existing bare-metal fleet.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Agent, Controller, Finished, Fleet, Program, Site, Workspace, step};
use serde_json::{Map, json};

use super::apply_guards;
use crate::machine::Machine;
use crate::testbed::PORT;

const GUIDE: &str = include_str!("../../../docs/how-to/existing-fleet.md");
const RECONCILE: &str = "terraform reconcile old.tfstate --selector cluster=mercury";
const SECRET: &str = "a-kubelet-s-private-key";

fn mac(number: u8) -> String {
    format!("52:54:00:a1:9c:{number:02x}")
}

/// A state in the format of Terraform 0.10.
fn old_state() -> String {
    let mut resources = Map::new();
    for number in 1..=3 {
        let name = format!("mercury-worker-{number}");
        let attributes = json!({
            "id": name, "name": name, "profile": "worker", "selector.%": "2", "selector.mac": mac(number).to_uppercase(),
            "selector.os": "installed", "metadata.%": "2", "metadata.domain_name": format!("worker-{number}.example.com"),
            "metadata.kubelet_key": SECRET,
        });
        let group = json!({ "type": "matchbox_group", "primary": { "id": name, "attributes": attributes, "tainted": false }, "deposed": [] });
        resources.insert(format!("matchbox_group.worker.{}", number - 1), group);
    }
    let key = json!({ "id": "1", "attributes": { "id": "1", "private_key_pem": SECRET } });
    resources.insert("tls_private_key.kubelet".to_owned(), json!({ "type": "tls_private_key", "primary": key }));
    json!({ "version": 3, "terraform_version": "0.10.8", "serial": 7, "modules": [{ "path": ["root"], "resources": resources }] }).to_string()
}

/// A `terraform_data` in place of the Matchbox group of each worker. Changing `profile` replaces them.
fn groups(workers: &[u8], profile: &str) -> String {
    let group = |number: &u8| {
        let body = format!("input = {{ mac = \"{}\" }}\ntriggers_replace = \"{profile}\"", mac(*number));
        format!("resource \"terraform_data\" \"worker-{number}\" {{\n{body}\n}}\n")
    };
    workers.iter().map(group).collect()
}

/// Runs the gate with a Terraform wrapper whose plans show each `terraform_data` as a `matchbox_group`.
fn gate(workspace: &Workspace, line: &str) -> Finished {
    let as_groups = r#"
import json, sys
def recast(item):
    if isinstance(item, dict) and item.get("type") == "terraform_data" and "expressions" not in item:
        for values in (item.get("values"), item.get("change", {}).get("before"), item.get("change", {}).get("after")):
            if values:
                values.update(id="mercury-" + item["name"], selector=values["input"])
        item.update(type="matchbox_group", address="matchbox_group." + item["name"])
    return item
json.dump(json.load(sys.stdin, object_hook=recast), sys.stdout)
"#;
    workspace.write("as_groups.py", as_groups);
    let terraform = Program::Terraform.path();
    let wrapper = format!(
        "#!/bin/sh\n[ \"$1\" = show ] || exec {terraform:?} \"$@\"\n{terraform:?} \"$@\" | python3 as_groups.py\n"
    );
    fs::set_permissions(workspace.write("wrapper", wrapper), fs::Permissions::from_mode(0o700)).expect("it is ours");
    workspace.cli.run(&format!("terraform {line} --binary ./wrapper"))
}

/// Of the refusals that suggest `--match`, only the one for a re-created group also suggests a `moved` block.
#[track_caller]
fn assert_refuses_to_recreate(finished: &Finished, address: &str, agent: &Agent) {
    let (report, terms) = (finished.json(), ["--match", &format!("{address}={}", agent.id), "`moved`"]);
    let mut refusals = report["refusals"].as_array().expect("it is a list").iter().map(ToString::to_string);
    assert!(refusals.any(|refusal| terms.iter().all(|term| refusal.contains(term))), "{report:#}");
}

#[test]
fn an_old_bare_metal_cluster_is_reconciled_guarded_grown_and_shrunk() {
    let site = Site::new();
    let hub = Machine::new(&site, "hub", 100);
    let mut controller = Controller::new(&hub.host);
    controller.listen = (hub.address, PORT).into();
    let fleet = Fleet::start(controller, &[step("stop", "")]);
    site.write("old.tfstate", old_state());
    let hosts = fleet.cli.ok(&format!("{RECONCILE} --emit hosts")).stdout;
    assert_eq!(hosts.lines().collect::<Vec<_>>()[2], "worker-3.example.com  # matchbox_group.worker[2]");

    let join = |name: &'static str, number, cluster: &str| {
        let machine = Machine::new(&site, name, number);
        hub.wire_to(&machine);
        machine.sh(&format!("ip link set hub address {}", mac(number)));
        let mut agent =
            Agent::new(&machine.host, name, &fleet.cli.token(&format!("--runbook web --label cluster={cluster}")));
        fleet.connect(&mut agent);
        (agent, machine)
    };
    let ((kept, _a), (renamed, _b)) = (join("worker-1", 1, "mercury"), join("db-7", 2, "mercury"));
    let ((new, _c), (foreign, _d)) = (join("worker-4", 4, "mercury"), join("worker-3", 9, "venus"));

    let report = fleet.cli.run(&format!("{RECONCILE} --check")).exits(1).never_says(SECRET).never_says(&foreign.id);
    let shown = report.stdout.replace(&kept.id, "node-0000000000000001").replace(&renamed.id, "node-0000000000000002");
    let (hosts, unmatched) = shown.split_once("\n\n").expect("there are two tables");
    assert!(GUIDE.contains(hosts), "the guide does not show\n{hosts}");
    assert!(unmatched.contains(&new.id));
    let report = fleet.cli.json(RECONCILE);
    let summary = |at: usize| json!(["node", "matched_by", "guarded"].map(|key| &report["hosts"][at][key]));
    assert_eq!(
        [0, 1, 2].map(summary),
        [json!([kept.id, "mac", false]), json!([renamed.id, "mac", false]), json!([null, null, false])]
    );
    assert_eq!(report["nodes_not_in_state"][0]["id"], new.id);
    assert_eq!(fleet.cli.ok(&format!("{RECONCILE} --emit hosts")).stdout.lines().count(), 1);
    assert!(!fleet.cli.ok(&format!("{RECONCILE} --emit imports")).stdout.contains("import {"));

    // A new state, in which the groups of the running workers do not exist yet.
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.configure(groups(&[1, 2], "old"));
    workspace.ok("plan -out=plan");
    assert_refuses_to_recreate(&gate(&workspace, "check plan --json").exits(1), "matchbox_group.worker-2", &renamed);
    gate(&workspace, "apply --yes").exits(2).says("--match");
    assert!(workspace.read("terraform.tfstate").is_empty());
    gate(&workspace, "apply --yes --match matchbox_group.worker-1=none --match matchbox_group.worker-2=none").exits(0);
    workspace.write("old.tfstate", old_state());
    apply_guards(&workspace, RECONCILE, 2);

    workspace.configure(groups(&[1, 2], "changed"));
    assert_refuses_to_recreate(&gate(&workspace, "apply --yes --json").exits(2), "matchbox_group.worker-1", &kept);
    workspace.configure(groups(&[1, 2, 5], "old"));
    gate(&workspace, "apply --yes").exits(0).says("1 added, 0 changed, 0 destroyed");
    assert!(fleet.cli.list("run").is_empty());

    let guards = workspace.read("guards.tf");
    let others: Vec<_> = guards.split("\n\n").filter(|block| !block.contains(&renamed.id)).collect();
    workspace.write("guards.tf", others.join("\n\n"));
    workspace.configure(groups(&[1, 5], "old"));
    gate(&workspace, "apply --yes").exits(0).says("0 added, 0 changed, 2 destroyed");
    assert_eq!([&kept, &renamed, &new, &foreign].map(|agent| agent.ran().len()), [0, 1, 0, 0]);
}
