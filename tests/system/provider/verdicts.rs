//! `require_gate`, and what a guard does with the gate's verdicts.

use lastrites_tests::{Program, Workspace, step, text};
use serde_json::{Value, json};

use super::diagnostics::Diagnostics;
use super::stack::{DESTROY, GUARDED, Stack, fails, guarded, set_provider, succeeds};

fn with_verdicts(workspace: &Workspace, verdicts: &Value) -> Workspace {
    workspace.env("LASTRITES_VERDICTS", workspace.write("verdicts.json", verdicts.to_string()))
}

#[test]
fn require_gate_refuses_a_plain_destroy_and_allows_a_destroy_through_the_gate() {
    let steps = [step("stop", r#"echo "$LASTRITES_REASON" >"$SITE/reason""#)];
    let stack = Stack::on(Program::Terraform, &steps, &guarded(""));
    set_provider(&stack.workspace, "require_gate = true");
    let terms = [stack.host.id.as_str(), "require_gate", "lastrites terraform"];
    fails(&stack.workspace, DESTROY).has_warning(&terms).has_error(&terms);
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());

    stack.workspace.gate("destroy --yes").exits(0).has_no_warning(&stack.host.id);
    assert_eq!(stack.host.ran(), ["stop"]);
    assert_eq!(stack.fleet.site.read("reason"), "destroy\n");
}

#[test]
fn skip_nodes_overrides_require_gate() {
    let stack = Stack::new();
    set_provider(&stack.workspace, &format!("require_gate = true\nskip_nodes = [\"{}\"]", stack.host.id));
    succeeds(&stack.workspace, DESTROY).has_warning(&[&stack.host.id, "skip_nodes", "lastrites node forget"]);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn verdicts_that_are_unreadable_or_for_another_plan_fail_the_destroy() {
    let stack = Stack::new();
    fails(&stack.workspace.env("LASTRITES_VERDICTS", "missing.json"), DESTROY).says("missing.json");
    let for_another = json!({ "format": 1, "verdicts": { "guard-0000000000000000": "spare" } });
    fails(&with_verdicts(&stack.workspace, &for_another), DESTROY).has_error(&[&stack.host.id, "LASTRITES_VERDICTS"]);
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(stack.host.ran().is_empty());
}

#[test]
fn the_gates_wait_and_if_unreachable_override_the_providers() {
    let stack = Stack::new();
    stack.host.kill_agent(&stack.fleet.cli);
    set_provider(&stack.workspace, "wait = \"1h\"\nif_unreachable = \"fail\"");
    let id = text(&stack.workspace.attributes("lastrites_guard.web")["id"]);
    let verdicts =
        json!({ "format": 1, "wait_ms": 0, "if_unreachable": "skip", "verdicts": { id: { "run": "taint" } } });
    succeeds(&with_verdicts(&stack.workspace, &verdicts), DESTROY).has_warning(&["stop", "skipped"]);
    assert_eq!(stack.fleet.cli.list("run")[0]["reason"], "taint");
}
