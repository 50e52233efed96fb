//! `require_gate`, and what a guard does with the gate's verdicts.

use lastrites_tests::{Program, Workspace, step, text};
use serde_json::{Value, json};

use super::{DESTROY, GUARDED, Stack, fails, guarded, passes, set_provider};

fn told(workspace: &Workspace, verdicts: &Value) -> Workspace {
    workspace.env("LASTRITES_VERDICTS", workspace.write("verdicts.json", verdicts.to_string()))
}

#[test]
fn require_gate_refuses_a_plain_destroy_and_lets_the_gate_s_through() {
    let steps = [step("stop", r#"echo "$LASTRITES_REASON" >"$SITE/reason""#)];
    let stack = Stack::on(Program::Terraform, &steps, &guarded(""));
    set_provider(&stack.workspace, "require_gate = true");
    fails(&stack.workspace, DESTROY).says("This plan needs the gate").says("The gate has not vouched");
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());

    stack.workspace.gate("destroy --yes").exits(0).never_says("This plan");
    assert_eq!(stack.host.ran(), ["stop"]);
    assert_eq!(stack.fleet.site.read("reason"), "destroy\n");
}

#[test]
fn skip_nodes_wins_over_require_gate() {
    let stack = Stack::new();
    set_provider(&stack.workspace, &format!("require_gate = true\nskip_nodes = [\"{}\"]", stack.host.id));
    passes(&stack.workspace, DESTROY).says("Skipped the teardown");
    assert!(stack.host.ran().is_empty());
}

#[test]
fn verdicts_that_are_unreadable_or_for_another_plan_fail_the_destroy() {
    let stack = Stack::new();
    fails(&stack.workspace.env("LASTRITES_VERDICTS", "missing.json"), DESTROY).says("missing.json");
    let for_another = json!({ "format": 1, "verdicts": { "guard-0000000000000000": "spare" } });
    fails(&told(&stack.workspace, &for_another), DESTROY).says("has no verdict on it");
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn the_gate_s_wait_and_if_unreachable_win_over_the_provider_s() {
    let stack = Stack::new();
    stack.host.lose(&stack.fleet.cli);
    set_provider(&stack.workspace, "wait = \"1h\"\nif_unreachable = \"fail\"");
    let id = text(&stack.workspace.attributes("lastrites_guard.web")["id"]);
    let verdicts =
        json!({ "format": 1, "wait_ms": 0, "if_unreachable": "skip", "verdicts": { id: { "run": "taint" } } });
    passes(&told(&stack.workspace, &verdicts), DESTROY).says("step stop was skipped");
    assert_eq!(stack.fleet.cli.list("run")[0]["reason"], "taint");
}
