//! `lastrites run start`, which runs a runbook on a node that stays in service.

use lastrites_tests::{Agent, Fleet, step};

fn with_unmount(script: &str) -> (Fleet, Agent) {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("unmount", "[vars]\nmount = '/default'", &[step("flush", "true"), step("unmount", script)]);
    let agent = fleet.join("web-1");
    (fleet, agent)
}

#[test]
fn a_task_leaves_its_node_in_service_and_does_not_count_toward_its_teardown() {
    let (fleet, agent) = with_unmount("echo $LASTRITES_VAR_MOUNT");
    assert_eq!(fleet.cli.ok("run start web-1 --runbook unmount").stdout, "/default\n");
    fleet.cli.ok("node set web-1 --var mount=/node");
    assert_eq!(fleet.cli.ok("run start web-1 --runbook unmount").stdout, "/node\n");
    assert_eq!(fleet.cli.ok("run start web-1 --runbook unmount --var mount=/run").stdout, "/run\n");
    assert_eq!(fleet.cli.json("run start web-1 --runbook web")["kind"], "task");
    assert_eq!(fleet.cli.node(&agent.id)["state"], "in-service");

    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran()[6..], ["stop", "stop"]);
}

#[test]
fn the_same_key_means_the_same_run() {
    let (mut fleet, agent) = with_unmount("[ -e $SITE/fixed ]");
    let line = "run start web-1 --runbook unmount --key vol-1";
    let failed = fleet.cli.run(&format!("{line} --json")).exits(1).json();
    fleet.site.write("fixed", "");
    assert_eq!(fleet.cli.json(line)["id"], failed["id"]);
    fleet.controller.restart();
    assert_eq!(fleet.cli.json(line)["id"], failed["id"]);
    assert_eq!(agent.ran(), ["flush", "unmount", "unmount"]);

    fleet.cli.fails("run start web-1 --runbook web --key vol-1", 2, "invalid").mentions_all(&["vol-1", "unmount"]);
    assert_ne!(fleet.cli.json("run start web-1 --runbook unmount --key vol-2")["id"], failed["id"]);
}

#[test]
fn a_key_that_one_node_has_used_is_new_on_another() {
    let (fleet, first) = with_unmount("true");
    let second = fleet.join("web-2");
    for agent in [first, second] {
        fleet.cli.ok(&format!("run start {} --runbook unmount --key vol-1", agent.name));
        assert_eq!(agent.ran(), ["flush", "unmount"]);
    }
}

#[test]
fn a_key_reused_with_other_vars_is_refused() {
    let (fleet, _agent) = with_unmount("echo $LASTRITES_VAR_MOUNT");
    fleet.cli.ok("run start web-1 --runbook unmount --key vol-1 --var mount=/a");
    fleet.cli.ok("run start web-1 --runbook unmount --key vol-1 --var mount=/a");
    fleet.cli.fails("run start web-1 --runbook unmount --key vol-1 --var mount=/b", 2, "invalid").mentions("vol-1");
}
