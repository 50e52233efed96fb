//! `lastrites_runbook`: invalid text, drift, imports, and fixing a failed teardown outside Terraform.

use lastrites_tests::{Fleet, Program, Workspace, runbook, step, vm};

use super::diagnostics::Diagnostics;
use super::stack::{
    APPLY, DESTROY, PROGRAMS, changes_in_place, destroy_with_tear_down_nodes, fails, guard, plans_nothing, succeeds,
};

const FROM_FILE: &str = "resource \"lastrites_runbook\" \"web\" {\nname = \"web\"\ntoml = file(\"web.toml\")\n}\n";
const ONE_STEP: &str = "[[step]]\nname = 'stop'\nrun = 'true'\n";

fn with_text(program: Program, text: &str) -> (Fleet, Workspace) {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, program);
    workspace.configure(FROM_FILE);
    workspace.write("web.toml", text);
    (fleet, workspace)
}

#[test]
fn validate_reports_an_error_in_a_runbook_with_its_line() {
    let (_fleet, workspace) = with_text(Program::Terraform, &format!("{ONE_STEP}retrys = 2\n"));
    fails(&workspace, "validate").has_error(&["line 4, column", "retries"]);
}

#[test]
fn a_file_saved_on_windows_causes_no_permanent_diff() {
    let (_fleet, workspace) = with_text(Program::Terraform, &format!("\u{feff}{}", ONE_STEP.replace('\n', "\r\n")));
    succeeds(&workspace, APPLY);
    plans_nothing(&workspace);
}

#[test]
fn a_runbook_that_is_changed_or_deleted_elsewhere_is_restored() {
    let (fleet, workspace) = with_text(Program::Terraform, ONE_STEP);
    succeeds(&workspace, APPLY);
    fleet.set_file("web", "other.sh", "echo other\n");
    changes_in_place(&workspace, FROM_FILE).says("echo other");
    assert_eq!(fleet.cli.json("runbook show web")["source"]["text"], ONE_STEP);

    fleet.cli.ok("runbook delete web");
    succeeds(&workspace, APPLY).says("1 added");
    assert_eq!(fleet.cli.json("runbook show web")["source"]["text"], ONE_STEP);
}

#[test]
fn a_runbook_that_exists_is_not_overwritten_and_plans_nothing_once_imported() {
    for program in PROGRAMS {
        let (fleet, workspace) = with_text(program, &ONE_STEP.replace("stop", "mine"));
        fleet.set_file("web", "theirs.toml", ONE_STEP);
        fails(&workspace, APPLY).has_error(&[r#"name = "web""#, "import"]);

        workspace.write("web.toml", ONE_STEP);
        succeeds(&workspace, "import lastrites_runbook.web web");
        plans_nothing(&workspace);
        assert_eq!(fleet.cli.json("runbook show web")["version"], 1);
    }
}

#[test]
fn an_apply_does_not_undo_the_fix_for_a_failing_teardown() {
    let (fleet, workspace) = with_text(Program::Terraform, "");
    workspace.write("web.toml", runbook(&fleet.site, "", &[step("stop", "false")]));
    let host = vm("web").with("depends_on = [lastrites_runbook.web]");
    workspace.apply(format!("{FROM_FILE}{host}{}", guard("node = terraform_data.web.id")));
    workspace.configure(FROM_FILE);
    fails(&workspace, APPLY).has_error(&["--skip stop"]);

    fleet.set("web", "", &[step("stop", "true")]);
    let node = workspace.host("web").id;
    succeeds(&workspace, APPLY).has_warning(&["with lastrites_runbook.web", &node]).says("0 changed, 2 destroyed");
    assert_eq!(workspace.host("web").ran(), ["stop", "stop"]);
    workspace.run("plan -detailed-exitcode").exits(2);
}

#[test]
fn a_node_is_still_torn_down_after_its_runbook_resource_is_destroyed() {
    let (fleet, workspace) = with_text(Program::Terraform, "");
    workspace.write("web.toml", runbook(&fleet.site, "", &[step("stop", "true")]));
    succeeds(&workspace, APPLY);
    let node = fleet.join("web");
    workspace.apply(guard(&format!("node = \"{}\"", node.id))).says("1 destroyed").has_warning(&[&node.id]);
    assert!(fleet.cli.list("runbook").is_empty());
    destroy_with_tear_down_nodes(&workspace, &node);
}

#[test]
fn the_plan_refuses_an_empty_script_a_lookalike_character_and_toml_given_as_a_script() {
    let (fleet, workspace) = with_text(Program::Terraform, &ONE_STEP.replace("true", ""));
    fails(&workspace, "plan").has_error(&["line 3, column", "empty"]);
    workspace.write("web.toml", ONE_STEP);
    succeeds(&workspace, APPLY);

    workspace.write("web.toml", ONE_STEP.replace("true", "rm\u{a0}-f x"));
    fails(&workspace, "plan").says("U+00A0");
    workspace.write("web.toml", ONE_STEP);
    workspace.configure(FROM_FILE.replace("toml =", "script ="));
    fails(&workspace, "plan").has_error(&["script = file", "`toml`"]);
    assert_eq!(fleet.cli.json("runbook show web")["version"], 1);
}

#[test]
fn an_unchanged_runbook_that_would_be_refused_as_new_does_not_fail_a_plan() {
    let (_fleet, workspace) = with_text(Program::Terraform, ONE_STEP);
    succeeds(&workspace, APPLY);
    // An earlier release accepted an empty script, so both the state and the file may contain one.
    let emptied = |text: &str| text.replace("run = 'true'", "run = ''");
    workspace.write("terraform.tfstate", emptied(&workspace.run("state pull").exits(0).stdout));
    workspace.write("web.toml", emptied(ONE_STEP));
    succeeds(&workspace, "plan -refresh=false -detailed-exitcode");
    succeeds(&workspace, &format!("{DESTROY} -refresh=false")).says("1 destroyed");
}
