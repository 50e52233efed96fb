//! A controller outage never causes a live node to be skipped or reported as unreachable.

use lastrites_tests::{Agent, Fleet, Host, Relay, Site, step};
use nix::sys::signal::Signal;

use crate::records::wait_for_waiting_run;

const TEARDOWN_WITHOUT_WAIT: &str = "teardown web-1 --if-unreachable skip --wait 0";

/// The node is connected, but the relay refuses any new connection.
fn fleet_on(host: &Host) -> (Fleet, Relay, Agent) {
    let (fleet, relay) = Fleet::behind_relay_on(host, &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    relay.refuse();
    (fleet, relay, agent)
}

#[track_caller]
fn waits_for_the_node(fleet: &Fleet, relay: &Relay, line: &str) {
    fleet.cli.wait_for_node("web-1", "connected", false);
    let mut caller = fleet.cli.spawn(line);
    wait_for_waiting_run(&fleet.cli, "web-1", "node");
    relay.admit();
    caller.wait().exits(0);
}

#[test]
fn a_node_that_disconnected_from_a_paused_controller_is_waited_for() {
    let (mut fleet, relay, agent) = fleet_on(&Site::with_short_keepalive().host());
    fleet.controller.process().signal(Signal::SIGSTOP);
    agent.wait_disconnected();
    fleet.controller.process().signal(Signal::SIGCONT);
    waits_for_the_node(&fleet, &relay, TEARDOWN_WITHOUT_WAIT);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_second_restart_starts_a_new_reconnect_period() {
    let (mut fleet, relay, agent) = fleet_on(&Site::with_short_keepalive().host());
    fleet.controller.restart();
    // This run ends when the first restart's reconnect period has passed.
    fleet.cli.ok("run start web-1 --runbook web --if-unreachable skip --wait 0");
    fleet.controller.restart();
    waits_for_the_node(&fleet, &relay, TEARDOWN_WITHOUT_WAIT);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn an_evicted_handshake_starts_a_new_reconnect_period() {
    // With this limit, 128 handshakes may be in progress.
    let (fleet, relay, agent) = fleet_on(&Site::with_short_keepalive().host().with_open_files(512));
    relay.cut();
    fleet.cli.wait_for_node("web-1", "connected", false);
    // This run ends when the first reconnect period has passed.
    fleet.cli.ok("run start web-1 --runbook web --if-unreachable skip --wait 0");
    let stalled = fleet.controller.stall_handshakes(129);
    // The last is greeted when it has taken the place of another.
    stalled.iter().for_each(|stream| assert_eq!(stream.peek(&mut [0]).unwrap(), 1));
    waits_for_the_node(&fleet, &relay, TEARDOWN_WITHOUT_WAIT);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_rehearsal_just_after_a_restart_waits_for_the_node() {
    let (mut fleet, relay, _agent) = fleet_on(&Site::new().host());
    fleet.controller.restart();
    waits_for_the_node(&fleet, &relay, "rehearse web-1");
}

#[test]
fn a_node_that_was_disconnected_by_a_store_error_is_waited_for() {
    let (fleet, relay, agent) = fleet_on(&Site::new().host());
    let store = fleet.controller.store();
    store.execute("ALTER TABLE step_bodies RENAME TO renamed");
    fleet.cli.ok("node set web-1 --var anything=1");
    agent.wait_disconnected();
    store.execute("ALTER TABLE renamed RENAME TO step_bodies");
    waits_for_the_node(&fleet, &relay, TEARDOWN_WITHOUT_WAIT);
    assert_eq!(agent.ran(), ["stop"]);
}
