//! The gate applies exactly the plan that it evaluated, and tears nothing down if Terraform would reject that plan.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Fleet, Program, Session, Workspace, step, vm};
use serde_json::json;

use super::confirmation::PROMPT;
use super::report::row;
use super::stack::{By, PROGRAMS, Stack, assert_no_temporary_file};

const OTHER: &str = "resource \"terraform_data\" \"other\" {}\n";

fn with_saved_destroy(program: Program) -> Stack {
    let stack = Stack::on(program, Fleet::new(&[step("stop", "")]), &vm("web").to_string());
    stack.workspace.ok("plan -destroy -out=saved.plan");
    stack
}

#[test]
fn a_saved_plan_is_applied_after_its_teardowns_and_is_kept() {
    for program in PROGRAMS {
        let stack = with_saved_destroy(program);
        stack.workspace.gate("apply saved.plan --yes").exits(0);
        stack.assert_destroyed_after(&["stop"]);
        assert!(stack.workspace.dir.join("saved.plan").exists());
        assert_no_temporary_file(&stack.fleet.site);
    }
}

#[test]
fn the_first_plan_of_a_workspace_is_applied_although_there_is_no_state() {
    for program in PROGRAMS {
        let fleet = Fleet::new(&[step("stop", "")]);
        let workspace = Workspace::new(&fleet, program);
        workspace.configure(vm("web").to_string());
        workspace.gate("apply --yes").exits(0);
        assert_eq!(workspace.resources(), ["terraform_data.web"]);

        workspace.gate("apply --yes").exits(0);
        assert!(workspace.host("web").ran().is_empty());
    }
}

#[test]
fn a_stale_plan_tears_nothing_down() {
    for program in PROGRAMS {
        let stack = with_saved_destroy(program);
        stack.workspace.apply(format!("{}{OTHER}", vm("web")));

        stack.workspace.gate("apply saved.plan --yes --json").exits(2).fails_with("invalid").says("stale");
        stack.assert_no_run();
        assert!(stack.has_host());
    }
}

#[test]
fn a_plan_of_another_workspace_tears_nothing_down() {
    let stack = with_saved_destroy(Program::Terraform);
    let other = Workspace::new(&stack.fleet, Program::Terraform);
    other.apply(vm("web").to_string());
    assert_eq!(other.state()["serial"], stack.workspace.state()["serial"], "only the lineage may differ");
    fs::copy(stack.workspace.dir.join("saved.plan"), other.dir.join("saved.plan")).unwrap();

    other.gate("apply saved.plan --yes").exits(2);
    stack.assert_untouched();
}

#[test]
fn a_plan_that_becomes_stale_during_the_prompt_tears_nothing_down() {
    let stack = Stack::plain(By::Gate);
    let mut session = Session::start(&stack.workspace.cli, &stack.workspace.gate_line("destroy"));
    session.shows(PROMPT);
    stack.workspace.apply(format!("{}{OTHER}", vm("web")));
    session.types("yes\n");

    session.process.wait().exits(2);
    session.shows("stale");
    stack.assert_no_run();
    assert!(stack.has_host());
}

#[test]
fn a_saved_plan_that_is_overwritten_during_the_prompt_is_applied_as_it_was_shown() {
    let stack = Stack::new(&[step("stop", "")], By::Gate, &vm("db").to_string());
    let (workspace, db) = (&stack.workspace, stack.workspace.host("db"));
    workspace.ok("plan -destroy -target=terraform_data.web -out=saved.plan");
    let mut session = Session::start(&workspace.cli, &workspace.gate_line("apply saved.plan"));
    session.shows(PROMPT);
    workspace.ok("plan -destroy -target=terraform_data.db -out=saved.plan");
    session.types("yes\n");

    session.process.wait().exits(0);
    stack.assert_destroyed_after(&["stop"]);
    assert_eq!(workspace.resources(), ["terraform_data.db"]);
    assert!(db.ran().is_empty());
}

