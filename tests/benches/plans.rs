//! Measures how long the gate takes to parse and evaluate a plan that replaces everything, and how long `reconcile`
//! takes for a large state. Run it with `cargo bench --workspace --bench plans`.
//!
//! A quarter of the resources are hosts, each with a guard, an attachment and a DNS record.

use std::time::{Duration, Instant};

use lastrites_terraform_core::evaluation::{By, Rules, evaluate};
use lastrites_terraform_core::fleet::Fleet;
use lastrites_terraform_core::plan::Plan;
use lastrites_tests::{cli_binary, step};
use serde_json::{Map, Value, json};

const FLEET: &str = "fleet-1";
const RUNS: usize = 5;

fn main() {
    let controller = lastrites_tests::Fleet::new(&[step("stop", "")]);
    println!("resources  megabytes  evaluation, with nodes and their guards  `terraform check`, with neither");
    for resources in [10_000, 100_000] {
        let hosts = resources / 4;
        let (json, nodes) = (plan(hosts, "lastrites_guard"), (0..hosts).map(node).collect());
        let nodes = serde_json::from_value(nodes).expect("the JSON has valid nodes");
        let fleet = Fleet { id: FLEET.parse().ok(), nodes, ..Fleet::default() };
        let evaluated = median(|| {
            let evaluation =
                evaluate(&Plan::parse(&json).expect("the JSON is a valid plan"), &fleet, &Rules::default());
            assert_eq!(evaluation.rows.iter().filter(|row| row.by == By::Guard).count(), hosts);
        });
        controller.site.write("plan.json", plan(hosts, "terraform_data"));
        let checked = median(|| drop(controller.cli.ok("terraform check plan.json").says("no agent")));
        println!("{resources:>9}  {:>9}  {evaluated:>38.2?}  {checked:>31.2?}", json.len() / 1_000_000);
    }

    let state = state(100_000_000);
    controller.site.write("state.json", &state);
    let time = median(|| drop(controller.cli.ok("terraform reconcile state.json").says("no agent")));
    let measured = controller
        .cli
        .host
        .under(["time", "--format=%M"])
        .spawn(cli_binary(), ["terraform", "reconcile", "state.json"])
        .wait();
    let kibibytes: usize =
        measured.stderr.lines().last().and_then(|line| line.parse().ok()).expect("GNU time is installed");
    println!(
        "`terraform reconcile` of {} MB: {time:.2?}, and at most {} MB resident",
        state.len() / 1_000_000,
        kibibytes * 1024 / 1_000_000
    );
}

/// One resource in four is a host.
fn state(bytes: usize) -> String {
    let (mut resources, mut size) = (Vec::new(), 0);
    while size < bytes {
        let number = resources.len();
        let resource_type = if number % 4 == 0 { "aws_instance" } else { "aws_route53_record" };
        let address = std::net::Ipv4Addr::from(0x0a00_0000 + number as u32);
        let attributes = padded(
            json!({ "id": format!("i-{number:017x}"), "private_ip": address, "tags": { "Name": format!("web-{number}") } }),
            20,
        );
        let resource = json!({ "mode": "managed", "type": resource_type, "name": format!("web_{number}"), "instances": [{ "attributes": attributes }] });
        resources.push(resource.to_string());
        size += resources[number].len();
    }
    format!(r#"{{"version":4,"resources":[{}]}}"#, resources.join(","))
}

fn median(run: impl Fn()) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        run();
        started.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}

fn node(number: usize) -> Value {
    json!({
        "id": format!("node-{number:016x}"), "name": format!("web-{number}"), "instance_id": format!("i-{number:017x}"),
        "cloud": "aws", "state": "in-service", "connected": true, "labels": {}, "vars": {}, "runbook": "web",
        "hostname": "h", "addresses": [], "macs": [], "agent_release": "1", "token_id": "token-0000000000000001",
        "joined_at": "2030-01-01T00:00:00Z", "link_changed_at": "2030-01-01T00:00:00Z",
    })
}

fn plan(hosts: usize, guard_type: &str) -> String {
    let (mut prior, mut changes) = (Vec::new(), Vec::new());
    for number in 0..hosts {
        let instance = format!("i-{number:017x}");
        let guard = json!({
            "id": format!("guard-{number}"), "fleet_id": FLEET, "node_id": node(number)["id"], "instance_id": instance,
        });
        let objects: [(&str, Value, &[&str]); 4] = [
            ("aws_instance", padded(json!({ "id": instance }), 40), &[]),
            (
                "aws_volume_attachment",
                padded(json!({ "id": format!("vai-{number}"), "instance_id": instance }), 5),
                &["aws_instance.web"],
            ),
            ("aws_route53_record", padded(json!({ "id": format!("record-{number}") }), 15), &["aws_instance.web"]),
            (guard_type, guard, &["aws_instance.web", "aws_volume_attachment.web"]),
        ];
        for (resource_type, values, depends_on) in objects {
            let address = format!("{resource_type}.web[{number}]");
            let change = json!({ "actions": ["delete", "create"], "before": values, "after": values });
            changes.push(
                json!({ "address": address, "mode": "managed", "type": resource_type, "change": change }).to_string(),
            );
            let resource = json!({
                "address": address, "mode": "managed", "type": resource_type, "values": values, "depends_on": depends_on,
            });
            prior.push(resource.to_string());
        }
    }
    let (values, changes) = (format!(r#"{{"root_module":{{"resources":[{}]}}}}"#, prior.join(",")), changes.join(","));
    format!(
        r#"{{"format_version":"1.2","planned_values":{values},"resource_changes":[{changes}],"prior_state":{{"values":{values}}}}}"#
    )
}

fn padded(mut values: Value, attributes: usize) -> Value {
    let more: Map<_, _> =
        (0..attributes).map(|number| (format!("some_attribute_{number}"), json!("some value"))).collect();
    values.as_object_mut().expect("the values are an object").extend(more);
    values
}
