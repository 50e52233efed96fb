//! The guarantees of a teardown: what exit 0 means, repeated requests, stale progress and dead nodes.

use std::time::Duration;

use lastrites_protocol::{BootId, RunId};
use lastrites_tests::{Fleet, Step, step};

use crate::fake_agent::{FakeAgent, Link, attempt};
use crate::records::{changes_nothing, step_states, teardown, teardown_id, wait_for_steps, wait_for_waiting_run};

fn on_both_sides() -> [Step; 2] {
    [step("stop", "true"), step("forget", "true").on_controller()]
}

#[test]
fn a_success_is_on_disk_by_the_time_of_exit_0() {
    let mut fleet = Fleet::new(&on_both_sides());
    let mut agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    fleet.controller.kill();
    agent.kill();

    fleet.controller.start();
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
    let recorded = teardown(&fleet.cli, &agent.id);
    assert_eq!(fleet.cli.json(&format!("teardown {}", agent.instance_id.as_ref().unwrap()))[0]["run"], recorded);
    assert_eq!(agent.ran(), ["stop", "forget"]);
}

#[test]
fn skipped_and_tolerated_steps_are_printed_and_recorded() {
    let may_fail = step("logs", "exit 3").with("on_failure = 'continue'");
    let fleet = Fleet::new(&[step("drain", "true"), may_fail, step("stop", "true")]);
    let agent = fleet.join("web-1");
    for flags in ["--skip drain", ""] {
        let printed = fleet.cli.ok(&format!("teardown {} {flags}", agent.id));
        printed.mentions_on_one_line(&["drain", "skipped"]).mentions_on_one_line(&["logs", " 3"]);
    }
    assert_eq!(step_states(&fleet.cli, &agent.id), ["skipped", "tolerated", "succeeded"]);
    assert_eq!(teardown(&fleet.cli, &agent.id)["steps"][1]["exit_status"], 3);
    assert_eq!(agent.ran(), ["logs", "stop"]);
}

#[test]
fn concurrent_callers_share_one_run() {
    let fleet = Fleet::new(&[step("stop", "echo stopping; gate hold"), step("last", "echo last")]);
    let agent = fleet.join("web-1");
    let mut callers: Vec<_> = (0..6).map(|_| fleet.cli.spawn("teardown web-1")).collect();
    callers.iter_mut().for_each(|caller| caller.wait_for("stopping"));
    fleet.site.gate("hold").open();
    for caller in &mut callers {
        assert_eq!(caller.wait().exits(0).stdout, "stopping\nlast\n");
    }
    assert_eq!(agent.ran(), ["stop", "last"]);
    assert_eq!(fleet.cli.list("run").len(), 1);
}

#[test]
fn after_a_failure_a_teardown_resumes_by_step_name_with_the_newest_runbook() {
    let fleet = Fleet::new(&[step("drain", "true"), step("stop", "echo broken; exit 9"), step("last", "true")]);
    let agent = fleet.join("web-1");
    let failed = fleet.cli.fails("teardown web-1", 1, "step-failed");
    assert_eq!(failed.json()[0]["run"]["steps"][1]["exit_status"], 9);
    failed.mentions_all(&["broken", "--skip stop", &format!("lastrites teardown {}", agent.id)]);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "tearing-down");

    let fixed = [step("new", "true"), step("stop", "echo fixed"), step("drain", "false"), step("last", "true")];
    fleet.set("web", "", &fixed);
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "fixed\n");
    assert_eq!(agent.ran(), ["drain", "stop", "new", "stop", "last"]);
    assert_eq!(teardown(&fleet.cli, &agent.id)["runbook_version"], 2);
}

#[test]
fn a_runbook_that_is_set_during_a_run_does_not_change_that_run() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("last", "echo old")]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.set("web", "", &[step("stop", "true"), step("last", "echo new")]);
    fleet.site.gate("hold").open();
    assert_eq!(caller.wait().exits(0).stdout, "old\n");
}

