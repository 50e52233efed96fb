//! Scaling groups whose nodes are identified by a token. The end-to-end tests cover groups with real user data.

use super::*;

const GROUP: &str = "aws_autoscaling_group.web";
const TOKEN_ID: &str = "token-0000000000000001";

/// The group depends on the token, and shows no user data.
fn group(case: Case, before: Value, changes: Value) -> Case {
    let case = case.object("lastrites_token.web", json!({ "id": TOKEN_ID, "runbook": "web" }), &[], &["no-op"]);
    let mut case = case.updated(GROUP, before, changes);
    case.prior.last_mut().unwrap()["depends_on"] = json!(["lastrites_token.web"]);
    case
}

fn sized(case: Case, changes: Value) -> Case {
    group(case, json!({ "desired_capacity": 2, "max_size": 4, "min_size": 1 }), changes)
}

#[test]
fn a_group_loses_hosts_when_its_size_or_limit_falls_below_its_current_size_or_is_unknown() {
    for changes in [json!({ "desired_capacity": 1 }), json!({ "max_size": 1 }), json!({ "desired_capacity": true })] {
        sized(aws(), changes).evaluate().refuses(RefusalKind::Group, &["n1"]);
    }
    for changes in [json!({ "desired_capacity": 3 }), json!({ "max_size": 2 }), json!({ "min_size": 0 })] {
        sized(aws(), changes).evaluate().accepts(&[]);
    }
}

#[test]
fn a_new_template_loses_hosts_only_if_the_group_rolls_them() {
    let case = |refresh| {
        let before = json!({ "launch_template": [{ "version": "1" }], "instance_refresh": refresh });
        group(aws(), before, json!({ "launch_template": [{ "version": "2" }] })).evaluate()
    };
    case(json!([{ "strategy": "Rolling" }])).refuses(RefusalKind::Group, &["n1"]);
    case(json!([])).accepts(&[]);
}

#[test]
fn only_live_nodes_with_no_other_host_belong_to_a_group() {
    let shrunk = |case| sized(case, json!({ "desired_capacity": 0 }));
    shrunk(Case::default().node(1, "i-1", None, "torn-down")).evaluate().accepts(&[]);
    shrunk(Case::default().node(1, "i-1", None, "hibernating")).evaluate().refuses(RefusalKind::Group, &["n1"]);
    shrunk(aws().host("aws_instance.bastion", "i-1", &["no-op"])).evaluate().accepts(&[]);
    shrunk(aws()).flag(&format!("--match {GROUP}=none")).evaluate().accepts(&[]);

    let with_other_token = |is_revoked: bool| {
        let (mut case, other) = (aws(), "token-0000000000000002".parse().unwrap());
        case.fleet.nodes[0].token_id.clone_from(&other);
        case.fleet.revoked_tokens.extend(is_revoked.then_some(other));
        shrunk(case).evaluate()
    };
    with_other_token(false).accepts(&[]);
    with_other_token(true).refuses(RefusalKind::Group, &["n1"]);
}

const MANAGER: &str = "google_compute_instance_group_manager.web";
const RESOURCE: &str = "lastrites_group.web";
const DELETE: &[&str] = &["delete"];

/// Nodes 1 and 2 have joined with the token on which the deleted group depends, and report these groups.
fn deleted_manager(reported: [Option<&str>; 2]) -> Case {
    let mut case = Case::default().live(1, "1", Some("gce")).live(2, "2", Some("gce"));
    for (node, group) in case.fleet.nodes.iter_mut().zip(reported) {
        node.cloud_group = group.map(|group| format!("projects/{group}"));
    }
    case.object("lastrites_token.web", json!({ "id": TOKEN_ID, "runbook": "web" }), &[], &["no-op"]).object(
        MANAGER,
        json!({ "id": "projects/shop/zones/b/instanceGroupManagers/web", "target_size": 1 }),
        &["lastrites_token.web"],
        DELETE,
    )
}

#[test]
fn a_node_is_torn_down_only_if_its_metadata_names_that_very_group() {
    let own = Some("shop/zones/b/instanceGroupManagers/web");
    let other = Some("shop/zones/b/instanceGroupManagers/db");
    deleted_manager([own, other]).evaluate().accepts(&[&format!("{MANAGER} n1 Gate")]);
    for unsure in [None, Some("123/zones/b/instanceGroupManagers/web"), own] {
        deleted_manager([own, unsure]).evaluate().refuses(RefusalKind::Group, &["n2"]);
    }
}

