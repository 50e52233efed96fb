//! A teardown that fails, a node that is away, and an apply that fails after a teardown.

use lastrites_tests::{Fleet, Program, step, vm};
use serde_json::json;

use super::scene::{By, Scene, assert_no_temporary_file, guard};

#[test]
fn after_a_failing_teardown_nothing_is_applied_and_a_mended_runbook_leads_on() {
    let scene = Scene::new(&[step("drain", ""), step("stop", "echo 'the app is busy'; exit 9")], By::Gate, "");
    let before = scene.workspace.state();
    scene.workspace.configure("resource \"terraform_data\" \"unrelated\" {}\n");

    scene.workspace.gate("apply --yes").exits(1).says("the app is busy");
    assert_eq!(scene.workspace.state(), before);
    assert_no_temporary_file(&scene.fleet.site);

    scene.fleet.set("web", "", &[step("drain", ""), step("stop", "")]);
    scene.workspace.gate("apply --yes").exits(0);
    scene.assert_destroyed_after(&["drain", "stop", "stop"]);
}

#[test]
fn a_teardown_that_fails_in_a_guard_is_a_failure_of_terraform_and_leaves_a_survivor() {
    let scene = Scene::new(&[step("stop", "echo 'the app is busy'; exit 9")], By::Guard, "");
    let failed = scene.workspace.gate("destroy --yes --json").exits(6).says("the app is busy").json();
    assert_eq!(json!([failed["applied"], failed["survivors"]]), json!([false, [scene.web.id]]));
    assert!(scene.has_host());
}

#[test]
fn a_failed_apply_lists_the_torn_down_hosts_that_it_left_and_no_others() {
    let stuck = vm("web").with("provisioner \"local-exec\" {\n when = destroy\n command = \"test -e loose\"\n}");
    for guard in [String::new(), guard("")] {
        let configuration = format!("{stuck}{guard}{}", vm("db"));
        let scene = Scene::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &configuration);
        let (workspace, db) = (&scene.workspace, scene.workspace.host("db"));

        let revive = format!("lastrites node revive {}", scene.web.id);
        workspace.gate("destroy --yes").exits(6).says(&revive).never_says(&format!("revive {}", db.id));
        assert_eq!(workspace.resources(), ["terraform_data.web"]);
        assert_eq!(workspace.gate("destroy --yes --json").exits(6).json()["survivors"], json!([scene.web.id]));

        workspace.write("loose", "");
        workspace.gate("destroy --yes").exits(0);
        scene.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn wait_and_if_unreachable_lead_past_a_dead_host_and_win_over_a_guards_settings() {
    let patient = "provider \"lastrites\" {\n  if_unreachable = \"fail\"\n  wait = \"1h\"\n}\n".to_owned();
    for (beside, failure) in [(String::new(), 3), (patient + &guard("wait = \"1h\""), 6)] {
        let scene = Scene::new(&[step("stop", ""), step("forget", "").on_controller()], By::Gate, &beside);
        scene.web.lose(&scene.fleet.cli);

        scene.workspace.gate("destroy --yes --wait 0").exits(failure).says("unreachable");
        assert!(scene.has_host() && scene.web.ran().is_empty());

        scene.workspace.gate("destroy --yes --wait 0 --if-unreachable skip").exits(0);
        scene.assert_destroyed_after(&["forget"]);
    }
}

#[test]
fn with_no_controller_nothing_is_applied() {
    let mut scene = Scene::plain(By::Gate);
    scene.fleet.controller.stop();
    scene.workspace.gate("destroy --yes").exits(4);
    scene.fleet.controller.start();
    scene.assert_untouched();
}
