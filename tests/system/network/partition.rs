//! A network partition at each point of a step, which lasts until both sides have closed the link.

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
fn assert_survives_dead_link(lab: &Lab, agent: &Agent, teardown: &mut Process) {
    lab.wait_for_dead_link(agent);
    assert!(teardown.is_running(), "the teardown ended while the node was unreachable");
}

/// Opens both gates, and checks that the teardown waited for each step and that each step ran once.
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
    assert_survives_dead_link(&lab, &agent, &mut teardown);
    assert!(agent.ran().is_empty());

    lab.heal();
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_step_continues_through_a_partition_and_is_followed_on_the_new_link() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    lab.partition();
    assert_survives_dead_link(&lab, &agent, &mut teardown);

    lab.heal();
    lab.fleet.cli.wait_for_node(&agent.id, "connected", true);
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_result_that_was_lost_in_a_partition_arrives_on_the_new_link() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    lab.partition();
    lab.fleet.site.gate("stop").finish_step();
    assert_survives_dead_link(&lab, &agent, &mut teardown);
    assert_eq!(agent.ran(), ["stop"]);

    lab.heal();
    finish(&lab, &agent, &mut teardown);
}

#[test]
fn a_start_request_that_was_lost_in_a_partition_is_sent_again() {
    let lab = lab();
    let agent = lab.join();
    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    teardown.wait_for("stopping");

    // The result arrives, but the next start request is dropped.
    lab.node.drop_packets_from(&lab.hub);
    lab.fleet.site.gate("stop").finish_step();
    until("the second step is dispatched", || lab.fleet.cli.list("run")[0]["steps"][1]["attempts"] == 1);
    lab.hub.drop_packets_from(&lab.node);
    assert_survives_dead_link(&lab, &agent, &mut teardown);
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
    // `--if-unreachable skip` must not skip a step that may have started.
    lab.fleet.cli.run(&format!("{line} --if-unreachable skip")).fails_with("outcome-unknown");

    lab.heal();
    lab.fleet.cli.wait_for_node(&agent.id, "connected", true);
    lab.fleet.site.gate("save").open();
    lab.fleet.cli.ok(&line).says("saved");
    assert_eq!(agent.ran(), ["stop", "save"]);
}
