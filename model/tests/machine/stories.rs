//! Chosen histories, each with the exact result that it must have.

use std::time::Duration;

use lastrites_model::api::{Code, NodeState, Reason, RunOptions, RunState};
use lastrites_model::machine::{Event, IdentityStatus, NodeRuntime, Refusal, StopReason};
use lastrites_model::runbook::IfUnreachable;
use lastrites_protocol::Outcome;

use crate::world::{World, outline};

pub(crate) const TWO_STEPS: &str = "[[step]]\nname = 'stop'\nrun = ':'\n[[step]]\nname = 'leave'\nrun = ':'\n";

/// A world in which node 0 is in the first step of its teardown.
pub(crate) fn begun(runbook: &str) -> World {
    let mut world = World::new(outline(runbook));
    request(&mut world, 0, RunOptions::default());
    world
}

pub(crate) fn request(world: &mut World, n: usize, options: RunOptions) {
    world.teardown(n, options, false).unwrap();
    world.settle();
}

pub(crate) fn end(world: &mut World, n: usize, outcome: &Outcome) {
    assert!(world.end_steps(n, outcome), "no step was running");
    world.settle();
}

pub(crate) fn wait(world: &mut World, seconds: u64) {
    world.wait(Duration::from_secs(seconds));
    world.settle();
}

pub(crate) fn code(world: &World, n: usize) -> Option<Code> {
    world.teardown_view(n).error.map(|error| error.code)
}

pub(crate) fn resume() -> RunOptions {
    RunOptions { resume: true, ..RunOptions::default() }
}

#[test]
fn a_host_that_died_unnoticed_is_unreachable_and_not_unknown() {
    let mut world = World::new(outline(TWO_STEPS));
    world.cut(0);
    request(&mut world, 0, RunOptions::default());
    wait(&mut world, 115);
    wait(&mut world, 4);
    assert_eq!(world.teardown_view(0).state, RunState::Waiting);
    wait(&mut world, 1);
    assert_eq!(code(&world, 0), Some(Code::NodeUnreachable));
    assert_eq!(world.nodes[0].runtime.state(), NodeState::InService);
}

#[test]
fn an_order_that_never_arrived_is_given_again_only_in_the_same_boot() {
    for (reboot, runs, stop) in [(false, 1, None), (true, 0, Some(Code::OutcomeUnknown))] {
        let mut world = World::new(outline(TWO_STEPS));
        world.teardown(0, RunOptions::default(), false).unwrap();
        while world.deliver_down(0, false) {}
        while world.deliver_up(0, false) {}
        world.crash_host(0, |host| {
            if reboot {
                host.reboot(false)
            }
        });
        world.connect(0);
        world.settle();
        assert_eq!((world.judge.runs_of("stop"), code(&world, 0)), (runs, stop));
    }
}

#[test]
fn resume_does_not_repeat_a_step_whose_result_turns_up() {
    let mut world = begun(TWO_STEPS);
    world.disconnect(0);
    wait(&mut world, 120);
    assert_eq!(code(&world, 0), Some(Code::OutcomeUnknown));
    end(&mut world, 0, &Outcome::SUCCESS);
    request(&mut world, 0, resume());
    world.connect(0);
    world.run_out();
    assert_eq!((world.teardown_view(0).exit_code, world.judge.runs_of("stop")), (Some(0), 1));
}

#[test]
fn one_resume_allows_one_repeat() {
    let mut world = begun(TWO_STEPS);
    for runs in 1..=2 {
        world.crash_host(0, |_| {});
        world.connect(0);
        world.settle();
        assert_eq!((code(&world, 0), world.judge.runs_of("stop")), (Some(Code::OutcomeUnknown), runs));
        request(&mut world, 0, resume());
    }
}

#[test]
fn renaming_a_step_whose_outcome_is_unknown_does_not_repeat_it() {
    let mut world = begun(TWO_STEPS);
    end(&mut world, 0, &Outcome::Lost);
    world.set_runbook(outline(&TWO_STEPS.replace("stop", "halt")));
    request(&mut world, 0, RunOptions::default());
    assert_eq!((code(&world, 0), world.judge.runs_of("halt")), (Some(Code::OutcomeUnknown), 0));
}

#[test]
fn a_repeatable_step_that_keeps_crashing_its_host_is_given_up_on() {
    let mut world = begun("[[step]]\nname = 'stop'\nrun = ':'\nrepeatable = true\n");
    while world.end_steps(0, &Outcome::Lost) {
        world.settle();
    }
    assert_eq!((code(&world, 0), world.judge.runs_of("stop")), (Some(Code::OutcomeUnknown), 4));
}

