//! More nodes than fit a page, a screen or one commit.

use std::collections::BTreeSet;

use lastrites_tests::{Fleet, Swarm, step, until};

use crate::records::column;

const TEAR_DOWN: &str = "teardown --selector role=web --yes";

fn swarm(fleet: &Fleet, size: usize) -> Swarm {
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), size);
    until("all have joined", || swarm.has_linked(1));
    swarm
}

#[test]
fn a_fleet_of_two_pages_is_torn_down_once_though_its_controller_is_killed_halfway() {
    let mut fleet = Fleet::new(&[step("first", "true"), step("second", "true")]);
    let swarm = swarm(&fleet, 510);
    let mut caller = fleet.cli.spawn(TEAR_DOWN);
    until("steps have begun", || !swarm.has_run(0));
    fleet.controller.restart();

    // Only a stall is a failure, however slow the machine and the store.
    (1..=10).for_each(|tenth| until("more steps have begun", || swarm.steps() >= tenth * 102));
    caller.wait().exits(0).says("510 of 510 nodes succeeded");
    assert!(swarm.has_run(2));
    let (nodes, runs) = (fleet.cli.list("node").into(), fleet.cli.json("run list --limit 1000"));
    assert_eq!(column(&nodes, "state"), ["torn-down"; 510]);
    assert_eq!(BTreeSet::from_iter(column(&runs, "node_id")), BTreeSet::from_iter(column(&nodes, "id")));
}

#[test]
fn of_a_crowd_only_output_trouble_and_counts_are_told() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let _swarm = swarm(&fleet, 30);
    fleet.set("fails", "", &[step("drain", "echo still busy; gate hold; exit 1")]);
    fleet.set("tolerant", "", &[step("save", "exit 1").with("on_failure = 'continue'")]);
    let _others = ["fails", "tolerant"].map(|it| fleet.join_with(it, &format!("--runbook {it} --label role=web")));

    let mut caller = fleet.cli.spawn(TEAR_DOWN);
    caller.wait_for("31 of 32 over, 1 running");
    fleet.site.gate("hold").open();
    let told = caller.wait().exits(1).says("| still busy").says("tolerant: step save").says("1 step allowed to fail");
    let told = told.says("fails: step drain").says("31 of 32 nodes succeeded. Failed: fails (exit 1)");
    told.never_says("step stop").never_says("swarm-0:");
}

#[test]
fn a_crowd_that_stalls_says_what_one_of_them_waits_for() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let _swarm = swarm(&fleet, 30);
    fleet.lose(&mut fleet.join_with("away", "--runbook web --label role=web"));
    fleet.cli.spawn(TEAR_DOWN).wait_for("30 of 31 over, 0 running, 1 waiting; away is waiting for");
}
