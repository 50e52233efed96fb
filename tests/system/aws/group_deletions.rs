//! Terraform deletes, replaces or keeps a group that has a `lastrites_group`.

use lastrites_tests::{example, step, text};
use serde_json::Value;

use super::cloud::Cloud;
use super::stack::{Mode, Stack};
use super::timeline::recording_step;

/// Validates an example as it is, and then applies it with the test's runbook.
#[track_caller]
fn apply_example(cloud: &Cloud, mode: Mode, name: &str) -> Stack {
    let stack = Stack::new(cloud, mode);
    stack.copy(&format!("examples/{name}/main.tf"), "main.tf");
    stack.workspace.ok("validate");
    stack.add(&format!("{}_override.tf", name.replace('-', "_")));
    stack.ok("apply");
    stack
}

fn instances(nodes: &[Value]) -> Vec<String> {
    let mut ids: Vec<_> = nodes.iter().map(|node| text(&node["instance_id"])).collect();
    ids.sort();
    ids
}

fn suspended_processes(cloud: &Cloud) -> String {
    cloud.aws("autoscaling describe-auto-scaling-groups --query AutoScalingGroups[].SuspendedProcesses[].ProcessName")
}

fn destroy_eks(mode: Mode) {
    let cloud = Cloud::new();
    let stack = apply_example(&cloud, mode, "eks");
    cloud.connected_nodes(3);
    cloud.fleet.site.write("launch-late", "");
    let destroyed = stack.ok("destroy");
    let members = instances(&cloud.fleet.cli.list("node"));
    assert_eq!(members.len(), 4);
    for step in ["stop", "deregister"] {
        assert_eq!(destroyed.timeline.instances_that_ran(step), members);
    }
    destroyed.timeline.assert_deletions_follow("deregister");
    destroyed.output.never_says("depends_on");
    assert!(stack.workspace.resources().is_empty() && cloud.fleet.cli.list("group").is_empty());
}

#[test]
fn under_plain_terraform_every_eks_node_is_torn_down_before_anything_is_deleted() {
    destroy_eks(Mode::Plain);
}

#[test]
fn through_the_gate_every_eks_node_is_torn_down_before_anything_is_deleted() {
    destroy_eks(Mode::Gate);
}

fn fail_and_finish(mode: Mode) {
    let cloud = Cloud::new();
    let stack = apply_example(&cloud, mode, "auto-scaling-group");
    let members = instances(&cloud.connected_nodes(2));
    stack.write_steps("web.toml", "", &[recording_step("stop"), step("check", "test -e $SITE/works")]);
    stack.ok("apply");
    let failed = stack.run("destroy").exits(1);
    assert_eq!(failed.timeline.instances_that_ran("stop"), members);
    assert!(stack.workspace.resources().contains(&"aws_vpc_security_group_egress_rule.controller".to_owned()));
    assert_eq!(suspended_processes(&cloud), "");

    cloud.fleet.site.write("works", "");
    assert!(stack.ok("destroy").timeline.instances_that_ran("stop").is_empty());
    assert!(cloud.fleet.cli.list("node").iter().all(|node| node["state"] == "torn-down"));
}

#[test]
fn under_plain_terraform_a_failed_teardown_keeps_the_group_and_lets_it_launch_again() {
    fail_and_finish(Mode::Plain);
}

#[test]
fn through_the_gate_a_failed_teardown_keeps_the_group_and_lets_it_launch_again() {
    fail_and_finish(Mode::Gate);
}

#[test]
fn a_group_resource_that_is_destroyed_alone_tears_nothing_down() {
    for mode in [Mode::Plain, Mode::Gate] {
        let cloud = Cloud::new();
        let stack = apply_example(&cloud, mode, "auto-scaling-group");
        cloud.connected_nodes(2);
        let hooks = format!("autoscaling describe-lifecycle-hooks --auto-scaling-group-name {}", stack.output("group"));
        assert!(cloud.aws(&hooks).contains("lastrites-"));
        stack.workspace.ok("plan -detailed-exitcode");
        stack.ok("destroy -target=lastrites_group.web");
        cloud.assert_no_run();
        assert_eq!((cloud.aws(&hooks), suspended_processes(&cloud)), (String::new(), String::new()));
    }
}

