//! Instances are replaced and resized within `max_unavailable`.

use serde_json::json;

use super::cloud::Cloud;
use super::stack::{Mode, Stack};
use super::timeline::{Timeline, recording_step};

#[test]
fn each_instance_is_replaced_in_turn_with_its_own_attachment_and_address() {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, Mode::Gate);
    stack.add("pool.tf");
    stack.add("pool_attachments.tf");
    stack.set("size", "2");
    stack.write_steps("web.toml", "max_unavailable = 1", &[recording_step("stop")]);
    stack.ok("apply");
    let instances = |stack: &Stack| stack.output("instances").split(' ').map(str::to_owned).collect::<Vec<_>>();
    let old = instances(&stack);

    let (timeline, report) = Timeline::of(&cloud.fleet.site, || {
        let mut gate = stack
            .workspace
            .cli
            .spawn("terraform apply --yes --json -- -replace=aws_instance.web[0] -replace=aws_instance.web[1]");
        // Each batch takes a good part of the time that a test waits for one thing.
        for progress in ["batch 1 of 2", "web[0] is ready", "web[1] is ready"] {
            gate.wait_for(progress);
        }
        gate.wait().exits(0).json()
    });
    let new = instances(&stack);
    let turn = |n: usize| [("stop", &*old[n]), ("TerminateInstances", &*old[n]), ("AttachVolume", &*new[n])];
    timeline.assert_order(&[turn(0), turn(1)].concat());
    let targets = ["aws_instance.web[1]", "aws_eip.web[1]", "aws_volume_attachment.data[1]", "lastrites_guard.web[1]"];
    assert_eq!(report["batches"][1]["targets"], json!(targets));
}

#[test]
fn a_resize_keeps_to_the_limit_of_a_runbook_that_has_no_drain_steps() {
    let cloud = Cloud::new();
    let mut stack = Stack::new(&cloud, Mode::Gate);
    stack.add("pool.tf");
    stack.set("size", "2");
    let ready = recording_step("serves").with("when = 'ready'");
    stack.write_steps("web.toml", "max_unavailable = 1\nmax_parallel = 2", &[recording_step("stop"), ready]);
    stack.ok("apply");
    stack.set("instance_type", "t3.small");
    let (timeline, _) = Timeline::of(&cloud.fleet.site, || {
        let mut gate = stack.workspace.cli.spawn("terraform apply --yes");
        for progress in ["batch 1 of 2", "batch 2 of 2", "the rest"] {
            gate.wait_for(progress);
        }
        gate.wait().exits(0)
    });
    let instances = stack.output("instances");
    let events: Vec<_> = instances.split(' ').flat_map(|id| [("StopInstances", id), ("StartInstances", id)]).collect();
    timeline.assert_order(&events);
    // Each is checked before the approval, and before each batch.
    assert!(timeline.records("serves").len() >= 6 && timeline.records("stop").is_empty(), "{timeline:#?}");
}
