//! An agent whose state directory is on a full or read-only disk, which is often why a host is replaced.

use lastrites_tests::{Agent, step};

use crate::run_checks::RunChecks;
use crate::testbed::Testbed;

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// Files and directories can be created, but no data can be written.
    NoBlocks,
    NoInodes,
    ReadOnly,
}

impl Fault {
    #[track_caller]
    fn inject(self, testbed: &Testbed) {
        testbed.node.sh(match self {
            Self::NoBlocks => "cat /dev/zero >disk/filler || true",
            Self::NoInodes => "n=0; while touch disk/$n; do n=$((n + 1)); done",
            // A remount would be refused while a step has a file open.
            Self::ReadOnly => "mount --bind --read-only disk disk",
        });
        testbed.node.sh("! (echo probe >disk/lastrites/probe)");
    }
}

/// Enough output to overflow the last allocated block of a file.
const LINES: usize = 5000;

/// A testbed with a small disk on the node's machine, and an agent that will use that disk, not started yet.
fn testbed() -> (Testbed, Agent) {
    let testbed =
        Testbed::new(&[step("stop", &format!("echo stopping; gate stop; seq {LINES}")), step("save", "echo saved")]);
    testbed.node.sh("mkdir disk; mount --types tmpfs --options size=1m,nr_inodes=100 tmpfs disk; mkdir disk/lastrites");
    let mut agent = testbed.agent();
    agent.state_dir = testbed.fleet.site.path("disk/lastrites");
    (testbed, agent)
}

fn with_each_fault(test: impl Fn(&Testbed, &mut Agent, Fault)) {
    for fault in [Fault::NoBlocks, Fault::NoInodes, Fault::ReadOnly] {
        println!("with {fault:?}");
        let (testbed, mut agent) = testbed();
        test(&testbed, &mut agent, fault);
    }
}

/// Runs a teardown, and calls `during_step` while the first step waits at its gate.
#[track_caller]
fn tear_down(testbed: &Testbed, agent: &mut Agent, during_step: impl FnOnce(&mut Agent)) {
    let id = agent.id.clone();
    let line = format!("teardown {id}");
    let mut teardown = testbed.fleet.cli.spawn(&line);
    teardown.wait_for("stopping");
    during_step(agent);
    testbed.fleet.site.gate("stop").open();

    let numbers: String = (1..=LINES).map(|number| format!("{number}\n")).collect();
    assert!(teardown.wait().exits(0).stdout == format!("stopping\n{numbers}saved\n"), "output was lost or doubled");

    testbed.fleet.kill_agent(agent);
    testbed.fleet.connect(agent);
    assert_eq!(agent.id, id, "it came back as another node");
    testbed.fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["stop", "save"]);
}

#[test]
fn a_node_joins_and_is_torn_down_though_its_disk_failed_before_the_agents_first_start() {
    with_each_fault(|testbed, agent, fault| {
        fault.inject(testbed);
        testbed.fleet.connect(agent);
        tear_down(testbed, agent, |_| {});
    });
}

#[test]
fn an_agent_that_restarts_on_a_failed_disk_is_the_same_node_and_is_torn_down() {
    with_each_fault(|testbed, agent, fault| {
        testbed.fleet.connect(agent);
        let id = agent.id.clone();
        fault.inject(testbed);
        testbed.reboot(agent);
        assert_eq!(agent.id, id);
        tear_down(testbed, agent, |_| {});
    });
}

#[test]
fn a_node_is_torn_down_though_its_disk_failed_under_the_running_agent() {
    with_each_fault(|testbed, agent, fault| {
        testbed.fleet.connect(agent);
        fault.inject(testbed);
        tear_down(testbed, agent, |_| {});
    });
}

#[test]
fn a_disk_that_fails_in_mid_step_loses_neither_output_nor_result() {
    with_each_fault(|testbed, agent, fault| {
        testbed.fleet.connect(agent);
        tear_down(testbed, agent, |_| fault.inject(testbed));
    });
}

#[test]
fn a_result_that_could_not_be_written_to_a_failed_disk_survives_an_agent_restart() {
    with_each_fault(|testbed, agent, fault| {
        testbed.fleet.connect(agent);
        tear_down(testbed, agent, |agent| {
            fault.inject(testbed);
            testbed.fleet.kill_agent(agent);
            testbed.fleet.site.gate("stop").finish_step();
            agent.connect();
        });
    });
}

#[test]
fn a_step_whose_only_record_was_lost_in_a_reboot_is_unknown_and_does_not_run_again() {
    with_each_fault(|testbed, agent, fault| {
        testbed.fleet.connect(agent);
        fault.inject(testbed);
        let line = format!("teardown {} --json", agent.id);
        let mut teardown = testbed.fleet.cli.spawn(&line);
        teardown.wait_for("stopping");

        testbed.fleet.kill_agent(agent);
        testbed.fleet.site.gate("stop").kill_step();
        testbed.node.reboot();
        testbed.fleet.connect(agent);

        teardown.wait().fails_with("outcome-unknown").has_step_states(&["unknown", "pending"]);
        testbed.fleet.cli.run(&line).fails_with("outcome-unknown");
        assert_eq!(agent.ran(), ["stop"]);
    });
}

#[test]
fn a_step_that_cannot_be_journaled_does_not_start_and_the_error_names_the_cause() {
    let (testbed, mut agent) = testbed();
    testbed.fleet.connect(&mut agent);
    testbed.fleet.site.gate("stop").open();
    Fault::ReadOnly.inject(&testbed);
    testbed.node.sh("mount --bind --read-only /run/lastrites /run/lastrites");
    let line = format!("teardown {} --json", agent.id);

    testbed.fleet.cli.run(&line).step_fails_naming(&["disk/lastrites", "Read-only file system"]);
    assert!(agent.ran().is_empty());

    testbed.node.sh("umount /run/lastrites");
    testbed.fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["stop", "save"]);
}
