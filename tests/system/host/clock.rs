//! The node's clock affects nothing. The controller's clock decides when a run's progress is stale.

use std::time::{SystemTime, UNIX_EPOCH};

use lastrites_tests::{Agent, Controller, Fleet, Site, Step, WallClock, step, until};

use crate::run_checks::assert_failed_step_names;
use crate::testbed::Testbed;

const YEAR: f64 = 365.0 * 24.0 * 60.0 * 60.0;

fn joins_and_enforces_timeouts(years_off: i32) {
    let testbed = Testbed::new(&[step("date", "date +%s"), step("hang", "gate never").with("timeout = '2s'")]);
    testbed.node.shift_clock(&format!("{years_off:+}y"));
    let agent = testbed.join();

    let teardown = testbed.fleet.cli.run(&format!("teardown {}", agent.id)).exits(1);
    assert_failed_step_names(&testbed.fleet.cli.list("run")[0], &["timed out"]);

    let there: f64 = teardown.stdout.trim().parse().expect("the step printed its time");
    let here = SystemTime::now().duration_since(UNIX_EPOCH).expect("it is after 1970").as_secs_f64();
    assert_eq!(((there - here) / YEAR).round(), f64::from(years_off));

    // The first step's result must not count as stale either.
    testbed.fleet.cli.ok(&format!("teardown {} --skip hang", agent.id));
    assert_eq!(agent.ran(), ["date", "hang"]);
}

#[test]
fn a_node_whose_clock_is_years_ahead_joins_and_enforces_timeouts() {
    joins_and_enforces_timeouts(20);
}

#[test]
fn a_node_whose_clock_is_years_behind_joins_and_enforces_timeouts() {
    joins_and_enforces_timeouts(-20);
}

/// Restarts the controller with its clock this many hours ahead.
#[track_caller]
fn advance_clock(testbed: &mut Testbed, agent: &mut Agent, hours: u32) {
    testbed.fleet.kill_agent(agent);
    testbed.fleet.controller.stop();
    testbed.hub.shift_clock(&format!("+{hours}h"));
    testbed.fleet.controller.start();
    testbed.fleet.connect(agent);
}

#[test]
fn a_success_is_trusted_for_24_hours_and_then_restart_runs_every_step_again() {
    let mut testbed = Testbed::new(&[step("stop", ""), step("save", "")]);
    let mut agent = testbed.join();
    let line = format!("teardown {}", agent.id);
    testbed.fleet.cli.ok(&line);

    advance_clock(&mut testbed, &mut agent, 23);
    testbed.fleet.cli.ok(&line);

    advance_clock(&mut testbed, &mut agent, 25);
    testbed.fleet.cli.run(&format!("{line} --json")).fails_with("stale").says("--resume").says("--restart");
    assert_eq!(agent.ran(), ["stop", "save"]);

    testbed.fleet.cli.ok(&format!("{line} --restart"));
    testbed.fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["stop", "save", "stop", "save"]);
}

#[test]
fn progress_over_24_hours_old_is_kept_only_on_resume() {
    let mut testbed = Testbed::new(&[step("stop", ""), step("save", "test -e \"$SITE/fixed\"")]);
    let mut agent = testbed.join();
    let line = format!("teardown {}", agent.id);
    testbed.fleet.cli.run(&line).exits(1);
    testbed.fleet.site.write("fixed", "");

    advance_clock(&mut testbed, &mut agent, 25);
    testbed.fleet.cli.run(&format!("{line} --json")).fails_with("stale");
    assert_eq!(agent.ran(), ["stop", "save"]);

    testbed.fleet.cli.ok(&format!("{line} --resume"));
    testbed.fleet.cli.ok(&line);
    assert_eq!(agent.ran(), ["stop", "save", "save"]);
}

fn fleet_with_clock(steps: &[Step]) -> (Fleet, WallClock) {
    let site = Site::new();
    let clock = WallClock::new(&site);
    let mut fleet = Fleet::start(Controller::new(&clock.on(&site.host())), steps);
    fleet.cli = fleet.controller.cli_on(&site.host());
    (fleet, clock)
}

#[test]
fn setting_the_controllers_clock_forward_repeats_no_step() {
    let (fleet, clock) =
        fleet_with_clock(&[step("first", "true"), step("drain", "gate hold").with("repeatable = true")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    clock.set("+2d");
    // A request that joins the run makes the controller read its clock.
    fleet.cli.ok("teardown web-1 --detach");
    fleet.site.gate("hold").open();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["first", "drain"]);
}

#[test]
fn setting_the_controllers_clock_back_does_not_extend_a_retry_delay() {
    let (fleet, clock) = fleet_with_clock(&[step("drain", "test -e \"$SITE/fixed\"").with("retries = 9")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    let is_pausing = || fleet.cli.list("run").iter().any(|run| run["steps"][0]["state"] == "failed");
    until("it pauses before the third attempt", || agent.ran().len() >= 2 && is_pausing());
    clock.set("-1h");
    fleet.site.write("fixed", "");
    caller.wait().exits(0);
}
