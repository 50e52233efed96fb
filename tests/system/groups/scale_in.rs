//! What happens to an instance that its group removes.

use lastrites_tests::{Agent, text, until};
use serde_json::json;

use super::fake::{Fake, GROUP, instance, recorded};

const POLL: &str = "DescribeAutoScalingGroups";

#[test]
fn half_of_100_instances_are_torn_down_once_each_before_their_release_while_the_controller_is_killed_twice() {
    let last = recorded("unmount", "case $LASTRITES_NODE_NAME in *9) gate unmount ;; esac");
    let steps = [recorded("drain", "gate drain"), recorded("stop", "gate stop"), last];
    let mut fake = Fake::new("", &steps);
    let (site, token) = (fake.fleet.site.clone(), fake.fleet.cli.token("--runbook web"));
    let mut agents: Vec<_> = (0..100).map(|n| Agent::new(&site.host(), &format!("web-{n}"), &token)).collect();
    agents.iter_mut().for_each(Agent::start);
    agents.iter_mut().for_each(Agent::wait_connected);
    let ids: Vec<_> = agents.iter().map(instance).collect();
    fake.call(json!(["launch", GROUP, ids]));
    fake.add_group("");
    fake.call(json!(["throttle", 7]));
    let (removed, kept) = ids.split_at(50);

    fake.call(json!(["scale_in", GROUP, removed]));
    site.gate("drain").wait();
    fake.fleet.controller.restart();
    site.gate("drain").open();
    fake.call(json!(["expire_tokens"]));
    site.gate("stop").open();
    until("an instance is released", || site.read("timeline").contains("completed"));
    fake.fleet.controller.restart();
    site.gate("unmount").open();
    until("all are released", || fake.group()["instances"].as_object().unwrap().len() == 50);
    fake.await_polls(POLL);

    for id in removed {
        assert_eq!(fake.events(id), ["drain", "stop", "unmount", "completed", "terminated"], "{id}");
    }
    assert!(agents[..50].iter().all(|agent| agent.ran() == ["drain", "stop", "unmount"]));
    assert!(agents[50..].iter().all(|agent| agent.ran().is_empty()));
    assert!(kept.iter().all(|id| fake.all_events(id).is_empty()));
    for what in ["notice", "run"] {
        let list = fake.fleet.cli.json(&format!("{what} list --limit 1000"));
        let is_done = |it: &&serde_json::Value| it["state"] == "succeeded" && it["reason"] == "scale-in";
        assert_eq!((list.as_array().unwrap().len(), list.as_array().unwrap().iter().filter(is_done).count()), (50, 50));
    }
    assert!(fake.count("Throttling") > 0);
}

#[test]
fn heartbeats_hold_an_instance_for_longer_than_the_hooks_timeout() {
    let fake = Fake::new("", &[recorded("drain", "gate drain")]);
    let agent = fake.launch("web-1");
    let id = instance(&agent);
    fake.add_group("--heartbeat-timeout 30s");
    fake.scale_in(&agent);
    let heartbeats = || fake.all_events(&id).iter().filter(|event| *event == "heartbeat").count();
    for sent in 1..=3 {
        until("a heartbeat arrives", || heartbeats() >= sent);
        fake.call(json!(["skip_time", 6]));
    }
    fake.fleet.site.gate("drain").open();
    fake.await_event(&id, "terminated");
    assert_eq!(fake.events(&id), ["drain", "completed", "terminated"]);
}

#[test]
fn a_failed_teardown_holds_its_instance_until_an_operator_finishes_it() {
    let fake = Fake::new("", &[recorded("drain", "test -e $SITE/works || exit 1")]);
    let (agent, cli) = (fake.launch("web-1"), &fake.fleet.cli);
    let id = instance(&agent);
    fake.add_group("");
    fake.scale_in(&agent);
    let held = fake.await_notice(&id, "held");
    cli.ok("group list").says(&text(&held["id"]));
    cli.fails("group remove web", 1, "blocked").mentions(&id);
    fake.await_polls(POLL);
    assert_eq!((agent.ran().len(), fake.events(&id).len()), (1, 0));

    fake.fleet.site.write("works", "");
    cli.ok("teardown web-1");
    fake.await_event(&id, "terminated");
    assert_eq!(fake.events(&id), ["drain", "completed", "terminated"]);
    fake.await_notice(&id, "succeeded");
}

#[test]
fn a_failed_teardown_is_missed_at_the_end_of_its_hold_or_on_release() {
    for hold in ["1s", "1h"] {
        let fake = Fake::new("", &[recorded("drain", "exit 1")]);
        let agent = fake.launch("web-1");
        let id = instance(&agent);
        fake.add_group(&format!("--hold {hold}"));
        fake.scale_in(&agent);
        if hold == "1h" {
            fake.fleet.cli.ok(&format!("notice release {}", text(&fake.await_notice(&id, "held")["id"])));
        }
        fake.await_event(&id, "terminated");
        assert_eq!(fake.await_notice(&id, "missed")["error"]["code"], "step-failed");
        assert_eq!(agent.ran(), ["drain"]);
        assert_eq!(fake.fleet.cli.list("run")[0]["state"], "failed");
    }
}

#[test]
fn an_instance_is_held_for_its_agent_to_join_but_not_for_ever() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let mut agent = fake.fleet.agent("web-1");
    let id = instance(&agent);
    fake.call(json!(["launch", GROUP, [id, "i-0bad"]]));
    fake.add_group("");
    fake.scale_in(&agent);
    fake.await_notice(&id, "waiting");
    agent.start();
    fake.await_event(&id, "terminated");
    assert_eq!(fake.events(&id), ["drain", "completed", "terminated"]);

    fake.add_group("--wait 1s");
    fake.call(json!(["scale_in", GROUP, ["i-0bad"]]));
    fake.await_event("i-0bad", "terminated");
    assert_eq!(fake.await_notice("i-0bad", "missed")["error"]["code"], "unknown-node");
}

#[test]
fn a_return_to_the_warm_pool_is_released_with_no_teardown() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let agents = [fake.launch("web-1"), fake.launch("web-2")];
    let ids = agents.each_ref().map(instance);
    fake.add_group("");
    fake.call(json!(["scale_in", GROUP, ids, "Warmed:Stopped"]));
    for (agent, id) in agents.iter().zip(&ids) {
        fake.await_event(id, "completed");
        assert_eq!(fake.await_notice(id, "ignored")["action"], "stop");
        assert_eq!(fake.fleet.cli.node(&agent.id)["state"], "in-service");
    }
    assert!(fake.fleet.cli.list("run").is_empty());
}

#[test]
fn an_instance_that_aws_released_during_an_outage_of_the_controller_is_recorded_as_missed() {
    let mut fake = Fake::new("", &[recorded("drain", ""), recorded("deregister", "").on_controller()]);
    let mut agent = fake.launch("web-1");
    let id = instance(&agent);
    fake.add_group("");
    fake.fleet.controller.kill();
    fake.scale_in(&agent);
    fake.call(json!(["skip_time", 901]));
    agent.kill();
    fake.fleet.controller.start();
    fake.await_notice(&id, "missed");
    assert_eq!(fake.events(&id), ["timed-out", "terminated", "deregister"]);
}
