//! `lastrites node prune`.

use lastrites_tests::{Fleet, step};

#[test]
fn only_confirmed_nodes_that_have_been_offline_for_long_enough_are_retired() {
    let fleet = Fleet::new(&[step("stop", "true"), step("deregister", "true").on_controller()]);
    let [mut dead, mut stopped, live] = ["dead-1", "stopped-1", "live-1"].map(|name| fleet.join(name));
    fleet.cli.ok(&format!("notice create {} --action stop", stopped.id));
    fleet.kill_agent(&mut dead);
    fleet.kill_agent(&mut stopped);
    fleet.cli.ok("node prune --offline-for 1h --yes").never_says("dead-1");
    fleet.cli.ok("node prune --offline-for 1ms --dry-run").says("dead-1").never_says("live-1");
    fleet.cli.run("node prune --offline-for 1ms").exits(2).says("dead-1").says("--yes");
    assert!(fleet.cli.list("run").is_empty());

    for _ in 0..2 {
        fleet.cli.ok("node prune --offline-for 1ms --yes");
    }
    assert_eq!([&dead, &stopped, &live].map(|agent| agent.ran().join(" ")), ["deregister", "", ""]);
    let run = &fleet.cli.list("run")[0];
    assert_eq!(
        [&run["state"], &run["steps"][0]["state"], &run["steps"][1]["state"]],
        ["missed", "missed", "succeeded"]
    );
    fleet.cli.ok("node list").never_says("dead-1").says("stopped-1").says("live-1");
}

#[test]
fn a_node_whose_controller_step_fails_stays() {
    let fleet = Fleet::new(&[step("deregister", "false").on_controller()]);
    let mut dead = fleet.join("dead-1");
    fleet.kill_agent(&mut dead);
    for _ in 0..2 {
        fleet.cli.run("node prune --offline-for 1ms --yes").exits(1);
    }
    assert_eq!(dead.ran(), ["deregister"]);
    fleet.cli.ok("node list").says("dead-1");
}

#[test]
fn a_pruned_node_that_returns_still_gets_its_own_steps() {
    let fleet = Fleet::new(&[step("stop", "true"), step("deregister", "true").on_controller()]);
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    fleet.cli.ok("node prune --offline-for 1ms --yes");
    fleet.connect(&mut agent);
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["deregister", "stop"]);
}
