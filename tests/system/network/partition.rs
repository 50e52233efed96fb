//! A silent partition at each point of a step, held until both sides have given up on the link.

use lastrites_tests::{Agent, Process, step, until};

use crate::lab::Lab;
use crate::run_checks::RunChecks;

fn lab() -> Lab {
    Lab::with_short_keepalive(&[
        step("stop", "echo stopping; gate stop; echo stopped"),
        step("save", "gate save; echo saved"),
    ])
}

#[track_caller]
fn outlast_the_link(lab: &Lab, agent: &Agent, teardown: &mut Process) {
    lab.wait_for_dead_link(agent);
    assert!(teardown.is_running(), "the teardown ended while the node was out of reach");
}

/// Lets both steps end, and checks that the teardown waited for each, and that each ran once.
#[track_caller]
fn finish(lab: &Lab, agent: &Agent, teardown: &mut Process) {
    lab.fleet.site.gate("stop").open();
    let last = lab.fleet.site.gate("save");
    last.wait();
    assert!(teardown.is_running(), "the teardown ended before its last step");
    last.open();
    assert_eq!(teardown.wait().exits(0).stdout, "stopping\nstopped\nsaved\n");
    assert_eq!(agent.ran(), ["stop", "save"]);
}

#[test]
fn a_partition_before_a_step_only_delays_it() {
    let lab = lab();
    let agent = lab.join();

    lab.partition();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    outlast_the_link(&lab, &agent, &mut teardown);
    assert!(agent.ran().is_empty());

    lab.heal();
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_step_runs_on_through_a_partition_and_is_followed_again_on_the_new_link() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    lab.partition();
    outlast_the_link(&lab, &agent, &mut teardown);

    lab.heal();
    lab.fleet.cli.wait_for_node(&agent.id, "connected", true);
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_result_that_a_partition_swallowed_arrives_on_the_new_link() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    lab.partition();
    lab.fleet.site.gate("stop").finish_step();
    outlast_the_link(&lab, &agent, &mut teardown);
    assert_eq!(agent.ran(), ["stop"]);

    lab.heal();
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn an_order_that_a_partition_swallowed_just_after_a_step_is_given_again() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    // The result gets through, and the next order does not.
    lab.node.stop_hearing(&lab.hub);
    lab.fleet.site.gate("stop").finish_step();
    until("the second step is ordered", || lab.fleet.cli.list("run")[0]["steps"][1]["attempts"] == 1);
    lab.hub.stop_hearing(&lab.node);
    outlast_the_link(&lab, &agent, &mut teardown);
    assert_eq!(agent.ran(), ["stop"]);

    lab.heal();
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_partition_that_outlasts_the_wait_leaves_a_step_unknown_until_its_result_arrives() {
    let lab = lab();
    let agent = lab.join();
    let line = format!("teardown {} --wait 1s --json", agent.id);
    let mut teardown = lab.fleet.cli.spawn(&line);
    teardown.wait_for("stopping");

    lab.partition();
    lab.fleet.site.gate("stop").finish_step();
    teardown.wait().fails_with("outcome-unknown").has_step_states(&["unknown", "pending"]);
    // Skipping what is out of reach must not pass over a step that may have begun.
    lab.fleet.cli.run(&format!("{line} --if-unreachable skip")).fails_with("outcome-unknown");

    lab.heal();
    lab.fleet.cli.wait_for_node(&agent.id, "connected", true);
    lab.fleet.site.gate("save").open();
    lab.fleet.cli.ok(&line).says("saved");
    assert_eq!(agent.ran(), ["stop", "save"]);
}
