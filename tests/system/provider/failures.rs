//! A failed teardown keeps the host, and after every kind of failure there is a way to continue with plain `apply`.

use lastrites_tests::{Fleet, Program, Step, Workspace, step, vm};

use super::diagnostics::Diagnostics;
use super::stack::{APPLY, DESTROY, GUARDED, PROGRAMS, Stack, fails, guard, guarded, set_provider, succeeds};

fn failing_steps() -> [Step; 3] {
    let noisy = r#"seq -f 'line %g.' 100; printf 'the disk is \033[31mbusy\n' >&2; [ -e "$SITE/fixed" ] || exit 7"#;
    [step("first", "echo all is well"), step("unmount", noisy), step("last", "true")]
}

/// A stack whose resources were removed from the configuration, and whose apply failed at the step `unmount`.
fn after_failed_teardown() -> Stack {
    let stack = Stack::on(Program::Terraform, &failing_steps(), &guarded(""));
    stack.workspace.configure("");
    fails(&stack.workspace, APPLY).has_error(&["--skip unmount"]);
    stack.assert_run_failed_with("step-failed");
    stack
}

#[track_caller]
fn assert_apply_succeeds(stack: &Stack, ran: &[&str]) {
    succeeds(&stack.workspace, APPLY).says("3 destroyed");
    assert_eq!(stack.host.ran(), ran);
}

#[test]
fn a_failing_teardown_fails_the_destroy_shows_its_last_lines_and_keeps_host_and_network() {
    for program in PROGRAMS {
        let stack = Stack::on(program, &failing_steps(), &guarded(""));
        let id = &stack.host.id;
        fails(&stack.workspace, DESTROY)
            .has_error(&[&format!("web ({id})"), "line 100.", r"the disk is \u{1b}[31mbusy"])
            .never_says("line 50.")
            .never_says("all is well")
            .has_error(&["lastrites runbook set", "lastrites_runbook", &format!("skip_nodes = [\"{id}\"]")]);
        stack.assert_run_failed_with("step-failed");
        assert_eq!(stack.workspace.resources(), GUARDED);
        let remedies = ["teardown", "node revive"].map(|command| format!("lastrites {command} {id}"));
        succeeds(&stack.workspace, APPLY).has_warning(&[&remedies[0], &remedies[1]]);
        assert_eq!(stack.host.ran(), ["first", "unmount"]);
    }
}

#[test]
fn a_failed_step_with_no_output_is_not_reported_with_the_previous_steps_output() {
    let stack =
        Stack::on(Program::Terraform, &[step("first", "echo all is well"), step("mute", "false")], &guarded(""));
    fails(&stack.workspace, DESTROY).has_error(&["--skip mute"]).never_says("all is well");
}

#[test]
fn after_runbook_set_the_next_apply_resumes_at_the_failed_step() {
    let stack = after_failed_teardown();
    stack.fleet.set("web", "", &[step("first", "true"), step("unmount", "true"), step("last", "true")]);
    assert_apply_succeeds(&stack, &["first", "unmount", "unmount", "last"]);
}

#[test]
fn after_a_teardown_with_skip_the_next_apply_succeeds_and_reports_the_skipped_step() {
    let stack = after_failed_teardown();
    stack.fleet.cli.ok(&format!("teardown {} --skip unmount", stack.host.id));
    succeeds(&stack.workspace, APPLY).says("3 destroyed").has_warning(&["unmount", "skipped"]);
    assert_eq!(stack.host.ran(), ["first", "unmount", "last"]);
}

#[test]
fn after_a_teardown_with_restart_the_next_apply_succeeds() {
    let stack = after_failed_teardown();
    stack.fleet.site.write("fixed", "");
    stack.fleet.cli.ok(&format!("teardown {} --restart", stack.host.id));
    assert_apply_succeeds(&stack, &["first", "unmount", "first", "unmount", "last"]);
}

#[test]
fn an_unknown_outcome_fails_every_apply_until_a_teardown_with_resume() {
    let stack = Stack::on(Program::Terraform, &[step("wipe", "gate wipe")], &guarded(""));
    let (gate, resume) = (stack.fleet.site.gate("wipe"), format!("teardown {} --resume", stack.host.id));
    stack.workspace.configure("");
    let mut apply = stack.workspace.spawn(APPLY);
    gate.kill_step();
    apply.wait().exits(1).has_error(&[&resume]);
    stack.assert_run_failed_with("outcome-unknown");
    gate.open();
    fails(&stack.workspace, APPLY).has_error(&[&resume]);
    stack.assert_run_failed_with("outcome-unknown");
    assert_eq!(stack.host.ran(), ["wipe"]);

    stack.fleet.cli.ok(&resume);
    assert_apply_succeeds(&stack, &["wipe", "wipe"]);
}

