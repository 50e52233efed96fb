//! Whenever Terraform destroys a host, that host's teardown runs once and in time, and no other teardown runs.
//!
//! Each case runs in every [`Mode`], on Terraform 1.15 and on OpenTofu. To test another program, set for example
//! `LASTRITES_TEST_PROGRAMS=terraform-1.11`.

mod case;
mod execution;
mod operation;
mod timeline;

use self::case::Case;
use self::operation::{Form, Guard, Leftover, Mode, Operation, baseline};
use self::timeline::Outcome::{Early, Late, Missed, Wrong};

const COUNT_OF_THREE: Operation = Operation { count: 3, ..baseline() };
const NEW_BEFORE_OLD: Operation = Operation { create_before_destroy: true, ..baseline() };
const TAINT: &str = "taint terraform_data.vm";

// The 14 ways in which Terraform destroys a host.

#[test]
fn a_destroy_tears_down_every_host() {
    Case::new(&[baseline(), baseline().run("destroy")]).destroys(&["bystander", "vm"], "destroy").assert();
}

#[test]
fn a_targeted_destroy_tears_down_its_target() {
    Case::new(&[baseline(), baseline().run("destroy -target=terraform_data.vm")]).destroys(&["vm"], "destroy").assert();
}

#[test]
fn a_host_that_is_replaced_on_request_is_torn_down() {
    Case::new(&[baseline(), baseline().run("apply -replace=terraform_data.vm")]).destroys(&["vm"], "replace").assert();
}

#[test]
fn a_host_that_a_change_replaces_is_torn_down() {
    Case::new(&[baseline(), baseline().changed()]).destroys(&["vm"], "replace").assert();
}

#[test]
fn a_shrinking_count_tears_down_the_last_host() {
    Case::new(&[Operation { count: 2, ..baseline() }, Operation { count: 1, ..baseline() }])
        .destroys(&["vm-1"], "remove")
        .assert();
}

#[test]
fn a_host_whose_key_leaves_for_each_is_torn_down() {
    let operations = [Operation { keys: &["a", "b"], ..baseline() }, Operation { keys: &["b"], ..baseline() }];
    Case::new(&operations).destroys(&["vm-a"], "remove").assert();
}

#[test]
fn a_host_in_a_removed_block_is_torn_down() {
    Case::new(&[baseline(), Operation { form: Form::Removed, ..baseline() }]).destroys(&["vm"], "remove").assert();
}

#[test]
fn a_tainted_host_is_torn_down() {
    Case::new(&[baseline(), baseline().run(TAINT), baseline()]).destroys(&["vm"], "taint").assert();
}

#[test]
fn under_create_before_destroy_a_host_is_torn_down_once_its_replacement_is_up() {
    Case::new(&[NEW_BEFORE_OLD, NEW_BEFORE_OLD.changed()]).destroys(&["vm"], "replace").assert();
}

#[test]
fn a_tainted_host_under_create_before_destroy_is_torn_down() {
    Case::new(&[NEW_BEFORE_OLD, NEW_BEFORE_OLD.run(TAINT), NEW_BEFORE_OLD]).destroys(&["vm"], "taint").assert();
}

/// With only the gate, the failing apply runs the teardown, and the last apply must not repeat it.
#[test]
fn a_host_that_a_failed_apply_left_deposed_is_torn_down() {
    let failing = Operation { leaves: Some(Leftover::Deposed), ..NEW_BEFORE_OLD.changed() };
    Case::new(&[NEW_BEFORE_OLD, failing, NEW_BEFORE_OLD.changed()]).destroys(&["vm"], "replace").assert();
}

#[test]
fn a_host_whose_blocks_are_deleted_is_torn_down() {
    Case::new(&[baseline(), Operation { form: Form::Deleted, ..baseline() }]).destroys(&["vm"], "remove").assert();
}

