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
