//! Guards and hosts in `removed` blocks, guards that do not depend on their host, and `require_gate`.

use lastrites_tests::{Fleet, Program, step, vm};

use super::report::row;
use super::stack::{By, PROGRAMS, Stack, WEB, guard};

fn guarded(program: Program) -> Stack {
    Stack::on(program, Fleet::new(&[step("stop", "")]), &format!("{}{}", vm("web"), guard("")))
}

fn forget(address: &str) -> String {
    format!("removed {{\n  from = {address}\n  lifecycle {{ destroy = false }}\n}}\n")
}

#[test]
fn a_host_that_is_destroyed_while_its_guard_is_forgotten_is_torn_down_by_the_gate() {
    for program in PROGRAMS {
        let stack = guarded(program);
        stack.workspace.configure(forget("lastrites_guard.web"));
        assert_eq!(row(&stack.workspace.gate("apply --yes --json").exits(0), "gate")["reason"], "remove");
        stack.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn a_host_that_is_forgotten_while_its_guard_is_destroyed_is_spared() {
    for program in PROGRAMS {
        let stack = guarded(program);
        stack.workspace.configure(forget(WEB));
        assert_eq!(row(&stack.workspace.gate("apply --yes --json").exits(0), "spared")["node_id"], stack.web.id);
        assert!(stack.workspace.resources().is_empty());
        stack.assert_no_run();
    }
}

#[test]
fn the_gate_tears_down_a_host_whose_guard_does_not_depend_on_it() {
    let stack = Stack::new(&[step("stop", "")], By::Gate, "provider \"lastrites\" {}\n");
    let workspace = &stack.workspace;
    let independent = guard("").replace("terraform_data.web.id", &format!("{:?}", stack.web.instance_id));
    workspace.apply(format!("{}{independent}", vm("web")));

    assert_eq!(row(&workspace.gate("destroy --yes --json").exits(0), "gate")["node_id"], stack.web.id);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn with_require_gate_a_plain_destroy_fails_and_a_destroy_through_the_gate_succeeds() {
    let stack = Stack::new(&[step("stop", "")], By::Guard, "provider \"lastrites\" {\n  require_gate = true\n}\n");
    stack.workspace.run("destroy -auto-approve").exits(1).unfolded().says("lastrites terraform");
    stack.assert_no_run();
    assert!(stack.has_host());

    stack.workspace.gate("destroy --yes").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn a_guards_steps_and_output_are_shown_while_they_run() {
    let stack = Stack::new(&[step("stop", "echo first line; gate hold; echo last line")], By::Guard, "");
    let mut gate = stack.workspace.spawn_gate("destroy --yes");
    gate.wait_for("first line");
    stack.fleet.site.gate("hold").open();
    gate.wait().exits(0).says("last line");
    stack.assert_destroyed_after(&["stop"]);
}
