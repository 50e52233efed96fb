//! An idle link, which carries only keepalives.

use std::thread;

use lastrites_tests::{Site, step};

use crate::run_checks::wait_for_waiting_step;
use crate::testbed::Testbed;

#[test]
fn an_idle_link_stays_up_longer_than_the_keepalive_timeout() {
    let testbed = Testbed::with_short_keepalive(&[step("stop", "")]);
    let agent = testbed.join();
    let link = || (testbed.node.connections(), testbed.fleet.cli.node(&agent.id)["link_changed_at"].clone());
    let before = link();

    thread::sleep(Site::SHORT_KEEPALIVE * 5);

    assert_eq!(link(), before);
    testbed.fleet.cli.ok(&format!("teardown {} --wait 0", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn both_sides_notice_a_dropped_link_and_a_teardown_waits_for_the_new_one() {
    let testbed = Testbed::with_short_keepalive(&[step("stop", "")]);
    let agent = testbed.join();

    testbed.partition();
    testbed.wait_for_dead_link(&agent);

    let mut teardown = testbed.fleet.cli.spawn(&format!("teardown {}", agent.id));
    let waiting = wait_for_waiting_step(&testbed.fleet.cli, "node");
    assert!(waiting["until"].is_string(), "the wait for an offline node has no deadline");
    testbed.heal();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_host_that_died_unnoticed_exits_3_and_skipping_it_runs_the_controllers_steps() {
    let testbed = Testbed::new(&[step("stop", ""), step("forget", "").on_controller()]);
    let mut agent = testbed.join();
    testbed.partition();
    agent.kill();
    assert_eq!(testbed.fleet.cli.node(&agent.id)["connected"], true, "the controller has already noticed");

    let line = format!("teardown {} --wait 1s", agent.id);
    testbed.fleet.cli.run(&format!("{line} --json")).fails_with("node-unreachable").says("--if-unreachable skip");
    assert_eq!(testbed.fleet.cli.node(&agent.id)["connected"], true, "the keepalive ended the wait, and not --wait");
    assert!(agent.ran().is_empty());

    let run = &testbed.fleet.cli.json(&format!("{line} --if-unreachable skip"))[0]["run"];
    assert_eq!(run["steps"][0]["state"], "skipped");
    assert_eq!(agent.ran(), ["forget"]);
    assert_eq!(testbed.fleet.cli.node(&agent.id)["state"], "torn-down");
}
