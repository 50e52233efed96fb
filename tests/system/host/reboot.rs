//! After a reboot, a node's services may be running again, so steps from before the reboot are stale.

use lastrites_tests::{Agent, step};

use crate::testbed::Testbed;

/// A node that has rebooted after a teardown that exited with `exit`. Also returns the teardown command.
fn rebooted_after(exit: i32) -> (Testbed, Agent, String) {
    let testbed = Testbed::new(&[step("stop", ""), step("save", "test ! -e \"$SITE/broken\"")]);
    let mut agent = testbed.join();
    let line = format!("teardown {} --json", agent.id);
    if exit != 0 {
        testbed.node.sh("touch broken");
    }
    testbed.fleet.cli.run(&line).exits(exit);
    testbed.node.sh("rm -f broken");
    testbed.reboot(&mut agent);

    // Repeating the request must not count as a choice between --resume and --restart.
    for _ in 0..2 {
        testbed.fleet.cli.run(&line).fails_with("stale").says("--resume").says("--restart");
    }
    assert_eq!(agent.ran(), ["stop", "save"]);
    (testbed, agent, line)
}

#[test]
fn resume_keeps_a_success_from_before_a_reboot_until_the_next_one() {
    let (testbed, mut agent, line) = rebooted_after(0);
    testbed.fleet.cli.ok(&format!("{line} --resume"));
    testbed.fleet.cli.ok(&line);

    testbed.reboot(&mut agent);
    testbed.fleet.cli.run(&line).fails_with("stale");
    assert_eq!(agent.ran(), ["stop", "save"]);
}

#[test]
fn resume_after_a_reboot_continues_from_the_step_that_failed() {
    let (testbed, agent, line) = rebooted_after(1);
    testbed.fleet.cli.ok(&format!("{line} --resume"));
    assert_eq!(agent.ran(), ["stop", "save", "save"]);
}

#[test]
fn restart_after_a_reboot_runs_every_step_again() {
    for exit in [0, 1] {
        let (testbed, agent, line) = rebooted_after(exit);
        testbed.fleet.cli.ok(&format!("{line} --restart"));
        testbed.fleet.cli.ok(&line);
        assert_eq!(agent.ran(), ["stop", "save", "stop", "save"]);
    }
}

#[test]
fn a_reboot_before_any_step_needs_neither_resume_nor_restart() {
    let testbed = Testbed::new(&[step("stop", "")]);
    let mut agent = testbed.join();
    testbed.reboot(&mut agent);
    assert!(agent.ran().is_empty());

    testbed.fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_reboot_in_mid_step_stops_the_teardown_even_if_the_step_is_repeatable() {
    let testbed = Testbed::new(&[step("stop", ""), step("save", "gate save").with("repeatable = true")]);
    let mut agent = testbed.join();
    let line = format!("teardown {} --json", agent.id);
    let mut teardown = testbed.fleet.cli.spawn(&line);
    let gate = testbed.fleet.site.gate("save");
    gate.wait();

    testbed.fleet.kill_agent(&mut agent);
    gate.kill_step();
    gate.open();
    testbed.node.reboot();
    testbed.fleet.connect(&mut agent);

    teardown.wait().fails_with("stale");
    assert_eq!(agent.ran(), ["stop", "save"]);
    testbed.fleet.cli.ok(&format!("{line} --resume"));
    assert_eq!(agent.ran(), ["stop", "save", "save"]);
}
