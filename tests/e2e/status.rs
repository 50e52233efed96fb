//! `lastrites status`.

use lastrites_tests::{Agent, Cli, Fleet, Swarm, step, text, until};

use crate::records::column;

/// The kind and the subject of each finding, apart from the one that every new node causes.
fn findings(cli: &Cli, flags: &str, exit_code: i32) -> Vec<String> {
    let status = cli.run(&format!("status --json {flags}")).exits(exit_code).json();
    let findings = status["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["hint"] != ""), "{status}");
    let findings = findings.iter().filter(|finding| finding["kind"] != "not-rehearsed");
    findings.map(|finding| format!("{} {}", text(&finding["kind"]), text(&finding["subject"]))).collect()
}

#[test]
fn each_reason_why_a_teardown_would_not_work_is_found_until_it_is_fixed() {
    let fleet =
        Fleet::new(&[step("stop", "test -e $SITE/works").with("check = 'test \"$LASTRITES_NODE_NAME\" != rusty'")]);
    let cli = &fleet.cli;
    fleet.set("secretive", "", &[step("stop", "").with("secrets = ['word']")]);
    fleet.set("deleted", "", &[step("stop", "")]);
    let _fine = fleet.join_with("fine", "--runbook web --label tier=a");
    assert_eq!(findings(cli, "", 0), [""; 0]);

    let (mut away, _rusty, _stuck) = (fleet.join("away"), fleet.join("rusty"), fleet.join("stuck"));
    let _others = [fleet.join_with("locked", "--runbook secretive"), fleet.join_with("orphan", "--runbook deleted")];
    fleet.kill_agent(&mut away);
    cli.ok("runbook delete deleted");
    cli.run("rehearse rusty").exits(1);
    cli.run("teardown stuck").exits(1);
    let expected = [
        "needs-decision stuck",
        "offline away",
        "no-runbook orphan",
        "missing-secret locked",
        "rehearsal-failed rusty",
    ];
    assert_eq!(findings(cli, "", 1), expected);
    let status = cli.run("status --json").json();
    assert_eq!((&status["nodes"], &status["ready"]), (&6.into(), &1.into()));
    assert_eq!(findings(cli, "--selector tier=a", 0), [""; 0]);
    cli.fails("status --selector tier=z", 3, "unknown-node");

    fleet.connect(&mut away);
    fleet.site.write("works", "");
    fleet.set("web", "", &[step("stop", "")]);
    cli.sh("echo a-value | lastrites secret set word").exits(0);
    for line in ["node set orphan --runbook web", "rehearse rusty", "teardown stuck"] {
        cli.ok(line);
    }
    assert_eq!(findings(cli, "", 0), [""; 0]);
}

#[test]
fn both_nodes_of_a_conflict_are_found() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let _agents = ["first", "second"].map(|name| {
        let mut agent = Agent::new(&fleet.site.host(), name, &fleet.cli.token("--runbook web"));
        agent.instance_id = Some("i-1".to_owned());
        fleet.connect(&mut agent);
        agent
    });
    assert_eq!(findings(&fleet.cli, "", 1), ["conflict first", "conflict second"]);
}

#[test]
fn a_missed_teardown_is_a_warning() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let mut agent = fleet.join("lost");
    fleet.kill_agent(&mut agent);
    fleet.cli.run(&format!("notice create {} --action terminated", agent.id)).exits(3);
    assert_eq!(findings(&fleet.cli, "", 0), ["missed lost"]);
}

#[test]
fn a_large_fleets_status_fits_on_one_screen() {
    let fleet = Fleet::new(&[step("stop", "").with("secrets = ['word']")]);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web"), 50);
    until("all have joined", || swarm.has_linked(1));
    assert!(fleet.cli.run("status").exits(1).stdout.lines().count() < 24);
    assert_eq!(fleet.cli.run("status --all").stdout.matches("swarm-").count(), 50);
}

#[test]
fn a_version_that_was_not_rehearsed_is_a_warning() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let _agent = fleet.join("web-1");
    let kinds = || column(&fleet.cli.json("status")["findings"], "kind");
    assert_eq!(kinds(), ["not-rehearsed"]);
    fleet.cli.ok("rehearse web-1");
    assert!(kinds().is_empty());
    fleet.set("web", "", &[step("stop", "true")]);
    assert_eq!(kinds(), ["not-rehearsed"]);
}

#[test]
fn a_node_is_not_ready_while_another_nodes_failed_teardown_holds_the_slot() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("stop", "false")]);
    let _agents = [fleet.join("failed"), fleet.join_with("next", "--runbook web --label who=next")];
    fleet.cli.run("teardown failed").exits(1);
    assert_eq!(findings(&fleet.cli, "--selector who=next", 1), ["blocked next"]);
    fleet.cli.ok("node revive failed");
    assert_eq!(findings(&fleet.cli, "", 0), [""; 0]);
}

#[test]
fn only_the_node_whose_last_rehearsal_is_too_old_is_stale() {
    let fleet = Fleet::new(&[step("stop", "gate hold")]);
    let [old, _recent, _never, _held] = ["old", "recent", "never", "held"].map(|name| fleet.join(name));
    fleet.cli.ok("rehearse old recent");
    // A teardown pauses the schedule.
    fleet.cli.ok("teardown held --detach");
    fleet.site.gate("hold").wait();
    fleet.set("web", "rehearse_every = '1h'", &[step("stop", "gate hold")]);
    let store = fleet.controller.store();
    store.execute("UPDATE nodes SET joined_at = 0");
    assert_eq!(findings(&fleet.cli, "", 0), [""; 0]);
    store.execute(&format!("UPDATE last_rehearsals SET ended_at = 0 WHERE node = '{}'", old.id));
    assert_eq!(findings(&fleet.cli, "", 1), ["rehearsal-stale old"]);
    store.execute("UPDATE runbook_versions SET set_at = 0");
    assert_eq!(findings(&fleet.cli, "", 1), ["rehearsal-stale never", "rehearsal-stale old"]);
    assert_eq!(fleet.cli.run("status --json").json()["ready"], 2);
    fleet.site.gate("hold").open();
}