#[test]
fn time_without_a_controller_is_not_held_against_the_node() {
    let mut world = World::new(outline(TWO_STEPS));
    let options =
        RunOptions { wait_ms: Some(10_000), if_unreachable: Some(IfUnreachable::Skip), ..RunOptions::default() };
    world.teardown(0, options, false).unwrap();
    world.now = world.now + Duration::from_secs(600);
    world.crash_controller();
    wait(&mut world, 35);
    world.connect(0);
    world.run_out();
    assert_eq!(world.judge.runs_of("leave"), 1);
}

#[test]
fn a_success_is_trusted_for_a_day_while_the_node_lives_and_for_ever_once_it_is_gone() {
    let mut world = begun(TWO_STEPS);
    world.run_out();
    wait(&mut world, 24 * 3600);
    assert_eq!(world.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    wait(&mut world, 1);
    assert!(matches!(world.teardown(0, RunOptions::default(), false), Err(Refusal::Distrusted(StopReason::Aged, _))));
    world.disconnect(0);
    assert_eq!(world.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
}

#[test]
fn a_restart_of_the_controller_does_not_make_progress_from_before_a_reboot_trusted_again() {
    let with_controller = format!("{TWO_STEPS}on = 'controller'\n");
    for outcome in [Outcome::SUCCESS, Outcome::Exited(1)] {
        let mut world = begun(&with_controller);
        end(&mut world, 0, &Outcome::SUCCESS);
        end(&mut world, 0, &outcome);
        world.crash_host(0, |host| host.reboot(false));
        world.connect(0);
        world.settle();
        world.crash_controller();

        let answer = world.teardown(0, RunOptions::default(), false).map(|run| run.error.map(|error| error.code));
        assert!(
            matches!(answer, Err(Refusal::Distrusted(StopReason::Rebooted, _)) | Ok(Some(Code::Stale))),
            "{answer:?}"
        );
        request(&mut world, 0, resume());
        world.run_out();
        assert_eq!((world.teardown_view(0).exit_code, world.judge.runs_of("stop")), (Some(0), 1));
    }
}

#[test]
fn a_resume_vouches_for_one_boot_only() {
    let mut world = begun(TWO_STEPS);
    world.run_out();
    for _ in 0..2 {
        world.crash_host(0, |host| host.reboot(false));
        world.connect(0);
        assert!(matches!(
            world.teardown(0, RunOptions::default(), false),
            Err(Refusal::Distrusted(StopReason::Rebooted, _))
        ));
        assert_eq!(world.teardown(0, resume(), false).unwrap().exit_code, Some(0));
        assert_eq!(world.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    }
}

#[test]
fn one_broken_teardown_stops_the_rest_even_where_a_place_is_free() {
    let mut world = begun(&format!("max_parallel = 2\n{TWO_STEPS}"));
    end(&mut world, 0, &Outcome::Exited(1));
    request(&mut world, 1, RunOptions::default());
    let (broken, error) = (world.teardown_view(0).id, world.teardown_view(1).error.unwrap());
    assert!(error.code == Code::Blocked && error.message.contains(broken.as_str()), "{error}");

    world.apply(0, Event::Cancel(broken)).unwrap();
    request(&mut world, 1, RunOptions::default());
    assert_eq!(world.teardown_view(1).state, RunState::Running);
}

#[test]
fn a_dead_node_that_was_never_touched_keeps_no_place() {
    let mut world = World::new(outline(&format!("max_parallel = 1\n{TWO_STEPS}")));
    world.disconnect(0);
    request(&mut world, 0, RunOptions::default());
    request(&mut world, 1, RunOptions::default());
    world.run_out();
    assert_eq!((code(&world, 0), world.teardown_view(1).exit_code), (Some(Code::NodeUnreachable), Some(0)));
}

#[test]
fn a_restored_store_does_not_trust_steps_from_before_a_revival() {
    let mut world = begun(TWO_STEPS);
    world.run_out();
    let torn_down = world.nodes[0].runtime.clone();
    world.revive(0);
    world.settle();
    for backup in [NodeRuntime::default(), torn_down] {
        world.restore(0, backup);
        world.connect(0);
        assert_eq!(world.nodes[0].runtime.state(), NodeState::InService);
    }
}

pub(crate) fn skip(step: &str) -> RunOptions {
    RunOptions { skip: vec![step.parse().unwrap()], ..RunOptions::default() }
}

pub(crate) fn without_the_node() -> RunOptions {
    RunOptions { wait_ms: Some(0), if_unreachable: Some(IfUnreachable::Skip), ..RunOptions::default() }
}

fn contest(world: &mut World) {
    world.nodes[0].identity = IdentityStatus::Contested { candidate: world.nodes[1].id.clone() };
}

#[test]
fn an_absent_current_s_old_success_does_not_stand_for_its_candidate() {
    let mut world = begun(TWO_STEPS);
    world.run_out();
    contest(&mut world);
    assert_eq!(world.teardown(0, RunOptions::default(), false).unwrap().exit_code, Some(0));
    world.disconnect(0);
    assert!(matches!(
        world.teardown(0, RunOptions::default(), false),
        Err(Refusal::Stopped(StopReason::Contested { .. }))
    ));
}

#[test]
fn a_candidate_that_appears_in_mid_run_stops_the_controller_s_steps() {
    let mut world = begun(&TWO_STEPS.replace("run = ':'", "run = ':'\non = 'controller'"));
    world.disconnect(0);
    contest(&mut world);
    world.run_out();
    assert_eq!((code(&world, 0), world.judge.runs_of("leave")), (Some(Code::Conflict), 0));
}

#[test]
fn a_skip_does_not_outlive_a_request_that_came_to_nothing() {
    let mut world = World::new(outline(TWO_STEPS));
    world.disconnect(0);
    request(&mut world, 0, RunOptions { wait_ms: Some(0), reason: Some(Reason::Taint), ..skip("stop") });
    world.connect(0);
    request(&mut world, 0, RunOptions::default());
    assert_eq!((world.judge.runs_of("stop"), world.teardown_view(0).reason), (1, Reason::Unknown));
}

#[test]
fn a_step_that_is_running_cannot_be_skipped() {
    let mut world = begun(TWO_STEPS);
    assert!(matches!(world.teardown(0, skip("stop"), false), Err(Refusal::StepRunning(..))));
}

#[test]
fn another_runbook_s_step_of_the_same_name_counts_only_on_resume() {
    let mut world = begun(TWO_STEPS);
    end(&mut world, 0, &Outcome::SUCCESS);
    end(&mut world, 0, &Outcome::Exited(1));
    world.definition.runbook = "other".parse().unwrap();
    let refusal = world.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Distrusted(StopReason::OtherRunbook { .. }, _))));
    request(&mut world, 0, resume());
    assert_eq!((world.judge.runs_of("stop"), world.judge.runs_of("leave")), (1, 2));
}

