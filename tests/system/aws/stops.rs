//! A resize stops the instance. That poweroff must not start the teardown of a runbook with `on_shutdown`.

use lastrites_tests::text;

use super::cloud::Cloud;
use super::stack::{Mode, Stack};

fn resize(mode: Mode) {
    let cloud = Cloud::new();
    let (cli, mut stack) = (&cloud.fleet.cli, Stack::example(&cloud, mode));
    stack.write_runbook("on_shutdown = 'all'");
    stack.ok("apply");
    let web = stack.output("instance");

    stack.set("instance_type", "t3.small");
    let resized = stack.ok("apply");
    resized.timeline.assert_order(&[("StopInstances", &web), ("StartInstances", &web)]);
    let at_stop = cloud.node_at_stop(&web);
    assert!(!at_stop["stop_expected_until"].is_null(), "{at_stop:#}");
    let node = cli.node(&web);
    assert!(node["stop_expected_until"].is_null(), "{node:#}");
    resized.output.says(&text(&node["name"]));

    // Once the node has reconnected, it has reported any step that it ran during the poweroff.
    cli.wait_for_node(&web, "connected", true);
    assert_eq!(cli.node(&web)["state"], "in-service");
    assert!(resized.timeline.instances_that_ran("stop").is_empty(), "{:#?}", resized.timeline);
    cloud.assert_no_run();
}

#[test]
fn under_plain_terraform_the_poweroff_of_a_resize_is_expected_and_tears_nothing_down() {
    resize(Mode::Plain);
}

#[test]
fn through_the_gate_the_poweroff_of_a_resize_is_expected_and_tears_nothing_down() {
    resize(Mode::Gate);
}
