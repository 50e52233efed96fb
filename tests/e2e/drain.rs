//! `node drain` and `node resume`: steps around a stop of the host, which stays in service.

use lastrites_tests::{Fleet, Step, step};
use serde_json::Value;

use crate::records::{column, wait_for_waiting_run};

fn on(when: &str, name: &str, body: &str) -> Step {
    step(name, body).with(&format!("when = {when}"))
}

/// `cordon` and `uncordon` run these scripts.
fn steps(cordon: &str, uncordon: &str) -> [Step; 3] {
    [
        on("['drain', 'teardown']", "cordon", cordon),
        step("delete", "true"),
        on("'resume'", "uncordon", uncordon).on_controller(),
    ]
}

fn drain_state(fleet: &Fleet) -> Value {
    fleet.cli.node("web-1")["drain"]["state"].clone()
}

#[test]
fn a_drained_node_stays_in_service_and_a_later_teardown_runs_all_its_steps() {
    let say = "echo because $LASTRITES_REASON";
    let fleet = Fleet::new(&steps(say, say));
    let (agent, _other) = (fleet.join("web-1"), fleet.join("web-2"));
    fleet.cli.ok("node drain web-1").says("because stop");
    assert_eq!(
        (fleet.cli.node("web-1")["state"].clone(), drain_state(&fleet)),
        ("in-service".into(), "drained".into())
    );
    fleet.cli.ok("node list").has_row(&["web-1", "drained"]);
    assert_eq!(column(&fleet.cli.json("node list --state drained"), "name"), ["web-1"]);

    fleet.cli.ok("node resume web-1");
    assert!(drain_state(&fleet).is_null());
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["cordon", "uncordon", "cordon", "delete"]);
    fleet.cli.run(&format!("node drain {}", agent.id)).exits(2);
    fleet.cli.run(&format!("node resume {}", agent.id)).exits(2);
    assert_eq!(agent.ran().len(), 4);
}

#[test]
fn repeating_a_drain_or_a_resume_runs_no_step_twice_but_the_next_drain_starts_afresh() {
    let mut fleet = Fleet::new(&steps("true", "true"));
    let agent = fleet.join("web-1");
    fleet.cli.ok("node resume web-1");
    for line in ["drain", "drain", "resume", "resume", "drain"] {
        fleet.cli.ok(&format!("node {line} web-1"));
        fleet.controller.restart();
        fleet.cli.wait_for_node("web-1", "connected", true);
    }
    assert_eq!(agent.ran(), ["cordon", "uncordon", "cordon"]);
    fleet.cli.ok("node drain web-1 --restart");
    assert_eq!(agent.ran().len(), 4);
}

#[test]
fn a_node_whose_drain_or_resume_failed_still_shows_as_drained_and_can_continue() {
    let fleet = Fleet::new(&steps("test -e $SITE/can-cordon", "test -e $SITE/can-uncordon"));
    let agent = fleet.join("web-1");
    fleet.cli.run("node drain web-1").exits(1).mentions("node drain");
    assert_eq!(drain_state(&fleet), "draining");
    fleet.cli.run("node resume web-1").exits(1).mentions("node resume");
    assert_eq!(drain_state(&fleet), "resuming");
    fleet.site.write("can-uncordon", "");
    fleet.cli.ok("node resume web-1");
    assert!(drain_state(&fleet).is_null());
    assert_eq!(agent.ran(), ["cordon", "uncordon", "uncordon"]);
}

#[test]
fn a_drain_step_whose_outcome_is_unknown_runs_again_only_on_request() {
    let fleet = Fleet::new(&steps("gate cordon", "true"));
    let (agent, gate) = (fleet.join("web-1"), fleet.site.gate("cordon"));
    let mut drain = fleet.cli.spawn("node drain web-1");
    gate.wait();
    fleet.cli.run("node resume web-1").exits(2);
    gate.kill_step();
    drain.wait().exits(5);
    gate.open();
    fleet.cli.run("node drain web-1").exits(5).mentions("--resume");
    assert_eq!(agent.ran(), ["cordon"]);
    fleet.cli.ok("node drain web-1 --resume");
}

#[test]
fn a_resume_waits_for_its_host_even_if_it_has_only_controller_steps() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "if_unreachable = 'skip'", &steps("true", "true"));
    let mut agent = fleet.join("web-1");
    fleet.cli.ok("node drain web-1");
    fleet.kill_agent(&mut agent);
    let mut resume = fleet.cli.spawn("node resume web-1");
    wait_for_waiting_run(&fleet.cli, &agent.id, "node");
    assert_eq!(agent.ran(), ["cordon"]);
    agent.start();
    resume.wait().exits(0);
    assert_eq!(agent.ran(), ["cordon", "uncordon"]);
}

#[test]
fn a_resume_that_waits_does_not_put_a_torn_down_host_back_to_work() {
    let fleet = Fleet::new(&steps("true", "true"));
    let mut agent = fleet.join("web-1");
    fleet.cli.ok("node drain web-1");
    fleet.kill_agent(&mut agent);
    let mut resume = fleet.cli.spawn("node resume web-1 --json");
    wait_for_waiting_run(&fleet.cli, &agent.id, "node");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    assert_eq!(resume.wait().json()[0]["error"]["code"], "cancelled");
    agent.start();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["cordon", "cordon", "delete"]);
    assert!(fleet.cli.node(&agent.id)["drain"].is_null());
}

#[test]
fn draining_by_selector_needs_confirmation_and_a_rehearsal_checks_the_drain_and_resume_steps() {
    let fleet = Fleet::new(&[step("delete", "true"), on("'resume'", "rejoin", "true").with("check = 'false'")]);
    let _agent = fleet.join_with("web-1", "--runbook web --label env=test");
    fleet.cli.fails("node drain --selector env=test", 2, "invalid").mentions("--yes");
    assert!(drain_state(&fleet).is_null());
    fleet.cli.ok("node drain --selector env=test --yes");
    assert_eq!(drain_state(&fleet), "drained");
    fleet.cli.run("rehearse web-1").exits(1).mentions("rejoin");
}

#[test]
fn a_runbook_whose_when_makes_no_sense_is_refused() {
    let fleet = Fleet::new(&[]);
    let teardown = "[[step]]\nname = 'delete'\nrun = 'true'\n";
    for (before, settings, cause) in [
        ("", "when = 'drain'", "teardown"),
        (teardown, "when = 'stop'", "drain"),
        (teardown, "when = []", "when"),
        (teardown, "when = 'drain'\nexpect_disconnect = true", "expect_disconnect"),
    ] {
        fleet.site.write("web.toml", format!("{before}[[step]]\nname = 'a'\nrun = 'true'\n{settings}"));
        fleet.cli.fails("runbook set web web.toml", 2, "invalid").mentions(cause);
    }
}
