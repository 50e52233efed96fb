//! Tests that a step with `expect_disconnect` is assumed done only when there is evidence.

use std::time::Duration;

use lastrites_model::api::{Code, NodeState, RunOptions, RunState, StepState};
use lastrites_model::machine::{Event, LinkEnd};
use lastrites_protocol::Outcome;

use crate::scenario_steps::{end_step, error_code, in_first_step, request, wait};
use crate::simulation::Simulation;

const EXPECTS_DISCONNECT: &str = "[[step]]\nname = 'leave'\nrun = ':'\nexpect_disconnect = true\n";

fn state_after(disruption: impl FnOnce(&mut Simulation)) -> StepState {
    let mut sim = in_first_step(EXPECTS_DISCONNECT);
    disruption(&mut sim);
    for _ in 0..10 {
        wait(&mut sim, 30);
    }
    sim.teardown_view(0).steps[0].state
}

#[test]
fn a_closed_or_dropped_link_or_a_controller_crash_is_not_evidence() {
    assert_eq!(state_after(|sim| sim.end_link(0, LinkEnd::Closed)), StepState::Unknown);
    assert_eq!(state_after(|sim| sim.end_link(0, LinkEnd::Dropped)), StepState::Unknown);
    assert_eq!(state_after(Simulation::crash_controller), StepState::Unknown);
}

#[test]
fn silence_is_evidence_only_after_a_full_reconnect_period_with_no_outage() {
    for (listened, state) in [(44, StepState::Unknown), (45, StepState::Assumed)] {
        let silence = |sim: &mut Simulation| {
            sim.pause_controller(Duration::from_secs(60));
            wait(sim, listened);
            sim.end_link(0, LinkEnd::Silent);
        };
        assert_eq!(state_after(silence), state);
    }
}

#[test]
fn a_reported_shutdown_is_evidence_until_the_node_reconnects_in_the_same_boot() {
    for (returns, state) in [(false, StepState::Assumed), (true, StepState::Unknown)] {
        let go_down = |sim: &mut Simulation| {
            sim.go_down(0);
            sim.settle();
            if returns {
                sim.connect(0);
                sim.settle();
            }
            sim.disconnect(0);
        };
        assert_eq!(state_after(go_down), state);
    }
}

#[test]
fn silence_is_not_evidence_while_the_node_is_connecting() {
    let reconnect = |sim: &mut Simulation| {
        sim.apply(0, Event::Connecting).unwrap();
        wait(sim, 60);
        sim.end_link(0, LinkEnd::Silent);
    };
    assert_eq!(state_after(reconnect), StepState::Unknown);
}

#[test]
fn an_unannounced_reboot_does_not_make_a_lost_step_done() {
    let crash = |sim: &mut Simulation| {
        sim.crash_host(0, |host| host.reboot(false));
        sim.connect(0);
    };
    assert_eq!(state_after(crash), StepState::Unknown);
}

#[test]
fn a_late_failure_replaces_an_assumed_success() {
    let mut sim = in_first_step(EXPECTS_DISCONNECT);
    sim.end_link(0, LinkEnd::Silent);
    assert_eq!(sim.teardown_view(0).steps[0].state, StepState::Assumed);
    assert_eq!(sim.nodes[0].runtime.state(), NodeState::TornDown);
    end_step(&mut sim, 0, &Outcome::Exited(1));
    sim.connect(0);
    sim.settle();
    assert_eq!((error_code(&sim, 0), sim.nodes[0].runtime.state()), (Some(Code::StepFailed), NodeState::TearingDown));
}

#[test]
fn a_step_that_is_killed_by_its_own_poweroff_stays_assumed() {
    let mut sim = in_first_step(EXPECTS_DISCONNECT);
    sim.end_link(0, LinkEnd::Silent);
    end_step(&mut sim, 0, &Outcome::Signalled(15));
    sim.crash_host(0, |host| host.reboot(false));
    sim.connect(0);
    sim.settle();
    assert_eq!(sim.teardown_view(0).steps[0].state, StepState::Assumed);
}

#[test]
fn an_assumed_step_is_waited_for_if_its_node_is_back_and_still_runs_it() {
    let mut sim = in_first_step(EXPECTS_DISCONNECT);
    sim.end_link(0, LinkEnd::Silent);
    sim.connect(0);
    request(&mut sim, 0, RunOptions::default());
    assert_eq!(sim.teardown_view(0).state, RunState::Running);
    end_step(&mut sim, 0, &Outcome::Exited(1));
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("leave")), (Some(Code::StepFailed), 1));
}
