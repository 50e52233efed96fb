//! Two hosts claim one instance id.

use lastrites_tests::{Agent, Fleet, step};
use serde_json::json;

use crate::records::changes_nothing;

/// A new host, with a key of its own, that claims the instance id of `incumbent`.
fn claimant(fleet: &Fleet, incumbent: &Agent) -> Agent {
    let mut claimant = fleet.agent(&incumbent.name);
    claimant.instance_id.clone_from(&incumbent.instance_id);
    fleet.connect(&mut claimant);
    claimant
}

fn contested() -> (Fleet, Agent, Agent) {
    let fleet = Fleet::new(&[step("stop", "true"), step("forget", "true").on_controller()]);
    let incumbent = fleet.join("web-1");
    fleet.cli.ok("node set web-1 --var volume=vol-1");
    let claimant = claimant(&fleet, &incumbent);
    (fleet, incumbent, claimant)
}

#[test]
fn a_later_claimant_is_alone_in_conflict_and_nothing_runs_on_it() {
    let (fleet, incumbent, claimant) = contested();
    let states = [&incumbent, &claimant].map(|agent| fleet.cli.node(&agent.id)["state"].clone());
    assert_eq!(states, ["in-service", "conflict"]);
    fleet.cli.ok("node list").says(&format!("lastrites node forget {}", incumbent.id));
    assert_eq!(claimant.command("vars").wait().stdout.find("vol-1"), None);

    changes_nothing(&fleet.cli, || {
        for command in ["teardown", "teardown --restart", "rehearse", "run start --runbook web", "node revive"] {
            fleet.cli.run(&format!("{command} {}", claimant.id)).exits(5).says(&incumbent.id);
        }
    });
    fleet.cli.ok(&format!("teardown {}", incumbent.instance_id.as_ref().unwrap()));
    assert_eq!(incumbent.ran(), ["stop", "forget"]);

    // A retry finds the teardown done, and leaves the claimant as it is.
    fleet.cli.ok(&format!("teardown {}", incumbent.instance_id.as_ref().unwrap()));
    assert!(claimant.ran().is_empty());
}

#[test]
fn an_absent_incumbents_teardown_exits_5_even_with_skip_until_the_claimant_is_forgotten() {
    let (fleet, mut incumbent, claimant) = contested();
    fleet.lose(&mut incumbent);
    let line = format!("teardown {} --if-unreachable skip --wait 0", incumbent.instance_id.as_ref().unwrap());
    fleet.cli.run(&line).exits(5).says(&claimant.id).says("node forget");
    assert!(incumbent.ran().is_empty());

    fleet.cli.ok(&format!("node forget {}", claimant.id));
    fleet.cli.ok(&line);
    assert_eq!((incumbent.ran(), claimant.ran()), (vec!["forget".to_owned()], vec![]));
}

#[test]
fn forgetting_the_incumbent_promotes_the_claimant_with_its_vars() {
    let (fleet, mut incumbent, claimant) = contested();
    fleet.lose(&mut incumbent);
    let promoted = &fleet.cli.json(&format!("node forget {}", incumbent.id))["promoted"];
    assert_eq!((&promoted["id"], &promoted["state"]), (&json!(claimant.id), &json!("in-service")));
    assert_eq!(claimant.command("vars --wait volume").wait().exits(0).json(), json!({ "volume": "vol-1" }));

    fleet.cli.ok(&format!("teardown {}", claimant.instance_id.as_ref().unwrap()));
    assert_eq!((incumbent.ran().len(), claimant.ran().len()), (0, 2));
}

#[test]
fn of_two_claimants_neither_is_promoted_by_chance() {
    let (fleet, incumbent, first) = contested();
    let second = claimant(&fleet, &incumbent);
    let forget = format!("node forget {}", incumbent.id);
    changes_nothing(&fleet.cli, || drop(fleet.cli.run(&forget).exits(5).says(&first.id).says(&second.id)));
    fleet.cli.ok(&format!("node forget {}", first.id));
    fleet.cli.ok(&forget).says(&second.id);
}

#[test]
fn a_torn_down_node_gives_up_its_instance_id_and_its_success_is_not_the_next_hosts() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let old = fleet.join("web-1");
    let line = format!("teardown {}", old.instance_id.as_ref().unwrap());
    fleet.cli.ok(&line);
    let new = claimant(&fleet, &old);
    assert_eq!(fleet.cli.node(&new.id)["state"], "in-service");
    fleet.cli.run(&format!("node revive {}", old.id)).exits(5).says(&new.id);

    // It may be a retry of the first.
    changes_nothing(&fleet.cli, || drop(fleet.cli.run(&line).exits(2).says(&new.id)));
    fleet.cli.ok(&format!("{line} --yes"));
    fleet.cli.ok(&line);
    assert_eq!((old.ran().len(), new.ran().len()), (1, 1));
}

#[test]
fn forgetting_an_instance_id_twice_spares_the_claimant_and_a_host_that_joins_later() {
    for is_claimant in [true, false] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let old = fleet.join("web-1");
        let line = format!("node forget {}", old.instance_id.as_ref().unwrap());
        let new = is_claimant.then(|| claimant(&fleet, &old));
        fleet.cli.ok(&line);
        let new = new.unwrap_or_else(|| claimant(&fleet, &old));
        changes_nothing(&fleet.cli, || drop(fleet.cli.run(&line).exits(2).says(&new.id)));
    }
}

#[test]
fn forgetting_a_claimant_s_name_twice_spares_the_next_host_of_that_name() {
    let (fleet, incumbent, _) = contested();
    let mut stray = fleet.agent("stray");
    stray.instance_id.clone_from(&incumbent.instance_id);
    fleet.connect(&mut stray);
    fleet.cli.ok("node forget stray");
    let next = fleet.join("stray");
    changes_nothing(&fleet.cli, || drop(fleet.cli.run("node forget stray").exits(2).says(&next.id)));
}
