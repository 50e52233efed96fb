//! The gate applies the very plan that it has judged, and only while Terraform would.

use std::fs;

use lastrites_tests::{Fleet, Program, Session, Workspace, step, vm};

use super::consent::QUESTION;
use super::scene::{By, PROGRAMS, Scene, assert_no_temporary_file};

const OTHER: &str = "resource \"terraform_data\" \"other\" {}\n";

fn with_saved_destroy(program: Program) -> Scene {
    let scene = Scene::on(program, Fleet::new(&[step("stop", "")]), &vm("web").to_string());
    scene.workspace.ok("plan -destroy -out=saved.plan");
    scene
}

#[test]
fn a_saved_plan_is_applied_after_its_teardowns_and_is_kept() {
    for program in PROGRAMS {
        let scene = with_saved_destroy(program);
        scene.workspace.gate("apply saved.plan --yes").exits(0);
        scene.assert_destroyed_after(&["stop"]);
        assert!(scene.workspace.folder.join("saved.plan").exists());
        assert_no_temporary_file(&scene.fleet.site);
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
        let scene = with_saved_destroy(program);
        scene.workspace.apply(format!("{}{OTHER}", vm("web")));

        scene.workspace.gate("apply saved.plan --yes").exits(2).says("stale");
        scene.assert_no_run();
        assert!(scene.has_host());
    }
}

#[test]
fn a_plan_of_another_workspace_tears_nothing_down() {
    let scene = with_saved_destroy(Program::Terraform);
    let other = Workspace::new(&scene.fleet, Program::Terraform);
    other.apply(vm("web").to_string());
    assert_eq!(other.state()["serial"], scene.workspace.state()["serial"], "only the lineage is to differ");
    fs::copy(scene.workspace.folder.join("saved.plan"), other.folder.join("saved.plan")).unwrap();

    other.gate("apply saved.plan --yes").exits(2);
    scene.assert_untouched();
}

#[test]
fn a_plan_that_goes_stale_while_the_question_waits_tears_nothing_down() {
    let scene = Scene::plain(By::Gate);
    let mut session = Session::start(&scene.workspace.cli, &scene.workspace.gate_line("destroy"));
    session.shows(QUESTION);
    scene.workspace.apply(format!("{}{OTHER}", vm("web")));
    session.types("yes\n");

    session.process.wait().exits(2);
    session.shows("stale");
    scene.assert_no_run();
    assert!(scene.has_host());
}

#[test]
fn a_saved_plan_that_is_overwritten_while_the_question_waits_is_applied_as_it_was_shown() {
    let scene = Scene::new(&[step("stop", "")], By::Gate, &vm("db").to_string());
    let (workspace, db) = (&scene.workspace, scene.workspace.host("db"));
    workspace.ok("plan -destroy -target=terraform_data.web -out=saved.plan");
    let mut session = Session::start(&workspace.cli, &workspace.gate_line("apply saved.plan"));
    session.shows(QUESTION);
    workspace.ok("plan -destroy -target=terraform_data.db -out=saved.plan");
    session.types("yes\n");

    session.process.wait().exits(0);
    scene.assert_destroyed_after(&["stop"]);
    assert_eq!(workspace.resources(), ["terraform_data.db"]);
    assert!(db.ran().is_empty());
}

#[test]
fn chdir_reaches_each_of_terraforms_commands() {
    for by in [By::Gate, By::Guard] {
        let scene = Scene::plain(by);
        let name = scene.workspace.folder.file_name().unwrap().display();
        let above = scene.workspace.under(&["env", "--chdir=.."]);
        above.gate(&format!("destroy --yes -- -chdir={name}")).exits(0);
        scene.assert_destroyed_after(&["stop"]);
    }
}
