//! The gate changes nothing until the user confirms the plan.

use lastrites_tests::{Fleet, Program, Session, step, text, vm};

use super::stack::{By, Stack, assert_no_temporary_file};

pub(super) const PROMPT: &str = "[y/N]";

#[test]
fn a_prompt_that_is_not_answered_with_yes_changes_nothing() {
    let stack = Stack::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    stack.workspace.host("db");
    let end_of_input = "\x04";
    for answer in ["no\n", "\n", end_of_input] {
        let mut session = Session::start(&stack.workspace.cli, &stack.workspace.gate_line("destroy"));
        session.shows(PROMPT);
        session.types(answer);
        session.process.wait().exits(2);
        stack.assert_untouched();
        assert_no_temporary_file(&stack.fleet.site);
    }
}

#[test]
fn a_yes_at_the_terminal_tears_down_and_applies() {
    let stack = Stack::plain(By::Gate);
    // Enable Terraform's colours, as in a real terminal.
    let cli = stack.workspace.cli.env("TF_CLI_ARGS", "");
    let mut session = Session::start(&cli, &stack.workspace.gate_line("destroy"));
    session.shows(PROMPT);
    stack.assert_untouched();
    session.types("yes\n");
    session.process.wait().exits(0);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn a_yes_does_not_cover_a_node_that_joined_after_the_table_was_shown() {
    let stack = Stack::new(&[step("stop", "")], By::Gate, "resource \"terraform_data\" \"slow\" {}\n");
    let mut session = Session::start(&stack.workspace.cli, &stack.workspace.gate_line("destroy"));
    session.shows(PROMPT);
    let mut late = stack.fleet.agent("slow");
    late.instance_id = Some(text(&stack.workspace.attributes("terraform_data.slow")["id"]));
    stack.fleet.connect(&mut late);
    session.types("yes\n");

    session.process.wait().exits(2);
    stack.assert_untouched();
}

#[test]
fn a_dry_run_changes_nothing_even_with_yes() {
    let stack = Stack::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    stack.workspace.host("db");
    let shown = stack.workspace.gate("destroy --dry-run --yes --json").exits(0).json();
    assert_eq!((shown["rows"].as_array().unwrap().len(), &shown["applied"]), (2, &false.into()));
    stack.assert_untouched();
    assert_no_temporary_file(&stack.fleet.site);
}

#[test]
fn with_no_terminal_the_gate_requires_yes_or_auto_approve() {
    let stack = Stack::plain(By::Gate);
    stack.workspace.gate("destroy").exits(2).says("--yes");
    stack.assert_untouched();

    stack.workspace.gate("destroy -- -auto-approve").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}

#[test]
fn an_unguarded_host_with_create_before_destroy_requires_before_replacement() {
    let host = vm("web").with("lifecycle { create_before_destroy = true }");
    let stack = Stack::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &host.to_string());

    stack.workspace.gate("apply --yes -- -replace=terraform_data.web").exits(2).says("--before-replacement");
    stack.assert_untouched();

    stack.workspace.gate("apply --yes --before-replacement -- -replace=terraform_data.web").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}
