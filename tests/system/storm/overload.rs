//! A fleet that connects at once to a controller that is short of CPU.

use std::sync::PoisonError;
use std::thread::sleep;
use std::time::Duration;

use lastrites_tests::{Fleet, Swarm, step, until};
use nix::sys::signal::Signal;

use super::ONE_AT_A_TIME;

/// Twice as many as may be in their handshake at once.
const NODES: usize = 2048;
const SWARMS: usize = 8;
const RUNNING: Duration = Duration::from_millis(20);
const STOPPED: Duration = Duration::from_millis(80);

#[test]
fn a_controller_with_a_fifth_of_the_cpu_gets_its_whole_fleet_back() {
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let token = fleet.cli.token("--runbook web");
    // Each swarm has one thread. One that had all nodes would be slower than the controller, and be evicted.
    let join = |number| {
        let swarm = Swarm::named(&format!("swarm{number}"), &token, NODES / SWARMS);
        until("all have joined", || swarm.has_linked(1));
        swarm
    };
    let swarms: Vec<_> = (0..SWARMS).map(join).collect();
    fleet.controller.restart();
    // Each wait has its own timeout, so a slow machine passes and only a stall fails.
    for quarter in 1..=4 {
        until("more nodes are back", || {
            fleet.controller.process().signal(Signal::SIGCONT);
            sleep(RUNNING);
            fleet.controller.process().signal(Signal::SIGSTOP);
            sleep(STOPPED);
            swarms.iter().map(|swarm| swarm.linked(2)).sum::<usize>() >= quarter * NODES / 4
        });
    }
}
