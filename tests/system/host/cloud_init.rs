//! Without `--instance-id`, the agent reads the files that cloud-init and systemd have written.

use lastrites_tests::{Agent, step};
use serde_json::{Value, json};

use crate::testbed::Testbed;

const MACHINE_ID: &str = "5f0c7a1e9b3d4c62a8e47d10b6f29c35";

/// A host that has a machine id and no cloud-init files, and an agent that has not started yet.
fn testbed() -> (Testbed, Agent) {
    let testbed = Testbed::new(&[step("stop", "echo \"$LASTRITES_INSTANCE_ID\"")]);
    testbed.node.sh(&format!("rm -rf /var/lib/cloud /etc/machine-id; echo {MACHINE_ID} >/etc/machine-id"));
    let mut agent = testbed.agent();
    agent.instance_id = None;
    (testbed, agent)
}

fn run_cloud_init(testbed: &Testbed, instance_id: &str, cloud: &str) {
    testbed.node.sh(&format!(
        "mkdir -p /run/cloud-init /var/lib/cloud/data
        echo {instance_id} | tee /run/cloud-init/.instance-id >/var/lib/cloud/data/instance-id
        echo {cloud} >/run/cloud-init/cloud-id-{cloud}
        ln -sf cloud-id-{cloud} /run/cloud-init/cloud-id"
    ));
}

/// Connects the agent, and returns its node's instance id and cloud.
fn joins_as(testbed: &Testbed, agent: &mut Agent) -> Value {
    testbed.fleet.connect(agent);
    let node = testbed.fleet.cli.node(&agent.id);
    json!([node["instance_id"], node["cloud"]])
}

#[test]
fn a_node_is_torn_down_by_the_instance_id_that_cloud_init_wrote() {
    let (testbed, mut agent) = testbed();
    run_cloud_init(&testbed, "i-0abc", "aws");

    assert_eq!(joins_as(&testbed, &mut agent), json!(["i-0abc", "aws"]));
    assert_eq!(testbed.fleet.cli.ok("teardown i-0abc").stdout, "i-0abc\n");
}

#[test]
fn the_machine_id_is_used_instead_of_a_cloud_init_placeholder() {
    let (testbed, mut agent) = testbed();
    run_cloud_init(&testbed, "iid-datasource-none", "none");

    assert_eq!(joins_as(&testbed, &mut agent), json!([MACHINE_ID, null]));
}

#[test]
fn an_agent_that_starts_before_cloud_init_on_a_later_boot_is_the_same_node() {
    let (testbed, mut agent) = testbed();
    run_cloud_init(&testbed, "i-0abc", "aws");
    testbed.fleet.connect(&mut agent);
    let id = agent.id.clone();

    testbed.fleet.kill_agent(&mut agent);
    testbed.node.reboot();
    testbed.node.sh("rm -r /run/cloud-init");

    assert_eq!(joins_as(&testbed, &mut agent), json!(["i-0abc", "aws"]));
    assert_eq!(agent.id, id);
}

#[test]
fn an_image_that_boots_as_another_instance_is_not_affected_by_the_originals_teardown() {
    let (testbed, mut agent) = testbed();
    run_cloud_init(&testbed, "i-0abc", "aws");
    testbed.fleet.connect(&mut agent);
    let original = agent.id.clone();

    testbed.fleet.kill_agent(&mut agent);
    testbed.node.reboot();
    run_cloud_init(&testbed, "i-0def", "aws");

    assert_eq!(joins_as(&testbed, &mut agent), json!(["i-0def", "aws"]));
    assert_ne!(agent.id, original);
    testbed.fleet.cli.run("teardown i-0abc --wait 0").exits(3);
    assert!(agent.ran().is_empty() && testbed.fleet.site.ran(&original).is_empty());
}
