//! An action reaches exactly the nodes that were shown, once, and only in the state that was shown.

use std::thread;

use lastrites_tests::{Agent, Console, Fleet, Form, step, text, until};

use super::admin;
use crate::records::{changes_nothing, step_states, teardown, teardown_id, wait_for_steps};

fn confirmation(console: &Console, operation: &str, id: &str) -> Form {
    console.form(&format!("/confirm?do={operation}&id={id}")).with("name", "web-1")
}

fn await_end(fleet: &Fleet, run: &str) -> String {
    until("the run has ended", || !fleet.cli.json(&format!("run show {run}"))["exit_code"].is_null());
    text(&fleet.cli.json(&format!("run show {run}"))["state"])
}

/// Submits the form, and returns the state in which its run ends.
fn decide(fleet: &Fleet, console: &Console, form: &Form) -> String {
    await_end(fleet, console.submit(form).redirect().rsplit('/').next().unwrap())
}

/// Loses the result of the step that reaches the gate `hold`.
fn lose_step(fleet: &Fleet, agent: &mut Agent) {
    let gate = fleet.site.gate("hold");
    gate.wait();
    agent.kill();
    gate.kill_step();
    gate.reset();
    agent.connect();
    until("the outcome is unknown", || teardown(&fleet.cli, &agent.id)["state"] == "unknown");
}

#[test]
fn a_teardown_needs_the_typed_name_and_many_clicks_run_a_failing_step_once() {
    let fleet = Fleet::new(&[step("stop", "false")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    let form = confirmation(&console, "tear-down", &agent.id).with("reason", "replace");
    changes_nothing(&fleet.cli, || {
        for name in ["", "web-2", "WEB-1", "web-"] {
            console.submit(&form.with("name", name)).has_status(400);
        }
    });
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| console.submit(&form).has_status(303)))));
    assert_eq!(await_end(&fleet, &teardown_id(&fleet.cli, &agent.id)), "failed");
    changes_nothing(&fleet.cli, || drop(console.submit(&form).has_status(303)));
    let run = teardown(&fleet.cli, &agent.id);
    assert_eq!([&run["requested_by"], &run["reason"]], ["key:admin", "replace"]);
    assert_eq!(agent.ran(), ["stop"]);

    let other = fleet.join("web-2");
    let rehearsal = console.form(&format!("/nodes/{}", other.id));
    assert_ne!(console.submit(&rehearsal).redirect(), console.submit(&rehearsal).redirect());
    assert_eq!(console.get("/runs?kind=rehearsal").rows().len(), 1);
}

#[test]
fn a_page_from_before_any_change_that_matters_does_nothing() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    let changes: [&dyn Fn(); 4] = [
        &|| drop([fleet.cli.ok("teardown web-1"), fleet.cli.ok(&format!("node revive {}", agent.id))]),
        &|| fleet.set("web", "", &[step("wipe", "true")]),
        &|| drop(fleet.cli.ok("node set web-1 --var volume=other")),
        &|| drop([fleet.cli.ok("runbook set db web.toml"), fleet.cli.ok("node set web-1 --runbook db")]),
    ];
    for change in changes {
        let stale = confirmation(&console, "tear-down", &agent.id);
        change();
        changes_nothing(&fleet.cli, || drop(console.submit(&stale).has_status(409)));
    }
    let current = confirmation(&console, "tear-down", &agent.id);
    fleet.cli.ok("rehearse web-1");
    assert_eq!(decide(&fleet, &console, &current), "succeeded");
    assert_eq!(agent.ran(), ["stop", "wipe"]);
}