#[test]
fn a_host_whose_module_is_deleted_is_torn_down() {
    let operations = [Operation { form: Form::Module, ..baseline() }, Operation { form: Form::Deleted, ..baseline() }];
    Case::new(&operations).destroys(&["vm"], "remove").assert();
}

#[test]
fn a_host_whose_create_failed_is_torn_down_by_the_gate_and_missed_by_a_guard() {
    let operations = [Operation { leaves: Some(Leftover::Tainted), ..baseline() }, baseline()];
    Case::new(&operations).destroys(&["vm"], "taint").without_gate(&[("vm", Missed)]).assert();
}

// Cases in which a host stays, and must not be torn down.

#[test]
fn a_host_that_moves_to_another_address_is_spared() {
    Case::new(&[baseline(), Operation { form: Form::Moved, ..baseline() }]).assert();
}

#[test]
fn a_host_whose_guard_is_tainted_is_spared() {
    Case::new(&[baseline(), baseline().run("taint lastrites_guard.vm"), baseline()]).needs_a_guard().assert();
}

#[test]
fn a_host_whose_guard_is_deleted_is_spared() {
    let operations = [baseline(), Operation { guard: Guard::Deleted, ..baseline() }];
    Case::new(&operations).needs_a_guard().assert();
}

#[test]
fn a_host_whose_guard_is_renamed_is_spared() {
    Case::new(&[baseline(), Operation { guard: Guard::Renamed, ..baseline() }]).needs_a_guard().assert();
}

#[test]
fn a_host_whose_id_is_unknown_in_the_plan_and_the_same_afterwards_is_spared() {
    Case::new(&[baseline(), Operation { guard: Guard::Unknown, ..baseline() }]).needs_a_guard().assert();
}

#[test]
fn a_host_whose_network_is_the_target_of_a_destroy_is_spared() {
    let operations = [baseline(), baseline().run("destroy -target=terraform_data.vm_network")];
    Case::new(&operations).needs_a_guard().assert();
}

#[test]
fn the_siblings_of_a_destroys_target_are_spared() {
    let operations = [COUNT_OF_THREE, COUNT_OF_THREE.run("destroy -target=terraform_data.vm[0]")];
    Case::new(&operations).destroys(&["vm-0"], "destroy").assert();
}

// The host is destroyed, and its guard is not in the plan.

#[test]
fn a_host_that_a_targeted_apply_replaces_is_torn_down_by_the_gate_and_missed_by_a_guard() {
    let operations = [baseline(), baseline().changed().run("apply -target=terraform_data.vm")];
    Case::new(&operations).destroys(&["vm"], "replace").without_gate(&[("vm", Missed)]).assert();
}

// Deliberately broken configurations, which prove that these tests detect a wrong order.

#[test]
fn a_teardown_that_nothing_waits_for_is_detected_as_late() {
    let operation = Operation { guard: Guard::Detached, ..baseline() };
    let case = Case::new(&[operation, operation.changed()]).destroys(&["vm"], "replace");
    case.only(&[Mode::GuardOnly]).without_gate(&[("vm", Late)]).assert();
}

#[test]
fn a_guard_that_reads_no_plan_and_lacks_its_hosts_create_before_destroy_is_detected_as_early() {
    let operation = Operation { guard: Guard::OldBeforeNew, reads_plan: false, ..NEW_BEFORE_OLD };
    let case = Case::new(&[operation, operation.changed()]).destroys(&["vm"], "replace");
    case.only(&[Mode::GuardOnly]).without_gate(&[("vm", Early)]).assert();
}

#[test]
fn a_guard_that_reads_no_plan_and_is_destroyed_without_its_host_is_detected_as_wrong() {
    let operations = [baseline(), Operation { guard: Guard::Deleted, reads_plan: false, ..baseline() }];
    Case::new(&operations).only(&[Mode::GuardOnly]).without_gate(&[("vm", Wrong)]).assert();
}
