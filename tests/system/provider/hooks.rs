//! A hook runs its runbook before one resource is destroyed, and no state of its run blocks an apply forever.

use lastrites_tests::{Fleet, Program, Step, Workspace, step, text, until};

use super::diagnostics::Diagnostics;
use super::stack::{
    APPLY, DESTROY, PROGRAMS, Stack, changes_in_place, fails, guarded, plans_nothing, set_provider, succeeds,
};

const UNMOUNT: &str = r#"echo "$LASTRITES_VAR_MOUNT is busy"; [ "$LASTRITES_VAR_MOUNT" = /data ]"#;

/// The guarded host with `count` volumes. Destroying a volume is recorded like a step named `detached`. That needs the
/// destroy provisioner, so tests remove a volume with `count = 0` and keep its block.
fn with_volumes(count: u8, mount: &str) -> String {
    let volumes = format!(
        r#"
        resource "terraform_data" "volume" {{
          count = {count}
          input = lastrites_guard.web.node_id
          provisioner "local-exec" {{
            when    = destroy
            command = "echo ${{self.input}} detached >>../began"
          }}
        }}
        resource "lastrites_hook" "volume" {{
          count   = {count}
          node    = terraform_data.web.id
          before  = terraform_data.volume[count.index].id
          runbook = "unmount"
          vars    = {{ mount = "{mount}" }}
        }}
        "#
    );
    guarded("") + &volumes
}

fn with_volume(mount: &str) -> String {
    with_volumes(1, mount)
}

fn without_volume() -> String {
    with_volumes(0, "")
}

fn with_hook(program: Program, steps: &[Step], mount: &str) -> Stack {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("unmount", "", steps);
    let workspace = Workspace::with_provider(&fleet, program);
    workspace.apply(with_volume(mount));
    Stack { host: workspace.host("web"), fleet, workspace }
}

fn plain() -> Stack {
    with_hook(Program::Terraform, &[step("unmount", UNMOUNT)], "/data")
}

fn hook_id(stack: &Stack) -> String {
    text(&stack.workspace.attributes("lastrites_hook.volume")["id"])
}

#[test]
fn a_hook_runs_before_each_of_its_volumes_is_destroyed_and_the_node_stays_in_service() {
    for program in PROGRAMS {
        let stack = with_hook(program, &[step("unmount", UNMOUNT)], "/data");
        plans_nothing(&stack.workspace);
        succeeds(&stack.workspace, "apply -auto-approve -replace=terraform_data.volume[0]")
            .has_warning(&["unmount", &stack.host.id]);
        stack.workspace.apply(without_volume());
        assert_eq!(stack.host.ran(), ["unmount", "detached", "unmount", "detached"]);
        assert_eq!(stack.fleet.cli.node(&stack.host.id)["state"], "in-service");
    }
}

#[test]
fn a_hook_is_not_created_for_a_runbook_that_does_not_exist() {
    let stack = Stack::new();
    stack.workspace.configure(with_volume("/data"));
    fails(&stack.workspace, APPLY).has_error(&["lastrites runbook set unmount"]);
    assert!(!stack.workspace.resources().contains(&"lastrites_hook.volume[0]".to_owned()));
}

#[test]
fn a_hook_whose_vars_are_fixed_after_a_failed_run_runs_with_the_new_vars() {
    let stack = with_hook(Program::Terraform, &[step("unmount", UNMOUNT)], "/first");
    let id = hook_id(&stack);
    changes_in_place(&stack.workspace, with_volume("/dtaa"));
    assert_eq!(hook_id(&stack), id);
    stack.workspace.configure(without_volume());
    fails(&stack.workspace, APPLY).has_error(&["/dtaa is busy"]);

    let failed_run = text(&stack.latest_run()["id"]);
    changes_in_place(&stack.workspace, with_volume("/data")).has_warning(&[&failed_run]);
    assert_ne!(hook_id(&stack), id);
    stack.workspace.apply(without_volume());
    assert_eq!(stack.host.ran(), ["unmount", "unmount", "detached"]);
}

#[test]
fn a_hook_whose_runbook_was_deleted_fails_until_it_is_set_again() {
    let stack = plain();
    stack.fleet.cli.ok("runbook delete unmount");
    stack.workspace.configure(without_volume());
    fails(&stack.workspace, APPLY).has_error(&["lastrites runbook set unmount"]);
    assert!(stack.host.ran().is_empty());

    stack.fleet.set("unmount", "", &[step("again", "true")]);
    succeeds(&stack.workspace, APPLY);
    assert_eq!(stack.host.ran(), ["again", "detached"]);
}

