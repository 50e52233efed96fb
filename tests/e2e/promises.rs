//! What exit 0 means, asking again, old progress, and dead nodes.

use std::time::Duration;

use lastrites_protocol::{BootId, RunId};
use lastrites_tests::{Fleet, Step, step};

use crate::records::{changes_nothing, step_states, teardown, wait_for_steps};
use crate::stand_in::{Link, StandIn, attempt};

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
    fleet.cli.ok(&format!("teardown {}", agent.instance_id.as_ref().unwrap())).says("nothing left to run");
    assert_eq!(agent.ran(), ["stop", "forget"]);
}

#[test]
fn what_was_skipped_or_allowed_to_fail_is_printed_and_recorded() {
    let may_fail = step("logs", "exit 3").with("on_failure = 'continue'");
    let fleet = Fleet::new(&[step("drain", "true"), may_fail, step("stop", "true")]);
    let agent = fleet.join("web-1");
    for flags in ["--skip drain", ""] {
        let ended = fleet.cli.ok(&format!("teardown {} {flags}", agent.id));
        ended.says("step drain was skipped").says("step logs exited with status 3");
    }
    assert_eq!(step_states(&fleet.cli, &agent.id), ["skipped", "tolerated", "succeeded"]);
    assert_eq!(agent.ran(), ["logs", "stop"]);
}

#[test]
fn callers_that_ask_at_once_share_one_run() {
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
fn after_a_failure_a_teardown_goes_on_by_name_with_the_newest_runbook() {
    let fleet = Fleet::new(&[step("drain", "true"), step("stop", "echo broken; exit 9"), step("last", "true")]);
    let agent = fleet.join("web-1");
    let failed = fleet.cli.run("teardown web-1").exits(1);
    failed.says("broken").says("step stop").says("status 9").says(&format!("lastrites teardown {}", agent.id));
    assert_eq!(fleet.cli.node(&agent.id)["state"], "tearing-down");

    let mended = [step("new", "true"), step("stop", "echo mended"), step("drain", "false"), step("last", "true")];
    fleet.set("web", "", &mended);
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "mended\n");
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
fn restart_begins_from_the_top_but_never_beside_a_run_that_is_going() {
    let fleet = Fleet::new(&[step("first", "true"), step("stop", "gate hold")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.cli.run("teardown web-1 --restart").exits(2).says("still going");
    fleet.cli.run("node revive web-1").exits(2).says("still going");
    fleet.site.gate("hold").open();
    caller.wait().exits(0);

    fleet.cli.ok(&format!("teardown {} --restart", agent.id));
    assert_eq!(agent.ran(), ["first", "stop", "first", "stop"]);
}

#[test]
fn a_teardown_waits_for_an_absent_node_before_it_starts_anything() {
    let fleet = Fleet::new(&[step("drain", "true").on_controller(), step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.lose(&mut agent);
    let mut caller = fleet.cli.spawn("teardown web-1");
    caller.wait_for("waiting for the node");
    assert!(agent.ran().is_empty());
    agent.start();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["drain", "stop"]);
}

#[test]
fn a_dead_node_gives_exit_3_and_a_way_on_and_its_steps_run_if_it_returns() {
    let fleet = Fleet::new(&on_both_sides());
    let mut agent = fleet.join("web-1");
    let line = format!("teardown {}", agent.id);
    fleet.lose(&mut agent);
    fleet.cli.run(&format!("{line} --wait 100ms --missing-ok")).exits(3).says("--if-unreachable skip --wait 0");
    assert!(agent.ran().is_empty());

    fleet.cli.ok(&format!("{line} --if-unreachable skip --wait 0")).says("step stop was skipped");
    assert_eq!(step_states(&fleet.cli, &agent.id), ["skipped", "succeeded"]);
    fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["forget"]);

    fleet.connect(&mut agent);
    assert_eq!(agent.ran(), ["forget"], "nobody has asked yet");
    fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["forget", "stop"]);
}

#[test]
fn a_teardown_that_gave_up_does_not_start_when_the_node_returns() {
    let fleet = Fleet::new(&on_both_sides());
    fleet.set("probe", "", &[step("probe", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.lose(&mut agent);
    fleet.cli.run("teardown web-1 --wait 0").exits(3);
    agent.start();
    // Runs queue, so anything left of the teardown would come first.
    fleet.cli.ok("run start web-1 --runbook probe");
    assert_eq!(agent.ran(), ["probe"]);
}

#[test]
fn a_runbook_may_say_to_skip_a_dead_node_and_a_flag_overrides_it() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "if_unreachable = 'skip'", &on_both_sides());
    let mut agent = fleet.join("web-1");
    fleet.lose(&mut agent);
    fleet.cli.run("teardown web-1 --wait 0 --if-unreachable fail").exits(3);
    fleet.cli.ok("teardown web-1 --wait 0");
    assert_eq!(agent.ran(), ["forget"]);
}

#[test]
fn a_node_that_dies_after_its_last_step_holds_up_nothing() {
    let fleet = Fleet::new(&[
        step("stop", "true"),
        step("drain", "gate hold").on_controller(),
        step("forget", "true").on_controller(),
    ]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.lose(&mut agent);
    fleet.site.gate("hold").open();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "drain", "forget"]);
}

/// Answers the teardown's one step, and wants exit 0.
fn tear_down(fleet: &Fleet, link: &mut Link, flags: &str) {
    let mut caller = fleet.cli.spawn(&format!("teardown {} {flags}", link.id));
    let order = link.next_order();
    link.report_success(&order.attempt, "");
    caller.wait().exits(0);
}

/// A torn-down node that is back in another boot.
fn rebooted_after_teardown() -> (Fleet, Link) {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut host = StandIn::new(&fleet, "web-1");
    tear_down(&fleet, &mut host.join(), "");
    host.report.boot = "second-boot".parse::<BootId>().unwrap();
    (fleet, host.join())
}

#[test]
fn a_success_from_before_a_reboot_gives_exit_5_until_it_is_resumed() {
    let (fleet, link) = rebooted_after_teardown();
    fleet.cli.ok("node list").says("torn down, but still connected").says("node revive");
    changes_nothing(&fleet.cli, || {
        fleet.cli.run("teardown web-1").exits(5).says("rebooted").says("--resume").says("--restart");
    });
    fleet.cli.ok(&format!("teardown {} --resume", link.id));
    fleet.cli.ok("teardown web-1");
}

#[test]
fn a_success_from_before_a_reboot_can_be_done_again_from_the_top() {
    let (fleet, mut link) = rebooted_after_teardown();
    tear_down(&fleet, &mut link, "--restart");
    assert_eq!(fleet.cli.list("run").len(), 2);
}

#[test]
fn progress_is_trusted_for_24_hours() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    for (name, hours, code) in [("fresh", 23, 0), ("stale", 25, 5)] {
        let mut host = StandIn::new(&fleet, name);
        host.claim_success(attempt(RunId::random().as_str(), "stop"), Duration::from_hours(hours));
        let link = host.join();
        wait_for_steps(&fleet.cli, &link.id, &["succeeded"]);
        fleet.cli.run(&format!("teardown {name}")).exits(code);
        fleet.cli.ok(&format!("teardown {name} --resume"));
    }
}
