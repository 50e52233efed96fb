//! `lastrites notice`: how another system asks for a teardown.

use lastrites_tests::{Agent, Fleet, example, step, text, until};

fn instance(agent: &Agent) -> String {
    agent.instance_id.clone().unwrap()
}

fn notice_states(fleet: &Fleet) -> Vec<String> {
    fleet.cli.list("notice").iter().map(|notice| text(&notice["state"])).collect()
}

#[test]
fn steps_see_the_reason_and_the_deadline() {
    let show = step("show", "echo $LASTRITES_REASON $LASTRITES_DEADLINE >>$SITE/seen");
    let fleet = Fleet::new(&[show, step("again", "echo $LASTRITES_DEADLINE >>$SITE/seen").on_controller()]);
    let agent = fleet.join("web-1");
    let line = format!("notice create {} --reason scale-in --deadline 2100-01-01T01:00:00+01:00", instance(&agent));
    assert_eq!(fleet.cli.json(&line)["state"], "succeeded");
    assert_eq!(fleet.site.read("seen"), "scale-in 4102444800\n4102444800\n");
    assert_eq!(fleet.cli.node("web-1")["state"], "torn-down");
}

#[test]
fn duplicates_and_a_callers_teardown_make_one_run_across_a_restart() {
    let mut fleet = Fleet::new(&[step("drain", "gate drain"), step("stop", "true")]);
    let agent = fleet.join("web-1");
    let line = format!("notice create {}", instance(&agent));
    let first = fleet.cli.json(&format!("{line} --key event-1 --detach"));
    assert_eq!(fleet.cli.json(&format!("{line} --key event-1 --detach"))["id"], first["id"]);
    let (mut second, mut teardown) = (fleet.cli.spawn(&line), fleet.cli.spawn("teardown web-1"));
    teardown.wait_for("drain");
    until("there are two notices", || notice_states(&fleet).len() == 2);
    fleet.controller.restart();
    fleet.site.gate("drain").open();
    second.wait().exits(0);
    teardown.wait().exits(0);
    fleet.cli.ok(&line);
    until("all have succeeded", || notice_states(&fleet) == ["succeeded"; 3]);
    assert_eq!((agent.ran(), fleet.cli.list("run").len()), (vec!["drain".to_owned(), "stop".to_owned()], 1));
}

#[test]
fn a_notice_waits_across_a_restart_for_its_node_to_join() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let (mut late, other) = (fleet.agent("web-1"), fleet.join("web-2"));
    assert_eq!(fleet.cli.json(&format!("notice create {} --detach", instance(&late)))["state"], "waiting");
    fleet.controller.restart();
    late.connect();
    until("it has succeeded", || notice_states(&fleet) == ["succeeded"]);
    assert_eq!((late.ran().len(), other.ran().len()), (1, 0));
    fleet.cli.run("notice create i-0123 --wait 0 --json").fails_with("unknown-node");
}

#[test]
fn only_a_termination_starts_a_teardown() {
    let fleet = Fleet::new(&[step("stop", "true"), step("deregister", "true").on_controller()]);
    let agent = fleet.join("web-1");
    for action in ["stop", "at-risk"] {
        assert_eq!(fleet.cli.json(&format!("notice create {} --action {action}", agent.id))["state"], "ignored");
    }
    // A connected agent proves that its host exists.
    fleet.cli.run(&format!("notice create {} --action terminated --wait 0 --json", agent.id)).fails_with("conflict");
    assert!(fleet.cli.list("run").is_empty());
}

