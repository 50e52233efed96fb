//! How an argument or a selector is resolved to nodes. An ambiguous argument matches no node.

use lastrites_tests::{Fleet, step};

use crate::records::{changes_nothing, column, wait_for_waiting_run};

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "echo \"successor=${LASTRITES_SUCCESSOR-none}\"")])
}

#[test]
fn a_new_host_may_join_with_a_dead_hosts_name_which_is_then_ambiguous() {
    let fleet = fleet();
    let mut dead = fleet.join("web-1");
    fleet.kill_agent(&mut dead);
    let new = fleet.join("web-1");
    assert_eq!(column(&fleet.cli.json("node list"), "state"), ["in-service"; 2]);
    changes_nothing(&fleet.cli, || {
        for command in ["teardown web-1 --yes --missing-ok", "node forget web-1", "run start web-1 --runbook web"] {
            fleet.cli.fails(command, 2, "ambiguous").mentions_all(&[&dead.id, &new.id]);
        }
    });
}

#[test]
fn a_teardown_by_id_does_not_touch_the_successor_and_passes_its_id_to_the_steps() {
    let fleet = fleet();
    let (old, new) = (fleet.join("web-1"), fleet.join("web-1"));
    fleet.cli.ok(&format!("teardown {}", old.instance_id.as_ref().unwrap())).says(&format!("successor={}", new.id));
    assert!(new.ran().is_empty());
    assert_eq!(fleet.cli.node(&new.id)["state"], "in-service");
    fleet.cli.ok(&format!("teardown {}", new.id)).says("successor=none");
}

#[test]
fn a_teardown_by_a_reused_name_needs_a_confirmation() {
    let fleet = fleet();
    let old = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    fleet.cli.fails("teardown web-1", 3, "unknown-node").mentions(&old.id);

    let new = fleet.join("web-1");
    changes_nothing(&fleet.cli, || {
        drop(fleet.cli.fails("teardown web-1", 2, "invalid").mentions("--yes").mentions(&new.id))
    });
    fleet.cli.ok("teardown web-1 --yes");
    assert_eq!((old.ran().len(), new.ran().len()), (1, 1));
}

#[test]
fn a_caller_that_waits_for_a_node_does_not_switch_to_its_successor() {
    let mut fleet = fleet();
    let mut old = fleet.join("web-1");
    fleet.kill_agent(&mut old);
    let mut caller = fleet.cli.spawn("teardown web-1 --json");
    wait_for_waiting_run(&fleet.cli, &old.id, "node");
    let new = fleet.join("web-1");
    fleet.controller.restart();
    fleet.cli.ok(&format!("node forget {}", old.id));
    caller.wait().exits(1).fails_with("cancelled").mentions(&old.id);
    assert_eq!(fleet.cli.node(&new.id)["state"], "in-service");
}

#[test]
fn a_node_cannot_take_anothers_teardown_by_naming_itself_after_its_ids() {
    let fleet = fleet();
    let real = fleet.join("web-1");
    let instance_id = real.instance_id.as_ref().unwrap();
    let impostors = [fleet.join(&real.id), fleet.join(instance_id)];
    fleet.cli.fails(&format!("teardown {instance_id}"), 2, "ambiguous").mentions(&real.id).mentions(&impostors[1].id);
    fleet.cli.ok(&format!("teardown {}", real.id));
    assert_eq!(real.ran(), ["stop"]);

    // A retry by instance id must not select the impostor, which is now the only matching node in service.
    assert!(!fleet.cli.run(&format!("teardown {instance_id}")).stdout.contains("successor"));
    assert!(impostors.iter().all(|impostor| impostor.ran().is_empty()));
}

#[test]
fn a_node_that_is_named_twice_is_torn_down_once() {
    let fleet = fleet();
    let agent = fleet.join("web-1");
    fleet.cli.ok(&format!("teardown web-1 {} web-1 --restart", agent.id));
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn only_an_exact_name_matches() {
    let fleet = fleet();
    let agent = fleet.join("web-10");
    for argument in ["web-1", "web-%", "web-1_", "web-*", "WEB-10", &agent.id[..12]] {
        fleet.cli.run_args(["teardown", argument]).exits(3);
    }
}

#[test]
fn a_selector_shows_its_matches_and_needs_a_confirmation() {
    let fleet = fleet();
    let join = |name, labels: &str| fleet.join_with(name, &format!("--runbook web {labels}"));
    let chosen = join("chosen", "--label role=web --label zone=a");
    let others = [join("b", "--label role=web --label zone=ab"), join("c", "--label zone=a"), join("d", "")];
    let selector = "--selector role=web --selector zone=a";
    assert_eq!(column(&fleet.cli.json(&format!("node list {selector}")), "name"), ["chosen"]);

    changes_nothing(&fleet.cli, || {
        fleet.cli.fails(&format!("teardown {selector}"), 2, "invalid").mentions(&chosen.id).mentions("--yes");
        for nothing in ["role=db", "role=%", "role=WEB", "web=role"] {
            fleet.cli.fails(&format!("teardown --yes --selector {nothing}"), 3, "unknown-node").mentions(nothing);
        }
    });
    fleet.cli.ok(&format!("teardown {selector} --yes"));
    assert_eq!(chosen.ran(), ["stop"]);
    assert!(others.iter().all(|other| other.ran().is_empty()));
}

#[test]
fn a_selector_is_resolved_once() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold")]);
    let _first = fleet.join_with("first", "--runbook web --label role=web");
    let mut caller = fleet.cli.spawn("teardown --selector role=web --yes");
    fleet.site.gate("hold").wait();
    let late = fleet.join_with("late", "--runbook web --label role=web");
    fleet.controller.restart();
    fleet.site.gate("hold").open();
    caller.wait().exits(0);
    assert_eq!(fleet.cli.node(&late.id)["state"], "in-service");
}

#[test]
fn an_argument_left_empty_by_an_unset_variable_is_an_error_and_never_selects_all_nodes() {
    let fleet = fleet();
    let _agent = fleet.join_with("web-1", "--runbook web --label role=web");
    changes_nothing(&fleet.cli, || {
        for rest in
            ["", "''", "web-1 ''", "--selector ''", "--selector role=", "--selector =web", "--selector role=web,"]
        {
            fleet.cli.run(&format!("teardown --yes --missing-ok {rest}")).exits(2);
        }
        fleet.cli.run("node forget ''").exits(2);
    });
}

#[test]
fn forgetting_a_reused_name_keeps_the_successor() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let old = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    let new = fleet.join("web-1");
    fleet.cli.fails("node forget web-1", 2, "invalid").mentions(&old.id).mentions(&new.id);
    fleet.cli.ok(&format!("node forget {}", old.id));
    assert_eq!(fleet.cli.node("web-1")["id"], new.id);
}
