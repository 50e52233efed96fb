//! `lastrites rehearse`, which checks whether a teardown would work now.

use lastrites_tests::{Fleet, step};

use crate::records::{changes_nothing, column};

#[test]
fn a_rehearsal_runs_each_check_and_no_step_and_changes_nothing() {
    let fleet = Fleet::new(&[
        step("stop", "true").with("check = 'echo checked $LASTRITES_STEP'"),
        step("unchecked", "true"),
        step("forget", "true").on_controller().with("check = 'echo checked $LASTRITES_STEP'"),
    ]);
    let agent = fleet.join_with("web-1", "--runbook web --label role=web");
    changes_nothing(&fleet.cli, || {
        assert_eq!(fleet.cli.ok("rehearse web-1").mentions("`check`").stdout, "checked stop\nchecked forget\n");
        assert_eq!(fleet.cli.json("rehearse --selector role=web")[0]["run"]["kind"], "rehearsal");
    });
    assert!(agent.ran().is_empty());
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "unchecked", "forget"]);
}

#[test]
fn a_rehearsal_reports_every_step_that_would_fail() {
    let fleet = Fleet::new(&[
        step("checked", "true").with("check = 'exit 6'"),
        step("fine", "true"),
        step("wrong-user", "true").with("user = 'no-such-user'"),
    ]);
    let agent = fleet.join("web-1");
    let results = fleet.cli.fails("rehearse web-1", 1, "step-failed").mentions("no-such-user").json();
    assert_eq!(results[0]["run"]["steps"][0]["exit_status"], 6);
    assert_eq!(column(&results[0]["run"]["steps"], "state"), ["failed", "succeeded", "failed"]);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "in-service");
}

#[test]
fn a_rehearsal_of_an_offline_or_unknown_node_exits_3() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "if_unreachable = 'skip'", &[step("stop", "true")]);
    fleet.kill_agent(&mut fleet.join("web-1"));
    fleet.cli.fails("rehearse web-1", 3, "node-unreachable");
    fleet.cli.fails("rehearse web-2", 3, "unknown-node");
}
