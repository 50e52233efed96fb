//! A step may have started, but its result is lost. lastrites must not guess, and must offer a way to continue.

use lastrites_tests::{Agent, Fleet, Process, Step, is_alive, step, until};

use crate::records::{step_states, wait_for_steps};

/// Kills the agent and the step that is at the gate `hold`, then opens the gate and restarts the agent.
fn lose_step(stop: Step) -> (Fleet, Agent, Process) {
    let fleet = Fleet::new(&[step("first", "true"), stop, step("last", "true")]);
    let mut agent = fleet.join("web-1");
    let caller = fleet.cli.spawn("teardown web-1 --json");
    let gate = fleet.site.gate("hold");
    gate.wait();
    agent.kill();
    gate.kill_step();
    gate.open();
    agent.start();
    (fleet, agent, caller)
}

#[test]
fn an_agent_killed_with_its_step_gives_exit_5_until_it_is_resumed() {
    let (fleet, agent, mut caller) = lose_step(step("stop", "gate hold"));
    caller.wait().exits(5).fails_with("outcome-unknown").mentions_all(&["--resume", "--skip stop"]);
    fleet.cli.fails("teardown web-1", 5, "outcome-unknown");
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded", "unknown", "pending"]);
    assert_eq!(agent.ran(), ["first", "stop"]);

    fleet.cli.ok("teardown web-1 --resume");
    assert_eq!(agent.ran(), ["first", "stop", "stop", "last"]);
}

#[test]
fn a_step_whose_outcome_is_unknown_can_be_skipped() {
    let (fleet, agent, mut caller) = lose_step(step("stop", "gate hold"));
    caller.wait().exits(5);
    fleet.cli.ok("teardown web-1 --skip stop").mentions("skipped");
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded", "skipped", "succeeded"]);
    assert_eq!(agent.ran(), ["first", "stop", "last"]);
}

#[test]
fn a_repeatable_step_runs_again_automatically() {
    let (_fleet, agent, mut caller) = lose_step(step("stop", "gate hold").with("repeatable = true"));
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["first", "stop", "stop", "last"]);
}

#[test]
fn neither_retries_nor_on_failure_continue_applies_to_an_unknown_outcome() {
    let (_fleet, agent, mut caller) = lose_step(step("stop", "gate hold").with("retries = 3\non_failure = 'continue'"));
    caller.wait().exits(5);
    assert_eq!(agent.ran(), ["first", "stop"]);
}

#[test]
fn renaming_a_step_whose_outcome_is_unknown_does_not_repeat_it() {
    let (fleet, agent, mut caller) = lose_step(step("stop", "gate hold"));
    caller.wait().exits(5);
    fleet.set("web", "", &[step("first", "true"), step("halt", "true")]);
    fleet.cli.fails("teardown web-1", 5, "outcome-unknown").mentions("--skip stop");
    assert_eq!(agent.ran(), ["first", "stop"]);
}

#[test]
fn an_agent_that_outlives_a_steps_supervisor_reports_the_loss() {
    let fleet = Fleet::new(&[step("stop", "gate hold")]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --json");
    fleet.site.gate("hold").kill_step();
    // The node is online, so the hint has no advice for a dead host.
    caller.wait().exits(5).fails_with("outcome-unknown").never_says("--if-unreachable");
}

#[test]
fn a_node_that_goes_offline_during_a_step_gives_exit_5_and_reports_the_result_when_it_reconnects() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("forget", "true").on_controller()]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0s --if-unreachable skip --json");
    fleet.site.gate("hold").wait();
    agent.kill();
    caller.wait().exits(5).fails_with("outcome-unknown").mentions("--if-unreachable skip");

    fleet.site.gate("hold").finish_step();
    agent.start();
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "pending"]);
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "forget"]);
}

#[test]
fn the_children_of_a_controller_script_die_with_the_controller() {
    let mut fleet = Fleet::new(&[step("forget", "sleep 300 &\necho \"child $!\"\nwait").on_controller()]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    caller.wait_for("child ");
    fleet.controller.restart();
    let printed = caller.wait().exits(5).stdout;
    let child = nix::unistd::Pid::from_raw(printed.trim().trim_start_matches("child ").parse().unwrap());
    until("the script's child has died", || !is_alive(child));
}

#[test]
fn a_script_whose_controller_crashes_has_an_unknown_outcome() {
    let mut fleet = Fleet::new(&[step("stop", "true"), step("forget", "gate hold").on_controller()]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --json");
    let script = fleet.site.gate("hold").script();
    fleet.controller.restart();
    caller.wait().exits(5).fails_with("outcome-unknown").mentions("--skip forget");
    until("the script has died with its controller", || !is_alive(script));
    assert_eq!(agent.ran(), ["stop", "forget"]);

    fleet.site.gate("hold").open();
    fleet.cli.ok("teardown web-1 --resume");
    assert_eq!(agent.ran(), ["stop", "forget", "forget"]);
}
