//! Ctrl-C, which a terminal sends to the gate's whole group and a CI runner may send to the gate alone.

use std::os::unix::process::ExitStatusExt;

use lastrites_tests::{Finished, Session, step};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::consent::QUESTION;
use super::scene::{By, Scene, assert_no_temporary_file};

/// A shell stops its script only if the command has died of the signal.
#[track_caller]
fn assert_interrupted(ended: &Finished) {
    assert_eq!(ended.status.signal(), Some(Signal::SIGINT as i32), "{}", ended.status);
}

#[track_caller]
fn interrupt_and_go_on(by: By, send: fn(Pid, Signal) -> nix::Result<()>) {
    let scene = Scene::new(&[step("drain", ""), step("stop", "gate hold"), step("wipe", "")], by, "");
    let hold = scene.fleet.site.gate("hold");
    let mut gate = scene.workspace.under(&["setsid"]).spawn_gate("destroy --yes");
    hold.wait();
    send(gate.pid(), Signal::SIGINT).expect("the gate is running");

    // At a second interrupt Terraform gives up at once, and may lose its state.
    assert_interrupted(&gate.wait().never_says("Two interrupts"));
    assert!(scene.has_host());
    assert_no_temporary_file(&scene.fleet.site);
    assert!(!scene.workspace.folder.join(".terraform.tfstate.lock.info").exists(), "the state is still locked");

    let mut again = scene.workspace.spawn_gate("destroy --yes");
    again.wait_for(if by == By::Guard { "lastrites_guard.web: Destroying..." } else { "CONNECTED" });
    hold.open();
    again.wait().exits(0);
    scene.assert_destroyed_after(&["drain", "stop", "wipe"]);
}

#[test]
fn no_step_runs_twice_after_the_gate_is_interrupted_in_its_own_teardown() {
    interrupt_and_go_on(By::Gate, kill);
}

#[test]
fn no_step_runs_twice_after_the_group_is_interrupted_in_the_gates_teardown() {
    interrupt_and_go_on(By::Gate, killpg);
}

#[test]
fn no_step_runs_twice_after_the_gate_is_interrupted_in_a_guards_teardown() {
    interrupt_and_go_on(By::Guard, kill);
}

#[test]
fn no_step_runs_twice_after_the_group_is_interrupted_in_a_guards_teardown() {
    interrupt_and_go_on(By::Guard, killpg);
}

#[test]
fn ctrl_c_at_a_terminal_reaches_terraform_once() {
    let scene = Scene::new(&[step("stop", "gate hold")], By::Guard, "");
    let hold = scene.fleet.site.gate("hold");
    // The first terminal that a session's leader opens becomes its controlling terminal.
    let leader = scene.workspace.under(&["setsid"]);
    let mut session = Session::start(&leader.cli, &leader.gate_line("destroy --yes"));
    hold.wait();
    session.types("\x03");

    assert_interrupted(&session.process.wait());
    session.shows("lastrites node revive");
    let screen = scene.fleet.site.read("screen");
    assert!(screen.contains("Interrupt received") && !screen.contains("Two interrupts"), "{screen}");
    assert_no_temporary_file(&scene.fleet.site);

    hold.open();
    scene.workspace.gate("destroy --yes").exits(0);
    scene.assert_destroyed_after(&["stop"]);
}

#[test]
fn an_interrupt_at_the_question_changes_nothing_and_leaves_no_plan_behind() {
    let scene = Scene::plain(By::Gate);
    let mut session = Session::start(&scene.workspace.cli, &scene.workspace.gate_line("destroy"));
    session.shows(QUESTION);
    session.process.signal(Signal::SIGINT);
    assert_interrupted(&session.process.wait());
    scene.assert_untouched();
    assert_no_temporary_file(&scene.fleet.site);
}
