//! A step may have begun and nobody saw it end. The product must not guess, and must offer a way on.

use lastrites_tests::{Agent, Fleet, Process, Step, is_alive, step, until};

use crate::records::{step_states, wait_for_steps};

/// Kills the agent together with the step that is at the gate `hold`, which is open afterwards.
fn lose_step(stop: Step) -> (Fleet, Agent, Process) {
    let fleet = Fleet::new(&[step("first", "true"), stop, step("last", "true")]);
    let mut agent = fleet.join("web-1");
    let caller = fleet.cli.spawn("teardown web-1");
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
    caller.wait().exits(5).says("step stop").says("--resume").says("--skip stop");
    fleet.cli.run("teardown web-1").exits(5);
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded", "unknown", "pending"]);
    assert_eq!(agent.ran(), ["first", "stop"]);

    fleet.cli.ok("teardown web-1 --resume");
    assert_eq!(agent.ran(), ["first", "stop", "stop", "last"]);
}

#[test]
fn a_step_whose_outcome_is_unknown_can_be_skipped() {
    let (fleet, agent, mut caller) = lose_step(step("stop", "gate hold"));
    caller.wait().exits(5);
    fleet.cli.ok("teardown web-1 --skip stop").says("skipped");
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded", "skipped", "succeeded"]);
    assert_eq!(agent.ran(), ["first", "stop", "last"]);
}

#[test]
fn a_repeatable_step_runs_again_unasked() {
    let (_fleet, agent, mut caller) = lose_step(step("stop", "gate hold").with("repeatable = true"));
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["first", "stop", "stop", "last"]);
}

#[test]
fn neither_retries_nor_leave_to_fail_cover_an_unknown_outcome() {
    let (_fleet, agent, mut caller) = lose_step(step("stop", "gate hold").with("retries = 3\non_failure = 'continue'"));
    caller.wait().exits(5);
    assert_eq!(agent.ran(), ["first", "stop"]);
}

#[test]
fn renaming_a_step_whose_outcome_is_unknown_does_not_repeat_it() {
    let (fleet, agent, mut caller) = lose_step(step("stop", "gate hold"));
    caller.wait().exits(5);
    fleet.set("web", "", &[step("first", "true"), step("halt", "true")]);
    fleet.cli.run("teardown web-1").exits(5).says("step stop");
    assert_eq!(agent.ran(), ["first", "stop"]);
}

#[test]
fn an_agent_that_outlives_a_steps_supervisor_reports_the_loss() {
    let fleet = Fleet::new(&[step("stop", "gate hold")]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").kill_step();
    caller.wait().exits(5).says("result is lost");
}

#[test]
fn a_node_that_vanishes_in_a_step_gives_exit_5_and_brings_the_result_when_it_returns() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("forget", "true").on_controller()]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0s --if-unreachable skip");
    fleet.site.gate("hold").wait();
    agent.kill();
    caller.wait().exits(5).says("gone away");

    fleet.site.gate("hold").finish_step();
    agent.start();
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "pending"]);
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "forget"]);
}

#[test]
fn what_a_script_has_started_dies_with_its_controller_too() {
    let mut fleet = Fleet::new(&[step("forget", "sleep 300 &\necho \"child $!\"\nwait").on_controller()]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    caller.wait_for("child ");
    fleet.controller.restart();
    let said = caller.wait().exits(5).stdout;
    let child = nix::unistd::Pid::from_raw(said.trim().trim_start_matches("child ").parse().unwrap());
    until("the script's child has died", || !is_alive(child));
}

#[test]
fn a_script_whose_controller_died_under_it_has_an_unknown_outcome() {
    let mut fleet = Fleet::new(&[step("stop", "true"), step("forget", "gate hold").on_controller()]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    let script = fleet.site.gate("hold").script();
    fleet.controller.restart();
    caller.wait().exits(5).says("step forget");
    until("the script has died with its controller", || !is_alive(script));
    assert_eq!(agent.ran(), ["stop", "forget"]);

    fleet.site.gate("hold").open();
    fleet.cli.ok("teardown web-1 --resume");
    assert_eq!(agent.ran(), ["stop", "forget", "forget"]);
}
