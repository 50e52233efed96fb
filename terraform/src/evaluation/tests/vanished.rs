//! Hosts that the refresh has found deleted.

use super::*;

const SKIP: &str = "--if-unreachable skip";

fn deleted(mut case: Case, name: &str, id: &str) -> Case {
    let address = format!("aws_instance.{name}");
    case.drift.push(change(&address, &json!({ "id": id, "region": "eu-west-1" }), &["delete"]));
    case.changes.push(change(&address, &Value::Null, &["create"]));
    case
}

fn beside(address: &str, region: &str) -> Case {
    deleted(aws().offline(), "web", "i-1").object(address, json!({ "id": "x", "region": region }), &[], &["no-op"])
}

#[test]
fn a_deletion_is_believed_if_the_refresh_found_something_else_in_that_region() {
    let case = || beside("aws_security_group.web", "eu-west-1");
    assert_eq!(case().evaluate().accepts(&["aws_instance.web n1 Gate"]).vanished, 1);
    let guarded = case().guard(1, json!({}), &["aws_instance.web"], REPLACE).evaluate();
    assert_eq!(guarded.accepts(&["aws_instance.web n1 Guard"]).verdicts, [Verdict::Run(Reason::Replace)]);
}

#[test]
fn global_foreign_and_untargeted_resources_prove_nothing_and_the_user_must_confirm() {
    let untargeted = || {
        let mut case = beside("aws_security_group.web", "eu-west-1");
        case.changes.pop();
        case
    };
    let cases: [&dyn Fn() -> Case; 4] = [
        &|| beside("aws_iam_role.web", "eu-west-1"),
        &|| beside("aws_security_group.web", "us-east-1"),
        &|| beside("hcloud_network.web", "eu-west-1"),
        &untargeted,
    ];
    for case in cases {
        case().evaluate().refuses(RefusalKind::PossibleHost, &[SKIP]);
        case().flag(SKIP).evaluate().accepts(&["aws_instance.web n1 Gate"]);
    }
}

#[test]
fn one_host_that_is_reported_deleted_and_is_connected_casts_doubt_on_all() {
    let case = || deleted(beside("aws_security_group.web", "eu-west-1").live(2, "i-2", Some("aws")), "db", "i-2");
    assert_eq!(case().evaluate().rows, ["aws_instance.db n2 Unknown", "aws_instance.web n1 Unknown"]);
    case().flag(SKIP).evaluate().refuses(RefusalKind::PossibleHost, &["aws_instance.db", "lastrites teardown"]);
}

#[test]
fn skip_does_not_apply_to_a_guard_that_depends_on_no_managed_resource() {
    let case = |source| aws().offline().guard(1, json!({ "node": "i-1" }), source, &["delete"]).flag(SKIP).evaluate();
    case(&["module.a.aws_instance.web"]).accepts(&["lastrites_guard.g n1 Guard"]);
    for source in [&[][..], &["module.a.data.aws_instance.web"], &["lastrites_runbook.web"]] {
        case(source).refuses(RefusalKind::Undecided, &["lastrites_guard.g", "--host-type TYPE=ATTRIBUTE"]);
    }
}
