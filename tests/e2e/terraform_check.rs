//! `lastrites terraform check` on plan JSON, in the forms in which users save it, and on invalid input.

use lastrites_tests::{Cli, Fleet, Site, step};
use serde_json::{Value, json};

use crate::encodings;

const SECRET: &str = "hunter2-größe";

fn plan(changes: &[Value]) -> String {
    json!({ "format_version": "1.2", "planned_values": {}, "resource_changes": changes }).to_string()
}

fn change(name: &str, id: &str, actions: &[&str], more: Value) -> Value {
    let values = json!({ "id": id, "user_data": SECRET });
    let mut change = json!({
        "address": format!("aws_instance.{name}"), "mode": "managed", "type": "aws_instance",
        "change": { "actions": actions, "before": values, "after": values },
    });
    change.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    change
}

#[test]
fn a_plan_is_read_in_any_common_encoding() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let agent = fleet.join("web");
    let json = plan(&[change("web", agent.instance_id.as_deref().unwrap(), &["delete"], Value::Null)]);
    for bytes in encodings::all(&format!("{json}\n")) {
        fleet.site.write("plan.json", bytes);
        let checked = fleet.cli.run("terraform check plan.json").exits(1).never_says("hunter2");
        checked.says(&agent.id).mentions_all(&["aws_instance.web", "lastrites terraform apply"]);
    }
    assert!(agent.ran().is_empty());

    fleet.cli.ok(&format!("teardown {}", agent.id));
    fleet.cli.ok("terraform check plan.json");
}

#[test]
fn each_kind_of_destruction_has_its_reason() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let because = |reason: &str| json!({ "action_reason": reason });
    fleet.site.write(
        "plan.json",
        plan(&[
            change("a", "i-a", &["delete"], Value::Null),
            change("b", "i-b", &["delete", "create"], because("replace_because_tainted")),
            change("c", "i-c", &["create", "delete"], because("replace_by_request")),
            change("c", "i-c0", &["delete"], json!({ "deposed": "0a1b2c3d" })),
            change("d", "i-d", &["delete"], because("delete_because_count_index")),
            change("e", "i-e", &["delete"], json!({ "mode": "data" })),
        ]),
    );
    let rows = fleet.cli.json("terraform check plan.json")["rows"].as_array().unwrap().clone();
    let rows: Vec<_> = rows.iter().map(|row| format!("{} {} {}", row["address"], row["reason"], row["by"])).collect();
    let expected = ["a destroy", "b taint", "c replace", "c (deposed 0a1b2c3d) replace", "d remove"];
    let rows: Vec<_> = rows.iter().map(|row| row.replace('"', "")).collect();
    assert_eq!(rows, expected.map(|row| format!("aws_instance.{row} no-agent")));
    fleet
        .cli
        .run("terraform check plan.json --require-agent")
        .exits(1)
        .mentions_all(&["aws_instance.a", "--require-agent"]);
}

