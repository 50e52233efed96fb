//! A resize through the gate drains, stops, starts and resumes a few instances at a time.

use lastrites_tests::{Step, example, is_alive, step, until};
use nix::sys::signal::{Signal, killpg};

use super::cloud::Cloud;
use super::stack::{Mode, Stack};
use super::timeline::{Timeline, recording_step};

/// Applies `size` instances, and then changes `instance_type` in the configuration. Returns the instances' ids.
fn pool(cloud: &Cloud, size: &str, more_steps: &[Step]) -> (Stack, Vec<String>) {
    let mut stack = Stack::new(cloud, Mode::Gate);
    stack.add("pool.tf");
    stack.set("size", size);
    let (drain, resume) =
        (recording_step("leave").with("when = 'drain'"), recording_step("rejoin").with("when = 'resume'"));
    stack.write_steps(
        "web.toml",
        "on_shutdown = 'all'",
        &[more_steps, &[recording_step("stop"), drain, resume]].concat(),
    );
    stack.ok("apply");
    let instances = stack.output("instances").split(' ').map(str::to_owned).collect();
    stack.set("instance_type", "t3.small");
    (stack, instances)
}

#[track_caller]
fn assert_resized_in_turn(cloud: &Cloud, timeline: &Timeline, instances: &[String]) {
    let cycle = ["leave", "StopInstances", "StartInstances", "rejoin"];
    let events: Vec<_> = instances.iter().flat_map(|id| cycle.map(|what| (what, id.as_str()))).collect();
    timeline.assert_order(&events);
    assert!(timeline.instances_that_ran("stop").is_empty(), "{timeline:#?}");
    for node in cloud.connected_nodes(instances.len()) {
        assert!(node["state"] == "in-service" && node["drain"].is_null() && node["teardown_id"].is_null(), "{node:#}");
    }
}

#[test]
fn a_saved_plan_that_resizes_three_instances_drains_stops_starts_and_resumes_each_in_turn() {
    let cloud = Cloud::new();
    let (mut stack, instances) = pool(&cloud, "3", &[]);
    stack.without_gate("plan -out=plan").exits(0);
    // Each batch is planned from the working directory, which may be another checkout by now.
    let provisioner = "resource \"aws_instance\" \"web\" {\nprovisioner \"local-exec\" { command = \"true\" }\n}";
    stack.workspace.write("web_override.tf", provisioner);
    stack.gate("apply plan --yes").exits(2).timeline.assert_empty();
    std::fs::remove_file(stack.workspace.dir.join("web_override.tf")).unwrap();
    // Each batch must be planned with the saved plan's variables.
    stack.set("instance_type", "t3.large");
    let resized = stack.gate("apply plan --yes").exits(0);
    assert_resized_in_turn(&cloud, &resized.timeline, &instances);
    assert_eq!(resized.timeline.records("leave")[0].1, "stop");
    stack.set("instance_type", "t3.small");
    stack.without_gate("plan -detailed-exitcode").exits(0);
}

#[test]
fn a_resize_that_is_killed_in_a_drain_and_in_a_resume_is_finished_by_the_next_apply() {
    let cloud = Cloud::new();
    let site = &cloud.fleet.site;
    let hold = |when: &str| {
        let script = format!(r#"! grep -q "$LASTRITES_INSTANCE_ID" "$SITE/hold-{when}" || gate {when}"#);
        step(&format!("hold-{when}"), &script).with(&format!("when = '{when}'"))
    };
    let (stack, instances) = pool(&cloud, "3", &[hold("drain"), hold("resume")]);
    site.write("hold-drain", &instances[0]);
    site.write("hold-resume", &instances[1]);

    let (timeline, ()) = Timeline::of(site, || {
        for when in ["drain", "resume"] {
            let mut gate = stack.workspace.under(&["setsid"]).cli.spawn("terraform apply --yes");
            until("the step is held", || site.gate(when).is_reached() || !is_alive(gate.pid()));
            killpg(gate.pid(), Signal::SIGKILL).expect("the gate is running");
            gate.wait();
            assert_eq!(cloud.fleet.cli.json("node list --state drained").as_array().map(Vec::len), Some(1));
            site.gate(when).open();
        }
        stack.ok("apply");
    });
    assert_resized_in_turn(&cloud, &timeline, &instances);
}

#[test]
fn a_plain_apply_stops_no_host_without_its_drain_or_a_hook() {
    let cloud = Cloud::new();
    let (mut stack, instances) = pool(&cloud, "1", &[]);
    let plain = |stack: &Stack| Timeline::of(&cloud.fleet.site, || stack.without_gate("apply -auto-approve"));
    let (timeline, refused) = plain(&stack);
    refused.exits(1).unfolded().mentions_all(&["lastrites terraform apply", "node drain"]);
    timeline.assert_empty();

    cloud.fleet.set("leave-pool", "", &[recording_step("hook")]);
    stack
        .workspace
        .write("hook.tf", example("drain", "lastrites_hook").replace("aws_instance.web", "aws_instance.web[0]"));
    stack.set("instance_type", "t3.micro");
    plain(&stack).1.exits(0);
    stack.set("instance_type", "t3.small");
    let (timeline, applied) = plain(&stack);
    applied.exits(0);
    timeline.assert_order(&["hook", "StopInstances", "StartInstances"].map(|what| (what, instances[0].as_str())));
    assert_eq!(cloud.connected_nodes(1)[0]["state"], "in-service");
}

#[test]
fn a_failed_drain_that_a_person_skips_keeps_its_batch_and_hooks_still_run_first() {
    let cloud = Cloud::new();
    let fails = step("check", r#"! grep -q "$LASTRITES_INSTANCE_ID" "$SITE/failing""#).with("when = 'drain'");
    let (mut stack, instances) = pool(&cloud, "2", &[fails]);
    cloud.fleet.site.write("failing", &instances[0]);
    cloud.fleet.set("leave-pool", "", &[recording_step("hook")]);
    let hook = example("drain", "lastrites_hook").replace("aws_instance.web", "aws_instance.web[1]");
    stack.workspace.write("hook.tf", hook);
    stack.set("instance_type", "t3.micro");
    stack.without_gate("apply -auto-approve").exits(0);
    stack.set("instance_type", "t3.small");

    let (timeline, ()) = Timeline::of(&cloud.fleet.site, || {
        stack.gate("apply --yes").exits(1);
        cloud.fleet.cli.ok(&format!("node drain {} --skip check", instances[0]));
        stack.ok("apply");
    });
    assert_resized_in_turn(&cloud, &timeline, &instances);
    let second = instances[1].as_str();
    timeline.assert_order(&[("rejoin", instances[0].as_str()), ("hook", second), ("StopInstances", second)]);
}
