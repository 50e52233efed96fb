//! Hand-written scenarios, each with the exact result that it must have.

use std::time::Duration;

use lastrites_model::api::{Code, NodeState, Reason, RunOptions, RunState};
use lastrites_model::machine::{Event, IdentityStatus, NodeRuntime, Refusal, StopReason};
use lastrites_model::runbook::IfUnreachable;
use lastrites_protocol::Outcome;

use crate::scenario_steps::{
    TWO_STEPS, end_step, error_code, in_first_step, request, resume, skip, skip_if_offline, wait,
};
use crate::simulation::{Simulation, outline};

#[test]
fn a_host_that_died_unnoticed_is_unreachable_and_not_unknown() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.cut(0);
    request(&mut sim, 0, RunOptions::default());
    wait(&mut sim, 115);
    wait(&mut sim, 4);
    assert_eq!(sim.teardown_view(0).state, RunState::Waiting);
    wait(&mut sim, 1);
    assert_eq!(error_code(&sim, 0), Some(Code::NodeUnreachable));
    assert_eq!(sim.nodes[0].runtime.state(), NodeState::InService);
}

#[test]
fn a_start_request_that_never_arrived_is_sent_again_only_in_the_same_boot() {
    for (reboot, runs, stop) in [(false, 1, None), (true, 0, Some(Code::OutcomeUnknown))] {
        let mut sim = Simulation::new(outline(TWO_STEPS));
        sim.teardown(0, RunOptions::default(), false).unwrap();
        while sim.deliver_to_agent(0, false) {}
        while sim.deliver_to_controller(0, false) {}
        sim.crash_host(0, |host| {
            if reboot {
                host.reboot(false)
            }
        });
        sim.connect(0);
        sim.settle();
        assert_eq!((sim.checker.runs_of("stop"), error_code(&sim, 0)), (runs, stop));
    }
}

#[test]
fn resume_does_not_repeat_a_step_whose_result_arrives_late() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.disconnect(0);
    wait(&mut sim, 120);
    assert_eq!(error_code(&sim, 0), Some(Code::OutcomeUnknown));
    end_step(&mut sim, 0, &Outcome::SUCCESS);
    request(&mut sim, 0, resume());
    sim.connect(0);
    sim.run_until_idle();
    assert_eq!((sim.teardown_view(0).exit_code, sim.checker.runs_of("stop")), (Some(0), 1));
}

#[test]
fn one_resume_allows_one_repeat() {
    let mut sim = in_first_step(TWO_STEPS);
    for runs in 1..=2 {
        sim.crash_host(0, |_| {});
        sim.connect(0);
        sim.settle();
        assert_eq!((error_code(&sim, 0), sim.checker.runs_of("stop")), (Some(Code::OutcomeUnknown), runs));
        request(&mut sim, 0, resume());
    }
}

#[test]
fn renaming_a_step_whose_outcome_is_unknown_does_not_repeat_it() {
    let mut sim = in_first_step(TWO_STEPS);
    end_step(&mut sim, 0, &Outcome::Lost);
    sim.set_runbook(outline(&TWO_STEPS.replace("stop", "halt")));
    request(&mut sim, 0, RunOptions::default());
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("halt")), (Some(Code::OutcomeUnknown), 0));
}

#[test]
fn a_repeatable_step_that_keeps_crashing_its_host_stops_at_the_repeat_limit() {
    let mut sim = in_first_step("[[step]]\nname = 'stop'\nrun = ':'\nrepeatable = true\n");
    while sim.end_steps(0, &Outcome::Lost) {
        sim.settle();
    }
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("stop")), (Some(Code::OutcomeUnknown), 4));
}

#[test]
fn time_without_a_controller_does_not_count_toward_the_wait() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    let options =
        RunOptions { wait_ms: Some(10_000), if_unreachable: Some(IfUnreachable::Skip), ..RunOptions::default() };
    sim.teardown(0, options, false).unwrap();
    sim.now = sim.now + Duration::from_secs(600);
    sim.crash_controller();
    wait(&mut sim, 35);
    sim.connect(0);
    sim.run_until_idle();
    assert_eq!(sim.checker.runs_of("leave"), 1);
}

