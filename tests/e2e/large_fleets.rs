//! More nodes than fit in one page, on one screen or in one commit.

use std::collections::BTreeSet;

use lastrites_tests::{Controller, Fleet, Site, Swarm, step, until};

use crate::records::column;

const TEAR_DOWN: &str = "teardown --selector role=web --yes";

fn swarm(fleet: &Fleet, size: usize) -> Swarm {
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), size);
    until("all have joined", || swarm.has_linked(1));
    swarm
}

#[test]
fn a_fleet_of_two_pages_is_torn_down_once_even_if_the_controller_is_killed_halfway() {
    let mut fleet = Fleet::new(&[step("first", "true"), step("second", "true")]);
    let swarm = swarm(&fleet, 510);
    let mut caller = fleet.cli.spawn(TEAR_DOWN);
    until("steps have started", || !swarm.has_run(0));
    fleet.controller.restart();

    // Each wait has its own timeout, so a slow machine or store passes and only a stall fails.
    (1..=10).for_each(|tenth| until("more steps have started", || swarm.steps() >= tenth * 102));
    caller.wait().exits(0).mentions("510 of 510");
    assert!(swarm.has_run(2));
    let (nodes, runs) = (fleet.cli.list("node").into(), fleet.cli.json("run list --limit 1000"));
    assert_eq!(column(&nodes, "state"), ["torn-down"; 510]);
    assert_eq!(BTreeSet::from_iter(column(&runs, "node_id")), BTreeSet::from_iter(column(&nodes, "id")));
}

#[test]
fn a_large_batch_prints_only_output_errors_and_counts() {
    let fleet = Fleet::new(&[step("uneventful", "true")]);
    let _swarm = swarm(&fleet, 30);
    fleet.set("fails", "", &[step("drain", "echo still busy; gate hold; exit 1")]);
    fleet.set("tolerant", "", &[step("save", "exit 1").with("on_failure = 'continue'")]);
    let _others = ["fails", "tolerant"].map(|it| fleet.join_with(it, &format!("--runbook {it} --label role=web")));

    let mut caller = fleet.cli.spawn(TEAR_DOWN);
    caller.wait_for("31 of 32");
    fleet.site.gate("hold").open();
    let printed = caller.wait().exits(1).says("| still busy").never_says("uneventful").never_says("swarm-0:");
    let stderr = printed.mentions_on_one_line(&["tolerant:", "save"]).mentions_on_one_line(&["fails:", "drain"]).stderr;
    // One line for the tolerated step, and one for the success that includes it.
    assert_eq!(stderr.matches("tolerant:").count(), 2);
    let summary = stderr.lines().last().unwrap();
    assert!(summary.contains("31 of 32") && summary.contains("fails"), "{summary}");
}

#[test]
fn a_large_batch_that_stalls_names_a_node_that_is_waiting() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let _swarm = swarm(&fleet, 30);
    fleet.kill_agent(&mut fleet.join_with("db-1", "--runbook web --label role=web"));
    let caller = fleet.cli.spawn(TEAR_DOWN);
    let names_the_node = |line: &str| line.contains("30 of 31") && line.contains("db-1");
    until("the progress line names the offline node", || caller.stderr().lines().any(names_the_node));
}

#[test]
fn a_node_that_a_run_waits_for_passes_the_queue_of_handshakes() {
    // With this limit, 128 handshakes are admitted at a time, and each that stalls keeps its place for 5 s.
    let host = Site::new().host().with_open_files(512);
    let fleet = Fleet::start(Controller::new(&host), &[step("stop", "true")]);
    let mut awaited = fleet.join("awaited");
    fleet.kill_agent(&mut awaited);
    fleet.cli.ok("teardown awaited --detach");
    let stalled = fleet.controller.stall_handshakes(3 * 128 - 20);
    awaited.start();
    fleet.cli.wait_for_node(&awaited.id, "connected", true);
    // The last one was ahead of the node, and has still not been greeted.
    let last = stalled.last().unwrap();
    last.set_nonblocking(true).unwrap();
    assert!(last.peek(&mut [0]).is_err());
}

#[test]
fn a_label_that_is_too_long_for_an_index_still_selects_only_its_own_nodes() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let start = hex::encode(lastrites_protocol::random_bytes::<4000>());
    let _agents = ["a", "b"].map(|name| fleet.join_with(name, &format!("--runbook web --label long={start}{name}")));
    assert_eq!(column(&fleet.cli.json(&format!("node list --selector long={start}b")), "name"), ["b"]);
}
