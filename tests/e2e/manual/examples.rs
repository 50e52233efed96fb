//! The examples that need neither root nor another program, exactly as the manual prints them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Cli, Controller, Fleet, Site, example, step, workspace};

use crate::adopt;
use crate::records::column;

#[test]
fn the_readme_s_first_commands_run_the_demo_and_are_what_ci_tests_with() {
    // The programs are built already, and this is that test.
    let cargo = r#"cargo() { echo "cargo $*" >>calls; mkdir -p target; ln -sfn "$PROGRAMS" target/release; }"#;
    let site = Site::new();
    Cli::new(&site.host()).sh(&format!("{cargo}\n{}", example("README", "demo"))).exits(0);
    let (calls, ci) = (site.read("calls"), site.read(workspace().join(".ci/run")));
    assert!(ci.contains(&format!("stage {}\n", calls.lines().last().unwrap())), "{calls}");
}

#[test]
fn user_data_is_made_alone_merged_and_with_a_proxy() {
    let fleet = adopt::fleet();
    let own = example("agent", "#cloud-config");
    fleet.site.write("cloud-config.yaml", &own);
    for (lines, expected) in [
        (example("agent", "umask"), "\nlrt1_"),
        (example("agent", "--merge"), &own),
        (example("agent", "--proxy"), "proxy.internal:3128"),
    ] {
        fleet.cli.sh(&lines).exits(0);
        assert!(fleet.site.read("user-data").contains(expected), "{lines}");
    }
    assert_eq!(fs::metadata(fleet.site.path("user-data")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn hosts_are_adopted_by_name_and_from_a_file() {
    let fleet = adopt::fleet();
    fleet.site.write("hosts.txt", example("agent", "# rack 1"));
    let lines = example("agent", "bastion.example.com");
    // Its last line upgrades, so the file's other hosts must have been adopted meanwhile.
    let (first, upgrade) = lines.trim_end().rsplit_once('\n').unwrap();
    fleet.cli.sh(first).exits(0);
    assert_eq!(fleet.cli.list("node").len(), 2);
    fleet.cli.ok("adopt --hosts-file hosts.txt --runbook web");
    fleet.cli.sh(upgrade).exits(0).says("unchanged");
}

#[test]
fn an_existing_fleet_is_adopted_from_its_state_and_compared_with_it() {
    let fleet = adopt::fleet();
    fleet.site.write("teardown.sh", "true");
    let host = r#"{"type": "aws_instance", "name": "w", "instances": [{"attributes": {"id": "i-192.0.2", "public_ip": "192.0.2.1"}}]}"#;
    fleet.site.write("terraform.tfstate", format!(r#"{{"version": 4, "resources": [{host}]}}"#));
    fleet.cli.sh(&example("existing-fleet", "--emit hosts")).exits(0);
    assert_eq!(column(&fleet.cli.json("node list"), "runbook"), ["worker"]);
    fleet.cli.sh(&example("existing-fleet", "# changes nothing")).exits(0).says("aws_instance.w").says("i-192.0.2");
    fleet.cli.sh(&example("existing-fleet", "--emit imports")).exits(0);
    assert!(fleet.site.read("imports.tf").contains("import {"));
}

#[test]
fn the_runbooks_and_the_connection_are_accepted() {
    let site = Site::new();
    let mut controller = Controller::new(&site.host());
    controller.config = example("built-ins", "[connections.cmdb]");
    site.write("cmdb.token", "any");
    let fleet = Fleet::start(controller, &[]);
    site.write("password.txt", "any");
    fleet.cli.sh(&example("security", "secret set")).exits(0);
    for text in [example("runbooks", "max_parallel"), example("built-ins", "deregister"), example("security", "psql")] {
        fleet.set_file("web", "web.toml", text);
    }
    assert_eq!(fleet.cli.json("runbook show web")["steps"][0]["secrets"][0], fleet.cli.list("secret")[0]["name"]);
}

#[test]
fn a_pipeline_with_its_own_key_destroys_a_host_only_after_its_teardown() {
    let fleet = Fleet::new(&[step("stop", "[ -e $SITE/fixed ]")]);
    let agent = fleet.join_with("web-1", "--runbook web --label env=staging");
    let key = fleet.cli.sh(&example("security", "key create")).exits(0).stdout;
    let cli = fleet.cli.env("LASTRITES_API_KEY", key.trim()).env("INSTANCE_ID", agent.instance_id.as_ref().unwrap());
    let job = format!("aws() {{ echo \"$@\"; }}\n{}", example("ci", "aws ec2"));
    cli.sh(&job).exits(1).never_says("terminate-instances");
    fleet.site.write("fixed", "");
    cli.sh(&job).exits(0).says("terminate-instances");
}

#[test]
fn a_backup_is_taken() {
    let fleet = Fleet::new(&[]);
    let store = fleet.controller.store().arguments().join(" ");
    let line = example("operations", "lastrites backup").replace("--data-dir /var/lib/lastrites-controller", &store);
    fleet.cli.sh(&line.replace("/backups/", "")).exits(0);
    assert!(fleet.site.path("fleet-monday").is_file());
}

#[test]
fn an_error_is_the_document_that_is_shown() {
    let mut fleet = Fleet::new(&[]);
    fleet.controller.stop();
    let shown = example("troubleshooting", "controller-unreachable")
        .replace("127.0.0.1:7422", &fleet.controller.listen.to_string());
    assert_eq!(fleet.cli.run("node list --json").json(), serde_json::from_str::<serde_json::Value>(&shown).unwrap());
}

#[test]
fn a_team_gets_a_namespace_a_configuration_and_a_connection() {
    let mut controller = Controller::new(&Site::new().host());
    controller.config = "[connections.cluster]\nkind = 'http'\nurl = 'http://127.0.0.1:1'\n".to_owned();
    let fleet = Fleet::start(controller, &[]);
    fleet.cli.sh(&example("namespaces", "--print-config")).exits(0).has_row(&["namespace", "payments"]);
    assert_eq!(fs::metadata(fleet.site.path("ana.toml")).unwrap().permissions().mode() & 0o777, 0o600);
    fleet.cli.sh(&example("namespaces", "namespace grant")).exits(0);
    assert_eq!(fleet.cli.list("namespace")[1]["connections"][0], "cluster");
}

#[test]
fn a_node_is_drained_and_resumed_around_a_reboot() {
    let steps = ["teardown", "drain", "resume"].map(|when| step(when, "").with(&format!("when = '{when}'")));
    let fleet = Fleet::new(&steps);
    let agent = fleet.join("web-1");
    let ssh = "ssh() { lastrites node list --state drained; }";
    fleet.cli.sh(&format!("{ssh}\n{}", example("drain", "reboot"))).exits(0).has_row(&[
        "web-1",
        "in-service",
        "drained",
    ]);
    assert_eq!(agent.ran(), ["drain", "resume"]);
}

#[test]
fn the_status_is_read_and_a_schedule_is_accepted() {
    let fleet = Fleet::new(&[]);
    for text in [example("rolling", "max_unavailable"), example("readiness", "rehearse_every")] {
        fleet.set_file("manual", "manual.toml", text);
    }
    fleet.set("web", "", &[step("stop", "")]);
    let _agent = fleet.join_with("web-1", "--runbook web --label env=prod");
    fleet.cli.sh(&example("readiness", "status --selector")).exits(0);
}