#[test]
fn a_notice_never_repeats_a_step_that_has_failed_or_has_an_unknown_outcome() {
    let fleet = Fleet::new(&[step("stop", "test -e $SITE/failed || { touch $SITE/failed; exit 1; }; gate stop")]);
    let (failed, lost) = (fleet.join("web-1"), fleet.join("web-2"));
    for _ in 0..2 {
        fleet.cli.run(&format!("notice create {} --json", failed.id)).exits(1).fails_with("step-failed");
    }
    let mut first = fleet.cli.spawn(&format!("notice create {} --json", lost.id));
    fleet.site.gate("stop").kill_step();
    first.wait().fails_with("outcome-unknown");
    fleet.cli.run(&format!("notice create {} --json", lost.id)).fails_with("outcome-unknown");
    assert_eq!((failed.ran().len(), lost.ran().len()), (1, 1));
    assert_eq!(notice_states(&fleet), ["missed"; 4]);
}

#[test]
fn max_parallel_holds_a_notice_unless_its_deadline_is_near() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("drain", "gate drain").with("timeout = '1h'")]);
    let [holder, patient, urgent] = ["web-1", "web-2", "web-3"].map(|name| fleet.join(name));
    fleet.cli.ok(&format!("notice create {} --detach", holder.id));
    fleet.site.gate("drain").wait();
    fleet.cli.ok(&format!("notice create {} --detach --deadline 10h", patient.id));
    fleet.cli.ok(&format!("notice create {} --detach --deadline 3602s", urgent.id));
    until("the urgent one starts", || !urgent.ran().is_empty());
    assert!(patient.ran().is_empty());
    fleet.site.gate("drain").open();
    until("all have succeeded", || notice_states(&fleet) == ["succeeded"; 3]);
}

#[test]
fn a_teardown_that_outlasts_the_deadline_is_missed() {
    let fleet = Fleet::new(&[step("drain", "gate drain")]);
    let agent = fleet.join("web-1");
    fleet.cli.run(&format!("notice create {} --deadline 1s --json", agent.id)).exits(3).fails_with("missed");
}

#[test]
fn a_name_or_a_reused_instance_id_does_not_reach_a_node() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut old = fleet.join("web-1");
    fleet.cli.fails("notice create web-1", 2, "invalid").mentions(&old.id);
    let line = format!("notice create {}", instance(&old));
    fleet.cli.ok(&line);
    fleet.kill_agent(&mut old);

    let mut new = fleet.agent("web-1");
    new.instance_id = old.instance_id.clone();
    fleet.connect(&mut new);
    fleet.cli.run(&format!("{line} --json")).fails_with("ambiguous");
    assert!(new.ran().is_empty());
    fleet.cli.ok(&format!("{line} --yes"));
    assert_eq!(new.ran(), ["stop"]);
}

#[test]
fn the_instance_id_of_a_forgotten_node_does_not_wait_for_the_next_host() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut old = fleet.join("web-1");
    fleet.kill_agent(&mut old);
    fleet.cli.ok("node forget web-1");
    fleet.cli.fails(&format!("notice create {}", instance(&old)), 2, "ambiguous").mentions(&old.id);
}

#[test]
fn the_manuals_command_runs_the_manuals_runbook() {
    let fleet = Fleet::new(&[]);
    fleet.set_file("web", "web.toml", example("notices", "on_notice").replace("systemctl", "echo"));
    let agent = fleet.join("web-1");
    let cli = fleet.cli.env("INSTANCE_ID", instance(&agent)).env("EVENT_ID", "event-1");
    cli.sh(&example("notices", "notice create")).exits(0).says("stop app");
}

#[test]
fn a_wait_that_ends_during_an_outage_is_extended_so_that_the_node_can_connect() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let mut late = fleet.agent("web-1");
    let notice = fleet.cli.json(&format!("notice create {} --detach", instance(&late)));
    fleet.controller.kill();
    let [until_then, created] = ["wait_until", "created_at"].map(|field| text(&notice[field]));
    fleet
        .controller
        .store()
        .execute(&format!("UPDATE notices SET record = REPLACE(record, '{until_then}', '{created}')"));
    fleet.controller.start();
    assert_eq!(fleet.cli.list("notice")[0]["wait_until"], created);
    late.connect();
    until("it has succeeded", || notice_states(&fleet) == ["succeeded"]);
}
