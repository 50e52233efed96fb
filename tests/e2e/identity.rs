//! A node's identity across restarts, clones, `node forget` and `node revive`.

use lastrites_tests::{Agent, Fleet, step, until};

use crate::https::Https;
use crate::records::{column, teardown_id};

fn fleet() -> Fleet {
    Fleet::new(&[step("stop", "true")])
}

/// A host that starts from a copy of the state directory, with only the token stored there.
fn clone_of(fleet: &Fleet, original: &Agent) -> Agent {
    let mut clone = fleet.agent(&original.name);
    clone.token = None;
    fleet.site.copy(&original.state_dir, &clone.state_dir);
    clone
}

#[test]
fn a_restarted_agent_is_the_same_node_and_keeps_the_name_that_it_joined_with() {
    let fleet = fleet();
    let mut agent = fleet.join_with("web-1", "--runbook web --uses 1");
    let id = agent.id.clone();
    for token in [agent.token.clone(), None] {
        fleet.kill_agent(&mut agent);
        (agent.token, agent.name) = (token, "renamed".to_owned());
        fleet.connect(&mut agent);
        assert_eq!(agent.id, id);
    }
    assert_eq!(column(&fleet.cli.json("node list"), "name"), ["web-1"]);
    assert_eq!(fleet.cli.list("token")[0]["used"], 1);
}

