//! A network partition at each point of a step, which lasts until both sides have closed the link.

use lastrites_tests::{Agent, Process, step, until};

use crate::run_checks::RunChecks;
use crate::testbed::Testbed;

fn testbed() -> Testbed {
    Testbed::with_short_keepalive(&[
        step("stop", "echo stopping; gate stop; echo stopped"),
        step("save", "gate save; echo saved"),
    ])
}

#[track_caller]
fn assert_survives_dead_link(testbed: &Testbed, agent: &Agent, teardown: &mut Process) {
    testbed.wait_for_dead_link(agent);
    assert!(teardown.is_running(), "the teardown ended while the node was unreachable");
}

/// Opens both gates, and checks that the teardown waited for each step and that each step ran once.
#[track_caller]
fn finish(testbed: &Testbed, agent: &Agent, teardown: &mut Process) {
    testbed.fleet.site.gate("stop").open();
    let last = testbed.fleet.site.gate("save");
    last.wait();
    assert!(teardown.is_running(), "the teardown ended before its last step");
    last.open();
    assert_eq!(teardown.wait().exits(0).stdout, "stopping\nstopped\nsaved\n");
    assert_eq!(agent.ran(), ["stop", "save"]);
}

#[test]
fn a_partition_before_a_step_only_delays_it() {
    let testbed = testbed();
    let agent = testbed.join();

    testbed.partition();
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    assert_survives_dead_link(&testbed, &agent, &mut teardown);
    assert!(agent.ran().is_empty());

    testbed.heal();
    finish(&testbed, &agent, &mut teardown);
}

#[test]
fn a_step_continues_through_a_partition_and_is_followed_on_the_new_link() {
    let testbed = testbed();
    let agent = testbed.join();
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    testbed.partition();
    assert_survives_dead_link(&testbed, &agent, &mut teardown);

    testbed.heal();
    testbed.fleet.cli.wait_for_node(&agent.id, "connected", true);
    finish(&testbed, &agent, &mut teardown);
}

#[test]
fn a_result_that_was_lost_in_a_partition_arrives_on_the_new_link() {
    let testbed = testbed();
    let agent = testbed.join();
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    testbed.partition();
    testbed.fleet.site.gate("stop").finish_step();
    assert_survives_dead_link(&testbed, &agent, &mut teardown);
    assert_eq!(agent.ran(), ["stop"]);

    testbed.heal();
    finish(&testbed, &agent, &mut teardown);
}

#[test]
fn a_start_request_that_was_lost_in_a_partition_is_sent_again() {
    let testbed = testbed();
    let agent = testbed.join();
    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    // The result arrives, but the next start request is dropped.
    testbed.node.drop_packets_from(&testbed.hub);
    testbed.fleet.site.gate("stop").finish_step();
    until("the second step is dispatched", || testbed.fleet.cli.list("run")[0]["steps"][1]["attempts"] == 1);
    testbed.hub.drop_packets_from(&testbed.node);
    assert_survives_dead_link(&testbed, &agent, &mut teardown);
    assert_eq!(agent.ran(), ["stop"]);

    testbed.heal();
    finish(&testbed, &agent, &mut teardown);
}

#[test]
fn a_partition_that_outlasts_the_wait_leaves_a_step_unknown_until_its_result_arrives() {
    let testbed = testbed();
    let agent = testbed.join();
    let line = format!("teardown {} --wait 1s --json", agent.id);
    let mut teardown = testbed.fleet.cli.spawn(&line);
    teardown.wait_for("stopping");

    testbed.partition();
    testbed.fleet.site.gate("stop").finish_step();
    teardown.wait().fails_with("outcome-unknown").has_step_states(&["unknown", "pending"]);
    // `--if-unreachable skip` must not skip a step that may have started.
    testbed.fleet.cli.run(&format!("{line} --if-unreachable skip")).fails_with("outcome-unknown");

    testbed.heal();
    testbed.fleet.cli.wait_for_node(&agent.id, "connected", true);
    testbed.fleet.site.gate("save").open();
    testbed.fleet.cli.ok(&line).says("saved");
    assert_eq!(agent.ran(), ["stop", "save"]);
}
