//! When the image changes, the old node is torn down before the API call that rebuilds its disk, or the apply fails.

use lastrites_tests::Program;

use super::stack::Stack;

const APPLY: &str = "apply -auto-approve";
/// The OCI provider sends the image in one call, and the other attributes in a second call.
const REBUILD: &str = "rebuild\nupdate\n";
const GUARD: &str = r#"
resource "lastrites_guard" "web" {
  node           = oci_core_instance.web.id
  wait_for_agent = "1m"
}
"#;
const HOOK: &str = r#"
resource "lastrites_hook" "web" {
  node           = oci_core_instance.web.id
  before         = oci_core_instance.web.id
  runbook        = "flush"
  wait_for_agent = "1m"
  depends_on     = [lastrites_guard.web]
}
"#;
const GUARD_AND_HOOK: [&str; 2] = ["lastrites_guard.web", "lastrites_hook.web"];

fn with_new_image(program: Program, resources: &str) -> Stack {
    let stack = Stack::new(program, resources);
    stack.set(r#""second""#, "blue");
    stack
}

#[track_caller]
fn assert_torn_down_and_then_rebuilt(stack: &mut Stack) {
    assert_eq!(stack.events(), format!("stop {} replace\n{REBUILD}", stack.old));
}

#[track_caller]
fn assert_rebuild(program: Program, apply: impl FnOnce(&Stack)) {
    let mut stack = with_new_image(program, GUARD);
    apply(&stack);
    assert_torn_down_and_then_rebuilt(&mut stack);

    let new = stack.new_node();
    assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], new);
    stack.workspace.ok("plan -detailed-exitcode");
    stack.workspace.ok("destroy -auto-approve");
    assert_eq!(stack.events(), format!("stop {new} destroy\nterminate\n"));
}

#[test]
fn opentofu_tears_down_before_the_rebuild_and_guards_the_new_node() {
    assert_rebuild(Program::OpenTofu, |stack| drop(stack.workspace.ok(APPLY)));
}

#[test]
fn a_saved_plan_tears_down_before_the_rebuild_and_guards_the_new_node() {
    assert_rebuild(Program::Terraform, |stack| {
        stack.workspace.ok("plan -out=saved");
        stack.workspace.ok("apply saved");
    });
}

#[test]
fn the_gate_tears_down_before_the_rebuild_and_guards_the_new_node() {
    assert_rebuild(Program::Terraform, |stack| drop(stack.gate("apply --yes").exits(0)));
}

#[test]
fn the_gate_with_a_saved_plan_tears_down_before_the_rebuild_and_guards_the_new_node() {
    assert_rebuild(Program::Terraform, |stack| {
        stack.workspace.ok("plan -out=saved");
        stack.gate("apply saved --yes").exits(0);
    });
}

#[test]
fn a_plain_apply_runs_hook_and_teardown_before_the_rebuild_and_binds_both_to_the_new_node() {
    let mut stack = with_new_image(Program::Terraform, &format!("{GUARD}{HOOK}"));
    stack.workspace.ok(APPLY);
    assert_eq!(stack.events(), format!("flush {0} replace\nstop {0} replace\n{REBUILD}", stack.old));

    let new = stack.new_node();
    assert_eq!(GUARD_AND_HOOK.map(|address| stack.workspace.attributes(address)["node_id"].clone()), [&*new, &*new]);
    stack.workspace.ok("plan -detailed-exitcode");
    stack.workspace.ok("destroy -auto-approve");
    assert_eq!(stack.events(), format!("flush {new} destroy\nstop {new} destroy\nterminate\n"));
}

#[test]
fn a_guard_that_would_be_destroyed_after_the_rebuild_stops_a_plain_apply_but_not_the_gate() {
    let guard = GUARD.replace('}', "lifecycle { create_before_destroy = true }\n}");
    let mut stack = with_new_image(Program::Terraform, &guard);
    stack.workspace.run(APPLY).exits(1).says(&stack.old);
    assert_eq!(stack.events(), "");

    stack.gate("apply --yes").exits(0);
    assert_torn_down_and_then_rebuilt(&mut stack);
    assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], stack.new_node());
}

#[test]
fn with_no_guard_the_check_fails_and_the_gate_tears_down_before_the_rebuild() {
    let mut stack = with_new_image(Program::Terraform, "");
    stack.workspace.ok("plan -out=saved");
    stack.gate("check saved").exits(1).says("oci_core_instance.web");
    stack.gate("apply --yes").exits(0);
    assert_torn_down_and_then_rebuilt(&mut stack);
}

#[test]
fn an_image_that_is_unknown_until_the_apply_stops_it_before_anything_happens() {
    let mut stack = Stack::new(Program::Terraform, GUARD);
    stack.workspace.write("image.tf", r#"resource "terraform_data" "image" {}"#);
    stack.set("terraform_data.image.id", "blue");
    stack.workspace.run(APPLY).exits(1).says(&stack.old);
    stack.gate("apply --yes").exits(2).says(&stack.old);
    assert_eq!(stack.events(), "");
}

#[test]
fn a_new_tag_runs_nothing_and_replaces_nothing() {
    let mut stack = Stack::new(Program::Terraform, &format!("{GUARD}{HOOK}"));
    let states = |stack: &Stack| GUARD_AND_HOOK.map(|address| stack.workspace.attributes(address));
    let before = states(&stack);
    stack.set(r#""first""#, "green");
    stack.workspace.ok(APPLY);
    stack.set(r#""first""#, "red");
    stack.gate("apply --yes").exits(0);
    assert_eq!(stack.events(), "update\nupdate\n");
    assert_eq!(states(&stack), before);
}
