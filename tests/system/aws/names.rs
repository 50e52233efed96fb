//! Two states that apply the same example against the same controller.

use super::cloud::Cloud;
use super::stack::{Mode, Stack};

fn apply_twice(mode: Mode, failure: i32) {
    let cloud = Cloud::new();
    let (staging, mut production) = (Stack::example(&cloud, mode), Stack::example(&cloud, mode));
    staging.ok("apply");

    production.run("apply").exits(failure).output.says("with lastrites_runbook.web");
    let resources = production.workspace.resources();
    assert!(!resources.iter().any(|address| address.ends_with("_runbook.web") || address.ends_with("_instance.web")));

    production.set("name", "production");
    production.ok("apply");
    for (stack, runbook) in [(staging, "web"), (production, "production")] {
        assert_eq!(cloud.fleet.cli.node(&stack.output("node"))["runbook"], runbook);
    }
}

#[test]
fn under_plain_terraform_a_second_state_needs_a_name_of_its_own() {
    apply_twice(Mode::Plain, 1);
}

#[test]
fn through_the_gate_a_second_state_needs_a_name_of_its_own() {
    apply_twice(Mode::Gate, 6);
}