#[test]
fn a_node_that_is_revived_after_a_failure_is_torn_down_from_the_first_step() {
    let stack = after_failed_teardown();
    stack.fleet.site.write("fixed", "");
    stack.fleet.cli.ok(&format!("node revive {}", stack.host.id));
    assert_apply_succeeds(&stack, &["first", "unmount", "first", "unmount", "last"]);
}

#[test]
fn skip_nodes_skips_a_failing_teardown_only_for_the_node_that_it_names() {
    let stack = after_failed_teardown();
    set_provider(&stack.workspace, r#"skip_nodes = ["i-other", "web"]"#);
    fails(&stack.workspace, APPLY).has_error(&["--skip unmount"]);
    stack.assert_run_failed_with("step-failed");

    set_provider(&stack.workspace, &format!("skip_nodes = [\"{}\"]", stack.host.id));
    succeeds(&stack.workspace, "plan").has_warning(&[&stack.host.id, "skip_nodes"]);
    succeeds(&stack.workspace, APPLY).has_warning(&[&stack.host.id, "skip_nodes", "lastrites node forget"]);
    assert!(stack.workspace.resources().is_empty());
    assert_eq!(stack.host.ran(), ["first", "unmount", "unmount"]);
}

#[test]
fn if_unreachable_skips_an_offline_node_and_still_runs_the_controller_steps() {
    for program in PROGRAMS {
        let steps = [step("stop", "true"), step("deregister", "true").on_controller()];
        let stack = Stack::on(program, &steps, &guarded(r#"wait = "0s""#));
        stack.host.kill_agent(&stack.fleet.cli);
        stack.workspace.configure("");
        fails(&stack.workspace, APPLY).says(r#"if_unreachable = "skip""#);
        assert_eq!(stack.workspace.resources(), GUARDED);

        set_provider(&stack.workspace, r#"if_unreachable = "skip""#);
        succeeds(&stack.workspace, APPLY).says("3 destroyed").has_warning(&["stop", "skipped"]);
        assert_eq!(stack.host.ran(), ["deregister"]);
    }
}

#[test]
fn the_providers_wait_and_if_unreachable_override_the_guard_and_the_runbook() {
    let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded(r#"wait = "1h""#));
    stack.fleet.set("web", "if_unreachable = 'skip'", &[step("stop", "true")]);
    stack.host.kill_agent(&stack.fleet.cli);
    set_provider(&stack.workspace, "wait = \"0s\"\nif_unreachable = \"fail\"");
    fails(&stack.workspace, DESTROY).has_error(&[&stack.host.id]);
    stack.assert_run_failed_with("node-unreachable");
}

#[test]
fn a_failed_destroy_gives_its_advice_once_and_not_for_each_host_that_waited() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("stop", "false")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let hosts = vm("web").named("web-${count.index}").with("count = 4");
    workspace.apply(format!("{hosts}{}", guard("count = 4\nnode = terraform_data.web[count.index].id")));
    let failed = fails(&workspace, DESTROY);
    assert_eq!((failed.stderr.matches("Error:").count(), failed.stderr.matches("skip_nodes").count()), (4, 1));
}

#[test]
fn with_the_controller_down_the_error_names_a_plan_that_works() {
    let fleet = Fleet::new(&[]);
    let (workspace, Fleet { mut controller, .. }) = (Workspace::with_provider(&fleet, Program::Terraform), fleet);
    let own = r#"resource "lastrites_runbook" "web" {
  name   = "web"
  script = "true"
}
resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}
"#;
    workspace.apply(format!(
        "{own}{}{}",
        vm("web").token("lastrites_token.web.token"),
        guard("node = terraform_data.web.id")
    ));
    controller.stop();
    workspace.write("more.tf", "resource \"terraform_data\" \"more\" {}");
    fails(&workspace, "plan").says("terraform plan -refresh=false");
    succeeds(&workspace, "plan -refresh=false").says("1 to add, 0 to change");
}
