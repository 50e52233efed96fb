//! Nothing happens until somebody has said yes.

use lastrites_tests::{Fleet, Program, Session, step, text, vm};

use super::scene::{By, Scene, assert_no_temporary_file};

pub(super) const QUESTION: &str = "[y/N]";

#[test]
fn a_question_that_is_not_answered_with_yes_changes_nothing() {
    let scene = Scene::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    scene.workspace.host("db");
    let end_of_input = "\x04";
    for answer in ["no\n", "\n", end_of_input] {
        let mut session = Session::start(&scene.workspace.cli, &scene.workspace.gate_line("destroy"));
        session.shows(QUESTION);
        session.types(answer);
        session.process.wait().exits(2);
        scene.assert_untouched();
        assert_no_temporary_file(&scene.fleet.site);
    }
}

#[test]
fn a_yes_at_the_terminal_tears_down_and_applies() {
    let scene = Scene::plain(By::Gate);
    // With Terraform's colours, as a person has them.
    let cli = scene.workspace.cli.env("TF_CLI_ARGS", "");
    let mut session = Session::start(&cli, &scene.workspace.gate_line("destroy"));
    session.shows(QUESTION);
    scene.assert_untouched();
    session.types("yes\n");
    session.process.wait().exits(0);
    scene.assert_destroyed_after(&["stop"]);
}

#[test]
fn a_yes_does_not_cover_a_node_that_joined_after_the_table_was_shown() {
    let scene = Scene::new(&[step("stop", "")], By::Gate, "resource \"terraform_data\" \"slow\" {}\n");
    let mut session = Session::start(&scene.workspace.cli, &scene.workspace.gate_line("destroy"));
    session.shows(QUESTION);
    let mut late = scene.fleet.agent("slow");
    late.instance_id = Some(text(&scene.workspace.attributes("terraform_data.slow")["id"]));
    scene.fleet.connect(&mut late);
    session.types("yes\n");

    session.process.wait().exits(2);
    scene.assert_untouched();
}

#[test]
fn a_dry_run_changes_nothing_even_with_yes() {
    let scene = Scene::new(&[step("stop", "")], By::Guard, &vm("db").to_string());
    scene.workspace.host("db");
    let shown = scene.workspace.gate("destroy --dry-run --yes --json").exits(0).json();
    assert_eq!((shown["rows"].as_array().unwrap().len(), &shown["applied"]), (2, &false.into()));
    scene.assert_untouched();
    assert_no_temporary_file(&scene.fleet.site);
}

#[test]
fn with_no_terminal_it_takes_yes_or_auto_approve() {
    let scene = Scene::plain(By::Gate);
    scene.workspace.gate("destroy").exits(2).says("--yes");
    scene.assert_untouched();

    scene.workspace.gate("destroy -- -auto-approve").exits(0);
    scene.assert_destroyed_after(&["stop"]);
}

#[test]
fn a_teardown_before_a_replacement_that_was_to_come_first_takes_a_flag() {
    let host = vm("web").with("lifecycle { create_before_destroy = true }");
    let scene = Scene::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &host.to_string());

    scene.workspace.gate("apply --yes -- -replace=terraform_data.web").exits(2).says("--before-replacement");
    scene.assert_untouched();

    scene.workspace.gate("apply --yes --before-replacement -- -replace=terraform_data.web").exits(0);
    scene.assert_destroyed_after(&["stop"]);
}
