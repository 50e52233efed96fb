//! `rehearse`: would a teardown work now?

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
        assert_eq!(
            fleet.cli.ok("rehearse web-1").says("No step's script was run").stdout,
            "checked stop\nchecked forget\n"
        );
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
        step("stranger", "true").with("user = 'no-such-user'"),
    ]);
    let agent = fleet.join("web-1");
    fleet.cli.run("rehearse web-1").exits(1).says("status 6").says("no-such-user");
    let results = fleet.cli.run("rehearse web-1 --json").exits(1).json();
    assert_eq!(column(&results[0]["run"]["steps"], "state"), ["failed", "succeeded", "failed"]);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "in-service");
}

#[test]
fn a_rehearsal_of_an_absent_or_unknown_node_exits_3() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "if_unreachable = 'skip'", &[step("stop", "true")]);
    fleet.lose(&mut fleet.join("web-1"));
    fleet.cli.run("rehearse web-1").exits(3).says("unreachable");
    fleet.cli.run("rehearse web-2").exits(3).says("unknown");
}