#[test]
fn skipping_a_stuck_hook_does_not_skip_the_teardown() {
    let stack = with_hook(Program::Terraform, &[step("unmount", UNMOUNT)], "/busy");
    let skip = format!("skip_nodes = [\"{}\"]", hook_id(&stack));
    fails(&stack.workspace, DESTROY).says(&skip);
    set_provider(&stack.workspace, &skip);
    succeeds(&stack.workspace, DESTROY).has_warning(&["unmount", "skip_nodes", "lastrites node forget"]);
    assert_eq!(stack.host.ran(), ["unmount", "detached", "stop"]);
}

#[test]
fn a_hook_with_an_unknown_outcome_resumes_with_the_command_that_its_error_suggests() {
    let stack = with_hook(Program::Terraform, &[step("unmount", "gate unmount")], "/data");
    let gate = stack.fleet.site.gate("unmount");
    let resume = format!("run start {} --runbook unmount --key {} --resume", stack.host.id, hook_id(&stack));
    stack.workspace.configure(without_volume());
    let mut apply = stack.workspace.spawn(APPLY);
    gate.kill_step();
    apply.wait().exits(1).unfolded().says(&resume);

    gate.open();
    stack.fleet.cli.ok(&resume);
    let run = text(&stack.latest_run()["id"]);
    succeeds(&stack.workspace, APPLY).has_warning(&[&run, "-replace"]);
    assert_eq!(stack.host.ran(), ["unmount", "unmount", "detached"]);
}

#[test]
fn a_hook_that_has_already_run_can_run_again_after_it_is_replaced() {
    let stack = plain();
    let key = hook_id(&stack);
    stack.fleet.cli.ok(&format!("run start {} --runbook unmount --key {key} --var mount=/data", stack.host.id));
    let run = text(&stack.latest_run()["id"]);
    succeeds(&stack.workspace, "apply -auto-approve -replace=lastrites_hook.volume[0]")
        .has_warning(&[&run, "-replace"]);
    assert_eq!(stack.host.ran(), ["unmount"]);
    stack.workspace.apply(without_volume());
    assert_eq!(stack.host.ran(), ["unmount", "unmount", "detached"]);
}

#[test]
fn a_hook_on_a_torn_down_node_runs_if_the_node_is_connected_and_is_otherwise_skipped() {
    for (offline, ran) in [(false, &["stop", "unmount", "detached"][..]), (true, &["stop", "detached"])] {
        let stack = plain();
        stack.fleet.cli.ok(&format!("teardown {}", stack.host.id));
        if offline {
            stack.host.kill_agent(&stack.fleet.cli);
        }
        succeeds(&stack.workspace, DESTROY);
        assert_eq!(stack.host.ran(), ran);
    }
}

#[test]
fn a_hook_on_an_offline_node_in_service_fails_until_the_node_is_forgotten() {
    let stack = plain();
    stack.host.kill_agent(&stack.fleet.cli);
    set_provider(&stack.workspace, r#"wait = "0s""#);
    fails(&stack.workspace, DESTROY).has_error(&[r#"if_unreachable = "skip""#]);
    stack.assert_run_failed_with("node-unreachable");
    assert!(stack.host.ran().is_empty());

    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));
    succeeds(&stack.workspace, DESTROY);
    assert_eq!(stack.host.ran(), ["detached"]);
}

#[test]
fn a_hook_that_was_queued_behind_the_teardown_is_skipped_if_the_node_is_then_offline() {
    let stack = plain();
    let (cli, gate) = (&stack.fleet.cli, stack.fleet.site.gate("last"));
    stack.fleet.set("web", "", &[step("last", "gate last").on_controller()]);
    cli.ok(&format!("teardown {} --detach", stack.host.id));
    gate.wait();
    stack.host.kill_agent(cli);
    set_provider(&stack.workspace, r#"wait = "0s""#);
    let mut destroy = stack.workspace.spawn(DESTROY);
    until("the hook's run is queued", || cli.list("run").len() == 2);
    gate.open();
    destroy.wait().exits(0);
    assert_eq!(stack.host.ran(), ["last", "detached"]);
}
