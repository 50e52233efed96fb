//! Updates in place that rebuild a host's disk, or stop the host.

use super::*;

const SERVER: &str = "openstack_compute_instance_v2.web";

fn server(changes: Value) -> Case {
    let before = json!({ "id": "i-1", "image_id": "old", "image_name": "old", "personality": [], "tags": null });
    Case::default().live(1, "i-1", None).updated(SERVER, before, changes)
}

fn resized(case: Case) -> Case {
    case.updated("aws_instance.web", json!({ "id": "i-1", "instance_type": "a" }), json!({ "instance_type": "b" }))
}

fn with_on_shutdown(mut case: Case, mode: &str) -> Case {
    let summary = json!({
        "name": "web", "version": 1, "if_unreachable": "fail", "on_shutdown": mode, "steps": [], "node_count": 1,
        "set_at": "2030-01-01T00:00:00Z", "set_by": "",
    });
    case.fleet.runbooks.insert("web".parse().unwrap(), serde_json::from_value(summary).unwrap());
    case
}

#[test]
fn a_new_image_removes_the_host() {
    let source = |id: &str| json!([{ "source_type": "image", "source_id": id }]);
    for (address, attribute, old, new) in [
        (SERVER, "image_id", json!("old"), json!("new")),
        (SERVER, "image_name", json!("old"), json!("new")),
        (SERVER, "personality", json!([]), json!([{ "file": "/etc/motd", "content": "new" }])),
        ("alicloud_instance.web", "image_id", json!("old"), json!("new")),
        ("oci_core_instance.web", "source_details", source("old"), source("new")),
    ] {
        let case = Case::default().live(1, "i-1", None);
        let case = case.updated(address, json!({ "id": "i-1", attribute: old }), json!({ attribute: new }));
        case.evaluate().accepts(&[&format!("{address} n1 Gate")]);
    }
    server(json!({ "tags": ["a"], "personality": null })).evaluate().accepts(&[]);
}

#[test]
fn an_unknown_image_may_be_unchanged_and_tears_nothing_down_unless_the_user_confirms() {
    let case = || server(json!({ "image_id": true }));
    case().evaluate().refuses(RefusalKind::PossibleHost, &["image", "-target"]);
    case().flag(&format!("--match {SERVER}={}", id(1))).evaluate().accepts(&[&format!("{SERVER} n1 Gate")]);
    server(json!({ "image_id": true, "image_name": "new" })).evaluate().accepts(&[&format!("{SERVER} n1 Gate")]);
}

#[test]
fn a_guard_is_in_time_for_a_rebuild_only_if_it_is_destroyed_first() {
    let case = |actions| server(json!({ "image_id": "new" })).guard(1, json!({}), &[SERVER], actions).evaluate();
    case(REPLACE).accepts(&[&format!("{SERVER} n1 Guard")]);
    case(&["create", "delete"]).accepts(&[&format!("{SERVER} n1 Gate")]);
    assert_eq!(case(&["no-op"]).accepts(&[&format!("{SERVER} n1 Gate")]).to_replace, 1);
}

#[test]
fn a_stop_is_reported_and_is_an_error_only_if_nothing_would_notify_a_node_with_on_shutdown() {
    let harmless = with_on_shutdown(resized(aws()), "off").evaluate().accepts(&[]);
    assert_eq!((harmless.stops, harmless.plain_apply_errors), (vec!["aws_instance.web n1".to_owned()], 0));
    assert_eq!(resized(Case::default()).evaluate().stops, ["aws_instance.web -"]);

    let case = || with_on_shutdown(resized(aws()), "all");
    assert_eq!(case().evaluate().accepts(&[]).plain_apply_errors, 1);
    let guarded = |actions| case().guard(1, json!({}), &["aws_instance.web"], actions).evaluate();
    let (staying, replaced) = (guarded(&["no-op"]), guarded(REPLACE));
    assert_eq!((staying.plain_apply_errors, staying.to_replace), (1, 1));
    assert_eq!((replaced.plain_apply_errors, replaced.verdicts), (0, vec![Verdict::Spare]));
}

#[test]
fn a_node_that_cannot_be_notified_of_its_stop_blocks_the_plan() {
    let case = || with_on_shutdown(resized(aws().offline()), "all");
    case().evaluate().refuses(RefusalKind::Configuration, &["n1", "--if-unreachable skip"]);
    case().flag("--if-unreachable skip").evaluate().accepts(&[]);
}

#[test]
fn a_node_that_expects_a_stop_for_many_more_hours_needs_no_notice() {
    let plain_apply_errors = |until: &str| {
        let mut case = with_on_shutdown(resized(aws().offline()), "all").flag("--if-unreachable skip");
        case.fleet.fetched_at = Some(case.fleet.nodes[0].link_changed_at);
        case.fleet.nodes[0].stop_expected_until = serde_json::from_value(json!(until)).unwrap();
        case.evaluate().plain_apply_errors
    };
    assert_eq!(["2030-01-01T23:00:00Z", "2030-01-01T00:05:00Z"].map(plain_apply_errors), [0, 1]);
}

#[test]
fn a_resource_that_switches_a_host_off_stops_it_too() {
    let case = |from, to| {
        let before = json!({ "id": "i-1", "instance_id": "i-1", "state": from });
        with_on_shutdown(aws(), "all").updated("aws_ec2_instance_state.web", before, json!({ "state": to })).evaluate()
    };
    assert_eq!([case("running", "stopped").plain_apply_errors, case("stopped", "running").plain_apply_errors], [1, 0]);
}
