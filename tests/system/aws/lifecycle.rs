//! The lifecycle of `examples/aws` and `examples/volume`. They share one state, so that the AWS provider's waits
//! overlap.

use lastrites_tests::text;

use super::cloud::Cloud;
use super::stack::{Mode, Stack};
use super::timeline::{Timeline, recording_step};

const TERMINATE: &str = "TerminateInstances";

fn sorted(mut instances: Vec<&str>) -> Vec<&str> {
    instances.sort_unstable();
    instances
}

/// Asserts that exactly these instances were torn down, each once and before it was terminated.
#[track_caller]
fn assert_torn_down(timeline: &Timeline, instances: &[&str]) {
    assert_eq!(timeline.instances_that_ran("stop"), sorted(instances.to_vec()));
    for instance in instances {
        timeline.assert_order(&[("stop", instance), ("deregister", instance), (TERMINATE, instance)]);
    }
}

fn run_lifecycle(mode: Mode) {
    let cloud = Cloud::new();
    let (cli, mut stack) = (&cloud.fleet.cli, Stack::example(&cloud, mode));
    stack.add("lifecycle.tf");
    stack.copy("examples/volume/main.tf", "volume/main.tf");
    stack.add("volume/example_override.tf");
    stack.add("volume/outputs.tf");
    stack.write_steps("volume/unmount.toml", "", &[recording_step("unmount")]);
    stack.without_gate(if mode == Mode::Terragrunt { "run get" } else { "get" }).exits(0);

    stack.ok("apply");
    let nodes = cloud.connected_nodes(4);
    assert!(nodes.iter().all(|node| node["cloud"] == "aws"), "{nodes:#?}");
    cloud.assert_no_run();
    let [first, rule, storage, volume, staying, leaving] =
        ["instance", "rule", "storage", "volume", "first_worker", "last_worker"].map(|name| stack.output(name));

    let replaced = stack.ok("apply -replace=aws_instance.web").timeline;
    assert_torn_down(&replaced, &[&first]);
    let web = stack.output("instance");

    stack.set("instance_type", "t3.small");
    let runs = cli.list("run").len();
    let resized = stack.ok("apply");
    resized.timeline.assert_order(&[("StopInstances", &web), ("StartInstances", &web)]);
    cli.wait_for_node(&web, "connected", true);
    assert_eq!(cli.list("run").len(), runs);

    let detached = stack.ok("apply -replace=module.volume.aws_volume_attachment.data").timeline;
    detached.assert_order(&[("unmount", &storage), ("DetachVolume", &volume), ("AttachVolume", &volume)]);
    assert_torn_down(&detached, &[]);

    stack.set("workers", "1");
    let scaled_in = stack.ok("apply").timeline;
    assert_torn_down(&scaled_in, &[&leaving]);

    let destroyed = stack.ok("destroy").timeline;
    assert_torn_down(&destroyed, &[&web, &storage, &staying]);
    destroyed.assert_order(&[("deregister", &web), ("RevokeSecurityGroupEgress", &rule)]);
    let (teardown, unmount) = (("deregister", &*storage), ("unmount", &*storage));
    destroyed.assert_order(&[teardown, unmount, ("DetachVolume", &volume), (TERMINATE, &storage)]);

    // Checked last, so that a wrong reason or warning does not hide a wrong order.
    let reasons = [&replaced, &scaled_in, &destroyed].into_iter().flat_map(|timeline| timeline.records("stop"));
    let reasons: Vec<_> = reasons.map(|(_, reason)| reason).collect();
    assert_eq!(reasons, ["replace", "remove", "destroy", "destroy", "destroy"]);
    resized.output.says(&text(&cli.node(&web)["name"]));
}

#[test]
fn under_plain_terraform_each_teardown_and_unmount_is_in_time_and_has_its_reason() {
    run_lifecycle(Mode::Plain);
}

#[test]
fn through_the_gate_each_teardown_and_unmount_is_in_time_and_has_its_reason() {
    run_lifecycle(Mode::Gate);
}

#[test]
fn under_terragrunt_each_teardown_and_unmount_is_in_time_and_has_its_reason() {
    run_lifecycle(Mode::Terragrunt);
}
