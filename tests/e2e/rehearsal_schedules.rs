//! `rehearse_every`.

use lastrites_tests::{Fleet, Step, step, until};

fn counted(fleet: &Fleet, mark: &str) -> Step {
    let rehearse = fleet.site.script(&format!("echo {mark} $LASTRITES_NODE_NAME >>$SITE/rehearsed"));
    step("stop", "[ $LASTRITES_NODE_NAME != held ] || gate hold").with(&format!("check = {rehearse:?}"))
}

fn times(fleet: &Fleet, line: &str) -> usize {
    fleet.site.read("rehearsed").lines().filter(|it| *it == line).count()
}

#[test]
fn a_node_is_rehearsed_once_in_its_period_and_again_when_its_runbook_changes() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "rehearse_every = '1h'", &[counted(&fleet, "v1")]);
    fleet.set("clock", "rehearse_every = '1s'", &[counted(&fleet, "tick")]);
    let _agents = [fleet.join("a"), fleet.join_with("clock", "--runbook clock")];
    until("the schedule has had three rounds", || times(&fleet, "v1 a") > 0 && times(&fleet, "tick clock") >= 3);
    assert_eq!(times(&fleet, "v1 a"), 1);

    fleet.set("web", "rehearse_every = '1h'", &[counted(&fleet, "v2")]);
    until("the new version is rehearsed", || times(&fleet, "v2 a") == 1);
}

#[test]
fn no_node_is_rehearsed_while_one_of_its_runbook_is_torn_down() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "", &[counted(&fleet, "web")]);
    fleet.set("clock", "rehearse_every = '1s'", &[counted(&fleet, "tick")]);
    let _agents = [fleet.join("a"), fleet.join("held"), fleet.join_with("clock", "--runbook clock")];
    let (mut teardown, hold) = (fleet.cli.spawn("teardown held"), fleet.site.gate("hold"));
    hold.wait();
    fleet.set("web", "rehearse_every = '1s'", &[counted(&fleet, "web")]);
    let before = times(&fleet, "tick clock");
    until("the schedule has had two rounds", || times(&fleet, "tick clock") >= before + 2);
    assert_eq!(times(&fleet, "web a"), 0);

    hold.open();
    teardown.wait().exits(0);
    until("the schedule goes on", || times(&fleet, "web a") > 0);
    assert_eq!(times(&fleet, "web held"), 0);
}

#[test]
fn no_run_waits_for_a_scheduled_rehearsal() {
    let fleet = Fleet::new(&[]);
    let hangs = format!("check = {:?}", fleet.site.script("gate never"));
    fleet.set("web", "rehearse_every = '1h'", &[step("stop", "").with(&hangs)]);
    let (_agent, never) = (fleet.join("a"), fleet.site.gate("never"));
    for line in ["run start a --runbook web", "teardown a"] {
        never.wait();
        never.reset();
        fleet.cli.ok(line);
    }
}

#[test]
fn a_teardown_that_has_stopped_on_a_dead_host_does_not_pause_the_schedule() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "", &[counted(&fleet, "web")]);
    let (_a, mut held) = (fleet.join("a"), fleet.join("held"));
    let mut teardown = fleet.cli.spawn("teardown held --wait 1s");
    fleet.site.gate("hold").wait();
    fleet.kill_agent(&mut held);
    teardown.wait().exits(5);
    fleet.set("web", "rehearse_every = '1h'", &[counted(&fleet, "web")]);
    until("the other node is rehearsed", || times(&fleet, "web a") > 0);
}
