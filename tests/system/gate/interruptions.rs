//! Interrupting the gate. A terminal sends SIGINT to the whole process group, and a CI runner may send it only to the
//! gate.

use std::os::unix::process::ExitStatusExt;

use lastrites_tests::{Finished, Session, step};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::confirmation::PROMPT;
use super::stack::{By, Stack, assert_no_temporary_file};

/// A shell stops its script only if the signal terminated the command.
#[track_caller]
fn assert_interrupted(ended: &Finished) {
    assert_eq!(ended.status.signal(), Some(Signal::SIGINT as i32), "{}", ended.status);
}

#[track_caller]
fn interrupt_and_resume(by: By, send: fn(Pid, Signal) -> nix::Result<()>) {
    let stack = Stack::new(&[step("drain", ""), step("stop", "gate hold"), step("wipe", "")], by, "");
    let hold = stack.fleet.site.gate("hold");
    let mut gate = stack.workspace.under(&["setsid"]).spawn_gate("destroy --yes");
    hold.wait();
    send(gate.pid(), Signal::SIGINT).expect("the gate is running");

    // After a second interrupt, Terraform exits immediately and may lose its state.
    assert_interrupted(&gate.wait().never_says("Two interrupts"));
    assert!(stack.has_host());
    assert_no_temporary_file(&stack.fleet.site);
    assert!(!stack.workspace.dir.join(".terraform.tfstate.lock.info").exists(), "the state is still locked");

    let mut again = stack.workspace.spawn_gate("destroy --yes");
    // The run is still in progress, so its state does not show that a second caller has joined it.
    again.wait_for(if by == By::Guard { "lastrites_guard.web: Destroying..." } else { &stack.web.id });
    hold.open();
    again.wait().exits(0);
    stack.assert_destroyed_after(&["drain", "stop", "wipe"]);
}

#[test]
fn no_step_runs_twice_after_the_gate_is_interrupted_in_its_own_teardown() {
    interrupt_and_resume(By::Gate, kill);
}

#[test]
fn no_step_runs_twice_after_the_group_is_interrupted_in_the_gates_teardown() {
    interrupt_and_resume(By::Gate, killpg);
}

#[test]
fn no_step_runs_twice_after_the_gate_is_interrupted_in_a_guards_teardown() {
    interrupt_and_resume(By::Guard, kill);
}

#[test]
fn no_step_runs_twice_after_the_group_is_interrupted_in_a_guards_teardown() {
    interrupt_and_resume(By::Guard, killpg);
}

#[test]
fn ctrl_c_at_a_terminal_reaches_terraform_once() {
    let stack = Stack::new(&[step("stop", "gate hold")], By::Guard, "");
    let hold = stack.fleet.site.gate("hold");
    // The first terminal that a session leader opens becomes its controlling terminal.
    let leader = stack.workspace.under(&["setsid"]);
    let mut session = Session::start(&leader.cli, &leader.gate_line("destroy --yes"));
    hold.wait();
    session.types("\x03");

    assert_interrupted(&session.process.wait());
    session.shows("lastrites node revive");
    let screen = stack.fleet.site.read("screen");
    assert!(screen.contains("Interrupt received") && !screen.contains("Two interrupts"), "{screen}");
    assert_no_temporary_file(&stack.fleet.site);

    hold.open();
    stack.workspace.gate("destroy --yes").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn an_interrupt_at_the_prompt_changes_nothing_and_leaves_no_plan_file() {
    let stack = Stack::plain(By::Gate);
    let mut session = Session::start(&stack.workspace.cli, &stack.workspace.gate_line("destroy"));
    session.shows(PROMPT);
    session.process.signal(Signal::SIGINT);
    assert_interrupted(&session.process.wait());
    stack.assert_untouched();
    assert_no_temporary_file(&stack.fleet.site);
}