#[test]
fn a_success_is_valid_for_a_day_while_the_node_is_connected_and_forever_once_it_is_offline() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.run_until_idle();
    wait(&mut sim, 24 * 3600);
    assert_eq!(sim.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    wait(&mut sim, 1);
    assert!(matches!(sim.teardown(0, RunOptions::default(), false), Err(Refusal::Stale(StopReason::TooOld, _))));
    sim.disconnect(0);
    assert_eq!(sim.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
}

#[test]
fn a_restart_of_the_controller_does_not_make_progress_from_before_a_reboot_trusted_again() {
    let with_controller = format!("{TWO_STEPS}on = 'controller'\n");
    for outcome in [Outcome::SUCCESS, Outcome::Exited(1)] {
        let mut sim = in_first_step(&with_controller);
        end_step(&mut sim, 0, &Outcome::SUCCESS);
        end_step(&mut sim, 0, &outcome);
        sim.crash_host(0, |host| host.reboot(false));
        sim.connect(0);
        sim.settle();
        sim.crash_controller();

        let reply = sim.teardown(0, RunOptions::default(), false).map(|run| run.error.map(|error| error.code));
        assert!(matches!(reply, Err(Refusal::Stale(StopReason::Rebooted, _)) | Ok(Some(Code::Stale))), "{reply:?}");
        request(&mut sim, 0, resume());
        sim.run_until_idle();
        assert_eq!((sim.teardown_view(0).exit_code, sim.checker.runs_of("stop")), (Some(0), 1));
    }
}

#[test]
fn a_resume_confirms_progress_for_one_boot_only() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.run_until_idle();
    for _ in 0..2 {
        sim.crash_host(0, |host| host.reboot(false));
        sim.connect(0);
        assert!(matches!(sim.teardown(0, RunOptions::default(), false), Err(Refusal::Stale(StopReason::Rebooted, _))));
        assert_eq!(sim.teardown(0, resume(), false).unwrap().exit_code, Some(0));
        assert_eq!(sim.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    }
}

#[test]
fn one_failed_teardown_blocks_the_others_even_if_a_slot_is_free() {
    let mut sim = in_first_step(&format!("max_parallel = 2\n{TWO_STEPS}"));
    end_step(&mut sim, 0, &Outcome::Exited(1));
    request(&mut sim, 1, RunOptions::default());
    let (failed_run, error) = (sim.teardown_view(0).id, sim.teardown_view(1).error.unwrap());
    assert!(error.code == Code::Blocked && error.message.contains(failed_run.as_str()), "{error}");

    sim.apply(0, Event::Cancel(failed_run)).unwrap();
    request(&mut sim, 1, RunOptions::default());
    assert_eq!(sim.teardown_view(1).state, RunState::Running);
}

#[test]
fn a_dead_node_that_ran_no_step_holds_no_slot() {
    let mut sim = Simulation::new(outline(&format!("max_parallel = 1\n{TWO_STEPS}")));
    sim.disconnect(0);
    request(&mut sim, 0, RunOptions::default());
    request(&mut sim, 1, RunOptions::default());
    sim.run_until_idle();
    assert_eq!((error_code(&sim, 0), sim.teardown_view(1).exit_code), (Some(Code::NodeUnreachable), Some(0)));
}

#[test]
fn a_restored_store_does_not_trust_steps_from_before_a_revival() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.run_until_idle();
    let torn_down = sim.nodes[0].runtime.clone();
    sim.revive(0);
    sim.settle();
    for backup in [NodeRuntime::default(), torn_down] {
        sim.restore(0, backup);
        sim.connect(0);
        assert_eq!(sim.nodes[0].runtime.state(), NodeState::InService);
    }
}

fn contest(sim: &mut Simulation) {
    sim.nodes[0].identity = IdentityStatus::HasCandidate { candidate: sim.nodes[1].id.clone() };
}

#[test]
fn an_offline_node_with_a_candidate_does_not_report_its_earlier_success() {
    let mut sim = in_first_step(TWO_STEPS);
    sim.run_until_idle();
    contest(&mut sim);
    assert_eq!(sim.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    sim.disconnect(0);
    assert!(matches!(
        sim.teardown(0, RunOptions::default(), false),
        Err(Refusal::Stopped(StopReason::HasCandidate { .. }))
    ));
}

#[test]
fn a_candidate_that_appears_during_a_run_stops_the_controller_steps() {
    let mut sim = in_first_step(&TWO_STEPS.replace("run = ':'", "run = ':'\non = 'controller'"));
    sim.disconnect(0);
    contest(&mut sim);
    sim.run_until_idle();
    assert_eq!((error_code(&sim, 0), sim.checker.runs_of("leave")), (Some(Code::Conflict), 0));
}

#[test]
fn a_skip_is_forgotten_if_its_request_ran_no_step() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.disconnect(0);
    request(&mut sim, 0, RunOptions { wait_ms: Some(0), reason: Some(Reason::Taint), ..skip("stop") });
    sim.connect(0);
    request(&mut sim, 0, RunOptions::default());
    assert_eq!((sim.checker.runs_of("stop"), sim.teardown_view(0).reason), (1, Reason::Unknown));
}

