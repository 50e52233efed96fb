//! Notices that an agent reads from its cloud's metadata service.

use lastrites_tests::{Agent, Fleet, MetadataService, Step, eventually, step, until};
use serde_json::{Value, json};

const SPOT: &str = MetadataService::SPOT;
const LIFECYCLE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
const REBALANCE: &str = "/latest/meta-data/events/recommendations/rebalance";
const EVENTS: &str = "/metadata/scheduledevents";
const COMPUTE: &str = "/metadata/instance/compute";
const PREEMPTED: &str = "/computeMetadata/v1/instance/preempted";
const ALL: &str = "on_notice = 'all'";
const SCALE_SET: &str = "/subscriptions/1/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/web";

struct Cloud {
    fleet: Fleet,
    metadata: MetadataService,
    agent: Agent,
}

fn steps() -> [Step; 2] {
    let stop = step("stop", "echo $LASTRITES_REASON $LASTRITES_DEADLINE >$SITE/seen; test ! -e $SITE/fails");
    [stop, step("deregister", "true").on_controller()]
}

fn spot(action: &str) -> Value {
    json!({ "action": action, "time": "2100-01-01T00:00:00Z" })
}

fn event(kind: &str, resources: &[&str]) -> Value {
    let event = json!({
        "EventId": "event-1", "EventType": kind, "ResourceType": "VirtualMachine", "Resources": resources,
        "EventStatus": "Scheduled", "NotBefore": "Fri, 01 Jan 2100 00:00:00 GMT",
    });
    json!({ "DocumentIncarnation": 2, "Events": [event] })
}

impl Cloud {
    fn new(cloud: &str, settings: &str) -> Self {
        Self::with_eviction_policy(cloud, settings, "")
    }

    fn with_eviction_policy(cloud: &str, settings: &str, policy: &str) -> Self {
        let fleet = Fleet::new(&[]);
        fleet.set("web", settings, &steps());
        let metadata = MetadataService::start(&fleet.site);
        let id = format!("{SCALE_SET}/virtualMachines/1");
        metadata.set(COMPUTE, json!({ "name": "web_1", "evictionPolicy": policy, "resourceId": id }));
        metadata.set(EVENTS, json!({ "DocumentIncarnation": 1, "Events": [] }));
        metadata.set(PREEMPTED, "FALSE");
        let mut agent = fleet.agent_on(&metadata.host(&fleet.site, cloud), "web-1");
        fleet.connect(&mut agent);
        fleet.sync(&agent, "assigned");
        Self { fleet, metadata, agent }
    }

    /// Sets a document, and returns the notice that it causes, once that has ended.
    #[track_caller]
    fn announce(&self, path: &str, document: impl ToString) -> Value {
        let before = self.fleet.cli.list("notice").len();
        self.metadata.set(path, document);
        eventually("another notice has ended", || {
            let notices = self.fleet.cli.list("notice");
            (notices.len() > before && !notices[0]["ended_at"].is_null()).then(|| notices[0].clone())
        })
    }

    fn approvals(&self) -> Vec<String> {
        self.metadata.requests().into_iter().filter(|it| it.line.starts_with("POST")).map(|it| it.body).collect()
    }
}

#[test]
fn each_clouds_termination_starts_the_teardown() {
    for (cloud, path, document, seen) in [
        ("aws", SPOT, spot("terminate").to_string(), "preempt 4102444800\n"),
        ("aws", LIFECYCLE, "Terminated".to_owned(), "scale-in\n"),
        ("azure", EVENTS, event("Terminate", &["web_1"]).to_string(), "scale-in 4102444800\n"),
        ("azure", EVENTS, event("Preempt", &["web_1"]).to_string(), "preempt 4102444800\n"),
        ("gcp-delete", PREEMPTED, "TRUE".to_owned(), "preempt "),
    ] {
        let cloud = Cloud::with_eviction_policy(cloud, ALL, "Delete");
        let other = cloud.fleet.join("web-2");
        cloud.metadata.replace_aws_token("second");
        assert_eq!(cloud.announce(path, &document)["state"], "succeeded", "{document}");
        assert!(cloud.fleet.site.read("seen").starts_with(seen), "{document}");
        assert_eq!([cloud.agent.ran().join(" "), other.ran().join(" ")], ["stop deregister", ""]);
    }
}

#[test]
fn a_stop_or_a_risk_starts_nothing() {
    for (cloud, path, document, action) in [
        ("aws", SPOT, spot("stop").to_string(), "stop"),
        ("aws", SPOT, spot("hibernate").to_string(), "stop"),
        ("aws", LIFECYCLE, "Warmed:Stopped".to_owned(), "stop"),
        ("aws", REBALANCE, json!({ "noticeTime": "2030-01-01T00:00:00Z" }).to_string(), "at-risk"),
        ("azure", EVENTS, event("Preempt", &["web_1"]).to_string(), "stop"),
        ("gcp", PREEMPTED, "TRUE".to_owned(), "stop"),
    ] {
        let cloud = Cloud::with_eviction_policy(cloud, ALL, "Deallocate");
        let notice = cloud.announce(path, &document);
        assert_eq!([&notice["action"], &notice["state"]], [action, "ignored"], "{document}");
        assert!(cloud.fleet.cli.list("run").is_empty() && cloud.approvals().is_empty(), "{document}");
    }
}

