//! Two hosts claim one instance id.

use lastrites_tests::{Agent, Fleet, step};
use serde_json::json;

use crate::records::changes_nothing;

/// Connects a new host, with its own key, that claims the instance id of `current`.
fn candidate(fleet: &Fleet, current: &Agent) -> Agent {
    let mut candidate = fleet.agent(&current.name);
    candidate.instance_id.clone_from(&current.instance_id);
    fleet.connect(&mut candidate);
    candidate
}

fn in_conflict() -> (Fleet, Agent, Agent) {
    let fleet = Fleet::new(&[step("stop", "true"), step("forget", "true").on_controller()]);
    let current = fleet.join("web-1");
    fleet.cli.ok("node set web-1 --var volume=vol-1");
    let candidate = candidate(&fleet, &current);
    (fleet, current, candidate)
}

#[test]
fn only_the_candidate_is_in_conflict_and_nothing_runs_on_it() {
    let (fleet, current, candidate) = in_conflict();
    let states = [&current, &candidate].map(|agent| fleet.cli.node(&agent.id)["state"].clone());
    assert_eq!(states, ["in-service", "conflict"]);
    fleet.cli.ok("node list").says(&format!("lastrites node forget {}", current.id));
    assert_eq!(candidate.command("vars").wait().stdout.find("vol-1"), None);

    changes_nothing(&fleet.cli, || {
        for command in ["teardown", "teardown --restart", "rehearse", "run start --runbook web", "node revive"] {
            fleet.cli.fails(&format!("{command} {}", candidate.id), 5, "conflict").mentions(&current.id);
        }
    });
    fleet.cli.ok(&format!("teardown {}", current.instance_id.as_ref().unwrap()));
    assert_eq!(current.ran(), ["stop", "forget"]);

    // A retry finds the teardown done, and does not touch the candidate.
    fleet.cli.ok(&format!("teardown {}", current.instance_id.as_ref().unwrap()));
    assert!(candidate.ran().is_empty());
}

#[test]
fn an_offline_current_nodes_teardown_exits_5_even_with_skip_until_the_candidate_is_forgotten() {
    let (fleet, mut current, candidate) = in_conflict();
    fleet.kill_agent(&mut current);
    let line = format!("teardown {} --if-unreachable skip --wait 0", current.instance_id.as_ref().unwrap());
    fleet.cli.fails(&line, 5, "conflict").mentions(&format!("node forget {}", candidate.id));
    assert!(current.ran().is_empty());

    fleet.cli.ok(&format!("node forget {}", candidate.id));
    fleet.cli.ok(&line);
    assert_eq!((current.ran(), candidate.ran()), (vec!["forget".to_owned()], vec![]));
}

#[test]
fn forgetting_the_current_node_promotes_the_candidate_with_its_vars() {
    let (fleet, mut current, candidate) = in_conflict();
    fleet.kill_agent(&mut current);
    let promoted = &fleet.cli.json(&format!("node forget {}", current.id))["promoted"];
    assert_eq!((&promoted["id"], &promoted["state"]), (&json!(candidate.id), &json!("in-service")));
    assert_eq!(candidate.command("vars --wait volume").wait().exits(0).json(), json!({ "volume": "vol-1" }));

    fleet.cli.ok(&format!("teardown {}", candidate.instance_id.as_ref().unwrap()));
    assert_eq!((current.ran().len(), candidate.ran().len()), (0, 2));
}

#[test]
fn with_two_candidates_neither_is_promoted() {
    let (fleet, current, first) = in_conflict();
    let second = candidate(&fleet, &current);
    let forget = format!("node forget {}", current.id);
    changes_nothing(&fleet.cli, || {
        drop(fleet.cli.fails(&forget, 5, "conflict").mentions(&first.id).mentions(&second.id))
    });
    fleet.cli.ok(&format!("node forget {}", first.id));
    fleet.cli.ok(&forget).says(&second.id);
}

#[test]
fn a_torn_down_node_releases_its_instance_id_and_the_next_host_needs_its_own_teardown() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let old = fleet.join("web-1");
    let line = format!("teardown {}", old.instance_id.as_ref().unwrap());
    fleet.cli.ok(&line);
    let new = candidate(&fleet, &old);
    assert_eq!(fleet.cli.node(&new.id)["state"], "in-service");
    fleet.cli.fails(&format!("node revive {}", old.id), 5, "conflict").mentions(&new.id);

    // This could be a retry of the first teardown, so it needs a confirmation.
    changes_nothing(&fleet.cli, || drop(fleet.cli.fails(&line, 2, "invalid").mentions(&new.id)));
    fleet.cli.ok(&format!("{line} --yes"));
    fleet.cli.ok(&line);
    assert_eq!((old.ran().len(), new.ran().len()), (1, 1));
}

#[test]
fn forgetting_an_instance_id_twice_keeps_the_candidate_and_a_host_that_joins_later() {
    for is_candidate in [true, false] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let old = fleet.join("web-1");
        let line = format!("node forget {}", old.instance_id.as_ref().unwrap());
        let new = is_candidate.then(|| candidate(&fleet, &old));
        fleet.cli.ok(&line);
        let new = new.unwrap_or_else(|| candidate(&fleet, &old));
        changes_nothing(&fleet.cli, || drop(fleet.cli.fails(&line, 2, "invalid").mentions(&new.id)));
    }
}

#[test]
fn forgetting_a_candidates_name_twice_keeps_the_next_host_with_that_name() {
    let (fleet, current, _) = in_conflict();
    let mut misnamed = fleet.agent("other");
    misnamed.instance_id.clone_from(&current.instance_id);
    fleet.connect(&mut misnamed);
    fleet.cli.ok("node forget other");
    let next = fleet.join("other");
    changes_nothing(&fleet.cli, || drop(fleet.cli.fails("node forget other", 2, "invalid").mentions(&next.id)));
}