#[test]
fn a_new_token_gives_a_node_neither_labels_nor_a_runbook() {
    let fleet = fleet();
    fleet.set("db", "", &[step("dump", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    agent.token = Some(fleet.cli.token("--runbook db --label role=db"));
    fleet.connect(&mut agent);
    let node = fleet.cli.node("web-1");
    assert!(node["runbook"] == "web" && node["labels"]["role"].is_null(), "{node}");
}

#[test]
fn each_copy_of_a_baked_image_is_a_new_node_with_no_history() {
    let fleet = fleet();
    let mut baked = fleet.join("web");
    fleet.cli.ok("node set web --var secret=the-originals");
    fleet.cli.ok("teardown web");
    baked.stop();
    let mut copies = [clone_of(&fleet, &baked), clone_of(&fleet, &baked)];
    copies.iter_mut().for_each(|copy| fleet.connect(copy));
    assert_eq!(fleet.cli.list("node").len(), 3);

    for copy in &copies {
        assert_eq!(fleet.cli.node(&copy.id)["state"], "in-service");
        copy.command("vars").wait().never_says("the-originals");
        fleet.cli.ok(&format!("teardown {}", copy.instance_id.as_ref().unwrap()));
        assert_eq!(copy.ran(), ["stop"]);
    }
    assert_eq!(baked.ran(), ["stop"]);
}

#[test]
fn a_clone_with_the_same_instance_id_joins_as_a_candidate_and_runs_no_steps() {
    let fleet = fleet();
    let mut original = fleet.join("web-1");
    // A successful rehearsal shows that the agent has stored everything that it was sent.
    fleet.cli.ok("rehearse web-1");
    original.stop();
    let mut clone = clone_of(&fleet, &original);
    clone.instance_id.clone_from(&original.instance_id);
    fleet.connect(&mut original);
    let connected_at = fleet.cli.node(&original.id)["link_changed_at"].clone();
    fleet.connect(&mut clone);
    assert_ne!(clone.id, original.id);
    assert_eq!(fleet.cli.node(&clone.id)["conflicts_with"], original.id);

    fleet.cli.ok(&format!("teardown {}", original.instance_id.as_ref().unwrap()));
    assert_eq!(fleet.cli.node(&original.id)["link_changed_at"], connected_at);
    // An agent logs the run id of each step that it starts.
    let run = teardown_id(&fleet.cli, &original.id);
    original.stop().says(&run);
    clone.stop().never_says(&run);
}

#[test]
fn a_clone_that_takes_over_during_a_step_neither_repeats_it_nor_reports_its_result() {
    let fleet = Fleet::new(&[step("stop", "gate hold")]);
    let mut original = fleet.join("web-1");
    original.stop();
    let mut clone = clone_of(&fleet, &original);
    clone.instance_id.clone_from(&original.instance_id);
    original.start();
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.kill_agent(&mut original);
    clone.start();
    caller.wait().exits(5);
    assert_eq!(original.ran(), ["stop"]);
}

#[test]
fn an_original_that_reconnects_after_its_clone_blocks_the_teardown_of_both() {
    let fleet = fleet();
    let mut original = fleet.join("web-1");
    let id = original.id.clone();
    fleet.kill_agent(&mut original);
    let mut clone = clone_of(&fleet, &original);
    clone.instance_id.clone_from(&original.instance_id);
    fleet.connect(&mut clone);
    fleet.connect(&mut original);

    fleet.cli.fails(&format!("teardown {id}"), 5, "conflict").mentions(&original.id);
    fleet.cli.ok(&format!("node forget {id}"));
    fleet.cli.ok(&format!("teardown {}", original.instance_id.as_ref().unwrap()));
    assert_eq!((clone.ran().len(), original.ran().len()), (0, 1));
}

#[test]
fn a_disputed_node_is_not_ready_and_does_not_hold_up_the_rehearsals_of_others() {
    let fleet = fleet();
    let (mut original, other) = (fleet.join("web-1"), fleet.join("web-2"));
    fleet.kill_agent(&mut original);
    let mut clone = clone_of(&fleet, &original);
    clone.instance_id.clone_from(&original.instance_id);
    fleet.connect(&mut clone);
    fleet.cli.ok(&format!("token revoke {}", fleet.cli.node(&clone.id)["token_id"].as_str().unwrap()));
    original.start();
    let has_finding = |kind: &str| {
        fleet.cli.run("status --json").json()["findings"].as_array().unwrap().iter().any(|it| it["kind"] == kind)
    };
    until("the status shows the conflict", || has_finding("conflict"));
    assert_eq!(fleet.cli.list("node").len(), 2);
    assert!(Https::new(&fleet.controller).get("/metrics").body.contains("lastrites_alerts{kind=\"conflict\"} 1"));

    fleet.cli.ok(&format!("rehearse {}", other.id));
    fleet.set("web", "rehearse_every = '1h'", &[step("stop", "")]);
    until("the other node is rehearsed", || !has_finding("not-rehearsed"));
}

#[test]
fn a_forgotten_node_is_refused_until_it_has_a_new_token() {
    let fleet = fleet();
    let mut agent = fleet.join("web-1");
    let first_id = agent.id.clone();
    agent.stop();
    fleet.site.copy(&agent.state_dir, "snapshot");
    fleet.connect(&mut agent);
    fleet.cli.ok("node forget web-1").says(&first_id);
    agent.wait().exits(4).mentions("lastrites token create");
    agent.command("status").wait().exits(4).says("forgotten");
    fleet.cli.fails(&format!("teardown {first_id}"), 3, "unknown-node").mentions("forgotten");

    // The controller refuses the key even if the agent's state is rolled back and its token is still valid.
    fleet.site.copy("snapshot", &agent.state_dir);
    agent.spawn().wait().exits(4).mentions("lastrites token create");
    assert!(fleet.cli.list("node").is_empty());

    agent.token = Some(fleet.cli.token("--runbook web"));
    fleet.connect(&mut agent);
    assert_ne!(agent.id, first_id);
}

#[test]
fn a_revived_node_is_torn_down_from_the_first_step_even_after_restarts() {
    let mut fleet = fleet();
    let mut agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    fleet.kill_agent(&mut agent);
    fleet.cli.ok(&format!("node revive {}", agent.id)).says(&agent.id);
    fleet.controller.restart();
    // The agent's journal still has the old success, and the agent does not know yet that the node was revived.
    fleet.connect(&mut agent);
    assert_eq!(fleet.cli.node("web-1")["state"], "in-service");
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop", "stop"]);
}