#[test]
fn a_stale_page_never_reaches_a_successor() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (mut old, console) = (fleet.join("web-1"), admin(&fleet));
    let stale = confirmation(&console, "tear-down", &old.id);
    fleet.cli.ok("teardown web-1");
    fleet.kill_agent(&mut old);
    let mut successor = fleet.agent("web-1");
    successor.instance_id.clone_from(&old.instance_id);
    fleet.connect(&mut successor);
    assert_eq!(console.get(&format!("/nodes/{}", old.id)).rows()[1..], [successor.id.as_str(), &old.id]);

    console.submit(&stale).has_status(409);
    fleet.cli.ok(&format!("node forget {}", old.id));
    console.submit(&stale).has_status(404);
    let namesake = fleet.join("web-1");
    console.get(&format!("/confirm?do=tear-down&id={}", namesake.id)).shows(&successor.id);
    assert!(successor.ran().is_empty());
}

#[test]
fn a_retry_allows_one_repeat_of_the_attempt_that_was_shown() {
    let fleet = Fleet::new(&[step("first", "true"), step("stop", "gate hold"), step("last", "true")]);
    let (mut agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("teardown web-1 --detach");
    lose_step(&fleet, &mut agent);
    let run = teardown_id(&fleet.cli, &agent.id);
    let [retry, second_tab, skip, restart] =
        ["retry", "retry", "skip", "restart"].map(|it| confirmation(&console, it, &run));
    console.submit(&retry).has_status(303);
    lose_step(&fleet, &mut agent);
    changes_nothing(&fleet.cli, || {
        console.submit(&retry).has_status(303);
        for stale in [second_tab, skip, restart] {
            console.submit(&stale).has_status(409);
        }
    });
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "skip", &run)), "succeeded");
    assert_eq!(step_states(&fleet.cli, &agent.id), ["succeeded", "skipped", "succeeded"]);
    assert_eq!(agent.ran(), ["first", "stop", "stop", "last"]);
    console.get("/runs").shows("1 step skipped");
}

#[test]
fn starting_over_runs_every_step_and_the_old_run_offers_nothing() {
    let fleet = Fleet::new(&[step("first", "true"), step("stop", "gate hold")]);
    let (mut agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("teardown web-1 --detach");
    lose_step(&fleet, &mut agent);
    fleet.site.gate("hold").open();
    let old = teardown_id(&fleet.cli, &agent.id);
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "restart", &old)), "succeeded");
    console.submit(&confirmation(&console, "revive", &agent.id)).has_status(303);
    assert_eq!(fleet.cli.node("web-1")["state"], "in-service");
    console.get(&format!("/runs/{old}")).has_status(200).never_shows("/confirm");
    console.get(&format!("/confirm?do=retry&id={old}")).has_status(409);
    assert_eq!(agent.ran(), ["first", "stop", "first", "stop"]);
}

#[test]
fn a_cancellation_survives_progress_but_never_ends_a_later_request() {
    let fleet = Fleet::new(&[step("first", "gate one"), step("second", "gate two")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("teardown web-1 --detach");
    let run = teardown_id(&fleet.cli, &agent.id);
    let [cancel, stale] = [(); 2].map(|()| confirmation(&console, "cancel", &run));
    fleet.site.gate("one").open();
    fleet.site.gate("two").wait();
    assert_eq!(decide(&fleet, &console, &cancel), "cancelled");
    fleet.cli.ok("teardown web-1 --detach");
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "running"]);
    console.submit(&stale).has_status(409);
    fleet.site.gate("two").open();
    assert_eq!(await_end(&fleet, &run), "succeeded");
}

#[test]
fn a_failed_drain_and_a_failed_task_continue_as_what_they_are() {
    let works = "test -e $SITE/works";
    let fleet = Fleet::new(&[step("leave", works).with("when = 'drain'"), step("stop", "true")]);
    fleet.set("chore", "", &[step("sweep", "false"), step("report", "true")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    let failed = |command: &str| {
        fleet.cli.run(command).exits(1);
        text(&fleet.cli.list("run")[0]["id"])
    };
    let task = failed("run start web-1 --runbook chore");
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "skip", &task)), "succeeded");
    let drain = failed("node drain web-1");
    fleet.site.write("works", "");
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "retry", &drain)), "succeeded");
    assert_eq!(agent.ran(), ["sweep", "report", "leave", "leave"]);
    assert_eq!(fleet.cli.node("web-1")["state"], "in-service");
}

