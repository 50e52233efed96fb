//! Matchbox groups, and the machines that they describe.

use super::*;

fn machine() -> Case {
    let mut case = Case::default().live(1, "m1", None);
    case.fleet.nodes[0].macs = vec!["52:54:00:00:00:01".to_owned()];
    case
}

/// A live machine, with the group that installed it and the one that boots it.
fn metal(install: &[&str], worker: &[&str]) -> Case {
    let mut case = machine();
    for (name, actions) in [("install", install), ("worker", worker)] {
        case = case.group(name, 1, actions, 1);
    }
    case
}

#[test]
fn a_plan_that_would_re_create_a_live_machine_is_refused_until_the_user_confirms_or_dismisses_it() {
    for actions in [&["create"], REPLACE] {
        let case = || metal(actions, actions);
        case().evaluate().refuses(RefusalKind::PossibleHost, &["matchbox_group.worker", "MAC", "`moved`"]);
        case()
            .flag(&format!("--match matchbox_group.worker={}", id(1)))
            .evaluate()
            .accepts(&["matchbox_group.worker n1 Gate"]);
        let dismissed =
            case().flag("--match matchbox_group.worker=none").flag("--match matchbox_group.install=none").evaluate();
        assert!(dismissed.refusals.is_empty() && dismissed.rows.iter().all(|row| row.ends_with("NoAgent")));
    }
}

#[test]
fn a_new_machine_is_added_without_a_refusal() {
    let mut case = metal(&["create"], &["create"]);
    case.fleet.nodes[0].macs = vec!["52:54:00:00:00:02".to_owned()];
    case.evaluate().accepts(&[]);
}

#[test]
fn the_guard_of_a_machine_confirms_its_retirement_but_not_its_re_creation() {
    let case = |groups, guard| metal(groups, groups).guard(1, json!({ "host_resource_id": "worker" }), &[], guard);
    case(&["delete"], &["delete"]).evaluate().accepts(&["matchbox_group.worker n1 Gate"]);
    case(REPLACE, &["no-op"]).evaluate().refuses(RefusalKind::Undecided, &["`moved`"]);
    let dismissed =
        case(REPLACE, REPLACE).flag("--match matchbox_group.worker=none").flag("--match matchbox_group.install=none");
    assert_eq!(dismissed.evaluate().verdicts, [Verdict::Spare]);
    metal(&["delete"], &["delete"]).evaluate().refuses(RefusalKind::PossibleHost, &["MAC", "too weak"]);
}

#[test]
fn a_guarded_machine_whose_group_only_changes_its_address_is_not_torn_down() {
    let guarded = |case: Case| {
        case.group("old", 1, &["delete"], 0).guard(1, json!({ "host_resource_id": "old" }), &[], &["no-op"])
    };
    // The group is renamed, or moves up in a list from which a dead machine was removed.
    for (before, actions) in [(0, &["create"][..]), (7, REPLACE)] {
        let case = || guarded(machine().group("new", before, actions, 1));
        case().evaluate().refuses(RefusalKind::Undecided, &["matchbox_group.new", "`moved`"]);
        let dismissed = case().flag("--match matchbox_group.new=none").evaluate();
        assert!(
            dismissed.refusals.is_empty() && dismissed.rows.iter().all(|row| row.ends_with("NoAgent")),
            "{:?}",
            dismissed.rows
        );
    }
    guarded(machine().group("install", 1, &["no-op"], 0))
        .evaluate()
        .refuses(RefusalKind::Undecided, &["matchbox_group.install", "matchbox_group.old=none"]);
}

#[test]
fn a_reinstalled_machine_is_not_hidden_by_its_old_guard() {
    let case = machine().node(2, "m0", None, "torn-down").group("worker", 1, REPLACE, 1);
    case.guard(2, json!({ "host_resource_id": "worker" }), &[], &["no-op"])
        .evaluate()
        .refuses(RefusalKind::Undecided, &["n1", "`moved`"]);
}

#[test]
fn a_group_that_has_vanished_can_be_created_again_for_a_machine_that_stays() {
    let case = || {
        let mut case = machine().group("worker", 0, &["create"], 1);
        let before = json!({ "id": "worker", "selector": { "mac": "52:54:00:00:00:01" } });
        case.drift.push(change("matchbox_group.worker", &before, &["delete"]));
        case.guard(1, json!({ "host_resource_id": "worker" }), &[], &["no-op"])
    };
    case().evaluate().refuses(RefusalKind::PossibleHost, &["matchbox_group.worker", "`moved`"]);
    case().flag("--match matchbox_group.worker=none").evaluate().accepts(&[]);
}