#[test]
fn a_file_that_is_not_a_complete_plan_is_refused_with_the_cause_and_none_of_its_content() {
    let site = Site::new();
    let cli = Cli::new(&site.host());
    let whole = plan(&[change("web", "i-1", &["delete"], Value::Null)]);
    let utf16 = encodings::utf16(&encodings::windows(&whole));
    let mistyped = json!({ "format_version": "1.2", "resource_changes": SECRET }).to_string();
    let files: [(&[u8], &str); 15] = [
        (b"", "empty"),
        (&whole.as_bytes()[..whole.len() - 1], "truncated"),
        (&whole.as_bytes()[..=whole.find('ö').unwrap()], "truncated"),
        (&utf16[..utf16.len() - 20], "truncated"),
        (b"PK\x03\x04 and no more", "truncated"),
        (br#"{"version": 4, "serial": 1, "lineage": "x", "resources": []}"#, "a state"),
        (br#"{"format_version": "1.0", "values": {"root_module": {}}}"#, "plan file"),
        (br#"{"format_version": "1.0"}"#, "planned_values"),
        (br#"{"serial": 1, "lineage": "x", "encrypted_data": "AA=="}"#, "encrypted"),
        (br#"{"format_version": "2.0", "planned_values": {}}"#, "format_version"),
        (br#"{"format_version": "1.2", "planned_values": {}, "errored": true}"#, "failed"),
        (b"{\"@level\":\"info\",\"@module\":\"terraform.ui\"}\n{\"@level\":\"info\"}\n", "log"),
        (b"Terraform will perform the following actions:", "{"),
        (b"[]", "{"),
        (mistyped.as_bytes(), "line 1"),
    ];
    for (bytes, cause) in files {
        site.write("plan", bytes);
        for verb in ["check", "apply --yes"] {
            cli.fails(&format!("terraform {verb} plan"), 2, "invalid").mentions(cause).never_says("hunter2");
        }
    }
    site.write("plan", &whole);
    cli.fails("terraform apply --yes plan", 2, "invalid").mentions("lastrites terraform check");
}

#[test]
fn a_plan_that_destroys_a_host_never_passes_without_a_controller() {
    let mut fleet = Fleet::new(&[step("stop", "")]);
    fleet.site.write("destroy.json", plan(&[change("web", "i-1", &["delete"], Value::Null)]));
    fleet.site.write("update.json", plan(&[change("web", "i-1", &["update"], Value::Null)]));
    Cli::new(&fleet.site.host()).fails("terraform check destroy.json", 2, "invalid").mentions("LASTRITES_CONFIG");
    fleet.controller.stop();
    fleet.cli.fails("terraform check destroy.json", 4, "controller-unreachable");
    fleet.cli.ok("terraform check update.json");
}

#[test]
fn a_plan_may_contain_ci_wrapper_lines_and_drift_without_an_address() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let agent = fleet.join("web");
    let deletion = change("web", agent.instance_id.as_deref().unwrap(), &["delete"], Value::Null);
    let json = plan(std::slice::from_ref(&deletion));
    let wrapped = format!("[command]/opt/bin/terraform-bin show -json plan\n{json}\n::debug::stdout: {json}%0A\n");
    for text in [wrapped.clone(), wrapped.replace('\n', "\r\n")] {
        fleet.site.write("plan.json", text);
        fleet.cli.run("terraform check plan.json").exits(1).says(&agent.id);
    }

    let mut drift =
        change("web", "", &["delete"], json!({ "module_address": "module.a", "name": "web", "index": "k" }));
    drift["change"] = deletion["change"].clone();
    drift.as_object_mut().unwrap().remove("address");
    fleet.site.write(
        "plan.json",
        json!({ "format_version": "0.2", "planned_values": {}, "resource_drift": [drift] }).to_string(),
    );
    let rows = &fleet.cli.run("terraform check plan.json --json").exits(1).json()["rows"];
    assert_eq!([&rows[0]["address"], &rows[0]["node_name"]], [r#"module.a.aws_instance.web["k"]"#, "web"]);
}

#[test]
fn destroying_or_shrinking_a_group_lists_the_nodes_of_the_token_in_its_user_data_in_any_encoding() {
    let fleet = Fleet::new(&[step("stop", "")]);
    let (mut member, unrelated) = (fleet.agent("member"), fleet.join("unrelated"));
    let token = fleet.cli.token("--runbook web");
    member.token = Some(token.clone());
    fleet.connect(&mut member);
    fleet.site.write("script", format!("#!/bin/sh\ncat >token <<'END'\n{token}\nEND\n"));
    let mime = "printf 'Content-Type: multipart/mixed; boundary=b\\n\\n--b\\nContent-Transfer-Encoding: base64\\n\\n'; \
                base64 script; echo --b--";
    let packed = |command: &str| fleet.cli.sh(command).exits(0).stdout;
    let resource = |resource_type: &str, actions: &[&str], before: Value, after: Value| {
        let change = json!({ "actions": actions, "before": before, "after": after });
        json!({ "address": format!("{resource_type}.web"), "mode": "managed", "type": resource_type, "change": change })
    };
    let size = |number: u8| json!([{ "desired_size": number }]);
    let launched = json!([{ "id": "lt-1" }]);
    let (whole, smaller) =
        (json!({ "launch_template": launched, "scaling_config": size(2) }), json!({ "scaling_config": size(1) }));
    let template = |user_data| {
        resource("aws_launch_template", &["no-op"], json!({ "id": "lt-1", "user_data": user_data }), Value::Null)
    };
    let google = json!({ "self_link": "https://t", "metadata": { "user-data": packed("cat script") } });
    for changes in [
        vec![
            template(packed("base64 script")),
            resource("aws_autoscaling_group", &["delete"], whole.clone(), Value::Null),
        ],
        vec![
            template(packed(&format!("{{ {mime}; }} | gzip | base64"))),
            resource("aws_eks_node_group", &["update"], whole, smaller),
        ],
        vec![
            resource("google_compute_instance_template", &["no-op"], google, Value::Null),
            resource(
                "google_compute_instance_group_manager",
                &["create", "delete"],
                json!({ "version": [{ "instance_template": "https://t" }] }),
                Value::Null,
            ),
        ],
        vec![resource(
            "azurerm_linux_virtual_machine_scale_set",
            &["delete"],
            json!({ "custom_data": packed("base64 -w0 script") }),
            Value::Null,
        )],
    ] {
        fleet.site.write("plan.json", plan(&changes));
        fleet
            .cli
            .run("terraform check plan.json")
            .exits(1)
            .says(&member.id)
            .never_says(&unrelated.id)
            .never_says(&token);
    }
    fleet.cli.ok(&format!("teardown {}", member.id));
    fleet.cli.ok("terraform check plan.json");
}

#[test]
fn a_terraform_flag_before_the_separator_is_named_without_its_value() {
    let cli = lastrites_tests::Cli::new(&lastrites_tests::Site::new().host());
    cli.fails("terraform destroy -auto-approve", 2, "invalid").mentions("-- -auto-approve");
    cli.fails("terraform apply -var=password=hunter2", 2, "invalid").mentions("-- -var").never_says("hunter2");
}