#[test]
fn restart_runs_all_steps_again_but_is_refused_while_a_run_is_in_progress() {
    let fleet = Fleet::new(&[step("first", "true"), step("stop", "gate hold")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    let cancel = format!("lastrites run cancel {}", teardown_id(&fleet.cli, &agent.id));
    for line in ["teardown web-1 --restart", "node revive web-1"] {
        fleet.cli.fails(line, 2, "invalid").mentions(&cancel);
    }
    fleet.site.gate("hold").open();
    caller.wait().exits(0);

    fleet.cli.ok(&format!("teardown {} --restart", agent.id));
    assert_eq!(agent.ran(), ["first", "stop", "first", "stop"]);
}

#[test]
fn a_teardown_waits_for_an_offline_node_before_it_starts_anything() {
    let fleet = Fleet::new(&[step("drain", "true").on_controller(), step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    let mut caller = fleet.cli.spawn("teardown web-1");
    wait_for_waiting_run(&fleet.cli, &agent.id, "node");
    assert!(agent.ran().is_empty());
    agent.start();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["drain", "stop"]);
}

#[test]
fn a_dead_node_gives_exit_3_with_a_hint_and_its_skipped_steps_can_run_after_it_reconnects() {
    let fleet = Fleet::new(&on_both_sides());
    let mut agent = fleet.join("web-1");
    let line = format!("teardown {}", agent.id);
    fleet.kill_agent(&mut agent);
    fleet
        .cli
        .fails(&format!("{line} --wait 100ms --missing-ok"), 3, "node-unreachable")
        .mentions("--if-unreachable skip --wait 0");
    assert!(agent.ran().is_empty());

    fleet.cli.ok(&format!("{line} --if-unreachable skip --wait 0")).mentions_on_one_line(&["stop", "skipped"]);
    assert_eq!(step_states(&fleet.cli, &agent.id), ["skipped", "succeeded"]);
    fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["forget"]);

    fleet.connect(&mut agent);
    assert_eq!(agent.ran(), ["forget"], "reconnecting alone starts nothing");
    fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["forget", "stop"]);
}

#[test]
fn a_teardown_that_timed_out_does_not_start_when_the_node_reconnects() {
    let fleet = Fleet::new(&on_both_sides());
    fleet.set("probe", "", &[step("probe", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    fleet.cli.run("teardown web-1 --wait 0").exits(3);
    agent.start();
    // A node's runs are queued, so any remaining teardown step would run first.
    fleet.cli.ok("run start web-1 --runbook probe");
    assert_eq!(agent.ran(), ["probe"]);
}

#[test]
fn a_runbook_may_skip_a_dead_node_and_a_flag_overrides_that() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "if_unreachable = 'skip'", &on_both_sides());
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    fleet.cli.run("teardown web-1 --wait 0 --if-unreachable fail").exits(3);
    fleet.cli.ok("teardown web-1 --wait 0");
    assert_eq!(agent.ran(), ["forget"]);
}

#[test]
fn a_node_that_dies_after_its_last_step_blocks_nothing() {
    let fleet = Fleet::new(&[
        step("stop", "true"),
        step("drain", "gate hold").on_controller(),
        step("forget", "true").on_controller(),
    ]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.kill_agent(&mut agent);
    fleet.site.gate("hold").open();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "drain", "forget"]);
}

/// Reports success for the teardown's only step, and asserts exit code 0.
fn tear_down(fleet: &Fleet, link: &mut Link, flags: &str) {
    let mut caller = fleet.cli.spawn(&format!("teardown {} {flags}", link.id));
    let request = link.next_start_request();
    link.report_success(&request.attempt, "");
    caller.wait().exits(0);
}

/// A torn-down node that has reconnected after a reboot.
fn rebooted_after_teardown() -> (Fleet, Link) {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut host = FakeAgent::new(&fleet, "web-1");
    tear_down(&fleet, &mut host.join(), "");
    host.report.boot = "second-boot".parse::<BootId>().unwrap();
    (fleet, host.join())
}

#[test]
fn a_success_from_before_a_reboot_gives_exit_5_until_it_is_resumed() {
    let (fleet, link) = rebooted_after_teardown();
    fleet.cli.ok("node list").mentions(&format!("lastrites node revive {}", link.id));
    changes_nothing(&fleet.cli, || {
        fleet.cli.fails("teardown web-1", 5, "stale").mentions_all(&["reboot", "--resume", "--restart"]);
    });
    fleet.cli.ok(&format!("teardown {} --resume", link.id));
    fleet.cli.ok("teardown web-1");
}

#[test]
fn a_success_from_before_a_reboot_can_be_repeated_with_restart() {
    let (fleet, mut link) = rebooted_after_teardown();
    tear_down(&fleet, &mut link, "--restart");
    assert_eq!(fleet.cli.list("run").len(), 2);
}

#[test]
fn progress_is_trusted_for_24_hours() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    for (name, hours, code) in [("fresh", 23, 0), ("stale", 25, 5)] {
        let mut host = FakeAgent::new(&fleet, name);
        host.claim_success(attempt(RunId::random().as_str(), "stop"), Duration::from_hours(hours));
        let link = host.join();
        wait_for_steps(&fleet.cli, &link.id, &["succeeded"]);
        fleet.cli.run(&format!("teardown {name}")).exits(code);
        fleet.cli.ok(&format!("teardown {name} --resume"));
    }
}
