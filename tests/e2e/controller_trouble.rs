//! A live node is never skipped, or called unreachable, for what has happened to its controller.

use lastrites_tests::{Agent, Fleet, Relay, Site, step};
use nix::sys::signal::Signal;

const IN_HASTE: &str = "teardown web-1 --if-unreachable skip --wait 0";

/// Its node's link stands, and no new one can be made yet.
fn fleet_on(site: &Site) -> (Fleet, Relay, Agent) {
    let (fleet, relay) = Fleet::behind_relay_on(site, &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    relay.refuse();
    (fleet, relay, agent)
}

#[track_caller]
fn waits_for_the_node(fleet: &Fleet, relay: &Relay, line: &str) {
    fleet.cli.wait_for_node("web-1", "connected", false);
    let mut caller = fleet.cli.spawn(line);
    caller.wait_for("waiting for the node");
    relay.admit();
    caller.wait().exits(0);
}

#[test]
fn a_node_that_gave_up_on_a_paused_controller_is_waited_for() {
    let (mut fleet, relay, mut agent) = fleet_on(&Site::with_short_keepalive());
    fleet.controller.process().signal(Signal::SIGSTOP);
    agent.process().wait_for("lost the link");
    fleet.controller.process().signal(Signal::SIGCONT);
    waits_for_the_node(&fleet, &relay, IN_HASTE);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_second_restart_renews_the_time_to_dial_again() {
    let (mut fleet, relay, agent) = fleet_on(&Site::with_short_keepalive());
    fleet.controller.restart();
    // It ends when the first restart's time is up.
    fleet.cli.ok("run start web-1 --runbook web --if-unreachable skip --wait 0");
    fleet.controller.restart();
    waits_for_the_node(&fleet, &relay, IN_HASTE);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_rehearsal_just_after_a_restart_waits_for_the_node() {
    let (mut fleet, relay, _agent) = fleet_on(&Site::new());
    fleet.controller.restart();
    waits_for_the_node(&fleet, &relay, "rehearse web-1");
}

#[test]
fn a_node_that_was_turned_away_by_a_failing_store_is_waited_for() {
    let (fleet, relay, mut agent) = fleet_on(&Site::new());
    let store = fleet.controller.store();
    store.execute("ALTER TABLE step_bodies RENAME TO away");
    fleet.cli.ok("node set web-1 --var anything=1");
    agent.process().wait_for("lost the link");
    store.execute("ALTER TABLE away RENAME TO step_bodies");
    waits_for_the_node(&fleet, &relay, IN_HASTE);
    assert_eq!(agent.ran(), ["stop"]);
}
