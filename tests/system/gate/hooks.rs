//! A hook runs when what it stands before goes, whether or not it is in the plan itself.

use lastrites_tests::{Fleet, Program, step, vm};

use super::report::row;
use super::scene::{Scene, guard};

const VOLUME: &str = r#"
resource "terraform_data" "volume" {
  triggers_replace = terraform_data.web.id
  provisioner "local-exec" {
    when    = destroy
    command = "test -e ../unmounted"
  }
}
resource "lastrites_hook" "volume" {
  node    = terraform_data.web.id
  before  = terraform_data.volume.id
  runbook = "unmount"
}
"#;

/// Destroying its volume fails unless the hook's runbook has run.
fn with_volume(beside: &str) -> Scene {
    let fleet = Fleet::new(&[step("stop", "")]);
    fleet.set("unmount", "", &[step("unmount", r#"touch "$SITE/unmounted""#)]);
    Scene::on(Program::Terraform, fleet, &format!("{}{VOLUME}{beside}", vm("web")))
}

#[test]
fn a_hook_that_goes_with_its_resource_runs_and_the_node_stays_in_service() {
    let scene = with_volume("");
    let hook = scene.workspace.attributes("lastrites_hook.volume");
    let replaced = scene.workspace.gate("apply --yes --json -- -replace=terraform_data.volume").exits(0);
    assert_eq!(row(&replaced, "hook")["hook_id"], hook["id"]);
    assert_eq!(scene.web.ran(), ["unmount"]);
    assert_eq!(scene.fleet.cli.node(&scene.web.id)["state"], "in-service");
}

#[test]
fn a_hook_that_goes_alone_is_spared() {
    let scene = with_volume("");
    let replaced = scene.workspace.gate("apply --yes --json -- -replace=lastrites_hook.volume").exits(0);
    assert_eq!(row(&replaced, "spared")["runbook"], "unmount");
    scene.assert_no_run();
}

#[test]
fn a_hook_whose_resource_goes_without_it_is_run_by_the_gate_and_not_again_when_it_follows() {
    let scene = with_volume("");
    let targeted = "-target=terraform_data.volume -replace=terraform_data.volume";
    scene.workspace.ok(&format!("plan {targeted} -out=saved.plan"));
    scene.workspace.gate("check saved.plan").exits(1);

    let replaced = scene.workspace.gate("apply saved.plan --yes --json").exits(0);
    assert_eq!(row(&replaced, "gate")["runbook"], "unmount");
    assert_eq!(scene.web.ran(), ["unmount"]);

    // The new volume is in use by now.
    scene.workspace.gate("apply --yes").exits(0);
    assert_eq!(scene.web.ran(), ["unmount"]);
    assert_eq!(
        scene.workspace.attributes("lastrites_hook.volume")["before"],
        scene.workspace.attributes("terraform_data.volume")["id"]
    );
}

#[test]
fn a_destroy_runs_the_teardown_and_then_the_hook_that_the_guard_depends_on() {
    let scene = with_volume(&guard("depends_on = [lastrites_hook.volume]"));
    scene.workspace.gate("destroy --yes").exits(0);
    scene.assert_destroyed_after(&["stop", "unmount"]);
}
