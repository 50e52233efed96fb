//! Notices that a group's member reads from its own metadata service.

use lastrites_tests::{Agent, MetadataService, step, until};
use serde_json::json;

use super::fake::{Fake, GROUP, instance, recorded};

/// Interrupts a member of a group, whose spot request has this status.
fn interrupt(settings: &str, status: &str) -> (Fake, Agent) {
    let (fake, notice) = (Fake::new("", &[]), json!({ "action": "terminate", "time": "2099-01-01T00:00:00Z" }));
    let (site, metadata) = (&fake.fleet.site, MetadataService::start(&fake.fleet.site));
    fake.fleet.cli.sh("echo a-password | lastrites secret set password").exits(0);
    let drain = step("drain", "echo \"$LASTRITES_SECRET_PASSWORD\" >$SITE/secret").with("secrets = ['password']");
    fake.fleet.set("web", settings, &[step("wait", "gate wait"), drain, recorded("deregister", "").on_controller()]);
    let mut agent = fake.fleet.agent_on(&metadata.host(site, "aws"), "web-1");
    fake.fleet.connect(&mut agent);
    fake.call(json!(["launch", GROUP, [instance(&agent)]]));
    fake.call(json!(["set_spot_status", instance(&agent), status]));
    fake.add_group("");
    metadata.set(MetadataService::SPOT, notice);
    (fake, agent)
}

#[test]
fn a_confirmed_interruption_runs_every_step_with_its_secrets() {
    let (fake, agent) = interrupt("on_notice = 'node-steps'", "marked-for-termination");
    until("it is confirmed", || fake.fleet.cli.list("notice").iter().any(|notice| notice["source"] == "ec2"));
    fake.fleet.site.gate("wait").open();
    fake.await_notice(&instance(&agent), "succeeded");
    assert_eq!(agent.ran(), ["wait", "drain", "deregister"]);
    assert_eq!(fake.fleet.site.read("secret"), "a-password\n");
}

#[test]
fn a_node_that_the_api_contradicts_gets_no_secret() {
    let (fake, agent) = interrupt("on_notice = 'all'", "fulfilled");
    until("the API has been asked", || fake.count("DescribeSpotInstanceRequests") > 0);
    fake.fleet.site.gate("wait").open();
    fake.await_notice(&instance(&agent), "succeeded");
    assert_eq!(fake.fleet.site.read("secret"), "\n");
    assert!(fake.fleet.cli.list("notice").iter().all(|it| it["source"] == "host" && it["node_id"] == *agent.id));
}

#[test]
fn a_node_leaves_a_scale_in_to_the_hook_but_acts_alone_if_the_controller_stays_down() {
    let mut fake = Fake::new("", &[]);
    let metadata = MetadataService::start(&fake.fleet.site);
    fake.fleet.set("web", "on_notice = 'all'", &[recorded("drain", "")]);
    let mut agent = fake.fleet.agent_on(&metadata.host(&fake.fleet.site, "aws"), "web-1");
    fake.fleet.connect(&mut agent);
    fake.call(json!(["launch", GROUP, [instance(&agent)]]));
    fake.add_group("");
    metadata.set("/latest/meta-data/autoscaling/target-lifecycle-state", "Terminated");
    fake.await_notice(&instance(&agent), "ignored");
    fake.fleet.sync(&agent, "replied");
    assert!(agent.ran().is_empty());
    fake.fleet.controller.kill();
    fake.await_event(&instance(&agent), "drain");
}
