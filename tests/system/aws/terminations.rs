//! A guarded instance that was terminated outside Terraform.
//!
//! These tests need no check of the time: a command that waited for the guard's default of two minutes would exceed the
//! test deadline.

use lastrites_tests::text;

use super::cloud::Cloud;
use super::stack::{Mode, Outcome, Stack};

/// Asserts that the controller step ran and the node step was skipped.
#[track_caller]
fn assert_deregistered(cloud: &Cloud, instance: &str, outcome: Outcome) {
    assert_eq!(outcome.exits(0).timeline.instances_that_ran("deregister"), [instance]);
    let cli = &cloud.fleet.cli;
    let run = cli.json(&format!("run show {}", text(&cli.node(instance)["teardown_id"])));
    let states: Vec<_> = run["steps"].as_array().into_iter().flatten().map(|step| text(&step["state"])).collect();
    assert_eq!(states, ["skipped", "succeeded"]);
}

fn with_other_resources(mode: Mode) {
    let cloud = Cloud::new();
    let stack = Stack::example(&cloud, mode);
    stack.ok("apply");
    for verb in ["apply", "destroy"] {
        let web = stack.output("instance");
        cloud.terminate(&web);
        assert_deregistered(&cloud, &web, stack.run(verb));
    }
}

/// If the refresh finds no other resource, it may have used the wrong account or region.
fn as_only_resource(mode: Mode) {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, mode);
    stack.add("single_instance.tf");
    stack.ok("apply");
    for (earlier_runs, verb) in ["apply", "destroy"].into_iter().enumerate() {
        let web = stack.output("instance");
        cloud.terminate(&web);
        stack.set("skip", "false");
        stack.run(verb).exits(mode.refusal_exit_code()).timeline.assert_empty();
        assert_eq!(cloud.fleet.cli.list("run").len(), earlier_runs);

        let skipped = if mode == Mode::Gate {
            stack.gate(&format!("{verb} --yes --if-unreachable skip"))
        } else {
            stack.set("skip", "true");
            stack.run(verb)
        };
        assert_deregistered(&cloud, &web, skipped);
    }
}

#[test]
fn under_plain_terraform_a_terminated_instance_is_deregistered_with_no_wait() {
    with_other_resources(Mode::Plain);
}

#[test]
fn through_the_gate_a_terminated_instance_is_deregistered_with_no_wait() {
    with_other_resources(Mode::Gate);
}

#[test]
fn under_plain_terraform_a_refresh_that_finds_nothing_at_all_is_refused_until_if_unreachable_is_skip() {
    as_only_resource(Mode::Plain);
}

#[test]
fn through_the_gate_a_refresh_that_finds_nothing_at_all_is_refused_until_if_unreachable_is_skip() {
    as_only_resource(Mode::Gate);
}