#[test]
fn a_step_that_is_running_cannot_be_skipped() {
    let mut sim = in_first_step(TWO_STEPS);
    assert!(matches!(sim.teardown(0, skip("stop"), false), Err(Refusal::StepRunning(..))));
}

#[test]
fn a_step_with_the_same_name_in_another_runbook_counts_only_on_resume() {
    let mut sim = in_first_step(TWO_STEPS);
    end_step(&mut sim, 0, &Outcome::SUCCESS);
    end_step(&mut sim, 0, &Outcome::Exited(1));
    sim.definition.runbook = "other".parse().unwrap();
    let refusal = sim.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Stale(StopReason::OtherRunbook { .. }, _))));
    request(&mut sim, 0, resume());
    assert_eq!((sim.checker.runs_of("stop"), sim.checker.runs_of("leave")), (1, 2));
}

#[test]
fn a_tolerated_failure_does_not_carry_over_to_another_runbook() {
    let mut sim = in_first_step(&TWO_STEPS.replacen("run = ':'", "run = ':'\non_failure = 'continue'", 1));
    end_step(&mut sim, 0, &Outcome::Exited(1));
    end_step(&mut sim, 0, &Outcome::Exited(1));
    sim.set_runbook(outline(TWO_STEPS));
    sim.definition.runbook = "other".parse().unwrap();
    let refusal = sim.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Stale(StopReason::OtherRunbook { .. }, _))));
}

#[test]
fn a_skip_does_not_carry_over_to_another_runbook() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.disconnect(0);
    request(&mut sim, 0, RunOptions { skip: skip("leave").skip, ..skip_if_offline() });
    assert_eq!(error_code(&sim, 0), None);
    sim.connect(0);
    sim.settle();
    sim.definition.runbook = "other".parse().unwrap();
    let refusal = sim.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Stale(StopReason::OtherRunbook { .. }, _))));
}

#[test]
fn a_task_that_waits_for_a_dead_node_does_not_block_its_teardown() {
    let mut sim = Simulation::new(outline(TWO_STEPS));
    sim.disconnect(0);
    sim.task(0, "patient", RunOptions { wait_ms: Some(3_600_000), ..RunOptions::default() }).unwrap();
    assert_eq!(sim.teardown(0, skip_if_offline(), false).unwrap().exit_code, Some(0));
}

#[test]
fn a_syntax_error_stops_a_run_before_its_first_step_unless_that_step_may_fail_or_is_skipped() {
    let runbook = format!("[[step]]\nname = 'drain'\nrun = ':'\non = 'controller'\n{TWO_STEPS}");
    let may_fail = format!("{runbook}on_failure = 'continue'\n");
    let cases =
        [(&runbook, RunOptions::default(), 0), (&runbook, skip("leave"), 1), (&may_fail, RunOptions::default(), 1)];
    for (runbook, options, runs) in cases {
        let mut sim = Simulation::new(outline(runbook));
        sim.nodes[0].host.syntax_errors = vec!["leave".parse().unwrap()];
        request(&mut sim, 0, options);
        assert_eq!(
            (sim.checker.runs_of("drain"), error_code(&sim, 0)),
            (runs, (runs == 0).then_some(Code::StepFailed))
        );
    }
}

#[test]
fn a_repeatable_step_that_has_moved_to_the_controller_does_not_block_the_node_steps_of_a_poweroff() {
    let mut sim = in_first_step(TWO_STEPS);
    end_step(&mut sim, 0, &Outcome::Lost);
    sim.set_runbook(outline(
        &TWO_STEPS.replace("name = 'stop'", "name = 'stop'\non = 'controller'\nrepeatable = true"),
    ));
    sim.shut_down(0, lastrites_model::runbook::OnShutdown::NodeSteps);
    sim.settle();
    assert_eq!((sim.checker.runs_of("stop"), sim.checker.runs_of("leave")), (1, 1));
}
