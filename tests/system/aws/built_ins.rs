//! `aws.route53.delete` and `aws.elb.deregister`.

use lastrites_tests::Agent;
use serde_json::{Value, json};

use super::cloud::Cloud;
use crate::run_checks::RunChecks;

/// Sets a runbook whose one step has these settings, and joins a node that has `address` in its var.
#[track_caller]
fn join(cloud: &Cloud, uses: &str, with: &str, address: &str) -> Agent {
    let with = format!("connection = 'aws', addresses = ['{{{{ vars.address }}}}'], {with}");
    cloud.fleet.set_file("web", "web.toml", format!("[[step]]\nname = 'remove'\nuses = '{uses}'\nwith = {{ {with} }}"));
    let mut agent = cloud.fleet.agent_on(&cloud.fleet.cli.host, "web-1");
    cloud.fleet.connect(&mut agent);
    cloud.fleet.cli.ok(&format!("node set {} --var address={address}", agent.id));
    agent
}

fn record(name: &str, addresses: &[&str], weight: Option<u8>) -> Value {
    let values: Vec<_> = addresses.iter().map(|address| json!({ "Value": address })).collect();
    let mut set = json!({ "Name": format!("{name}.example.com."), "Type": "A", "TTL": 77, "ResourceRecords": values });
    if let Some(weight) = weight {
        (set["SetIdentifier"], set["Weight"]) = (json!(format!("w{weight}")), json!(weight));
    }
    json!({ "Action": "CREATE", "ResourceRecordSet": set })
}

#[test]
fn route53_loses_only_the_values_that_point_to_this_host() {
    let cloud = Cloud::new();
    let zone = cloud.aws("route53 create-hosted-zone --name example.com --caller-reference 1 --query HostedZone.Id");
    let changes = [
        record("web", &["192.0.2.10", "192.0.2.11"], Some(1)),
        record("web", &["192.0.2.10"], Some(2)),
        record("web", &["192.0.2.12"], Some(3)),
        record("webmail", &["192.0.2.10"], None),
    ];
    let batch = json!({ "Changes": changes });
    cloud.aws(&format!("route53 change-resource-record-sets --hosted-zone-id {zone} --change-batch {batch}"));
    let records = || {
        let query = "ResourceRecordSets[?TTL==`77`].[Name,Weight,join(',',ResourceRecords[].Value)]";
        cloud
            .aws(&format!("route53 list-resource-record-sets --hosted-zone-id {zone} --query {query}"))
            .replace('\t', " ")
    };
    let (before, cli) = (records(), &cloud.fleet.cli);
    let _agent =
        join(&cloud, "aws.route53.delete", &format!("zone_id = '{zone}', name = '{{{{ vars.name }}}}'"), "192.0.2.10");

    cli.ok("node set web-1 --var name=web.example.org.");
    cli.run("rehearse web-1 --json").step_fails_naming(&["example.org", "example.com"]);
    cli.ok("node set web-1 --var name=Web");
    cli.ok("rehearse web-1").says("192.0.2.10");
    assert_eq!(records(), before);
    cli.ok("teardown web-1");
    let left =
        ["web.example.com. 1 192.0.2.11", "web.example.com. 3 192.0.2.12", "webmail.example.com. None 192.0.2.10"];
    let after = records();
    let mut after: Vec<_> = after.lines().collect();
    after.sort_unstable();
    assert_eq!(after, left);
}

#[test]
fn a_target_group_loses_only_this_hosts_address() {
    let cloud = Cloud::new();
    let vpc = cloud.defaults().into_iter().find(|(name, _)| name == "vpc_id").unwrap().1;
    let settings = format!("--name web --protocol HTTP --port 80 --target-type ip --vpc-id {vpc}");
    let arn = cloud.aws(&format!("elbv2 create-target-group {settings} --query TargetGroups[0].TargetGroupArn"));
    cloud.aws(&format!(
        "elbv2 register-targets --target-group-arn {arn} --targets Id=10.0.0.10,Port=80 Id=10.0.0.11,Port=80"
    ));
    let query = "--query TargetHealthDescriptions[].Target.Id";
    let targets = || cloud.aws(&format!("elbv2 describe-target-health --target-group-arn {arn} {query}"));
    let _agent = join(&cloud, "aws.elb.deregister", &format!("target_group = '{arn}'"), "10.0.0.10");
    cloud.fleet.cli.ok("rehearse web-1").says("10.0.0.10");
    assert_eq!(targets(), "10.0.0.10\t10.0.0.11");
    cloud.fleet.cli.ok("teardown web-1");
    assert_eq!(targets(), "10.0.0.11");
}
