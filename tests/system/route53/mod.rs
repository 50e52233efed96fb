//! The Route 53 recipe, with the real AWS CLI and the emulator moto, on the controller's own loopback.

use lastrites_tests::{Agent, Process, cli_binary, text};
use serde_json::{Value, json};

use crate::recipe_files::{put_on_path, recipe};
use crate::testbed::Testbed;

/// The real CLI, restricted to the emulator. If the file `concurrent-change` exists, that change is applied just before
/// the recipe's. Route 53 is documented to refuse a DELETE with stale values, but the emulator accepts it, so this
/// script simulates that rule.
const AWS: &str = r#"
export AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_DEFAULT_REGION=us-east-1
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
real() { "$(cat real-aws)" --endpoint-url http://127.0.0.1:5053 "$@"; }
if [ "$2" = change-resource-record-sets ] && [ -e concurrent-change ]; then
    real route53 "$2" "$3" "$4" "$5" "$(cat concurrent-change)" >/dev/null
    rm concurrent-change
    stale=$(real route53 list-resource-record-sets "$3" "$4" | jq --argjson batch "$6" \
        '[$batch.Changes[] | select(.Action == "DELETE").ResourceRecordSet] - .ResourceRecordSets | length')
    [ "$stale" = 0 ] || { echo "InvalidChangeBatch" >&2; exit 254; }
fi
real "$@""#;

struct Zone {
    testbed: Testbed,
    id: String,
    _emulator: Process,
}

fn upsert(sets: &[(&str, &str, &[&str])]) -> String {
    let change = |(name, kind, values): &(&str, &str, &[&str])| {
        let records: Vec<_> = values.iter().map(|value| json!({ "Value": value })).collect();
        let set =
            json!({ "Name": format!("{name}.example.com."), "Type": kind, "TTL": 77, "ResourceRecords": records });
        json!({ "Action": "UPSERT", "ResourceRecordSet": set })
    };
    json!({ "Changes": sets.iter().map(change).collect::<Vec<_>>() }).to_string()
}

impl Zone {
    fn new(sets: &[(&str, &str, &[&str])]) -> Self {
        let testbed = Testbed::new(&[]);
        let mut emulator = testbed.hub.host.spawn("moto_server", ["--host", "127.0.0.1", "--port", "5053"]);
        testbed.fleet.set_file("web", "route53.toml", recipe("route53.toml"));
        testbed.hub.sh("command -v aws >real-aws; mkdir -p /var/lib/lastrites-controller");
        testbed
            .hub
            .sh(&format!("cp {} /var/lib/lastrites-controller/", testbed.fleet.controller.admin_file().display()));
        put_on_path(&testbed.hub, "aws", AWS);
        put_on_path(&testbed.hub, "lastrites", &format!(r#"exec {} "$@""#, cli_binary().display()));
        emulator.wait_for("Running on");
        let create = "create-hosted-zone --name example.com --caller-reference 1 --query HostedZone.Id --output text";
        let id = testbed.hub.sh(&format!("bin/aws route53 {create}")).trim().to_owned();
        let batch = upsert(sets);
        testbed
            .hub
            .sh(&format!("bin/aws route53 change-resource-record-sets --hosted-zone-id {id} --change-batch '{batch}'"));
        Self { testbed, id, _emulator: emulator }
    }

    fn join(&self, addresses: &str) -> Agent {
        let agent = self.testbed.join();
        let vars = format!("--var zone_id={} --var record=Web.example.com --var addresses='{addresses}'", self.id);
        self.testbed.fleet.cli.ok(&format!("node set {} {vars}", agent.id));
        agent
    }

    /// The record sets that the test created. One that has lost its TTL is left out.
    fn records(&self) -> Vec<String> {
        let list = format!("bin/aws route53 list-resource-record-sets --hosted-zone-id {}", self.id);
        let sets: Value = serde_json::from_str(&self.testbed.hub.sh(&list)).expect("it prints JSON");
        let sets = sets["ResourceRecordSets"].as_array().expect("a list").iter().filter(|set| set["TTL"] == 77);
        let line = |set: &Value| {
            let values = set["ResourceRecords"].as_array().expect("a list").iter().map(|record| text(&record["Value"]));
            let name = text(&set["Name"]).replace(".example.com.", "");
            format!("{name} {} {}", text(&set["Type"]), values.collect::<Vec<_>>().join(" "))
        };
        sets.map(line).collect()
    }
}

#[test]
fn a_dead_nodes_addresses_are_removed_and_others_are_kept_even_if_added_concurrently() {
    let zone = Zone::new(&[
        ("other", "A", &["192.0.2.10"]),
        ("web", "A", &["192.0.2.10", "192.0.2.100"]),
        ("web", "AAAA", &["2001:db8::a"]),
    ]);
    let (fleet, mut agent) = (&zone.testbed.fleet, zone.join("192.0.2.10, 2001:DB8::A"));
    fleet.cli.ok("rehearse web-1");
    fleet.kill_agent(&mut agent);
    fleet.site.write("concurrent-change", upsert(&[("web", "A", &["192.0.2.10", "192.0.2.100", "192.0.2.30"])]));
    fleet.cli.ok("teardown web-1").says("InvalidChangeBatch");
    assert_eq!(fleet.cli.list("run")[0]["steps"][0]["attempts"], 2);
    assert_eq!(zone.records(), ["other A 192.0.2.10", "web A 192.0.2.100 192.0.2.30"]);
}

#[test]
fn a_successor_keeps_its_own_address_and_one_that_it_has_taken_over() {
    let zone = Zone::new(&[("web", "A", &["192.0.2.10", "192.0.2.11", "192.0.2.20"])]);
    let (old, new) = (zone.join("192.0.2.10 192.0.2.11"), zone.join("192.0.2.11 192.0.2.20"));
    let cli = &zone.testbed.fleet.cli;
    cli.ok(&format!("run start {} --runbook web", old.id)).says(&new.id);
    cli.ok(&format!("teardown {}", old.id));
    assert_eq!(zone.records(), ["web A 192.0.2.11 192.0.2.20"]);

    cli.ok(&format!("node set {} --var zone_id=ZMISSING", new.id));
    cli.run(&format!("rehearse {}", new.id)).exits(1).says("NoSuchHostedZone");
}
