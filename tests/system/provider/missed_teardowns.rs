//! Hosts that are destroyed with no guard in the plan. The provider reports them during that apply if it can, and
//! otherwise during the next one.

use lastrites_tests::{Fleet, Program, REQUIRED_PROVIDERS, Workspace, step, text, vm};

use super::diagnostics::Diagnostics;
use super::stack::{APPLY, DESTROY, Stack, fails, guard, guarded, plans_nothing, set_provider, succeeds};

const TOKEN: &str = "resource \"lastrites_token\" \"web\" { runbook = \"web\" }\n";
const REPLACE_ALONE: &str = "apply -auto-approve -replace=terraform_data.web -target=terraform_data.web";
/// The resource whose change an operator's key cannot apply, the key's role, and the required role.
const NEEDS_MAINTAINER: [&str; 3] = ["lastrites_token.web", "operator", "maintainer"];

fn host() -> String {
    format!("{TOKEN}{}", vm("web").token("lastrites_token.web.token"))
}

#[test]
fn a_targeted_apply_that_leaves_out_the_guard_is_refused_if_it_includes_any_provider_resource() {
    let stack =
        Stack::on(Program::Terraform, &[step("stop", "true")], &(host() + &guard("node = terraform_data.web.id")));
    fails(&stack.workspace, REPLACE_ALONE).says(&stack.host.id).says("lastrites terraform apply");
    assert_eq!(stack.workspace.attributes("terraform_data.web")["id"], stack.host.resource_id);
}

#[test]
fn a_host_that_was_destroyed_without_its_guard_is_reported_and_its_controller_steps_can_run() {
    for gated in [false, true] {
        let stack =
            Stack::on(Program::Terraform, &[step("stop", ""), step("deregister", "").on_controller()], &guarded(""));
        let workspace = &stack.workspace;
        succeeds(workspace, REPLACE_ALONE);
        // While the node is connected, the host may have been removed only from the state.
        workspace.gate("apply --yes --if-unreachable skip").exits(2).says(&stack.host.id);
        stack.host.kill_agent(&stack.fleet.cli);
        succeeds(workspace, "plan").has_warning(&[&stack.host.id, "if_unreachable = \"skip\""]);
        fails(workspace, APPLY).has_error(&[&stack.host.id, "if_unreachable = \"skip\""]);
        workspace.gate("apply --yes").exits(2).says("--if-unreachable skip");
        assert!(stack.host.ran().is_empty());

        if gated {
            workspace.gate("apply --yes --if-unreachable skip").exits(0);
        } else {
            set_provider(workspace, "if_unreachable = \"skip\"");
            succeeds(workspace, APPLY);
        }
        assert_eq!(stack.host.ran(), ["deregister"]);
        assert!(workspace.host("web").ran().is_empty());
    }
}

#[test]
fn an_unguarded_host_is_reported_when_destroyed_and_in_each_plan_until_its_node_is_torn_down() {
    let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &host());
    plans_nothing(&stack.workspace).never_says(&stack.host.id);
    stack.workspace.apply(TOKEN).unfolded().says(&stack.host.id);
    stack.host.kill_agent(&stack.fleet.cli);
    plans_nothing(&stack.workspace).has_warning(&[&stack.host.id, "--if-unreachable skip"]);
    stack.fleet.cli.ok(&format!("teardown {} --if-unreachable skip --wait 0", stack.host.id));
    plans_nothing(&stack.workspace).never_says(&stack.host.id);
}

