//! An idle link, which carries only keepalives.

use std::thread;

use lastrites_tests::{Site, step};

use crate::lab::Lab;
use crate::run_checks::wait_for_waiting_step;

#[test]
fn an_idle_link_stays_up_longer_than_the_keepalive_timeout() {
    let lab = Lab::with_short_keepalive(&[step("stop", "")]);
    let agent = lab.join();
    let link = || (lab.node.connections(), lab.fleet.cli.node(&agent.id)["link_changed_at"].clone());
    let before = link();

    thread::sleep(Site::SHORT_KEEPALIVE * 5);

    assert_eq!(link(), before);
    lab.fleet.cli.ok(&format!("teardown {} --wait 0", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn both_sides_notice_a_dropped_link_and_a_teardown_waits_for_the_new_one() {
    let lab = Lab::with_short_keepalive(&[step("stop", "")]);
    let agent = lab.join();

    lab.partition();
    lab.wait_for_dead_link(&agent);

    let mut teardown = lab.fleet.cli.spawn(&format!("teardown {}", agent.id));
    let waiting = wait_for_waiting_step(&lab.fleet.cli, "node");
    assert!(waiting["until"].is_string(), "the wait for an offline node has no deadline");
    lab.heal();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_host_that_died_unnoticed_exits_3_and_skipping_it_runs_the_controllers_steps() {
    let lab = Lab::new(&[step("stop", ""), step("forget", "").on_controller()]);
    let mut agent = lab.join();
    lab.partition();
    agent.kill();
    assert_eq!(lab.fleet.cli.node(&agent.id)["connected"], true, "the controller has already noticed");

    let line = format!("teardown {} --wait 1s", agent.id);
    lab.fleet.cli.run(&format!("{line} --json")).fails_with("node-unreachable").says("--if-unreachable skip");
    assert_eq!(lab.fleet.cli.node(&agent.id)["connected"], true, "the keepalive ended the wait, and not --wait");
    assert!(agent.ran().is_empty());

    let run = &lab.fleet.cli.json(&format!("{line} --if-unreachable skip"))[0]["run"];
    assert_eq!(run["steps"][0]["state"], "skipped");
    assert_eq!(agent.ran(), ["forget"]);
    assert_eq!(lab.fleet.cli.node(&agent.id)["state"], "torn-down");
}