#[test]
fn a_dead_hosts_teardown_runs_only_the_controllers_steps() {
    let fleet = Fleet::new(&[step("stop", "true"), step("deregister", "true").on_controller()]);
    let (mut agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.kill_agent(&mut agent);
    assert_eq!(
        decide(&fleet, &console, &confirmation(&console, "tear-down", &agent.id).with("host_is_dead", "on")),
        "succeeded"
    );
    assert_eq!(agent.ran(), ["deregister"]);
}

#[test]
fn a_conflict_is_resolved_only_in_favor_of_the_candidate_that_was_shown() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (current, console) = (fleet.join("web-1"), admin(&fleet));
    let claim = || {
        let mut candidate = fleet.agent("web-1");
        candidate.instance_id.clone_from(&current.instance_id);
        fleet.connect(&mut candidate);
        candidate
    };
    let first = claim();
    console.get(&format!("/confirm?do=forget&id={}", current.id)).shows(&first.id);
    let stale = confirmation(&console, "forget", &current.id);
    console.submit(&confirmation(&console, "forget", &first.id)).has_status(303);
    let second = claim();
    console.submit(&stale).has_status(409);

    let form = confirmation(&console, "forget", &current.id);
    assert!(console.submit(&form).redirect().ends_with(&second.id));
    console.submit(&form).has_status(303);
    let nodes = fleet.cli.list("node");
    assert_eq!(
        (nodes.len(), &nodes[0]["id"], &nodes[0]["state"]),
        (1, &second.id.as_str().into(), &"in-service".into())
    );
}

#[test]
fn a_selection_reaches_the_listed_nodes_that_have_not_changed() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let ([a, b, changed, done, other], console) =
        (["a", "b", "changed", "done", "other"].map(|it| fleet.join(it)), admin(&fleet));
    fleet.cli.ok("teardown done");
    let ids: String = [&a, &b, &a, &changed, &done].map(|agent| format!("&id={}", agent.id)).concat();
    let form = console.form(&format!("/confirm?do=tear-down{ids}"));
    fleet.cli.ok(&format!("node revive {}", done.id));
    fleet.cli.ok("node set changed --label keep=yes");
    console.submit(&form.with("name", "a")).has_status(400);
    for _ in 0..2 {
        console.submit(&form.with("name", "3 nodes")).has_status(200).shows("2 of 3");
    }
    [&a, &b].iter().for_each(|agent| fleet.cli.wait_for_node(&agent.id, "state", "torn-down"));
    assert_eq!([&a, &b, &changed, &done, &other].map(|agent| agent.ran().len()), [1, 1, 0, 1, 0]);
    assert_eq!(fleet.cli.list("run").len(), 3);
}

/// What the confirmation says of each step.
fn preview(console: &Console, operation: &str, id: &str) -> Vec<String> {
    let page = console.get(&format!("/confirm?do={operation}&id={id}")).has_status(200);
    let table = page.html.split("What happens").nth(1).unwrap();
    table.split("</svg>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
}

#[test]
fn skip_is_for_the_step_that_stopped_the_run_and_not_for_one_that_the_runbook_has_dropped() {
    let fleet = Fleet::new(&[step("old", "false")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.run("teardown web-1").exits(1);
    fleet.set("web", "", &[step("new", "false"), step("last", "true")]);
    fleet.cli.run("teardown web-1").exits(1);
    let run = teardown_id(&fleet.cli, &agent.id);
    console.get("/runs").shows("new (2 of 3)");
    assert_eq!(preview(&console, "skip", &run), ["No longer in the runbook", "Skipped", "Will run"]);
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "skip", &run)), "succeeded");
    assert_eq!(agent.ran(), ["old", "new", "last"]);
}

