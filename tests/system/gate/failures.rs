//! Failed teardowns, offline nodes, and applies that fail after a teardown.

use lastrites_tests::{Fleet, Program, step, vm};
use serde_json::json;

use super::stack::{By, Stack, assert_no_temporary_file, guard};

#[test]
fn after_a_failed_teardown_nothing_is_applied_until_the_runbook_is_fixed() {
    let stack = Stack::new(&[step("drain", ""), step("stop", "echo 'the app is busy'; exit 9")], By::Gate, "");
    let before = stack.workspace.state();
    stack.workspace.configure("resource \"terraform_data\" \"unrelated\" {}\n");

    stack.workspace.gate("apply --yes --json").exits(1).fails_with("step-failed").says("the app is busy");
    assert_eq!(stack.workspace.state(), before);
    assert_no_temporary_file(&stack.fleet.site);

    stack.fleet.set("web", "", &[step("drain", ""), step("stop", "")]);
    stack.workspace.gate("apply --yes").exits(0);
    stack.assert_destroyed_after(&["drain", "stop", "stop"]);
}

#[test]
fn a_teardown_that_fails_in_a_guard_is_a_failure_of_terraform_and_leaves_a_survivor() {
    let stack = Stack::new(&[step("stop", "echo 'the app is busy'; exit 9")], By::Guard, "");
    let failed = stack.workspace.gate("destroy --yes --json").exits(6).says("the app is busy").json();
    assert_eq!(json!([failed["applied"], failed["survivors"]]), json!([false, [stack.web.id]]));
    assert!(stack.has_host());
}

#[test]
fn a_failed_apply_lists_the_torn_down_hosts_that_it_left_and_no_others() {
    let undeletable =
        vm("web").with("provisioner \"local-exec\" {\n when = destroy\n command = \"test -e deletable\"\n}");
    for guard in [String::new(), guard("")] {
        let configuration = format!("{undeletable}{guard}{}", vm("db"));
        let stack = Stack::on(Program::Terraform, Fleet::new(&[step("stop", "")]), &configuration);
        let (workspace, db) = (&stack.workspace, stack.workspace.host("db"));

        let revive = format!("lastrites node revive {}", stack.web.id);
        workspace.gate("destroy --yes").exits(6).says(&revive).never_says(&format!("revive {}", db.id));
        assert_eq!(workspace.resources(), ["terraform_data.web"]);
        assert_eq!(workspace.gate("destroy --yes --json").exits(6).json()["survivors"], json!([stack.web.id]));

        workspace.write("deletable", "");
        workspace.gate("destroy --yes").exits(0);
        stack.assert_destroyed_after(&["stop"]);
    }
}

#[test]
fn wait_and_if_unreachable_skip_an_offline_host_and_override_a_guards_settings() {
    let long_wait = "provider \"lastrites\" {\n  if_unreachable = \"fail\"\n  wait = \"1h\"\n}\n".to_owned();
    let guarded = long_wait + &guard("wait = \"1h\"");
    for (extra, exit_code, code) in [(String::new(), 3, "node-unreachable"), (guarded, 6, "terraform-failed")] {
        let stack = Stack::new(&[step("stop", ""), step("forget", "").on_controller()], By::Gate, &extra);
        stack.web.kill_agent(&stack.fleet.cli);

        stack.workspace.gate("destroy --yes --wait 0 --json").exits(exit_code).fails_with(code);
        assert_eq!(stack.fleet.cli.list("run")[0]["error"]["code"], "node-unreachable");
        assert!(stack.has_host() && stack.web.ran().is_empty());

        stack.workspace.gate("destroy --yes --wait 0 --if-unreachable skip").exits(0);
        stack.assert_destroyed_after(&["forget"]);
    }
}

#[test]
fn with_no_controller_nothing_is_applied() {
    let mut stack = Stack::plain(By::Gate);
    stack.fleet.controller.stop();
    stack.workspace.gate("destroy --yes --json").exits(4).fails_with("controller-unreachable");
    stack.fleet.controller.start();
    stack.assert_untouched();
}