#[test]
fn a_replaced_group_loses_only_its_old_members_and_the_new_group_is_watched() {
    for (mode, lifecycle) in [(Mode::Gate, ""), (Mode::Plain, "lifecycle { create_before_destroy = true }")] {
        let cloud = Cloud::new();
        let stack = Stack::new(&cloud, mode);
        stack.copy("examples/auto-scaling-group/main.tf", "main.tf");
        stack.add("auto_scaling_group_override.tf");
        let block = |resource| format!("resource \"{resource}\" \"web\" {{\n{lifecycle}\n}}\n");
        stack.workspace.write("order_override.tf", block("aws_autoscaling_group") + &block("lastrites_group"));
        stack.ok("apply");
        let old = instances(&cloud.connected_nodes(2));
        let replaced = stack.ok("apply -replace=aws_autoscaling_group.web");
        assert_eq!(replaced.timeline.instances_that_ran("stop"), old);
        replaced.timeline.assert_deletions_follow("deregister");
        let [group] = &cloud.fleet.cli.list("group")[..] else { panic!("there is not one group") };
        assert_eq!(text(&group["name"]), stack.output("group"));
        assert!(group["members"].as_array().unwrap().iter().all(|it| !old.contains(&text(&it["instance_id"]))));
    }
}

#[test]
fn the_manuals_resource_lets_a_group_shrink_and_another_entry_of_skip_nodes_does_not_skip_it() {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, Mode::Plain);
    stack.add("group.tf");
    let gateway =
        "resource \"aws_nat_gateway\" \"main\" {\nconnectivity_type = \"private\"\nsubnet_id = var.subnet_id\n}\n";
    let provider = "provider \"lastrites\" {\nskip_nodes = [\"i-0123\"]\n}\n";
    stack.workspace.write("manual.tf", example("groups", "lastrites_group") + gateway + provider);
    stack.set("capacity", "2");
    stack.ok("apply");
    cloud.connected_nodes(2);
    stack.set("capacity", "1");
    // moto fires no hook, so the instance dies with no teardown.
    stack.ok("apply");
    let kept = instances(&cloud.connected_nodes(1));
    let destroyed = stack.ok("destroy");
    assert_eq!(destroyed.timeline.instances_that_ran("stop"), kept);
}

#[test]
fn the_gate_tears_down_a_group_that_has_no_resource_and_plain_terraform_refuses_to_delete_it() {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, Mode::Plain);
    stack.add("group.tf");
    stack.write_steps("web.toml", "", &[step("check", "test -e $SITE/works"), recording_step("stop")]);
    stack.set("capacity", "2");
    stack.ok("apply");
    let members = instances(&cloud.connected_nodes(2));
    let name = text(&stack.workspace.attributes("aws_autoscaling_group.web")["id"]);
    cloud.fleet.cli.ok(&format!("group add {name} --connection aws"));
    stack.run("destroy").exits(1).timeline.assert_empty();
    cloud.assert_no_run();

    stack.gate("destroy --yes").exits(1);
    assert_eq!((suspended_processes(&cloud), cloud.connected_nodes(2).len()), (String::new(), 2));
    cloud.fleet.site.write("works", "");
    let destroyed = stack.gate("destroy --yes").exits(0);
    assert_eq!(destroyed.timeline.instances_that_ran("stop"), members);
    destroyed.timeline.assert_deletions_follow("stop");
}

#[test]
fn the_providers_lists_decide_only_what_the_plan_does_not_show() {
    let cloud = Cloud::new();
    let stack = apply_example(&cloud, Mode::Plain, "auto-scaling-group");
    cloud.connected_nodes(2);
    for (list, line) in [("tear_down_nodes", "apply -replace=lastrites_group.web"), ("skip_nodes", "destroy")] {
        let id = &stack.workspace.attributes("lastrites_group.web")["id"];
        stack.workspace.write("lists_override.tf", format!("provider \"lastrites\" {{\n{list} = [{id}]\n}}\n"));
        assert!(stack.ok(line).timeline.instances_that_ran("stop").is_empty(), "{list}");
    }
}
