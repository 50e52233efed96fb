//! How a command selects its namespace, and that selecting the wrong one never passes for success.

use lastrites_tests::{Cli, Fleet, step, text};
use serde_json::json;

use super::Team;
use crate::records::column;

fn namespace_of(cli: &Cli, flags: &str) -> String {
    text(&cli.json(&format!("whoami {flags}"))["namespace"])
}

#[test]
fn the_flag_wins_over_the_variable_then_the_file_then_the_key() {
    let fleet = Fleet::new(&[]);
    ["a", "b", "c", "d", "e"].iter().for_each(|name| drop(fleet.cli.ok(&format!("namespace create {name}"))));
    let others = "--also-namespace b --also-namespace c --also-namespace d";
    let config = fleet.cli.ok(&format!("key create ana --role viewer --namespace a {others} --print-config")).stdout;
    let with_line = |line: &str| {
        let rest: Vec<_> = config.lines().filter(|line| !line.starts_with("namespace")).collect();
        let file = fleet.site.write("colleague.toml", format!("{line}\n{}", rest.join("\n")));
        Cli::new(&fleet.site.host()).env("LASTRITES_CONFIG", file)
    };
    assert_eq!(namespace_of(&with_line(""), ""), "a");
    let cli = with_line("namespace = 'b'");
    assert_eq!(namespace_of(&cli, ""), "b");
    let cli = cli.env("LASTRITES_NAMESPACE", "c");
    assert_eq!([namespace_of(&cli, ""), namespace_of(&cli, "--namespace d")], ["c", "d"]);
    assert_eq!(column(&cli.json("namespace list"), "name"), ["a", "b", "c", "d"]);
    cli.fails("node list --namespace e", 4, "forbidden");
    cli.fails("node list --namespace default", 4, "forbidden");
}

#[test]
fn an_empty_or_unknown_namespace_is_an_error_and_never_means_default() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let agent = fleet.join("web-1");
    fleet.cli.env("LASTRITES_NAMESPACE", "").fails("teardown web-1", 2, "invalid").mentions("LASTRITES_NAMESPACE");
    fleet.cli.run("teardown web-1 --namespace ''").exits(2);
    fleet.cli.fails("teardown web-1 --missing-ok --namespace paymnets", 2, "invalid").mentions("paymnets");
    assert!(agent.ran().is_empty());
}

#[test]
fn missing_ok_does_not_pass_a_node_of_another_namespace() {
    let fleet = Fleet::new(&[]);
    let (payments, search) = (Team::new(&fleet, "payments"), Team::new(&fleet, "search"));
    payments.set("", &[step("stop", "true")]);
    let agent = payments.join("web-1");
    for node in [&agent.id, agent.instance_id.as_ref().unwrap()] {
        let line = format!("teardown {node} --missing-ok --wait 0");
        search.cli.run(&line).exits(4).never_says("payments");
        fleet.cli.run(&line).exits(4).mentions("--namespace payments");
    }
    search.cli.ok("teardown i-unknown --missing-ok --wait 0");
    assert!(agent.ran().is_empty());
}

#[test]
fn the_gate_does_not_pass_a_host_whose_node_is_in_another_namespace() {
    let fleet = Fleet::new(&[]);
    let (payments, search) = (Team::new(&fleet, "payments"), Team::new(&fleet, "search"));
    payments.set("", &[step("stop", "true")]);
    let agent = payments.join("web-1");
    let change = json!({ "actions": ["delete"], "before": { "id": agent.instance_id } });
    let change = json!({ "address": "aws_instance.web", "mode": "managed", "type": "aws_instance", "change": change });
    fleet.site.write("plan.json", json!({ "format_version": "1.2", "resource_changes": [change] }).to_string());

    let refused = search.cli.run("terraform check plan.json").exits(1).mentions("aws_instance.web=none");
    refused.never_says("payments").never_says(&agent.id).never_says("web-1");
    fleet.cli.run("terraform check plan.json").exits(1).mentions("--namespace payments");
    search.cli.ok("terraform check plan.json --match aws_instance.web=none");
    payments.cli.ok("teardown web-1");
    search.cli.ok("terraform check plan.json");
}

#[test]
fn a_name_that_two_teams_use_neither_passes_the_wrong_host_nor_blocks_the_right_one() {
    let fleet = Fleet::new(&[]);
    let teams = [Team::new(&fleet, "payments"), Team::new(&fleet, "search")];
    let [mut own, _other] = teams.each_ref().map(|team| {
        team.set("", &[step("stop", "true")]);
        team.join("web-1")
    });
    let [payments, search] = teams;
    let host = |size: &str| json!({ "id": own.instance_id, "name": "web-1", "server_type": size });
    for action in ["update", "delete"] {
        let change = json!({ "actions": [action], "before": host("small"), "after": host("large") });
        let change =
            json!({ "address": "hcloud_server.a", "mode": "managed", "type": "hcloud_server", "change": change });
        fleet.site.write(action, json!({ "format_version": "1.2", "resource_changes": [change] }).to_string());
        search.cli.run(&format!("terraform check {action}")).exits(1).mentions("another namespace");
    }
    payments.cli.ok("terraform check update");
    payments.cli.ok("teardown web-1");
    payments.cli.ok("terraform check delete");
    own.kill();
    payments.cli.wait_for_node(&own.id, "connected", false);
    payments.cli.ok("terraform check delete");
}

#[test]
fn a_key_that_is_written_into_the_data_directory_follows_the_variable_and_its_revocation_is_audited_everywhere() {
    let fleet = Fleet::new(&[]);
    let (_payments, search) = (Team::new(&fleet, "payments"), Team::new(&fleet, "search"));
    let cli = fleet.cli.env("LASTRITES_NAMESPACE", "payments");
    let line = format!("key create both --role viewer --also-namespace search {}", fleet.controller.store().flags());
    assert_eq!(cli.json(&line)["namespace"], "payments");
    fleet.cli.env("LASTRITES_NAMESPACE", "").run(&line).exits(2);
    let entries = search.cli.json("audit").as_array().unwrap().len();
    cli.ok("key revoke both");
    assert_eq!(search.cli.json("audit").as_array().unwrap().len(), entries + 1);
}

#[test]
fn an_admin_key_exists_only_in_default_and_a_maintainer_has_no_selector() {
    let fleet = Fleet::new(&[]);
    let team = Team::new(&fleet, "payments");
    fleet.cli.fails("key create boss --role admin --namespace payments", 2, "invalid");
    fleet.cli.fails("key create lead --role maintainer --selector env=test", 2, "invalid");
    fleet.cli.fails("key create lead --role viewer --also-namespace nowhere", 2, "invalid").mentions("nowhere");
    team.cli.fails("key create more --role viewer", 4, "forbidden").mentions("admin").never_says("/v1/");
}
