//! A fleet that connects at once when the controller is short of CPU, or the network of bandwidth.

use std::sync::PoisonError;
use std::thread::sleep;
use std::time::Duration;

use lastrites_tests::{Fleet, Site, Swarm, step, until};
use nix::sys::signal::Signal;

use super::ONE_AT_A_TIME;

/// Twice as many as may be in their handshake at once.
const NODES: usize = 2048;
const RUNNING: Duration = Duration::from_millis(20);
const STOPPED: Duration = Duration::from_millis(80);

#[test]
fn a_controller_with_a_fifth_of_the_cpu_gets_its_whole_fleet_back() {
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    // The swarm has one thread, so it is a bottleneck too.
    let swarm = Swarm::start(&fleet.cli.token("--runbook web"), NODES);
    (1..=4).for_each(|quarter| until("more nodes have joined", || swarm.linked(1) >= quarter * NODES / 4));
    fleet.controller.restart();
    // Each wait has its own timeout, so a slow machine passes and only a stall fails.
    for quarter in 1..=4 {
        until("more nodes are back", || {
            fleet.controller.process().signal(Signal::SIGCONT);
            sleep(RUNNING);
            fleet.controller.process().signal(Signal::SIGSTOP);
            sleep(STOPPED);
            swarm.linked(2) >= quarter * NODES / 4
        });
    }
}

#[test]
fn a_fleet_behind_a_slow_link_comes_back() {
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // All fit in the largest window, so none is evicted. Together they would need a minute, and agents wait for half.
    let (fleet, relay) = Fleet::behind_relay_on(&Site::new().host().with_open_files(4096), &[step("stop", "true")]);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web"), 800);
    until("all have joined", || swarm.has_linked(1));
    relay.throttle(80_000);
    relay.cut();
    (1..=4).for_each(|quarter| until("more nodes are back", || swarm.linked(2) >= quarter * 200));
}
