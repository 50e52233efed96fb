//! Tests `RunStep::waiting`, which tells a client what the next step of a run is waiting for.

use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{Run, RunOptions, RunState, StepState, Wait, WaitKind};
use lastrites_model::machine::Event;
use lastrites_model::runbook::OnShutdown;
use lastrites_protocol::Outcome;

use crate::scenario_steps::{TWO_STEPS, end_step, in_first_step, request, skip, wait};
use crate::simulation::{Simulation, outline};

/// The `waiting` field of each step.
fn waits(run: &Run) -> Vec<Option<Wait>> {
    run.steps.iter().map(|step| step.waiting.clone()).collect()
}

fn waiting_for(kind: WaitKind, until: Option<Time>) -> Option<Wait> {
    Some(Wait { kind, until })
}

fn in_seconds(sim: &Simulation, seconds: u64) -> Option<Time> {
    Some(sim.now + Duration::from_secs(seconds))
}

fn assert_first_step_runs_and_none_waits(run: &Run) {
    assert_eq!((run.steps[0].state, waits(run)), (StepState::Running, vec![None, None]));
}

#[test]
fn a_step_waits_for_an_earlier_run_until_that_run_ends() {
    let mut sim = in_first_step(TWO_STEPS);
    let task = sim.task(0, "later", RunOptions::default()).unwrap();
    assert_eq!(waits(&task), [waiting_for(WaitKind::EarlierRun, None), None]);

    end_step(&mut sim, 0, &Outcome::Exited(1));
    assert_first_step_runs_and_none_waits(&sim.view(0, &task.id));
}

#[test]
fn a_step_waits_for_a_slot_until_one_is_free() {
    let mut sim = in_first_step(&format!("max_parallel = 1\n{TWO_STEPS}"));
    request(&mut sim, 1, RunOptions::default());
    assert_eq!(waits(&sim.teardown_view(1)), [waiting_for(WaitKind::Slot, None), None]);

    end_step(&mut sim, 0, &Outcome::SUCCESS);
    end_step(&mut sim, 0, &Outcome::SUCCESS);
    assert_first_step_runs_and_none_waits(&sim.teardown_view(1));
}

#[test]
fn a_step_waits_for_an_offline_node_until_it_connects() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.disconnect(0);
    request(&mut sim, 0, RunOptions::default());
    assert_eq!(waits(&sim.teardown_view(0)), [waiting_for(WaitKind::Node, in_seconds(&sim, 120)), None]);

    sim.connect(0);
    sim.settle();
    assert_first_step_runs_and_none_waits(&sim.teardown_view(0));
}

#[test]
fn the_wait_for_an_offline_node_ends_at_the_time_shown() {
    // After a controller outage, the reconnect period of 45 s extends the caller's wait of 20 s.
    for (outage, seconds) in [(false, 20), (true, 45)] {
        let mut sim = Simulation::new(outline(TWO_STEPS));
        if outage {
            sim.crash_controller()
        } else {
            sim.disconnect(0)
        }
        request(&mut sim, 0, RunOptions { wait_ms: Some(20_000), ..RunOptions::default() });
        let until = in_seconds(&sim, seconds);
        wait(&mut sim, seconds - 1);
        assert_eq!(waits(&sim.teardown_view(0)), [waiting_for(WaitKind::Node, until), None]);

        wait(&mut sim, 1);
        let run = sim.teardown_view(0);
        assert_eq!((run.state, waits(&run)), (RunState::Unreachable, vec![None, None]));
    }
}

#[test]
fn the_wait_for_a_connected_node_to_respond_shows_no_time() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    let run = sim.teardown(0, RunOptions::default(), false).unwrap();
    assert_eq!(waits(&run), [waiting_for(WaitKind::Node, None), None]);
}

#[test]
fn a_running_step_waits_for_its_node_while_the_node_is_offline() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.disconnect(0);
    assert_eq!(waits(&sim.teardown_view(0)), [waiting_for(WaitKind::Node, in_seconds(&sim, 120)), None]);

    sim.connect(0);
    assert_first_step_runs_and_none_waits(&sim.teardown_view(0));
}

#[test]
fn a_failed_step_waits_for_its_retry_until_the_time_shown() {
    let mut sim = in_first_step(&format!("{TWO_STEPS}retries = 2\n"));
    end_step(&mut sim, 0, &Outcome::SUCCESS);
    for delay in [1, 2] {
        end_step(&mut sim, 0, &Outcome::Exited(1));
        let until = in_seconds(&sim, delay);
        wait(&mut sim, delay - 1);
        assert_eq!(waits(&sim.teardown_view(0)), [None, waiting_for(WaitKind::Retry, until)]);

        wait(&mut sim, 1);
        let run = sim.teardown_view(0);
        assert_eq!((run.steps[1].state, waits(&run)), (StepState::Running, vec![None, None]));
    }
}

#[test]
fn a_skipped_step_does_not_wait() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    let run = sim.teardown(0, skip("stop"), false).unwrap();
    assert_eq!(waits(&run), [None, waiting_for(WaitKind::Node, None)]);
}

#[test]
fn a_controller_step_that_a_poweroff_leaves_for_later_does_not_wait() {
    let mut sim = Simulation::new(outline(&TWO_STEPS.replacen("run = ':'", "run = ':'\non = 'controller'", 1)));
    sim.shut_down(0, OnShutdown::NodeSteps);
    sim.settle();
    sim.disconnect(0);
    assert_eq!(waits(&sim.teardown_view(0)), [None, waiting_for(WaitKind::Node, in_seconds(&sim, 120))]);
}

#[test]
fn no_step_waits_once_the_run_has_ended() {
    for (outcome, state) in [(Outcome::SUCCESS, RunState::Succeeded), (Outcome::Exited(1), RunState::Failed)] {
        let mut sim = in_first_step(TWO_STEPS);
        end_step(&mut sim, 0, &Outcome::SUCCESS);
        end_step(&mut sim, 0, &outcome);
        let run = sim.teardown_view(0);
        assert_eq!((run.state, waits(&run)), (state, vec![None, None]));
    }

    let mut sim = Simulation::new(outline(TWO_STEPS));
    let id = sim.teardown(0, RunOptions::default(), false).unwrap().id;
    let run = sim.apply(0, Event::Cancel(id)).unwrap().unwrap();
    assert_eq!((run.state, waits(&run)), (RunState::Cancelled, vec![None, None]));
}