#[test]
fn a_failure_that_one_runbook_allowed_does_not_excuse_another_s_step_of_the_same_name() {
    let mut world = begun(&TWO_STEPS.replacen("run = ':'", "run = ':'\non_failure = 'continue'", 1));
    end(&mut world, 0, &Outcome::Exited(1));
    end(&mut world, 0, &Outcome::Exited(1));
    world.set_runbook(outline(TWO_STEPS));
    world.definition.runbook = "other".parse().unwrap();
    let refusal = world.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Distrusted(StopReason::OtherRunbook { .. }, _))));
}

#[test]
fn a_skip_for_one_runbook_does_not_excuse_another_s_step_of_the_same_name() {
    let mut world = World::new(outline(TWO_STEPS));
    world.disconnect(0);
    request(&mut world, 0, RunOptions { skip: skip("leave").skip, ..without_the_node() });
    assert_eq!(code(&world, 0), None);
    world.connect(0);
    world.settle();
    world.definition.runbook = "other".parse().unwrap();
    let refusal = world.teardown(0, RunOptions::default(), false);
    assert!(matches!(refusal, Err(Refusal::Distrusted(StopReason::OtherRunbook { .. }, _))));
}

#[test]
fn a_task_that_waits_for_a_dead_node_does_not_hold_up_its_teardown() {
    let mut world = World::new(outline(TWO_STEPS));
    world.disconnect(0);
    world.task(0, "patient", RunOptions { wait_ms: Some(3_600_000), ..RunOptions::default() }).unwrap();
    assert_eq!(world.teardown(0, without_the_node(), false).unwrap().exit_code, Some(0));
}

#[test]
fn a_syntax_error_stops_a_run_before_its_first_step_unless_that_step_may_fail_or_is_skipped() {
    let runbook = format!("[[step]]\nname = 'drain'\nrun = ':'\non = 'controller'\n{TWO_STEPS}");
    let may_fail = format!("{runbook}on_failure = 'continue'\n");
    let cases =
        [(&runbook, RunOptions::default(), 0), (&runbook, skip("leave"), 1), (&may_fail, RunOptions::default(), 1)];
    for (runbook, options, runs) in cases {
        let mut world = World::new(outline(runbook));
        world.nodes[0].host.malformed = vec!["leave".parse().unwrap()];
        request(&mut world, 0, options);
        assert_eq!((world.judge.runs_of("drain"), code(&world, 0)), (runs, (runs == 0).then_some(Code::StepFailed)));
    }
}
