//! An Auto Scaling group. Its instances are nodes, but they have no Terraform resources.

use lastrites_tests::text;
use serde_json::Value;

use super::cloud::Cloud;
use super::stack::{Mode, Outcome, Stack};

#[track_caller]
fn assert_refused(outcome: Outcome, code: i32, nodes: &[Value]) {
    outcome.timeline.assert_empty();
    let mut output = outcome.output.exits(code);
    for node in nodes {
        output = output.says(&text(&node["name"]));
    }
}

fn scale(mode: Mode) {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, mode);
    stack.add("group.tf");
    stack.set("capacity", "1");
    stack.ok("apply");
    cloud.connected_nodes(1);
    stack.set("capacity", "2");
    stack.ok("apply");
    let nodes = cloud.connected_nodes(2);

    for (capacity, verb, flag) in [("1", "apply", ""), ("2", "destroy", "-destroy")] {
        stack.set("capacity", capacity);
        assert_refused(stack.run(verb), mode.refusal_exit_code(), &nodes);
        if mode == Mode::Gate {
            stack.workspace.ok(&format!("plan -out=plan {flag}"));
            assert_refused(stack.gate("check plan"), 1, &nodes);
        }
    }
    // This plan destroys no resource of the lastrites provider.
    assert_refused(stack.run("destroy -target=aws_autoscaling_group.web"), mode.refusal_exit_code(), &nodes);
    cloud.assert_no_run();

    for node in &nodes {
        cloud.fleet.cli.ok(&format!("teardown {}", text(&node["id"])));
    }
    assert!(stack.ok("destroy").timeline.instances_that_ran("stop").is_empty());
    assert!(stack.workspace.resources().is_empty());
}

#[test]
fn under_plain_terraform_a_group_may_grow_but_not_shrink_or_be_destroyed_while_its_nodes_are_in_service() {
    scale(Mode::Plain);
}

#[test]
fn through_the_gate_a_group_may_grow_but_not_shrink_or_be_destroyed_while_its_nodes_are_in_service() {
    scale(Mode::Gate);
}