#[test]
fn a_key_that_cannot_finish_the_plan_fails_before_any_teardown() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(host() + &guard("node = terraform_data.web.id"));
    let (web, key) = (workspace.host("web"), text(&fleet.cli.json("key create ci --role operator")["api_key"]));
    let operator = workspace.env("LASTRITES_API_KEY", &key);
    fails(&operator, DESTROY).has_error(&NEEDS_MAINTAINER);
    // Without `--json`, Terraform's plan is on stdout, so stderr has only the gate's own messages.
    for (line, exit_code) in [("destroy --yes", 4), ("destroy --dry-run", 0)] {
        let stderr = operator.gate(line).exits(exit_code).stderr;
        assert!(NEEDS_MAINTAINER.iter().all(|term| stderr.contains(term)), "{stderr}");
    }
    operator.gate("destroy --yes --json").fails_with("forbidden");
    succeeds(&operator, "plan -destroy -out=saved");
    fails(&operator, "apply saved").has_error(&NEEDS_MAINTAINER);
    set_provider(&workspace, &format!("api_key = \"{key}\""));
    workspace.gate("destroy --yes").exits(6).has_error(&NEEDS_MAINTAINER);
    assert!(web.ran().is_empty());

    succeeds(&operator, "apply -auto-approve -replace=terraform_data.web");
    assert_eq!(web.ran(), ["stop"]);
}

/// The guard identifies its host by a constant, so Terraform does not replace the guard when it replaces the host.
fn with_constant_guard() -> Stack {
    let host = vm("web").instance_id("i-${uuid()}").with("lifecycle { ignore_changes = [input] }");
    let guard = guard(
        "node = \"web\"\nhost_resource_id = terraform_data.web.id\nlifecycle { ignore_changes = [host_resource_id] }",
    );
    Stack::on(Program::Terraform, &[step("stop", "true")], &format!("{host}{guard}"))
}

#[test]
fn a_guard_that_would_stay_while_its_host_is_replaced_is_replaced_too() {
    for saved in [false, true] {
        let Stack { workspace, host, fleet: _fleet } = with_constant_guard();
        succeeds(&workspace, "plan -replace=terraform_data.web -out=saved");
        succeeds(&workspace, if saved { "apply saved" } else { "apply -auto-approve -replace=terraform_data.web" });
        assert_eq!(host.ran(), ["stop"]);
        assert_eq!(workspace.attributes("lastrites_guard.web")["node_id"], workspace.host("web").id);
    }
}

#[test]
fn with_no_controller_and_no_refresh_only_an_apply_that_destroys_a_host_fails() {
    let mut stack = with_constant_guard();
    stack.fleet.controller.stop();
    fails(&stack.workspace, "apply -auto-approve -refresh=false -replace=terraform_data.web").says("skip_nodes");
    assert_eq!(stack.workspace.attributes("terraform_data.web")["id"], stack.host.resource_id);
    succeeds(&stack.workspace, "apply -auto-approve -refresh=false");
}

#[test]
fn the_key_is_checked_also_where_only_modules_use_the_provider() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.write("versions.tf", "");
    workspace.write("a/main.tf", format!("{REQUIRED_PROVIDERS}{}{}", host(), guard("node = terraform_data.web.id")));
    workspace.write("b/main.tf", format!("{REQUIRED_PROVIDERS}{TOKEN}"));
    workspace.configure("module \"a\" { source = \"./a\" }\nmodule \"b\" { source = \"./b\" }\n");
    workspace.ok("get");
    workspace.ok(APPLY);
    let key = text(&fleet.cli.json("key create ci --role operator")["api_key"]);
    fails(&workspace.env("LASTRITES_API_KEY", key), DESTROY).has_error(&NEEDS_MAINTAINER);
    assert!(workspace.host("web").ran().is_empty());
}

#[test]
fn a_torn_down_host_that_remains_after_its_siblings_failure_is_reported_by_the_next_plan() {
    let fleet = Fleet::new(&[step("stop", "test $LASTRITES_NODE_NAME = web-0")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let hosts = vm("web").named("web-${count.index}").with("count = 2");
    workspace.apply(format!("{hosts}{}", guard("count = 2\nnode = terraform_data.web[count.index].id")));
    fails(&workspace, DESTROY);
    succeeds(&workspace, "plan -destroy").has_warning(&[&workspace.host("web-0").id, "lastrites node revive"]);
}
