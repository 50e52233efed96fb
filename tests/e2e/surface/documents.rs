//! The shape of what each command prints with `--json`.

use lastrites_tests::{Agent, Finished, text};
use serde_json::{Value, json};

use super::lines;
use crate::adopt;

/// Types from the OpenAPI document, each recognized by a field that only it has.
const KNOWN: [(&str, &str); 3] = [("joined_at", "Node"), ("runbook_version", "Run"), ("hint", "Problem")];

fn shape(value: &Value) -> String {
    match value {
        Value::Object(fields) => match KNOWN.iter().find(|(field, _)| fields.contains_key(*field)) {
            Some((_, name)) => (*name).to_owned(),
            None => format!(
                "{{{}}}",
                Vec::from_iter(fields.iter().map(|(key, it)| format!("{key}: {}", shape_of_field(key, it)))).join(", ")
            ),
        },
        Value::Array(items) => format!("[{}]", items.first().map(shape).unwrap_or_default()),
        Value::String(_) => "text".to_owned(),
        Value::Number(_) => "number".to_owned(),
        Value::Bool(_) => "flag".to_owned(),
        Value::Null => "null".to_owned(),
    }
}

fn shape_of_field(key: &str, value: &Value) -> String {
    // It is set if the tests themselves run in a cloud.
    shape(if key == "cloud" { &Value::Null } else { value })
}

#[test]
fn documents() {
    let fleet = adopt::fleet();
    let (site, cli, store) = (&fleet.site, &fleet.cli, fleet.controller.store().arguments().join(" "));
    fleet.set_file("web", "web.sh", "echo done");
    let mut agent = Agent::new(&site.host(), "web-1", &cli.token("--runbook web"));
    agent.instance_id = Some("i-1".to_owned());
    fleet.connect(&mut agent);
    let host = json!({ "address": "aws_instance.web", "mode": "managed", "type": "aws_instance", "values": { "id": "i-1" },
        "change": { "actions": ["delete"], "before": { "id": "i-1" } } });
    site.write("plan", json!({ "format_version": "1.2", "resource_changes": [host] }).to_string());
    site.write(
        "state",
        json!({ "format_version": "1.0", "values": { "root_module": { "resources": [host] } } }).to_string(),
    );
    let run = text(&cli.json("run start i-1 --runbook web")["id"]);
    let token = text(&cli.list("token")[0]["id"]);

    let mut shapes = Vec::new();
    let mut note = |line: &str, done: Finished| shapes.push(format!("{line}\n    {}", shape(&done.json())));
    for line in [
        "runbook check web.sh",
        "runbook set other web.sh",
        "runbook show other",
        "runbook list",
        "runbook delete other",
        "token create --runbook web",
        "token list",
        "token revoke $token",
        "cloud-init --runbook web",
        "key create ci --role viewer",
        "key list",
        "key revoke ci",
        "secret set word <web.sh",
        "secret list",
        "secret delete word",
        "terraform check plan",
        "terraform reconcile state",
        "terraform reconcile state --emit hosts",
        "terraform install --dir plugins",
        "node list",
        "node show i-1",
        "node wait i-1",
        "node set i-1 --var a=b",
        "rehearse i-1",
        "status",
        "roll list",
        "notification list",
        "run start i-1 --runbook web",
        "run list",
        "run show $run",
        "run logs $run",
        "teardown i-1",
        "teardown nobody",
        "node revive i-1",
        "adopt web-2 --runbook web",
        "node forget web-2",
        "audit --node i-1",
        "backup file $store",
        "restore file --data-dir restored",
        "confirm-restore",
        "completions fish",
        "demo",
        "frobnicate",
    ] {
        let cli = cli.env("token", &token).env("run", &run).env("store", &store);
        note(&format!("lastrites {line}"), cli.sh(&format!("lastrites --json {line}")));
    }
    let mut serve = cli.spawn(&format!("serve --data-dir restored --listen {} --json", site.address()));
    serve.wait_for("admin_config");
    note("lastrites serve", serve.terminate());
    for line in ["status", "vars --wait a", "vars --wait b --timeout 0s"] {
        note(&format!("lastrites-agent {line}"), agent.command(&format!("{line} --json")).wait());
    }
    insta::assert_snapshot!(lines(shapes));
}
