//! A step that expects a disconnect is assumed done on evidence, and on nothing less.

use std::time::Duration;

use lastrites_model::api::{Code, NodeState, RunOptions, RunState, StepState};
use lastrites_model::machine::{Event, LinkEnd};
use lastrites_protocol::Outcome;

use crate::stories::{begun, code, end, request, wait};
use crate::world::World;

const CUTS_THE_LINK: &str = "[[step]]\nname = 'leave'\nrun = ':'\nexpect_disconnect = true\n";

fn state_after(trouble: impl FnOnce(&mut World)) -> StepState {
    let mut world = begun(CUTS_THE_LINK);
    trouble(&mut world);
    for _ in 0..10 {
        wait(&mut world, 30);
    }
    world.teardown_view(0).steps[0].state
}

#[test]
fn a_link_that_is_closed_or_dropped_or_goes_with_its_controller_is_no_evidence() {
    assert_eq!(state_after(|world| world.end_link(0, LinkEnd::Closed)), StepState::Unknown);
    assert_eq!(state_after(|world| world.end_link(0, LinkEnd::Dropped)), StepState::Unknown);
    assert_eq!(state_after(World::crash_controller), StepState::Unknown);
}

#[test]
fn silence_is_evidence_only_if_the_controller_listened_to_all_of_it() {
    for (listened, state) in [(44, StepState::Unknown), (45, StepState::Assumed)] {
        let silence = |world: &mut World| {
            world.pause_controller(Duration::from_secs(60));
            wait(world, listened);
            world.end_link(0, LinkEnd::Silent);
        };
        assert_eq!(state_after(silence), state);
    }
}

#[test]
fn the_word_that_the_system_is_going_down_holds_until_the_node_is_back_in_the_same_boot() {
    for (returns, state) in [(false, StepState::Assumed), (true, StepState::Unknown)] {
        let go_down = |world: &mut World| {
            world.go_down(0);
            world.settle();
            if returns {
                world.connect(0);
                world.settle();
            }
            world.disconnect(0);
        };
        assert_eq!(state_after(go_down), state);
    }
}

#[test]
fn silence_is_no_evidence_while_the_node_is_dialling() {
    let redial = |world: &mut World| {
        world.apply(0, Event::Connecting).unwrap();
        wait(world, 60);
        world.end_link(0, LinkEnd::Silent);
    };
    assert_eq!(state_after(redial), StepState::Unknown);
}

#[test]
fn a_reboot_that_nobody_announced_does_not_make_a_lost_step_done() {
    let crash = |world: &mut World| {
        world.crash_host(0, |host| host.reboot(false));
        world.connect(0);
    };
    assert_eq!(state_after(crash), StepState::Unknown);
}

#[test]
fn an_assumed_success_gives_way_to_the_truth() {
    let mut world = begun(CUTS_THE_LINK);
    world.end_link(0, LinkEnd::Silent);
    assert_eq!(world.teardown_view(0).steps[0].state, StepState::Assumed);
    assert_eq!(world.nodes[0].runtime.state(), NodeState::TornDown);
    end(&mut world, 0, &Outcome::Exited(1));
    world.connect(0);
    world.settle();
    assert_eq!((code(&world, 0), world.nodes[0].runtime.state()), (Some(Code::StepFailed), NodeState::TearingDown));
}

#[test]
fn a_step_that_is_killed_by_the_poweroff_that_it_asked_for_stays_assumed() {
    let mut world = begun(CUTS_THE_LINK);
    world.end_link(0, LinkEnd::Silent);
    end(&mut world, 0, &Outcome::Signalled(15));
    world.crash_host(0, |host| host.reboot(false));
    world.connect(0);
    world.settle();
    assert_eq!(world.teardown_view(0).steps[0].state, StepState::Assumed);
}

#[test]
fn an_assumed_step_is_waited_for_if_its_node_is_back_and_still_runs_it() {
    let mut world = begun(CUTS_THE_LINK);
    world.end_link(0, LinkEnd::Silent);
    world.connect(0);
    request(&mut world, 0, RunOptions::default());
    assert_eq!(world.teardown_view(0).state, RunState::Running);
    end(&mut world, 0, &Outcome::Exited(1));
    assert_eq!((code(&world, 0), world.judge.runs_of("leave")), (Some(Code::StepFailed), 1));
}
