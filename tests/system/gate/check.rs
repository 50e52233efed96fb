//! `check` reports whether a plain apply of a plan would run the right teardowns. It changes nothing.

use lastrites_tests::{Fleet, step, vm};

use super::report::row;
use super::stack::{By, PROGRAMS, Stack, WEB, guard};

/// Checks the plan that `flags` produce, both as a saved plan and as JSON. The report must have exactly one row with
/// this `by`, and that row must be for `address`.
#[track_caller]
fn assert_check(flags: &str, code: i32, by: &str, address: &str) {
    for program in PROGRAMS {
        let configuration = format!("{}{}{}", vm("web"), guard(""), vm("db"));
        let stack = Stack::on(program, Fleet::new(&[step("stop", "")]), &configuration);
        let workspace = &stack.workspace;
        workspace.host("db");
        workspace.ok(&format!("plan {flags} -out=saved.plan"));
        workspace.write("saved.json", workspace.ok("show -json saved.plan").stdout);

        for file in ["saved.plan", "saved.json"] {
            let checked = workspace.gate(&format!("check {file} --json")).exits(code);
            assert_eq!(row(&checked, by)["address"], address);
        }
        stack.assert_untouched();
    }
}

#[test]
fn a_plan_that_destroys_a_host_with_its_guard_passes() {
    assert_check("-replace=terraform_data.web", 0, "guard", WEB);
}

#[test]
fn a_plan_that_would_miss_a_teardown_fails() {
    assert_check("-replace=terraform_data.db", 1, "gate", "terraform_data.db");
}

#[test]
fn a_plan_that_destroys_only_a_guard_passes() {
    assert_check("-replace=lastrites_guard.web", 0, "spared", "lastrites_guard.web");
}

#[test]
fn a_plan_that_destroys_only_a_guard_fails_if_the_provider_does_not_read_plans() {
    let Stack { workspace, .. } = &Stack::plain(By::Guard);
    workspace.ok("plan -replace=lastrites_guard.web -out=saved.plan");
    workspace.env("LASTRITES_READ_PLAN", "false").gate("check saved.plan").exits(1);
    workspace.write("provider.tf", r#"provider "lastrites" { read_plan = false }"#);
    workspace.ok("plan -replace=lastrites_guard.web -out=saved.plan");
    workspace.gate("check saved.plan").exits(1);
}