/// The controller watches the Auto Scaling group `web`, whose one member is node 1.
fn watched() -> Case {
    let (mut case, time) = (aws(), "2030-01-01T00:00:00Z");
    let group = json!({
        "name": "web", "id": "lastrites-1", "connection": "aws", "auto_scaling_group": "web", "arn": arn("eu-west-1"),
        "hold_ms": 0, "wait_ms": 0, "heartbeat_timeout_ms": 0, "is_suspended": false, "is_being_removed": false,
        "members": [{ "instance_id": "i-1", "lifecycle_state": "InService" }],
        "checked_at": time, "created_at": time, "created_by": "",
    });
    case.fleet.groups.push(serde_json::from_value(group).unwrap());
    case
}

fn arn(region: &str) -> String {
    format!("arn:aws:autoscaling:{region}:123456789012:autoScalingGroup:1:autoScalingGroupName/web")
}

impl Case {
    fn auto_scaling_group(self, region: &str, actions: &[&str]) -> Self {
        self.object(GROUP, json!({ "id": "web", "name": "web", "arn": arn(region) }), &[], actions)
    }

    fn group_resource(self, depends_on: &[&str], actions: &[&str]) -> Self {
        let values = json!({ "id": "lastrites-1", "name": "web", "fleet_id": FLEET, "namespace": "default" });
        self.object(RESOURCE, values, depends_on, actions)
    }
}

#[test]
fn a_group_resource_tears_down_its_members_only_with_its_own_auto_scaling_group() {
    let case = |region, actions| watched().auto_scaling_group(region, actions).group_resource(&[GROUP], DELETE);
    let deleted = case("eu-west-1", DELETE).evaluate().accepts(&[&format!("{GROUP} n1 Group")]);
    assert!(matches!(deleted.verdicts[..], [Verdict::Run(_)]) && deleted.plain_apply_errors == 0);
    assert_eq!(case("eu-west-1", &["no-op"]).evaluate().accepts(&[]).verdicts, [Verdict::Spare]);
    assert_eq!(watched().group_resource(&[], DELETE).evaluate().accepts(&[]).verdicts, [Verdict::Spare]);
    let elsewhere = case("us-east-1", DELETE).evaluate();
    assert!(elsewhere.verdicts.is_empty() && elsewhere.rows.is_empty());
}

#[test]
fn a_group_resource_gets_no_verdict_if_its_hosts_could_go_with_no_teardown() {
    let with = |actions| watched().auto_scaling_group("eu-west-1", actions);
    let stack = "aws_cloudformation_stack.web";
    let mut elsewhere = with(DELETE).group_resource(&[GROUP], DELETE);
    elsewhere.fleet.namespace = "search".parse().unwrap();
    let before = json!({ "name": "web", "arn": arn("eu-west-1"), "desired_capacity": 2 });
    let shrunk = watched().updated(GROUP, before, json!({ "desired_capacity": 1 }));
    for (case, kind) in [
        (with(&["create", "delete"]).group_resource(&[GROUP], REPLACE), RefusalKind::Configuration),
        (with(DELETE).group_resource(&[], DELETE), RefusalKind::Configuration),
        (shrunk.group_resource(&[GROUP], DELETE), RefusalKind::Configuration),
        (watched().host(stack, "stack", DELETE).group_resource(&[stack], DELETE), RefusalKind::UnknownGroup),
        (elsewhere, RefusalKind::GateOnly),
    ] {
        let evaluated = case.evaluate();
        assert_eq!(evaluated.verdicts, []);
        evaluated.refuses(kind, &[RESOURCE]);
    }
}

#[test]
fn a_network_that_is_destroyed_beside_a_groups_teardown_gets_a_warning() {
    let gateway = "aws_nat_gateway.main";
    let warnings = |depends_on| {
        let case = watched().auto_scaling_group("eu-west-1", DELETE).host(gateway, "nat-1", DELETE);
        case.group_resource(depends_on, DELETE).evaluate().warnings
    };
    assert!(warnings(&[GROUP]).contains(gateway));
    assert_eq!(warnings(&[GROUP, gateway]), "");
}

#[test]
fn a_member_with_no_node_is_refused_if_a_node_of_the_token_may_be_that_member() {
    let case = |instance_id: &str| {
        let mut case = watched().object("lastrites_token.web", json!({ "id": TOKEN_ID }), &[], &["no-op"]);
        instance_id.clone_into(&mut case.fleet.nodes[0].instance_id);
        let values = json!({ "id": "web", "name": "web", "arn": arn("eu-west-1") });
        case.live(2, "i-2", Some("aws")).object(GROUP, values, &["lastrites_token.web"], DELETE).evaluate()
    };
    case("i-1").accepts(&[&format!("{GROUP} n1 Group")]);
    case("custom").refuses(RefusalKind::Group, &["n1"]);
}

#[test]
fn an_instance_that_is_being_detached_outlives_its_group() {
    let mut case = watched().auto_scaling_group("eu-west-1", DELETE);
    "Detaching".clone_into(&mut case.fleet.groups[0].members[0].lifecycle_state);
    case.evaluate().accepts(&[]);
}