#[test]
fn the_runbook_decides_which_steps_a_node_may_start() {
    let cloud = Cloud::new("aws", "");
    assert_eq!(cloud.announce(SPOT, spot("terminate"))["state"], "ignored");
    assert!(cloud.fleet.cli.list("run").is_empty());

    let cloud = Cloud::new("aws", "on_notice = 'node-steps'");
    cloud.metadata.set(SPOT, spot("terminate"));
    until("the run has ended", || cloud.fleet.cli.list("run").iter().any(|run| run["state"] == "interrupted"));
    assert_eq!(cloud.agent.ran(), ["stop"]);
    cloud.fleet.cli.ok("teardown web-1");
    assert_eq!(cloud.agent.ran(), ["stop", "deregister"]);
}

#[test]
fn an_agent_reads_no_metadata_unless_it_is_told_to() {
    let cloud = Cloud::new("off", ALL);
    cloud.fleet.cli.ok("teardown web-1");
    assert!(cloud.metadata.requests().is_empty());
}

#[test]
fn a_broken_response_starts_nothing_and_does_not_stop_the_polling() {
    let cloud = Cloud::new("aws", ALL);
    cloud.metadata.set(SPOT, "<html>terminate</html>");
    cloud.metadata.await_polls(SPOT);
    assert!(cloud.fleet.cli.list("notice").is_empty());
    assert_eq!(cloud.announce(SPOT, spot("terminate"))["state"], "succeeded");
}

#[test]
fn an_azure_event_is_approved_only_after_a_success_and_only_if_it_names_this_vm_alone() {
    let cloud = Cloud::new("azure", ALL);
    cloud.fleet.cli.wait_for_node("web-1", "cloud_group", SCALE_SET);
    for other in [event("Terminate", &["web_10"]), event("Reboot", &["web_1"])] {
        cloud.metadata.set(EVENTS, other);
        cloud.metadata.await_polls(EVENTS);
    }
    assert!(cloud.fleet.cli.list("notice").is_empty());
    cloud.announce(EVENTS, event("Terminate", &["web_1"]));
    until("the event is approved", || cloud.approvals() == [r#"{"StartRequests":[{"EventId":"event-1"}]}"#]);

    let (shared, failing) = (Cloud::new("azure", ALL), Cloud::new("azure", ALL));
    assert_eq!(shared.announce(EVENTS, event("Terminate", &["web_1", "web_2"]))["state"], "succeeded");
    failing.fleet.site.write("fails", "");
    failing.metadata.set(EVENTS, event("Terminate", &["web_1"]));
    until("it is held", || failing.fleet.cli.list("notice").iter().any(|notice| notice["state"] == "held"));
    failing.fleet.cli.ok(&format!("notice release {}", failing.fleet.cli.list("notice")[0]["id"]));
    for cloud in [shared, failing] {
        cloud.metadata.await_polls(EVENTS);
        assert!(cloud.approvals().is_empty());
    }
}

#[test]
fn a_gcp_node_reports_its_managed_instance_group() {
    let mut cloud = Cloud::new("gcp", "");
    let path = "zones/europe-west1-b/instanceGroupManagers/web";
    cloud.metadata.set("/computeMetadata/v1/instance/attributes/created-by", format!("projects/123/{path}"));
    cloud.metadata.set("/computeMetadata/v1/project/project-id", "shop");
    cloud.agent.stop();
    cloud.agent.start();
    cloud.fleet.cli.wait_for_node("web-1", "cloud_group", format!("projects/shop/{path}"));
}

#[test]
fn with_no_controller_the_agent_runs_its_own_steps_once_even_across_its_restart() {
    for fails in [false, true] {
        let mut cloud = Cloud::new("aws", ALL);
        if fails {
            cloud.fleet.site.write("fails", "");
        }
        cloud.fleet.controller.kill();
        cloud.metadata.set(SPOT, spot("terminate"));
        until("the step has run", || !cloud.fleet.site.read("seen").is_empty());
        cloud.agent.kill();
        cloud.agent.start();
        cloud.agent.process().wait_for("about to be removed");
        cloud.fleet.controller.start();
        let state = if fails { "held" } else { "succeeded" };
        until("the controller has caught up", || cloud.fleet.cli.list("notice").iter().any(|it| it["state"] == state));
        assert_eq!(cloud.agent.ran().join(" "), if fails { "stop" } else { "stop deregister" });
        assert_eq!(cloud.fleet.site.read("seen"), "preempt 4102444800\n");
    }
}

#[test]
fn with_no_controller_the_agent_starts_nothing_that_the_runbook_does_not_allow() {
    let mut cloud = Cloud::new("aws", "");
    cloud.fleet.controller.kill();
    cloud.metadata.set(SPOT, spot("terminate"));
    cloud.agent.process().wait_for("about to be removed");
    cloud.fleet.controller.start();
    until("the notice is recorded", || !cloud.fleet.cli.list("notice").is_empty());
    assert!(cloud.agent.ran().is_empty());
}
