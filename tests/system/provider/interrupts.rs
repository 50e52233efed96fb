//! Terraform or the controller ends in mid-teardown, and no step runs twice.

use lastrites_tests::{Process, Program, step};
use nix::sys::signal::{Signal, killpg};

use super::{APPLY, BOTH, GUARDED, Stack, guarded, passes};

const ONCE: [&str; 3] = ["first", "drain", "last"];

/// Returns once the step `drain` is at its gate. Terraform leads a process group, as in a terminal.
fn in_mid_teardown(program: Program) -> (Stack, Process) {
    let steps = [step("first", "true"), step("drain", "gate drain"), step("last", "true")];
    let stack = Stack::on(program, &steps, &guarded(""));
    stack.workspace.configure("");
    let apply = stack.workspace.under(&["setsid"]).spawn(APPLY);
    stack.fleet.site.gate("drain").wait();
    (stack, apply)
}

#[test]
fn after_ctrl_c_the_next_apply_joins_the_teardown_that_went_on() {
    for program in BOTH {
        let (stack, mut apply) = in_mid_teardown(program);
        killpg(apply.pid(), Signal::SIGINT).unwrap();
        apply.wait().exits(1).unfolded().says("it goes on");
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
    let (stack, mut apply) = in_mid_teardown(Program::Terraform);
    killpg(apply.pid(), Signal::SIGKILL).unwrap();
    apply.wait();
    stack.fleet.site.gate("drain").open();
    stack.fleet.cli.wait_for_node(&stack.host.id, "state", "torn-down");

    passes(&stack.workspace, APPLY).says("is already torn down").says("3 destroyed");
    assert_eq!(stack.host.ran(), ONCE);
}

#[test]
fn a_destroy_rides_out_a_restart_of_the_controller() {
    let (mut stack, mut apply) = in_mid_teardown(Program::Terraform);
    stack.fleet.controller.restart();
    stack.fleet.site.gate("drain").open();
    apply.wait().exits(0).says("3 destroyed");
    assert_eq!(stack.host.ran(), ONCE);
}

#[test]
fn a_node_that_is_forgotten_in_mid_teardown_fails_that_apply_and_not_the_next() {
    let (stack, mut apply) = in_mid_teardown(Program::Terraform);
    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));
    apply.wait().exits(1).unfolded().says("was forgotten before the run ended");
    passes(&stack.workspace, APPLY).says("3 destroyed");
    assert_eq!(stack.host.ran(), ["first", "drain"]);
}
