//! The gate in place of Terraform's binary, under real Terragrunt.

use lastrites_tests::{Fleet, Program, Workspace, example, step, vm};

use super::stack::{By, Stack};

/// The manual's script, with the stand-ins named as hosts.
fn manual() -> String {
    example("terragrunt", "terraform wrap")
        .replace("--binary terraform", "--binary terraform --host-type terraform_data=id")
}

/// The units `db` and `app`, which depends on `db`. Each has one host with no guard, whose teardown and destruction
/// are appended to the file `timeline`.
fn units(fleet: &Fleet) -> Workspace {
    let workspace = (Workspace::new(fleet, Program::Terraform).env("TG_NON_INTERACTIVE", "true"))
        .env("TG_NO_COLOR", "true")
        .env("TG_TELEMETRY_TRACE_EXPORTER", "none")
        .env("TG_TELEMETRY_METRIC_EXPORTER", "none");
    let timeline = fleet.site.path("timeline");
    for (unit, settings) in [("db", ""), ("app", r#"dependencies { paths = ["../db"] }"#)] {
        let record = format!("echo destroyed {unit} >>{}", timeline.display());
        let host = vm(unit).with(&format!("provisioner \"local-exec\" {{\nwhen = destroy\ncommand = {record:?}\n}}"));
        // Terragrunt runs each unit in a copy, so the script and the state need fixed places.
        let boot = format!("cd {} && sh -e boot.sh", workspace.dir.display());
        let state = workspace.dir.join(format!("{unit}.tfstate"));
        let backend = format!("terraform {{\nbackend \"local\" {{ path = {state:?} }}\n}}\n");
        workspace.write(&format!("{unit}/main.tf"), backend + &host.to_string().replace("sh -e boot.sh", &boot));
        workspace.write(&format!("{unit}/terragrunt.hcl"), settings);
    }
    workspace
}

#[test]
fn run_all_tears_down_the_hosts_of_each_unit_in_order_and_stops_at_a_failure() {
    let script = r#"sleep 1; test -e "$SITE/works"; echo "torn down $LASTRITES_NODE_NAME" >>"$SITE/timeline""#;
    let fleet = Fleet::new(&[step("stop", script)]);
    let workspace = units(&fleet);
    workspace.cli.sh(&manual()).exits(0);
    assert_eq!(workspace.hosts().len(), 2);
    let terragrunt =
        |line: &str| workspace.cli.sh(&format!("terragrunt run --all --tf-path $PWD/gated-terraform {line}"));

    terragrunt("-- plan -destroy").exits(0);
    terragrunt("destroy").exits(1);
    assert_eq!((fleet.site.read("timeline"), workspace.host("db").ran()), (String::new(), vec![]));

    fleet.site.write("works", "");
    terragrunt("-- apply -replace=terraform_data.db").exits(0);
    assert_eq!(fleet.site.read("timeline"), "torn down db\ndestroyed db\n");
    assert_eq!(workspace.hosts().len(), 3);
    fleet.site.write("timeline", "");
    terragrunt("destroy").exits(0);
    assert_eq!(fleet.site.read("timeline"), "torn down app\ndestroyed app\ntorn down db\ndestroyed db\n");
}

#[test]
fn other_commands_keep_their_output_and_exit_code_and_a_destroy_still_needs_approval() {
    let stack = Stack::plain(By::Gate);
    let wrapped = |line: &str| stack.workspace.gate(&format!("wrap -- {line}"));
    assert_eq!(wrapped("show -json").exits(0).stdout, stack.workspace.ok("show -json").stdout);
    wrapped("plan -destroy -detailed-exitcode -out=plan").exits(2);
    wrapped("destroy").exits(2);
    stack.assert_untouched();
    wrapped("apply plan").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn a_wrapper_that_is_its_own_terraform_fails_instead_of_looping() {
    let stack = Stack::plain(By::Gate);
    let script =
        "mkdir bin; printf '#!/bin/sh\\nexec lastrites terraform wrap -- \"$@\"' >bin/terraform; chmod +x bin/*";
    stack.workspace.cli.sh(&format!("{script}; PATH=$PWD/bin:$PATH terraform version")).exits(2).mentions("--binary");
}

#[test]
fn arguments_in_the_environment_count_only_where_they_do_for_terraform() {
    let stack = Stack::plain(By::Gate);
    let wrapped = |name, value, line: &str| stack.workspace.env(name, value).gate(&format!("wrap -- {line}"));
    wrapped("TF_CLI_ARGS_destroy", "-auto-approve", "destroy -auto-approve=false").exits(2).mentions("-auto-approve");
    wrapped("TF_CLI_ARGS_plan", "-destroy", "apply -auto-approve").exits(0);
    wrapped("TF_CLI_ARGS", "destroy -auto-approve", "").exits(127);
    stack.assert_no_run();
    assert!(stack.has_host());
    wrapped("TF_CLI_ARGS", "-input=false -lock-timeout=5s -parallelism=2 -auto-approve=1", "destroy").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}
