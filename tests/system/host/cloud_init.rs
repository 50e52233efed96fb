//! Without `--instance-id`, the agent reads the files that cloud-init and systemd have written.

use lastrites_tests::{Agent, step};
use serde_json::{Value, json};

use crate::lab::Lab;

const MACHINE_ID: &str = "5f0c7a1e9b3d4c62a8e47d10b6f29c35";

/// A host that has a machine id and no cloud-init files, and an agent that has not started yet.
fn lab() -> (Lab, Agent) {
    let lab = Lab::new(&[step("stop", "echo \"$LASTRITES_INSTANCE_ID\"")]);
    lab.node.sh(&format!("rm -rf /var/lib/cloud /etc/machine-id; echo {MACHINE_ID} >/etc/machine-id"));
    let mut agent = lab.agent();
    agent.instance_id = None;
    (lab, agent)
}

fn run_cloud_init(lab: &Lab, instance_id: &str, cloud: &str) {
    lab.node.sh(&format!(
        "mkdir -p /run/cloud-init /var/lib/cloud/data
        echo {instance_id} | tee /run/cloud-init/.instance-id >/var/lib/cloud/data/instance-id
        echo {cloud} >/run/cloud-init/cloud-id-{cloud}
        ln -sf cloud-id-{cloud} /run/cloud-init/cloud-id"
    ));
}

/// Connects the agent, and returns its node's instance id and cloud.
fn joins_as(lab: &Lab, agent: &mut Agent) -> Value {
    lab.fleet.connect(agent);
    let node = lab.fleet.cli.node(&agent.id);
    json!([node["instance_id"], node["cloud"]])
}

#[test]
fn a_node_is_torn_down_by_the_instance_id_that_cloud_init_wrote() {
    let (lab, mut agent) = lab();
    run_cloud_init(&lab, "i-0abc", "aws");

    assert_eq!(joins_as(&lab, &mut agent), json!(["i-0abc", "aws"]));
    assert_eq!(lab.fleet.cli.ok("teardown i-0abc").stdout, "i-0abc\n");
}

#[test]
fn the_machine_id_is_used_instead_of_a_cloud_init_placeholder() {
    let (lab, mut agent) = lab();
    run_cloud_init(&lab, "iid-datasource-none", "none");

    assert_eq!(joins_as(&lab, &mut agent), json!([MACHINE_ID, null]));
}

#[test]
fn an_agent_that_starts_before_cloud_init_on_a_later_boot_is_the_same_node() {
    let (lab, mut agent) = lab();
    run_cloud_init(&lab, "i-0abc", "aws");
    lab.fleet.connect(&mut agent);
    let id = agent.id.clone();

    lab.fleet.lose(&mut agent);
    lab.node.reboot();
    lab.node.sh("rm -r /run/cloud-init");

    assert_eq!(joins_as(&lab, &mut agent), json!(["i-0abc", "aws"]));
    assert_eq!(agent.id, id);
}

#[test]
fn an_image_that_boots_as_another_instance_is_not_affected_by_the_originals_teardown() {
    let (lab, mut agent) = lab();
    run_cloud_init(&lab, "i-0abc", "aws");
    lab.fleet.connect(&mut agent);
    let original = agent.id.clone();

    lab.fleet.lose(&mut agent);
    lab.node.reboot();
    run_cloud_init(&lab, "i-0def", "aws");

    assert_eq!(joins_as(&lab, &mut agent), json!(["i-0def", "aws"]));
    assert_ne!(agent.id, original);
    lab.fleet.cli.run("teardown i-0abc --wait 0").exits(3);
    assert!(agent.ran().is_empty() && lab.fleet.site.ran(&original).is_empty());
}
