//! Tests that a node is not blamed when the controller is paused, restarted or restored, or when its clock is
//! set.

use std::time::Duration;

use lastrites_model::api::{Code, RunOptions, RunState};
use lastrites_model::machine::{Event, LinkEnd, NodeRuntime};
use lastrites_protocol::Outcome;

use crate::scenario_steps::{TWO_STEPS, end_step, error_code, in_first_step, request, skip_if_offline, wait};
use crate::simulation::{Simulation, outline};

const DRAIN: &str = "[[step]]\nname = 'drain'\nrun = ':'\non = 'controller'\n";
const DAYS_MS: i64 = 3 * 24 * 60 * 60 * 1000;

#[test]
fn a_node_is_skipped_only_a_full_reconnect_period_after_the_last_outage() {
    let outages: [fn(&mut Simulation); 5] = [
        Simulation::crash_controller,
        |sim| sim.end_link(0, LinkEnd::Dropped),
        |sim| {
            sim.pause_controller(Duration::from_secs(60));
            sim.disconnect(0);
        },
        |sim| {
            sim.crash_controller();
            wait(sim, 40);
            sim.crash_controller();
        },
        |sim| {
            sim.disconnect(0);
            sim.crash_controller();
        },
    ];
    for disruption in outages {
        let mut sim = Simulation::new(outline(TWO_STEPS));
        disruption(&mut sim);
        request(&mut sim, 0, skip_if_offline());
        wait(&mut sim, 44);
        assert_eq!(sim.teardown_view(0).state, RunState::Waiting);
        wait(&mut sim, 1);
        assert_eq!(sim.teardown_view(0).exit_code, Some(0));
    }
}

#[test]
fn a_wait_does_not_expire_while_the_controller_is_paused() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.teardown(0, skip_if_offline(), false).unwrap();
    sim.pause_controller(Duration::from_secs(10));
    sim.run_until_idle();
    assert_eq!(sim.checker.runs_of("leave"), 1);
}

#[test]
fn a_node_gets_time_to_respond_even_if_its_controller_sees_the_request_late() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.teardown(0, skip_if_offline(), false).unwrap();
    sim.wait(Duration::from_secs(10));
    sim.run_until_idle();
    assert_eq!(sim.checker.runs_of("leave"), 1);
}

#[test]
fn a_rehearsal_just_after_a_restart_waits_for_the_node() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.crash_controller();
    let request = sim.request(RunOptions::default());
    let id = sim.apply(0, Event::Rehearse(request)).unwrap().unwrap().id;
    wait(&mut sim, 30);
    sim.connect(0);
    sim.run_until_idle();
    assert_eq!(sim.view(0, &id).exit_code, Some(0));
}

#[test]
fn setting_the_wall_clock_neither_shortens_nor_extends_a_timer() {
    for jump in [DAYS_MS, -DAYS_MS] {
        let mut sim = in_first_step(&format!("{TWO_STEPS}repeatable = true\nretries = 1\n"));
        end_step(&mut sim, 0, &Outcome::SUCCESS);
        sim.wall_ahead_ms += jump;
        request(&mut sim, 0, RunOptions::default());
        end_step(&mut sim, 0, &Outcome::Exited(1));
        sim.wall_ahead_ms += jump;
        request(&mut sim, 0, RunOptions::default());
        assert_eq!(sim.checker.runs_of("leave"), 1);
        wait(&mut sim, 1);
        end_step(&mut sim, 0, &Outcome::SUCCESS);
        assert_eq!((sim.teardown_view(0).exit_code, sim.checker.runs_of("leave")), (Some(0), 2));
    }
}

#[test]
fn a_run_that_starts_after_the_wall_clock_was_set_shows_the_new_time() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.wall_ahead_ms = DAYS_MS;
    request(&mut sim, 0, RunOptions::default());
    assert_eq!(sim.teardown_view(0).created_at.as_millis(), sim.now.as_millis() + DAYS_MS);
}

#[test]
fn controller_steps_of_a_teardown_that_the_store_has_lost_are_unknown_even_if_no_node_step_ran() {
    for steps_ended in 0..3 {
        let mut sim = in_first_step(&format!("{DRAIN}{TWO_STEPS}"));
        (0..steps_ended).for_each(|_| end_step(&mut sim, 0, &Outcome::SUCCESS));
        sim.restore(0, NodeRuntime::default());
        sim.connect(0);
        sim.run_until_idle();
        request(&mut sim, 0, RunOptions::default());
        assert_eq!((error_code(&sim, 0), sim.checker.runs_of("drain")), (Some(Code::OutcomeUnknown), 1));
    }
}

#[test]
fn a_controller_step_that_was_resumed_after_the_backup_is_unknown_unless_it_is_repeatable() {
    for (setting, stop) in [("", Some(Code::OutcomeUnknown)), ("repeatable = true\n", None)] {
        let mut sim = in_first_step(&format!("{DRAIN}{setting}"));
        end_step(&mut sim, 0, &Outcome::Exited(1));
        let backup = sim.nodes[0].runtime.clone();
        request(&mut sim, 0, RunOptions::default());
        sim.run_until_idle();
        sim.restore_backup(0, backup);
        sim.connect(0);
        request(&mut sim, 0, RunOptions::default());
        sim.run_until_idle();
        assert_eq!(error_code(&sim, 0), stop);
    }
}

#[test]
fn controller_steps_are_unknown_for_a_node_that_never_connects_after_a_restore() {
    let mut sim = in_first_step(&format!("{TWO_STEPS}{DRAIN}"));
    sim.run_until_idle();
    sim.restore_backup(0, NodeRuntime::default());
    request(&mut sim, 0, skip_if_offline());
    sim.run_until_idle();
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("drain")), (Some(Code::OutcomeUnknown), 1));
    request(&mut sim, 0, RunOptions { resume: true, ..skip_if_offline() });
    sim.run_until_idle();
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("drain")), (None, 2));
}

#[test]
fn a_teardown_runs_normally_after_a_restore_if_the_node_reports_no_progress() {
    let mut sim = Simulation::new(outline(&format!("{DRAIN}{TWO_STEPS}")));
    sim.restore_backup(0, NodeRuntime::default());
    request(&mut sim, 0, RunOptions::default());
    sim.connect(0);
    sim.run_until_idle();
    assert_eq!((sim.teardown_view(0).exit_code, sim.checker.runs_of("drain")), (Some(0), 1));
}