#[test]
fn chdir_reaches_each_of_terraforms_commands() {
    for by in [By::Gate, By::Guard] {
        let stack = Stack::plain(by);
        let name = stack.workspace.dir.file_name().unwrap().display();
        let above = stack.workspace.under(&["env", "--chdir=.."]);
        above.gate(&format!("destroy --yes -- -chdir={name}")).exits(0);
        stack.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn a_state_that_another_apply_has_locked_tears_nothing_down() {
    for program in PROGRAMS {
        let stack = with_saved_destroy(program);
        stack.workspace.configure(format!(
            "{}resource \"terraform_data\" \"slow\" {{\nprovisioner \"local-exec\" {{ command = \"sh slow.sh\" }}\n}}\n",
            vm("web")
        ));
        stack.workspace.write("slow.sh", stack.fleet.site.script("gate slow"));
        let mut other = stack.workspace.spawn("apply -auto-approve");
        let slow = stack.fleet.site.gate("slow");
        slow.wait();

        let refused = stack.workspace.gate("apply saved.plan --yes --json").exits(6);
        refused.fails_with("terraform-failed").says("Error acquiring the state lock");
        stack.assert_no_run();
        slow.open();
        other.wait().exits(0);
    }
}

#[test]
fn an_ephemeral_variable_reaches_the_apply_too() {
    for program in PROGRAMS {
        let stack = Stack::on(program, Fleet::new(&[step("stop", "")]), &vm("web").to_string());
        stack.workspace.write("variables.tf", "variable \"password\" { ephemeral = true }\n");
        stack.workspace.gate("destroy --yes -- -var password=x").exits(0);
        stack.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn an_encrypted_state_is_read_with_a_key_from_the_arguments_but_its_saved_plan_is_refused() {
    let encryption = r#"
        variable "passphrase" {}
        terraform {
          encryption {
            key_provider "pbkdf2" "key" {
              passphrase = var.passphrase
              iterations = 200000
            }
            method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
            state { method = method.aes_gcm.method }
            plan { method = method.aes_gcm.method }
          }
        }
    "#;
    let key = "-var passphrase=only-for-this-test";
    let fleet = Fleet::new(&[step("stop", "")]);
    let workspace = Workspace::new(&fleet, Program::OpenTofu);
    workspace.configure(format!("{}{encryption}", vm("web")));
    workspace.gate(&format!("apply --yes -- {key}")).exits(0);
    let web = fleet.cli.json("node wait web --timeout 1m");

    workspace.ok(&format!("plan -destroy -out=saved.plan {key}"));
    for flag in ["--yes", "--dry-run"] {
        let refused = workspace.gate(&format!("apply saved.plan {flag} --json -- {key}")).exits(2);
        refused.fails_with("invalid").says("encrypted");
    }
    assert!(fleet.cli.list("run").is_empty());
    workspace.gate(&format!("destroy --yes -- {key}")).exits(0);
    assert_eq!(fleet.site.ran(web["id"].as_str().unwrap()), ["stop"]);
}

#[test]
fn a_spared_node_whose_verdict_never_reached_its_guard_is_reported() {
    let stack = Stack::plain(By::Guard);
    stack.workspace.configure(vm("web").to_string());
    let terraform = Program::Terraform.path();
    let wrapper =
        format!("#!/bin/sh\nunset LASTRITES_VERDICTS\nLASTRITES_READ_PLAN=false exec {} \"$@\"\n", terraform.display());
    fs::set_permissions(stack.workspace.write("wrapper", wrapper), fs::Permissions::from_mode(0o700)).unwrap();

    let line = "terraform apply --yes --json --binary ./wrapper --host-type terraform_data=id";
    let applied = stack.workspace.cli.run(line).exits(5).fails_with("outcome-unknown").says("require_gate");
    assert_eq!(row(&applied, "spared")["node_id"], stack.web.id);
    let report = applied.json();
    assert_eq!(json!([report["applied"], report["survivors"]]), json!([true, [stack.web.id]]));
}
