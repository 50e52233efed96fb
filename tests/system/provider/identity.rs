//! A guard tears down only its effective node: its own node, or the candidate that was promoted to replace it.

use lastrites_tests::{Agent, Fleet, Program, Workspace, step, vm};
use serde_json::json;

use super::diagnostics::Diagnostics;
use super::stack::{
    APPLY, DESTROY, GUARDED, Stack, changes_in_place, destroy_with_tear_down_nodes, fails, guard, guarded, host,
    plans_nothing, succeeds,
};

/// A guard that names its node. The host gets a random instance id, which differs from its resource `id`.
fn guarded_by_name(new_first: bool) -> String {
    let order = format!("create_before_destroy = {new_first}");
    let host =
        vm("web").instance_id("i-${uuid()}").with(&format!("lifecycle {{\nignore_changes = [input]\n{order}\n}}"));
    let guard = guard(&format!("node = \"web\"\nhost_resource_id = terraform_data.web.id\nlifecycle {{ {order} }}"));
    format!("{host}{guard}")
}

/// Kills the host's agent, and connects a second agent with the same instance id.
fn reimage(stack: &Stack) -> Agent {
    stack.host.kill_agent(&stack.fleet.cli);
    let mut candidate = stack.fleet.agent("reimaged");
    candidate.instance_id = Some(stack.host.instance_id.clone());
    stack.fleet.connect(&mut candidate);
    candidate
}

#[test]
fn host_resource_id_distinguishes_hosts_with_one_name_in_two_workspaces() {
    let first = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded_by_name(false));
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    second.apply(guarded_by_name(false)).has_no_warning("host_resource_id");
    let same_name = second.host("web");
    assert_eq!(second.attributes("lastrites_guard.web")["node_id"], same_name.id);

    succeeds(&first.workspace, DESTROY);
    assert_eq!(first.host.ran(), ["stop"]);
    assert!(same_name.ran().is_empty());
    plans_nothing(&second);
}

#[test]
fn a_replacement_of_the_same_name_gets_the_new_guard_and_only_the_old_host_is_torn_down() {
    for (program, new_first) in [(Program::Terraform, false), (Program::Terraform, true), (Program::OpenTofu, true)] {
        let steps = [step("stop", r#"echo "${LASTRITES_SUCCESSOR:-}" >"$SITE/successor""#)];
        let stack = Stack::on(program, &steps, &guarded_by_name(new_first));
        succeeds(&stack.workspace, "apply -auto-approve -replace=terraform_data.web").says("2 added");

        let new = stack.workspace.host("web");
        assert_ne!(new.id, stack.host.id);
        assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], new.id);
        assert_eq!(stack.host.ran(), ["stop"]);
        assert!(new.ran().is_empty());
        assert_eq!(stack.fleet.site.read("successor").trim() == new.id, new_first);
    }
}

#[test]
fn a_guard_waits_for_its_own_host_and_ignores_a_guarded_node_with_the_same_name() {
    let first = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded_by_name(false));
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    second.configure(guard("node = \"web\"\nhost_resource_id = \"vm-2\"\nwait_for_agent = \"0s\""));
    fails(&second, APPLY).has_error(&[&first.host.id]);
}

#[test]
fn a_name_alone_is_accepted_with_a_warning_and_refused_if_it_matches_two_nodes() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let [first, second] = [(); 2].map(|()| Workspace::with_provider(&fleet, Program::Terraform));
    let one = fleet.join("web");
    first.apply(guard(r#"node = "web""#)).has_warning(&["web", "host_resource_id"]);
    let two = fleet.join("web");
    second.configure(guard(r#"node = "web""#));
    fails(&second, APPLY).has_error(&[&one.id, &two.id]);

    destroy_with_tear_down_nodes(&first, &one);
    assert!(two.ran().is_empty());
}

#[test]
fn the_same_numeric_id_on_two_clouds_requires_the_cloud_attribute() {
    let on = |cloud| {
        let guard = guard(&format!(
            "node = terraform_data.web.output\nhost_resource_id = terraform_data.web.id\ncloud = \"{cloud}\""
        ));
        format!("{}{guard}", vm("web").instance_id("4242").cloud(cloud))
    };
    let hetzner = Stack::on(Program::Terraform, &[step("stop", "true")], &on("hetzner"));
    let [ocean, no_cloud] = [(); 2].map(|()| Workspace::with_provider(&hetzner.fleet, Program::Terraform));
    ocean.apply(on("digitalocean"));
    no_cloud.configure(guard("node = 4242"));
    fails(&no_cloud, APPLY).has_error(&[&hetzner.host.id, &ocean.host("web").id, "`cloud`"]);

    succeeds(&ocean, DESTROY);
    assert_eq!(ocean.host("web").ran(), ["stop"]);
    assert!(hetzner.host.ran().is_empty());
}

#[test]
fn a_contested_node_fails_the_destroy_until_its_candidate_is_promoted_and_inherits_the_guard() {
    let steps = [step("stop", r#"echo "$LASTRITES_VAR_ROLE" >"$SITE/role""#)];
    let stack = Stack::on(Program::Terraform, &steps, &guarded("vars = { role = \"front\" }\nwait = \"0s\""));
    let (candidate, forget) = (reimage(&stack), format!("node forget {}", stack.host.id));
    fails(&stack.workspace, DESTROY).has_error(&[&candidate.id, &forget]);
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(candidate.ran().is_empty());

    stack.fleet.cli.ok(&forget);
    succeeds(&stack.workspace, "destroy -auto-approve -refresh=false");
    assert_eq!(candidate.ran(), ["stop"]);
    assert_eq!(stack.fleet.site.read("role"), "front\n");
}

#[test]
fn a_promotion_replaces_no_guard_even_one_that_names_the_old_node() {
    let stack = Stack::new();
    let by_node_id = guard(&format!("node = \"{}\"", stack.host.id));
    stack.workspace.configure(host() + &by_node_id);
    let candidate = reimage(&stack);
    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));

    succeeds(&stack.workspace, APPLY).says("0 added, 0 changed, 0 destroyed");
    assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], candidate.id);
    plans_nothing(&stack.workspace);
    assert!(candidate.ran().is_empty());
}

#[test]
fn the_guard_of_a_forgotten_node_stays_can_be_edited_and_runs_nothing_when_destroyed() {
    let stack = Stack::new();
    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));
    let mut new_node = stack.fleet.agent("web");
    new_node.instance_id = Some(stack.host.instance_id.clone());
    stack.fleet.connect(&mut new_node);

    changes_in_place(&stack.workspace, guarded(r#"vars = { role = "back" }"#))
        .has_warning(&[&stack.host.id, "forgotten"]);
    plans_nothing(&stack.workspace);
    succeeds(&stack.workspace, DESTROY).says("3 destroyed");
    assert!(new_node.ran().is_empty());
    assert_eq!(stack.fleet.cli.node(&new_node.id)["vars"], json!({}));
}

#[test]
fn a_guard_by_name_ignores_a_node_that_is_guarded_by_its_instance_id() {
    let first = Stack::new();
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    for more in ["host_resource_id = \"vm-2\"", ""] {
        second.configure(guard(&format!("node = \"web\"\nwait_for_agent = \"0s\"\n{more}")));
        fails(&second, APPLY).has_error(&[&first.host.id]);
    }
}
