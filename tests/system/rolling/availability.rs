//! Hosts that are unavailable before or during a roll.

use lastrites_tests::{Program, Workspace, text, vm};

use super::cluster::{Cluster, GUARDS, counted, in_turn, states, steps};

const IMPATIENT: &str = "max_unavailable = 1\nready_timeout = '3s'";

#[test]
fn offline_and_unready_hosts_go_first_and_the_gate_shows_what_is_wrong() {
    let cluster = Cluster::new(Program::Terraform, "max_unavailable = 1", &format!("{}{GUARDS}", counted(4)));
    let offline = cluster.workspace.host("web-3");
    offline.kill_agent(&cluster.fleet.cli);
    cluster.set_behaviour("web-2", "broken");
    let report = cluster.roll("--if-unreachable skip --wait 0s").exits(0).json();

    let expected = [in_turn(&["web-2"]), in_turn(&["web-3"])[1..].to_vec(), in_turn(&["web-0", "web-1"])];
    assert_eq!(cluster.events(), expected.concat());
    let finding = &report["findings"][0];
    assert_eq!((text(&finding["kind"]), text(&finding["node_id"])), ("offline".to_owned(), offline.id));
}

#[test]
fn an_unavailable_host_that_stays_leaves_no_room() {
    let cluster = Cluster::new(Program::Terraform, IMPATIENT, &format!("{}{GUARDS}", counted(2)));
    let mut other = cluster.fleet.join("in-another-state");
    cluster.fleet.kill_agent(&mut other);
    let roll = cluster.roll("").exits(1).fails_with("not-ready").mentions(&other.id);
    assert!(cluster.events().is_empty());
    assert_eq!(states(&roll), ["pending"; 2]);

    cluster.fleet.cli.ok(&format!("node forget {}", other.id));
    cluster.fleet.set("web", "max_unavailable = 1", &steps());
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-0", "web-1"]));
}

#[test]
fn a_host_that_fails_during_the_roll_stops_it_before_the_next_batch() {
    let cluster = Cluster::of_three();
    cluster.set_image("v2", "held");
    let (mut roll, ready) = (cluster.spawn_roll(""), cluster.fleet.site.gate("ready"));
    ready.wait();
    cluster.set_behaviour("web-2", "broken");
    cluster.set_image("v2", "slow");
    ready.open();
    roll.wait_for("max_unavailable");
    assert_eq!(cluster.events(), in_turn(&["web-0"]));

    cluster.set_behaviour("web-2", "old");
    roll.wait().exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-0", "web-1", "web-2"]));
}

#[test]
fn a_successor_that_is_never_ready_stops_the_roll_and_a_corrected_image_replaces_it_first() {
    let cluster =
        Cluster::new(Program::Terraform, "max_unavailable = 2\nready_timeout = '3s'", &counted(4).to_string());
    cluster.set_image("v2", "broken");
    assert_eq!(states(&cluster.roll("").exits(1).fails_with("not-ready")), ["applied", "pending"]);
    // One unready successor would leave room under the limit.
    cluster.set_behaviour("web-1", "old");
    cluster.roll("").exits(1).fails_with("not-ready");
    assert_eq!(cluster.events().len(), 4);
    cluster.fleet.cli.ok("status").says("terraform_data.web[0]");

    cluster.fleet.set("web", "max_unavailable = 1", &steps());
    cluster.set_image("v3", "slow");
    cluster.fleet.site.write("events", "");
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-0", "web-1", "web-2", "web-3"]));
    cluster.assert_settled();
}

#[test]
fn two_states_cannot_roll_one_runbook_at_once() {
    let cluster = Cluster::new(Program::Terraform, IMPATIENT, &counted(2).to_string());
    let other = Workspace::new(&cluster.fleet, Program::Terraform);
    other.apply(vm("other").to_string());
    cluster.fleet.site.write(format!("hosts/{}", other.host("other").instance_id), "old");
    cluster.set_image("v2", "broken");
    cluster.roll("").exits(1);

    let replace = "apply --yes --json -- -replace=terraform_data.other";
    other.gate(replace).exits(5).fails_with("conflict");
    let lineage = text(&cluster.fleet.cli.list("roll")[0]["lineage"]);
    cluster.fleet.cli.ok(&format!("roll forget {lineage}"));
    // The unready successor still counts.
    other.gate(replace).exits(1).fails_with("not-ready");
    assert_eq!(cluster.events(), ["stop web-0", "boot web-0"]);
}

#[test]
fn a_member_that_is_missing_comes_back_first_and_one_that_is_torn_down_leaves_no_room() {
    let cluster = Cluster::new(Program::Terraform, IMPATIENT, &format!("{}{GUARDS}", counted(3)));
    cluster.fleet.cli.ok("teardown web-2");
    cluster.set_image("v1", "slow");
    cluster.roll("-- -replace=terraform_data.web[0]").exits(1).fails_with("not-ready");
    assert!(cluster.fleet.cli.list("roll").is_empty());

    cluster.workspace.ok("destroy -auto-approve -target=terraform_data.web[2] -target=lastrites_guard.web[2]");
    cluster.fleet.set("web", "max_unavailable = 1", &steps());
    cluster.set_image("v2", "slow");
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), in_turn(&["web-2", "web-0", "web-1"]));
    cluster.assert_settled();
}

#[test]
fn an_unavailable_host_that_the_plan_scales_away_goes_first() {
    let cluster = Cluster::of_three();
    cluster.set_behaviour("web-2", "broken");
    cluster.workspace.configure(format!("{}{GUARDS}", counted(2)));
    cluster.roll("").exits(0);
    assert_eq!(cluster.events(), [vec!["stop web-2".to_owned()], in_turn(&["web-0", "web-1"])].concat());
    cluster.assert_settled();
}

#[test]
fn a_member_that_is_torn_down_during_the_roll_leaves_no_room() {
    let cluster = Cluster::of_three();
    cluster.set_image("v1", "held");
    let mut roll = cluster.spawn_roll("-- -replace=terraform_data.web[0] -replace=terraform_data.web[1]");
    let ready = cluster.fleet.site.gate("ready");
    ready.wait();
    cluster.fleet.cli.ok("teardown web-2");
    ready.open();
    roll.wait_for("max_unavailable");
    assert_eq!(cluster.events(), ["stop web-0", "boot web-0", "stop web-2", "ready web-0"]);
    cluster.fleet.cli.ok(&format!("node revive {}", cluster.workspace.host("web-2").id));
    roll.wait().exits(0);
}
