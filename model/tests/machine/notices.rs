//! Teardowns that a notice requests.

use std::time::Duration;

use lastrites_model::api::{NodeState, RunOptions, RunState};
use lastrites_model::machine::{Event, RemovalKind};
use lastrites_protocol::Outcome;

use crate::simulation::{Simulation, outline};

fn simulation(settings: &str) -> Simulation {
    let steps = "[[step]]\nname = 'stop'\nrun = 'true'\n[[step]]\nname = 'deregister'\non = 'controller'\nrun = 'true'";
    Simulation::new(outline(&format!("{settings}\n{steps}")))
}

#[test]
fn a_node_that_has_run_only_its_own_steps_frees_its_slot() {
    let mut sim = simulation("max_parallel = 1\non_notice = 'node-steps'");
    sim.notice(0, RemovalKind::ReportedByNode, None);
    sim.run_until_idle();
    assert_eq!((sim.checker.runs_of("stop"), sim.checker.runs_of("deregister")), (1, 0));
    sim.teardown(1, RunOptions::default(), false).unwrap();
    sim.run_until_idle();
    assert_eq!(sim.teardown_view(1).state, RunState::Succeeded);
}

#[test]
fn an_old_notice_that_was_cancelled_neither_blocks_nor_hurries_a_later_one() {
    let mut sim = simulation("max_parallel = 1");
    sim.disconnect(0);
    sim.notice(0, RemovalKind::Confirmed, Some(60));
    sim.apply(0, Event::Cancel(sim.teardown_view(0).id)).unwrap();
    sim.wait(Duration::from_secs(3600));
    sim.connect(0);
    sim.teardown(1, RunOptions::default(), false).unwrap();
    sim.settle();
    sim.notice(0, RemovalKind::Confirmed, None);
    sim.settle();
    assert_eq!(sim.checker.runs_of("stop"), 1);
    sim.run_until_idle();
    assert_eq!(sim.teardown_view(0).state, RunState::Succeeded);
}

#[test]
fn a_host_that_is_said_to_be_gone_just_after_an_outage_gets_time_to_prove_otherwise() {
    let mut sim = simulation("");
    sim.crash_controller();
    (0..2).for_each(|n| sim.notice(n, RemovalKind::Gone, None));
    sim.settle();
    sim.connect(0);
    sim.run_until_idle();
    assert_eq!([0, 1].map(|n| sim.nodes[n].runtime.state()), [NodeState::InService, NodeState::TornDown]);
    assert_eq!((sim.checker.runs_of("stop"), sim.checker.runs_of("deregister")), (0, 1));
}

#[test]
fn a_dead_host_whose_step_had_failed_frees_its_slot_and_gets_its_controller_steps() {
    let mut sim = simulation("max_parallel = 1");
    sim.notice(0, RemovalKind::Confirmed, Some(86_400));
    sim.settle();
    sim.end_steps(0, &Outcome::Exited(1));
    sim.notice(1, RemovalKind::Confirmed, Some(86_400));
    sim.settle();
    sim.disconnect(0);
    sim.notice(0, RemovalKind::Gone, None);
    sim.run_until_idle();
    assert_eq!([0, 1].map(|n| sim.teardown_view(n).state), [RunState::Missed, RunState::Succeeded]);
    assert_eq!(sim.checker.runs_of("deregister"), 2);
}

#[test]
fn a_dead_hosts_teardown_takes_no_slot_when_an_operator_retries_it() {
    let mut sim = simulation("max_parallel = 1");
    sim.disconnect(0);
    sim.notice(0, RemovalKind::Gone, None);
    for _ in 0..2 {
        sim.settle();
        assert!(sim.end_steps(0, &Outcome::Exited(1)));
        sim.teardown(0, RunOptions::default(), false).unwrap();
    }
    sim.teardown(1, RunOptions::default(), false).unwrap();
    sim.settle();
    assert_eq!(sim.checker.runs_of("stop"), 1);
}
