//! `aws.elb.deregister` with targets that drain, which moto's do not.

use serde_json::json;

use super::fake::{Fake, instance};

const RUNBOOK: &str = "
[[step]]
name = 'deregister'
uses = 'aws.elb.deregister'
with = { connection = 'aws', target_group = 'arn:aws:elasticloadbalancing:eu-central-1:123456789012:targetgroup/web/1' }
";

#[test]
fn the_step_ends_only_once_every_port_of_its_own_instance_has_drained() {
    let fake = Fake::new("", &[]);
    fake.fleet.set_file("web", "web.toml", RUNBOOK);
    let (agent, cli) = (fake.fleet.join("web-1"), &fake.fleet.cli);
    let id = instance(&agent);
    for (target, port) in [(id.as_str(), 80), (&id, 443), ("i-0ther", 80)] {
        fake.call(json!(["set_target", target, port, "healthy"]));
    }
    cli.ok("rehearse web-1").says("443");
    assert_eq!(fake.count("DeregisterTargets"), 0);

    let mut teardown = cli.spawn("teardown web-1");
    fake.await_event(&id, "deregistered");
    fake.await_polls("DescribeTargetHealth");
    fake.call(json!(["set_target", id, 80, null]));
    assert!(teardown.is_running());
    fake.call(json!(["set_target", id, 443, null]));
    teardown.wait().exits(0);
    assert_eq!((fake.events(&id).len(), fake.events("i-0ther").len()), (2, 0));
}
