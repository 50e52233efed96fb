//! Runs queue behind other runs of the same node, and for slots under `max_parallel`.

use lastrites_tests::{Agent, Fleet, step, text, until};

use crate::records::{column, teardown, teardown_id, wait_for_waiting_run};

#[test]
fn runs_on_one_node_execute_one_at_a_time_in_request_order() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("slow", "", &[step("slow", "gate hold"), step("slow-end", "true")]);
    fleet.set("quick", "", &[step("quick", "true")]);
    let agent = fleet.join("web-1");
    fleet.cli.ok("run start web-1 --runbook slow --detach");
    fleet.cli.ok("run start web-1 --runbook quick --detach");
    let unwanted = fleet.cli.json("run start web-1 --runbook quick --detach");
    let mut caller = fleet.cli.spawn("teardown web-1");
    until("the teardown is queued", || fleet.cli.node(&agent.id)["teardown_id"].is_string());
    assert_eq!(teardown(&fleet.cli, &agent.id)["steps"][0]["waiting"]["kind"], "earlier-run");
    assert_eq!(fleet.cli.json(&format!("run cancel {}", text(&unwanted["id"])))["state"], "cancelled");

    fleet.site.gate("hold").open();
    caller.wait().exits(0);
    assert_eq!(agent.ran(), ["slow", "slow-end", "quick", "stop"]);
}

#[test]
fn max_parallel_applies_across_all_callers_and_a_controller_restart() {
    let mut fleet = Fleet::new(&[]);
    let enter = step("enter", "echo in >>$SITE/events; gate hold");
    fleet.set("web", "max_parallel = 2", &[enter, step("leave", "echo out >>$SITE/events")]);
    let agents = ["a", "b", "c", "d", "e"].map(|name| fleet.join(name));
    let mut callers = ["a b", "c d", "e"].map(|nodes| fleet.cli.spawn(&format!("teardown {nodes}")));
    until("two run and three wait", || {
        let states = column(&fleet.cli.json("run list"), "state");
        ["running", "queued"].map(|wanted| states.iter().filter(|state| *state == wanted).count()) == [2, 3]
            && fleet.site.read("events") == "in\nin\n"
    });
    fleet.controller.restart();
    fleet.site.gate("hold").open();
    callers.iter_mut().for_each(|caller| drop(caller.wait().exits(0)));

    let mut inside = 0;
    for line in fleet.site.read("events").lines() {
        inside += if line == "in" { 1 } else { -1 };
        assert!(inside <= 2, "{}", fleet.site.read("events"));
    }
    agents.iter().for_each(|agent| assert_eq!(agent.ran(), ["enter", "leave"]));
}

/// The teardown of `broken` fails and keeps the only slot, which blocks the teardown of `next`. `free` returns the
/// command that must release the slot.
fn slot_is_released_by(free: impl Fn(&Fleet, &Agent) -> String) {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("drain", "gate hold; [ $LASTRITES_NODE_NAME = next ]")]);
    let (broken, next) = (fleet.join("broken"), fleet.join("next"));
    let mut first = fleet.cli.spawn("teardown broken");
    fleet.site.gate("hold").wait();
    let mut queued = fleet.cli.spawn("teardown next --json");
    wait_for_waiting_run(&fleet.cli, &next.id, "slot");
    fleet.site.gate("hold").open();
    first.wait().exits(1);
    queued.wait().exits(1).fails_with("blocked").mentions(&broken.id);
    fleet.cli.fails("teardown next", 1, "blocked").mentions(&broken.id).mentions(&teardown_id(&fleet.cli, &broken.id));
    assert_eq!(teardown(&fleet.cli, &next.id)["error"]["code"], "blocked");
    assert!(next.ran().is_empty());

    fleet.cli.ok(&free(&fleet, &broken));
    fleet.cli.ok("teardown next");
    assert_eq!(next.ran(), ["drain"]);
}

#[test]
fn a_failed_teardown_keeps_its_slot_until_it_succeeds() {
    slot_is_released_by(|_, _| "teardown broken --skip drain".to_owned());
}

#[test]
fn a_failed_teardown_keeps_its_slot_until_it_is_cancelled() {
    slot_is_released_by(|fleet, broken| format!("run cancel {}", teardown_id(&fleet.cli, &broken.id)));
}

#[test]
fn a_failed_teardown_keeps_its_slot_until_its_node_is_revived() {
    slot_is_released_by(|_, _| "node revive broken".to_owned());
}

#[test]
fn a_failed_teardown_keeps_its_slot_until_its_node_is_forgotten() {
    slot_is_released_by(|_, _| "node forget broken".to_owned());
}

#[test]
fn a_command_that_continues_a_failed_teardown_does_not_fail_its_other_nodes() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("stop", "test -e $SITE/works")]);
    let agents = ["a", "b", "c", "d", "e", "failed"].map(|name| fleet.join(name));
    fleet.cli.run("teardown failed").exits(1);
    fleet.cli.fails("teardown a", 1, "blocked");
    assert_eq!(fleet.cli.node(&agents[0].id)["state"], "in-service");
    fleet.site.write("works", "");
    fleet.cli.ok("teardown a b c d e failed --yes");
    assert_eq!(agents.map(|agent| agent.ran().len()), [1, 1, 1, 1, 1, 2]);
}

#[test]
fn a_run_that_waits_for_its_node_takes_no_slot() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("drain", "true")]);
    let (mut dead, _alive) = (fleet.join("dead"), fleet.join("alive"));
    fleet.kill_agent(&mut dead);
    fleet.cli.ok("teardown dead --detach --wait 1h");
    fleet.cli.ok("teardown alive");
}

#[test]
fn a_failed_teardown_frees_its_slot_when_it_continues_under_a_runbook_without_a_limit() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("stop", r#"[ "$LASTRITES_NODE_NAME" = web-2 ]"#)]);
    fleet.set("other", "", &[step("stop", "true")]);
    let _agents = [fleet.join("web-1"), fleet.join("web-2")];
    fleet.cli.run("teardown web-1").exits(1);
    fleet.cli.ok("node set web-1 --runbook other");
    fleet.cli.ok("teardown web-1 --resume");
    fleet.cli.ok("teardown web-2");
}
