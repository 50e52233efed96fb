//! A step that takes its own node's network down.

use lastrites_tests::{Step, step};

use crate::run_checks::RunChecks;
use crate::testbed::Testbed;

fn testbed(leave: Step) -> Testbed {
    Testbed::with_short_keepalive(&[step("stop", ""), leave, step("forget", "").on_controller()])
}

fn leave() -> Step {
    step("leave", "ip link set hub down")
}

#[test]
fn a_step_that_is_expected_to_cut_the_link_is_assumed_done_and_the_run_continues() {
    let testbed = testbed(leave().with("expect_disconnect = true"));
    let agent = testbed.join();
    let line = format!("teardown {} --json", agent.id);

    testbed.fleet.cli.ok(&line).has_step_states(&["succeeded", "assumed", "succeeded"]);
    assert_eq!(agent.ran(), ["stop", "leave", "forget"]);

    testbed.node.sh("ip link set hub up");
    testbed.fleet.cli.wait_for_node(&agent.id, "connected", true);
    testbed.fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["stop", "leave", "forget"]);
}

#[test]
fn a_step_that_cuts_the_link_unexpectedly_is_not_assumed_done() {
    let testbed = testbed(leave());
    let agent = testbed.join();

    testbed
        .fleet
        .cli
        .run(&format!("teardown {} --wait 1s --json", agent.id))
        .fails_with("outcome-unknown")
        .has_step_states(&["succeeded", "unknown", "pending"]);
    assert_eq!(agent.ran(), ["stop", "leave"]);
}

#[test]
fn a_link_that_is_lost_before_the_step_starts_does_not_count_as_its_disconnect() {
    let testbed = Testbed::with_short_keepalive(&[
        step("stop", "echo stopping; gate stop"),
        leave().with("expect_disconnect = true"),
    ]);
    let agent = testbed.join();
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {} --wait 1s --json", agent.id));
    teardown.wait_for("stopping");

    // The first step's result arrives, but the start request for the second step is dropped.
    testbed.node.drop_packets_from(&testbed.hub);
    testbed.fleet.site.gate("stop").finish_step();

    teardown.wait().fails_with("outcome-unknown").has_step_states(&["succeeded", "unknown"]);
    assert_eq!(agent.ran(), ["stop"]);
}
