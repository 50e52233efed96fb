//! Nodes whose instances were terminated with no teardown.

use lastrites_tests::{Cli, Swarm, text, until};
use serde_json::{Value, json};

use super::fake::{Fake, GROUP, instance, recorded};
use crate::run_checks::step_states;

const POLL: &str = "DescribeInstances";

fn in_service(cli: &Cli) -> Vec<Value> {
    cli.list("node").into_iter().filter(|node| node["state"] != "torn-down").collect()
}

#[test]
fn only_a_node_whose_instance_is_terminated_gets_its_controller_steps_and_is_retired() {
    let fake = Fake::new("", &[recorded("drain", ""), recorded("deregister", "").on_controller()]);
    let (mut dead, mut stopped, connected) = (fake.launch("dead"), fake.launch("stopped"), fake.launch("connected"));
    let (mut elsewhere, cli) = (fake.fleet.join("elsewhere"), &fake.fleet.cli);
    fake.add_group("");
    [&mut dead, &mut stopped, &mut elsewhere].into_iter().for_each(|agent| fake.fleet.kill_agent(agent));
    fake.call(json!(["set_state", [instance(&stopped)], "stopped"]));
    fake.call(json!(["set_state", [instance(&dead), instance(&connected)], "terminated"]));

    let notice = fake.await_notice(&instance(&dead), "missed");
    fake.await_polls(POLL);
    let run = cli.run(&format!("run show {} --json", text(&notice["run_id"]))).json();
    assert_eq!((step_states(&run), &run["state"]), (vec!["missed".into(), "succeeded".into()], &json!("missed")));
    assert_eq!(fake.fleet.site.read("timeline"), format!("deregister {}\n", instance(&dead)));
    let mut listed: Vec<_> = in_service(cli).iter().map(|node| text(&node["name"])).collect();
    listed.sort();
    assert_eq!(listed, ["connected", "elsewhere", "stopped"]);
    cli.fails(&format!("teardown {}", dead.id), 3, "missed");
}

#[test]
fn no_more_nodes_are_retired_in_a_minute_than_the_connection_allows() {
    let fake = Fake::new("dead_hosts_per_minute = 2", &[recorded("drain", "")]);
    let mut agents: Vec<_> = (0..5).map(|n| fake.launch(&format!("web-{n}"))).collect();
    agents.iter_mut().for_each(|agent| fake.fleet.kill_agent(agent));
    fake.call(json!(["set_state", agents.iter().map(instance).collect::<Vec<_>>(), "terminated"]));
    fake.add_group("");
    until("two are retired", || in_service(&fake.fleet.cli).len() <= 3);
    fake.await_polls("DescribeAutoScalingGroups");
    assert_eq!(fake.fleet.cli.list("notice").len(), 2);
}

#[test]
fn after_a_churn_of_2000_instances_only_the_live_ones_are_listed() {
    let fake = Fake::new("dead_hosts_per_minute = 2000", &[recorded("drain", "")]);
    let (live, cli) = ([fake.launch("live-1"), fake.launch("live-2")], &fake.fleet.cli);
    let token = cli.token("--runbook web");
    fake.add_group("");
    let listed = || in_service(cli).iter().map(|node| text(&node["instance_id"])).collect::<Vec<_>>();
    for round in 0..10 {
        let swarm = Swarm::start(&token, 200);
        until("the instances have joined", || swarm.has_linked(1));
        let mut ids = listed();
        ids.retain(|id| live.iter().all(|agent| instance(agent) != *id));
        assert_eq!(ids.len(), 200);
        // The group removes one half, and the other half dies with no warning.
        let (removed, dead) = ids.split_at(100);
        fake.call(json!(["launch", GROUP, removed]));
        fake.call(json!(["scale_in", GROUP, removed]));
        until("the group has shrunk", || fake.group()["instances"].as_object().unwrap().len() == live.len());
        assert_eq!(swarm.steps(), 100, "round {round}");
        drop(swarm);
        fake.call(json!(["set_state", dead, "terminated"]));
        until("the dead nodes are retired", || listed().len() == live.len());
    }
    assert!(live.iter().all(|agent| listed().contains(&instance(agent)) && agent.ran().is_empty()));
    assert_eq!(cli.ok("node list").says("live-1").says("live-2").stdout.lines().count(), 3);
    for state in ["succeeded", "missed"] {
        assert_eq!(cli.json(&format!("notice list --state {state} --limit 5000")).as_array().unwrap().len(), 1000);
    }
}
