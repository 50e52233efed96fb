//! `lastrites terraform reconcile` on state files in the forms that users have, and on invalid input.

use lastrites_tests::{Cli, Fleet, Site, step};
use serde_json::json;

use crate::encodings;
use crate::records::column;

const SECRET: &str = "hunter2-größe";

fn state(instance_id: &str) -> String {
    let instances = json!([
        { "index_key": 0, "attributes": { "id": instance_id, "user_data": SECRET, "tags": { "Password": SECRET } } },
        { "index_key": 1, "status": "tainted", "attributes": { "id": "i-2", "password_data": SECRET } },
        { "index_key": 1, "deposed": "0a1b", "attributes_flat": { "id": "i-3", "public_ip": "192.0.2.3" } },
    ]);
    let resources = json!([
        { "mode": "managed", "type": "aws_instance", "name": "web", "instances": instances },
        { "mode": "data", "type": "aws_instance", "name": "other", "instances": [{ "attributes": { "id": "i-4" } }] },
        { "mode": "managed", "type": "aws_db_instance", "name": "db", "instances": [{ "attributes": { "id": SECRET } }] },
    ]);
    json!({ "version": 4, "outputs": { "password": { "value": SECRET } }, "resources": resources }).to_string()
}

#[test]
fn a_state_is_read_in_any_common_encoding_and_only_host_identifiers_are_shown() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let (web, unlisted) = (fleet.join("web"), fleet.join("unlisted"));
    let json = state(web.instance_id.as_deref().unwrap());
    for bytes in encodings::all(&format!("{json}\n")) {
        let file = fleet.site.write("state", &bytes);
        let report = fleet.cli.json("terraform reconcile state");
        let keys = ["address", "node", "matched_by", "guarded", "tainted", "deposed"];
        let hosts: Vec<_> =
            report["hosts"].as_array().unwrap().iter().map(|host| json!(keys.map(|key| &host[key]))).collect();
        let expected = [
            json!(["aws_instance.web[0]", web.id, "instance-id", false, false, false]),
            json!(["aws_instance.web[1]", null, null, false, true, false]),
            json!(["aws_instance.web[1]", null, null, false, false, true]),
        ];
        assert_eq!(hosts, expected);
        assert_eq!(report["nodes_not_in_state"][0]["id"], unlisted.id);
        assert_eq!(std::fs::read(file).unwrap(), bytes);
    }
    for flags in ["", "--json", "--emit guards", "--emit imports", "--emit hosts"] {
        fleet.cli.ok(&format!("terraform reconcile state {flags}")).never_says("hunter2");
    }
    assert!(fleet.cli.list("run").is_empty());
}

#[test]
fn check_passes_only_while_each_host_is_a_live_node_and_each_live_node_a_host() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let web = fleet.join_with("web", "--runbook web --label workspace=a");
    let host = json!({ "type": "aws_instance", "primary": { "id": web.instance_id } });
    let state = json!({ "version": 2, "modules": [{ "path": ["root"], "resources": { "aws_instance.web": host } }] });
    fleet.site.write("state", state.to_string());
    fleet.cli.ok("terraform reconcile state --check");

    let other = fleet.join("other");
    let report = fleet.cli.run("terraform reconcile state --check --json").exits(1).json();
    assert_eq!(column(&report["nodes_not_in_state"], "id"), [other.id.as_str()]);
    fleet.cli.ok("terraform reconcile state --check --selector workspace=a");
    fleet.cli.ok(&format!("teardown {}", web.id));
    fleet.cli.run("terraform reconcile state --check --selector workspace=a").exits(1).says("torn-down");
}

#[test]
fn a_file_that_is_not_a_complete_state_is_refused_with_the_cause_and_none_of_its_content() {
    let site = Site::new();
    let (cli, whole) = (Cli::new(&site.host()), state("i-1"));
    let mistyped = json!({ "version": 4, "resources": SECRET }).to_string();
    let files: [(&[u8], &str); 12] = [
        (b"", "empty"),
        (&whole.as_bytes()[..whole.len() / 2], "truncated"),
        (
            br#"{"serial": 1, "lineage": "x", "meta": {}, "encrypted_data": "AA==", "encryption_version": "v0"}"#,
            "tofu state pull",
        ),
        (br#"{"version": 4, "data": "ENC[AES256_GCM,data:AA==]", "resources": "ENC[]", "sops": {}}"#, "sops --decrypt"),
        (br#"{"version": 5, "resources": {}}"#, "version 5"),
        (br#"{"version": 3, "backend": {"type": "s3"}, "modules": [{"path": ["root"], "resources": {}}]}"#, "backend"),
        (br#"{"format_version": "1.2", "planned_values": {}}"#, "lastrites terraform check"),
        (b"PK\x03\x04", "saved plan"),
        (b"tfstate\x01", "version 0"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"{}", "version"),
        (mistyped.as_bytes(), "line 1"),
    ];
    for (bytes, cause) in files {
        site.write("state", bytes);
        cli.fails("terraform reconcile state", 2, "invalid").mentions(cause).never_says("hunter2");
    }
    cli.run("terraform reconcile missing").exits(2).says("No such file");
    site.write("state", whole);
    cli.fails("terraform reconcile state", 2, "invalid").mentions("LASTRITES_CONFIG");
}