#[test]
fn a_confirmation_changes_nothing_and_shows_that_a_cancellation_has_undone_a_skip() {
    let [first, second] = [step("first", "false"), step("second", "gate hold")].map(|it| it.with("when = 'drain'"));
    let fleet = Fleet::new(&[first, second, step("stop", "true")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    let drain = text(&fleet.cli.run("node drain web-1 --json").exits(1).json()[0]["run"]["id"]);
    console.submit(&confirmation(&console, "skip", &drain)).has_status(303);
    fleet.site.gate("hold").wait();
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "cancel", &drain)), "cancelled");
    changes_nothing(&fleet.cli, || assert_eq!(preview(&console, "retry", &drain), ["Will run again"; 2]));
    assert_eq!(agent.ran(), ["first", "second"]);
}

#[test]
fn a_stopped_task_is_not_continued_once_its_instance_id_has_a_successor() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("chore", "", &[step("detach", "false").on_controller()]);
    let (old, console, command) = (fleet.join("web-1"), admin(&fleet), "run start --runbook chore --key k");
    fleet.cli.run(&format!("{command} web-1")).exits(1);
    let task = text(&fleet.cli.list("run")[0]["id"]);
    fleet.cli.ok("teardown web-1");
    let form = confirmation(&console, "retry", &task);
    let mut successor = fleet.agent("web-2");
    successor.instance_id.clone_from(&old.instance_id);
    fleet.connect(&mut successor);
    console.submit(&form).has_status(409).shows(&successor.id);
    fleet.cli.fails(&format!("{command} {}", old.id), 5, "conflict");
    assert_eq!(old.ran(), ["detach", "stop"]);
}

#[test]
fn a_run_that_never_reached_its_node_continues_with_its_reason_and_waits_in_spite_of_the_runbook() {
    let fleet = Fleet::new(&[]);
    let steps = [step("rejoin", "true").with("when = 'resume'"), step("stop", "echo $LASTRITES_REASON >$SITE/reason")];
    fleet.set("web", "if_unreachable = 'skip'", &steps);
    let (mut agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.ok("node drain web-1");
    for command in ["node resume web-1", "teardown web-1 --reason taint --if-unreachable fail"] {
        fleet.kill_agent(&mut agent);
        let run = text(&fleet.cli.run(&format!("{command} --wait 0 --json")).exits(3).json()[0]["run"]["id"]);
        console.submit(&confirmation(&console, "retry", &run)).has_status(303);
        fleet.connect(&mut agent);
        assert_eq!(await_end(&fleet, &run), "succeeded");
    }
    assert_eq!((agent.ran().join(" "), fleet.site.read("reason")), ("rejoin stop".to_owned(), "taint\n".to_owned()));

    let mut dead = fleet.join("dead");
    fleet.kill_agent(&mut dead);
    console.submit(&confirmation(&console, "tear-down", &dead.id).with("name", "dead")).has_status(303);
    // A caller that joins the run shortens its wait.
    fleet.cli.fails("teardown dead --wait 0", 3, "node-unreachable");
}

#[test]
fn after_a_change_of_runbook_a_teardown_continues_or_starts_over() {
    let fleet = Fleet::new(&[step("first", "true"), step("second", "false")]);
    fleet.set("other", "", &[step("first", "true"), step("third", "true")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    fleet.cli.run("teardown web-1").exits(1);
    fleet.cli.ok("node set web-1 --runbook other");
    let run = teardown_id(&fleet.cli, &agent.id);
    assert_eq!(preview(&console, "restart", &run), ["Will run"; 2]);
    assert_eq!(preview(&console, "retry", &run), ["No longer in the runbook", "Already done", "Will run"]);
    assert_eq!(decide(&fleet, &console, &confirmation(&console, "retry", &run)), "succeeded");
    assert_eq!(agent.ran(), ["first", "second", "third"]);
}
