//! No step runs twice if Terraform or the controller stops during a teardown.

use lastrites_tests::{Process, Program, step};
use nix::sys::signal::{Signal, killpg};

use super::diagnostics::Diagnostics;
use super::stack::{APPLY, GUARDED, PROGRAMS, Stack, guarded, succeeds};

const ONCE: [&str; 3] = ["first", "drain", "last"];

/// Starts an apply, and returns once the step `drain` is blocked at its gate. Terraform is a process group leader, as
/// in a terminal.
fn during_teardown(program: Program) -> (Stack, Process) {
    let steps = [step("first", "true"), step("drain", "gate drain"), step("last", "true")];
    let stack = Stack::on(program, &steps, &guarded(""));
    stack.workspace.configure("");
    let apply = stack.workspace.under(&["setsid"]).spawn(APPLY);
    stack.fleet.site.gate("drain").wait();
    (stack, apply)
}

#[test]
fn after_ctrl_c_the_next_apply_joins_the_teardown_in_progress() {
    for program in PROGRAMS {
        let (stack, mut apply) = during_teardown(program);
        killpg(apply.pid(), Signal::SIGINT).unwrap();
        apply.wait().exits(1).has_error(&[&format!("lastrites run list --node {}", stack.host.id)]);
        assert_eq!(stack.workspace.resources(), GUARDED);

        let mut again = stack.workspace.spawn(APPLY);
        again.wait_for("lastrites_guard.web: Destroying");
        stack.fleet.site.gate("drain").open();
        again.wait().exits(0).says("3 destroyed");
        assert_eq!(stack.host.ran(), ONCE);
    }
}

#[test]
fn a_teardown_that_ended_after_terraform_was_killed_is_not_run_again() {
    let (stack, mut apply) = during_teardown(Program::Terraform);
    killpg(apply.pid(), Signal::SIGKILL).unwrap();
    apply.wait();
    stack.fleet.site.gate("drain").open();
    stack.fleet.cli.wait_for_node(&stack.host.id, "state", "torn-down");

    let revive = format!("lastrites node revive {}", stack.host.id);
    succeeds(&stack.workspace, APPLY).has_warning(&[&revive, "-replace"]).says("3 destroyed");
    assert_eq!(stack.host.ran(), ONCE);
}

#[test]
fn a_destroy_survives_a_restart_of_the_controller() {
    let (mut stack, mut apply) = during_teardown(Program::Terraform);
    stack.fleet.controller.restart();
    stack.fleet.site.gate("drain").open();
    apply.wait().exits(0).says("3 destroyed");
    assert_eq!(stack.host.ran(), ONCE);
}

#[test]
fn a_node_that_is_forgotten_during_its_teardown_fails_that_apply_and_not_the_next() {
    let (stack, mut apply) = during_teardown(Program::Terraform);
    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));
    apply.wait().exits(1).has_error(&[&stack.host.id, "forgotten"]);
    stack.assert_run_failed_with("cancelled");
    succeeds(&stack.workspace, APPLY).says("3 destroyed");
    assert_eq!(stack.host.ran(), ["first", "drain"]);
}
