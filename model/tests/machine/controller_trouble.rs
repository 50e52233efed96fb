//! A controller that is paused, restarted or restored, or whose clock is set, holds none of it against a node.

use std::time::Duration;

use lastrites_model::api::{Code, RunOptions, RunState};
use lastrites_model::machine::{Event, LinkEnd, NodeRuntime};
use lastrites_protocol::Outcome;

use crate::stories::{TWO_STEPS, begun, code, end, request, wait, without_the_node};
use crate::world::{World, outline};

const DRAIN: &str = "[[step]]\nname = 'drain'\nrun = ':'\non = 'controller'\n";
const DAYS_MS: i64 = 3 * 24 * 60 * 60 * 1000;

#[test]
fn a_node_is_skipped_only_a_full_reconnect_period_after_the_controller_s_last_trouble() {
    let troubles: [fn(&mut World); 5] = [
        World::crash_controller,
        |world| world.end_link(0, LinkEnd::Dropped),
        |world| {
            world.pause_controller(Duration::from_secs(60));
            world.disconnect(0);
        },
        |world| {
            world.crash_controller();
            wait(world, 40);
            world.crash_controller();
        },
        |world| {
            world.disconnect(0);
            world.crash_controller();
        },
    ];
    for trouble in troubles {
        let mut world = World::new(outline(TWO_STEPS));
        trouble(&mut world);
        request(&mut world, 0, without_the_node());
        wait(&mut world, 44);
        assert_eq!(world.teardown_view(0).state, RunState::Waiting);
        wait(&mut world, 1);
        assert_eq!(world.teardown_view(0).exit_code, Some(0));
    }
}

#[test]
fn a_wait_does_not_run_out_in_a_pause() {
    let mut world = World::new(outline(TWO_STEPS));
    world.teardown(0, without_the_node(), false).unwrap();
    world.pause_controller(Duration::from_secs(10));
    world.run_out();
    assert_eq!(world.judge.runs_of("leave"), 1);
}

#[test]
fn a_node_has_its_time_to_answer_even_if_its_controller_hears_late_of_the_request() {
    let mut world = World::new(outline(TWO_STEPS));
    world.teardown(0, without_the_node(), false).unwrap();
    world.wait(Duration::from_secs(10));
    world.run_out();
    assert_eq!(world.judge.runs_of("leave"), 1);
}

#[test]
fn a_rehearsal_just_after_a_restart_waits_for_the_node() {
    let mut world = World::new(outline(TWO_STEPS));
    world.crash_controller();
    let request = world.request(RunOptions::default());
    let id = world.apply(0, Event::Rehearse(request)).unwrap().unwrap().id;
    wait(&mut world, 30);
    world.connect(0);
    world.run_out();
    assert_eq!(world.view(0, &id).exit_code, Some(0));
}

#[test]
fn setting_the_wall_clock_neither_ends_nor_stretches_anything_in_a_run() {
    for jump in [DAYS_MS, -DAYS_MS] {
        let mut world = begun(&format!("{TWO_STEPS}repeatable = true\nretries = 1\n"));
        end(&mut world, 0, &Outcome::SUCCESS);
        world.wall_ahead_ms += jump;
        request(&mut world, 0, RunOptions::default());
        end(&mut world, 0, &Outcome::Exited(1));
        world.wall_ahead_ms += jump;
        request(&mut world, 0, RunOptions::default());
        assert_eq!(world.judge.runs_of("leave"), 1);
        wait(&mut world, 1);
        end(&mut world, 0, &Outcome::SUCCESS);
        assert_eq!((world.teardown_view(0).exit_code, world.judge.runs_of("leave")), (Some(0), 2));
    }
}

#[test]
fn a_run_that_begins_after_the_wall_clock_was_set_shows_the_new_time() {
    let mut world = World::new(outline(TWO_STEPS));
    world.wall_ahead_ms = DAYS_MS;
    request(&mut world, 0, RunOptions::default());
    assert_eq!(world.teardown_view(0).created_at.as_millis(), world.now.as_millis() + DAYS_MS);
}

#[test]
fn controller_steps_of_a_teardown_that_the_store_has_lost_are_unknown_even_if_no_node_step_ran() {
    for steps_ended in 0..3 {
        let mut world = begun(&format!("{DRAIN}{TWO_STEPS}"));
        (0..steps_ended).for_each(|_| end(&mut world, 0, &Outcome::SUCCESS));
        world.restore(0, NodeRuntime::default());
        world.connect(0);
        world.run_out();
        request(&mut world, 0, RunOptions::default());
        assert_eq!((code(&world, 0), world.judge.runs_of("drain")), (Some(Code::OutcomeUnknown), 1));
    }
}

#[test]
fn a_controller_step_that_was_resumed_after_the_backup_is_unknown_unless_it_is_repeatable() {
    for (setting, stop) in [("", Some(Code::OutcomeUnknown)), ("repeatable = true\n", None)] {
        let mut world = begun(&format!("{DRAIN}{setting}"));
        end(&mut world, 0, &Outcome::Exited(1));
        let backup = world.nodes[0].runtime.clone();
        request(&mut world, 0, RunOptions::default());
        world.run_out();
        world.restore_backup(0, backup);
        world.connect(0);
        request(&mut world, 0, RunOptions::default());
        world.run_out();
        assert_eq!(code(&world, 0), stop);
    }
}

#[test]
fn a_node_that_never_dials_a_restored_controller_may_have_been_torn_down() {
    let mut world = begun(&format!("{TWO_STEPS}{DRAIN}"));
    world.run_out();
    world.restore_backup(0, NodeRuntime::default());
    request(&mut world, 0, without_the_node());
    world.run_out();
    assert_eq!((code(&world, 0), world.judge.runs_of("drain")), (Some(Code::OutcomeUnknown), 1));
    request(&mut world, 0, RunOptions { resume: true, ..without_the_node() });
    world.run_out();
    assert_eq!((code(&world, 0), world.judge.runs_of("drain")), (None, 2));
}

#[test]
fn a_restore_casts_no_doubt_on_a_node_that_says_that_nothing_has_happened() {
    let mut world = World::new(outline(&format!("{DRAIN}{TWO_STEPS}")));
    world.restore_backup(0, NodeRuntime::default());
    request(&mut world, 0, RunOptions::default());
    world.connect(0);
    world.run_out();
    assert_eq!((world.teardown_view(0).exit_code, world.judge.runs_of("drain")), (Some(0), 1));
}
