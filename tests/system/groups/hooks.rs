//! The controller's lifecycle hook, from `group add` to `group remove`.

use lastrites_tests::{example, text, until};
use serde_json::json;

use super::fake::{Fake, GROUP, instance, recorded};

#[test]
fn the_hook_is_restored_and_removed_and_another_hook_is_never_touched() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let agent = fake.launch("web-1");
    let id = instance(&agent);
    fake.call(json!(["PutLifecycleHook", GROUP, "Terminate-LC-Hook", 1800]));
    let hook = fake.add_group("");
    fake.call(json!(["DeleteLifecycleHook", GROUP, hook]));
    until("the hook is back", || fake.group()["hooks"][&hook] == 900);

    fake.scale_in(&agent);
    fake.await_event(&id, "completed");
    fake.await_polls("DescribeAutoScalingGroups");
    assert_eq!(fake.group()["instances"][&id], json!(["Terminate-LC-Hook"]));
    assert_eq!((agent.ran().len(), fake.count("CompleteLifecycleAction")), (1, 1));
    fake.fleet.cli.ok("group remove web");
    assert_eq!(fake.group()["hooks"], json!({ "Terminate-LC-Hook": 1800 }));
}

#[test]
fn removing_a_group_tears_nothing_down() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let agent = fake.launch("web-1");
    fake.fleet.cli.sh(&example("groups", "group add")).exits(0).has_row(&[&instance(&agent), "InService", "web-1"]);
    fake.fleet.cli.ok("group remove web");
    assert!(fake.fleet.cli.list("group").is_empty() && fake.fleet.cli.list("run").is_empty());
    assert_eq!(fake.group()["hooks"], json!({}));
}

#[test]
fn a_group_on_a_later_page_is_watched_too() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let agent = fake.fleet.join("db-1");
    let id = instance(&agent);
    fake.call(json!(["launch", "db & <co>", [id]]));
    fake.add_group("");
    fake.fleet.cli.ok("group add db --connection aws --auto-scaling-group 'db & <co>'");
    fake.call(json!(["scale_in", "db & <co>", [id]]));
    fake.await_event(&id, "terminated");
    assert_eq!(fake.events(&id), ["drain", "completed", "terminated"]);
}

#[test]
fn a_group_that_cannot_get_its_hook_is_not_added() {
    let fake = Fake::new("", &[]);
    let cli = &fake.fleet.cli;
    cli.fails("group add other --connection aws", 1, "cloud-failed").mentions_all(&["other", "eu-central-1"]);
    cli.fails("group add web --connection other", 2, "invalid").mentions("other");
    cli.fails("group add web --connection aws --heartbeat-timeout 5s", 2, "invalid").mentions("30s");
    cli.fails("group add web --connection aws --heartbeat-timeout 30s --hold 2h", 2, "invalid").mentions("100");
    fake.deny(&["autoscaling:PutLifecycleHook"]);
    cli.fails("group add web --connection aws", 1, "cloud-failed").mentions("PutLifecycleHook");
    assert!(cli.list("group").is_empty());
}

#[test]
fn a_group_shows_why_it_does_not_work_and_recovers_by_itself() {
    let fake = Fake::new("", &[]);
    fake.add_group("");
    let error = || fake.fleet.cli.json("group show web")["error"].clone();
    for (denied, throttle, code) in
        [("autoscaling:DescribeAutoScalingGroups", 0, "AccessDenied"), ("", 1, "Throttling")]
    {
        fake.deny(&[denied]);
        fake.call(json!(["throttle", throttle]));
        until("the group is broken", || !error().is_null());
        assert!(text(&error()["message"]).contains(code));
        fake.deny(&[]);
        fake.call(json!(["throttle", 0]));
        until("the group works", || error().is_null());
    }
}

#[test]
fn an_instance_is_released_even_while_another_ones_heartbeat_is_refused() {
    let fake = Fake::new("", &[recorded("drain", "test $LASTRITES_NODE_NAME = quick || gate drain")]);
    let [slow, quick] = ["slow", "quick"].map(|name| fake.launch(name));
    fake.add_group("");
    fake.deny(&["autoscaling:RecordLifecycleActionHeartbeat"]);
    fake.scale_in(&slow);
    until("the group is broken", || !fake.fleet.cli.json("group show web")["error"].is_null());
    fake.scale_in(&quick);
    fake.await_event(&instance(&quick), "terminated");
}

#[test]
fn a_namespace_needs_a_grant_for_the_connection_and_its_group_reaches_only_its_own_nodes() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let (agent, cli) = (fake.launch("web-1"), &fake.fleet.cli);
    let add = "group add web --connection aws --wait 0 --namespace search";
    cli.ok("namespace create search");
    cli.fails(add, 4, "forbidden").mentions("aws");
    cli.ok("namespace grant search --connection aws");
    cli.ok(add);
    assert!(cli.list("group").is_empty());
    fake.scale_in(&agent);
    fake.await_event(&instance(&agent), "terminated");
    assert!(agent.ran().is_empty() && cli.list("notice").is_empty());
}

#[test]
fn a_warm_pool_that_cannot_be_read_breaks_only_its_own_group() {
    let fake = Fake::new("", &[recorded("drain", "")]);
    let agent = fake.launch("web-1");
    fake.call(json!(["launch", "db", ["i-0db"]]));
    fake.call(json!(["scale_in", "db", ["i-0db"], "Warmed:Stopped"]));
    fake.add_group("");
    fake.fleet.cli.ok("group add db --connection aws");
    fake.deny(&["autoscaling:DescribeWarmPool"]);
    until("the group is broken", || !fake.fleet.cli.json("group show db")["error"].is_null());
    fake.scale_in(&agent);
    fake.await_event(&instance(&agent), "terminated");
    fake.fleet.cli.fails("group remove db", 1, "cloud-failed");
}
