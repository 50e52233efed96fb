//! A hook runs when its `before` resource is destroyed, even if the hook itself is not in the plan.

use lastrites_tests::{Fleet, Program, step, vm};

use super::report::row;
use super::stack::{Stack, guard};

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

/// A host with a volume. Destroying the volume fails unless the hook's runbook has run.
fn with_volume(extra: &str) -> Stack {
    let fleet = Fleet::new(&[step("stop", "")]);
    fleet.set("unmount", "", &[step("unmount", r#"touch "$SITE/unmounted""#)]);
    Stack::on(Program::Terraform, fleet, &format!("{}{VOLUME}{extra}", vm("web")))
}

#[test]
fn a_hook_that_is_destroyed_with_its_resource_runs_and_the_node_stays_in_service() {
    let stack = with_volume("");
    let hook = stack.workspace.attributes("lastrites_hook.volume");
    let replaced = stack.workspace.gate("apply --yes --json -- -replace=terraform_data.volume").exits(0);
    assert_eq!(row(&replaced, "hook")["hook_id"], hook["id"]);
    assert_eq!(stack.web.ran(), ["unmount"]);
    assert_eq!(stack.fleet.cli.node(&stack.web.id)["state"], "in-service");
}

#[test]
fn a_hook_that_is_destroyed_without_its_resource_does_not_run() {
    let stack = with_volume("");
    let replaced = stack.workspace.gate("apply --yes --json -- -replace=lastrites_hook.volume").exits(0);
    assert_eq!(row(&replaced, "spared")["runbook"], "unmount");
    stack.assert_no_run();
}

#[test]
fn the_gate_runs_a_hook_that_a_targeted_plan_leaves_out_and_the_next_apply_does_not_repeat_it() {
    let stack = with_volume("");
    let targeted = "-target=terraform_data.volume -replace=terraform_data.volume";
    stack.workspace.ok(&format!("plan {targeted} -out=saved.plan"));
    stack.workspace.gate("check saved.plan").exits(1);

    let replaced = stack.workspace.gate("apply saved.plan --yes --json").exits(0);
    assert_eq!(row(&replaced, "gate")["runbook"], "unmount");
    assert_eq!(stack.web.ran(), ["unmount"]);

    // The new volume may be in use by now, so replacing the hook must not unmount it.
    stack.workspace.gate("apply --yes").exits(0);
    assert_eq!(stack.web.ran(), ["unmount"]);
    assert_eq!(
        stack.workspace.attributes("lastrites_hook.volume")["before"],
        stack.workspace.attributes("terraform_data.volume")["id"]
    );
}

#[test]
fn a_destroy_runs_the_teardown_and_then_the_hook_that_the_guard_depends_on() {
    let stack = with_volume(&guard("depends_on = [lastrites_hook.volume]"));
    stack.workspace.gate("destroy --yes").exits(0);
    stack.assert_destroyed_after(&["stop", "unmount"]);
}
