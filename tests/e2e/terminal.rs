//! The CLI on a terminal: confirmation prompts and the progress display.

use lastrites_tests::{Fleet, Session, step};

#[test]
fn a_prompt_that_is_not_answered_with_yes_starts_nothing() {
    let end_of_input = "\x04";
    for answer in ["n\n", "\n", end_of_input] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let _agent = fleet.join_with("web-1", "--runbook web --label role=web");
        let mut session = Session::start(&fleet.cli, "teardown --selector role=web");
        session.shows("web-1");
        session.shows("[y/N]");
        session.types(answer);
        session.process.wait().exits(2);
        assert!(fleet.cli.list("run").is_empty(), "{answer:?}");
    }
}

#[test]
fn a_yes_covers_only_the_nodes_that_were_shown_and_progress_follows() {
    let fleet = Fleet::new(&[step("stop", "echo stopping; gate hold")]);
    let shown = fleet.join_with("web-1", "--runbook web --label role=web");
    let mut session = Session::start(&fleet.cli, "teardown --selector role=web");
    session.shows("web-1");
    session.shows("[y/N]");
    let late = fleet.join_with("web-2", "--runbook web --label role=web");
    session.types("y\n");

    let erase_line = "\x1b[2K";
    session.shows("stopping");
    session.shows(erase_line);
    fleet.site.gate("hold").open();
    session.process.wait().exits(0);
    assert_eq!((shown.ran().len(), late.ran().len()), (1, 0));
}
