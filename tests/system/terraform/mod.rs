//! Tests the `local-exec` recipes from the manual: real Terraform destroys a host that has no guard.

mod stack;

use lastrites_tests::{Process, example, is_alive, step, until};

use self::stack::Stack;
use crate::testbed::Testbed;

const TEARDOWN_SCRIPT: &str = include_str!("../../../examples/teardown.sh");
const EVERYTHING: [&str; 3] = ["terraform_data.host", "terraform_data.network", "terraform_data.teardown"];

fn basic_recipe() -> String {
    example("local-exec", "# runs before the host is destroyed")
}

/// Starts a service on the host. After SIGTERM, the service keeps running until the gate `drain` is open.
fn start_app(testbed: &Testbed) -> Process {
    let script = "trap 'gate drain; exit 0' TERM; echo $$ >/run/app.pid; echo serving; while sleep 0.05; do :; done";
    let mut app = testbed.node.host.spawn("sh", ["-c", &testbed.fleet.site.script(script)]);
    app.wait_for("serving");
    app
}

/// Destroys the stack, and checks that the script stopped the app before the network was destroyed.
#[track_caller]
fn destroy(stack: &Stack, app: &mut Process) {
    let mut destroy = stack.workspace.spawn("destroy -auto-approve");
    destroy.wait_for(&format!("stopping process {} on web-1", app.pid()));
    let drain = stack.testbed.fleet.site.gate("drain");
    drain.wait();
    assert!(stack.has_network() && stack.has_host(), "the destroy did not wait for the script");
    drain.open();
    app.wait().exits(0);

    let output = destroy.wait().exits(0).stdout;
    let positions = [
        &format!("terraform_data.teardown (local-exec): process {} has stopped", app.pid()),
        "terraform_data.network: Destroying...",
        "terraform_data.host: Destroying...",
    ]
    .map(|line| output.find(line).unwrap_or_else(|| panic!("Terraform did not print {line:?}")));
    assert!(positions.is_sorted(), "the order is not script, network, host");

    assert!(!stack.has_network());
    until("the host is destroyed", || !stack.has_host());
    assert!(stack.workspace.resources().is_empty());
    assert_eq!(stack.testbed.fleet.cli.node(&stack.node_id)["state"], "torn-down");
}

#[test]
fn a_destroy_stops_the_app_on_a_host_with_no_open_port_before_its_network_is_destroyed() {
    let testbed = Testbed::unwired(&[]);
    testbed.fleet.set_file("web", "teardown.sh", TEARDOWN_SCRIPT);
    let stack = Stack::apply(testbed, &basic_recipe());
    let mut app = start_app(&stack.testbed);

    assert_eq!(stack.testbed.node.listeners(), "");
    assert_eq!(stack.testbed.node.connections().len(), 1, "the agent is not in the host's namespace");
    assert_eq!(stack.testbed.hub.listeners().lines().count(), 1);

    destroy(&stack, &mut app);
}

#[test]
fn a_failing_script_stops_the_destroy_and_the_next_succeeds_with_a_corrected_one() {
    let testbed = Testbed::unwired(&[]);
    testbed.fleet.set_file("web", "teardown.sh", "echo 'the app is busy' >&2; exit 9");
    let stack = Stack::apply(testbed, &basic_recipe());
    let mut app = start_app(&stack.testbed);

    let failed = stack.workspace.run("destroy -auto-approve").exits(1);
    failed.says("(local-exec): the app is busy").says("lastrites runbook set");
    assert_eq!(stack.workspace.resources(), EVERYTHING);
    assert!(stack.has_network() && stack.has_host() && is_alive(app.pid()));

    stack.testbed.fleet.set_file("web", "teardown.sh", TEARDOWN_SCRIPT);
    destroy(&stack, &mut app);
}

#[test]
fn an_unreachable_controller_fails_the_destroy_and_the_next_succeeds_after_a_manual_teardown() {
    let mut stack = Stack::apply(Testbed::unwired(&[step("stop", "")]), &basic_recipe());
    stack.testbed.fleet.controller.stop();

    // Terraform reports the exit code of the provisioner's `lastrites teardown`.
    let failed = stack.workspace.run("destroy -auto-approve").exits(1).unfolded();
    failed.says("exit status 4").says(&stack.testbed.fleet.controller.listen.to_string());
    assert_eq!(stack.workspace.resources(), EVERYTHING);
    assert!(stack.has_network() && stack.has_host());

    stack.testbed.fleet.controller.start();
    stack.testbed.fleet.cli.ok(&format!("teardown {}", stack.node_id));
    stack.workspace.ok("destroy -auto-approve");
    assert_eq!(stack.testbed.fleet.site.ran(&stack.node_id), ["stop"]);
}

#[test]
fn a_replacement_tears_down_only_the_old_host_and_each_teardown_gets_its_callers_reason() {
    let testbed = Testbed::unwired(&[step("stop", "echo \"the reason is $LASTRITES_REASON\"")]);
    let stack = Stack::apply(testbed, &example("local-exec", "TEARDOWN_REASON"));

    let replacing = stack.workspace.env("TEARDOWN_REASON", "replace");
    replacing.ok("apply -auto-approve -replace=terraform_data.host").says("the reason is replace");
    let successor = stack.wait_for_host();
    assert_eq!(stack.testbed.fleet.cli.node(&successor)["state"], "in-service");
    assert!(stack.testbed.fleet.site.ran(&successor).is_empty());

    stack.workspace.ok("destroy -auto-approve").says("the reason is unknown");
    for node in [&stack.node_id, &successor] {
        assert_eq!(stack.testbed.fleet.site.ran(node), ["stop"]);
    }
}
