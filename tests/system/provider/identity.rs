//! A guard tears down its own node, or the claimant promoted in its place, and no other.

use lastrites_tests::{Agent, Fleet, Program, Workspace, step, vm};
use serde_json::json;

use super::{
    APPLY, DESTROY, GUARDED, Stack, changes_in_place, destroys_with_no_host, fails, guard, guarded, host, passes,
    plans_nothing,
};

/// Its host's instance id is drawn at its creation, and is not the `id` of its resource.
fn guarded_by_name(new_first: bool) -> String {
    let order = format!("create_before_destroy = {new_first}");
    let host =
        vm("web").instance_id("i-${uuid()}").with(&format!("lifecycle {{\nignore_changes = [input]\n{order}\n}}"));
    let guard = guard(&format!("node = \"web\"\nhost_resource_id = terraform_data.web.id\nlifecycle {{ {order} }}"));
    format!("{host}{guard}")
}

/// A second agent with the host's instance id, after the first has gone.
fn reimage(stack: &Stack) -> Agent {
    stack.host.lose(&stack.fleet.cli);
    let mut candidate = stack.fleet.agent("reimaged");
    candidate.instance_id = Some(stack.host.instance_id.clone());
    stack.fleet.connect(&mut candidate);
    candidate
}

#[test]
fn namesakes_in_two_workspaces_are_told_apart_by_host_resource_id() {
    let first = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded_by_name(false));
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    second.apply(guarded_by_name(false)).never_says("by its name alone");
    let namesake = second.host("web");
    assert_eq!(second.attributes("lastrites_guard.web")["node_id"], namesake.id);

    passes(&first.workspace, DESTROY);
    assert_eq!(first.host.ran(), ["stop"]);
    assert!(namesake.ran().is_empty());
    plans_nothing(&second);
}

#[test]
fn a_replacement_of_the_same_name_gets_the_new_guard_and_only_the_old_host_is_torn_down() {
    for (program, new_first) in [(Program::Terraform, false), (Program::Terraform, true), (Program::OpenTofu, true)] {
        let steps = [step("stop", r#"echo "${LASTRITES_SUCCESSOR:-}" >"$SITE/successor""#)];
        let stack = Stack::on(program, &steps, &guarded_by_name(new_first));
        passes(&stack.workspace, "apply -auto-approve -replace=terraform_data.web").says("2 added");

        let new = stack.workspace.host("web");
        assert_ne!(new.id, stack.host.id);
        assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], new.id);
        assert_eq!(stack.host.ran(), ["stop"]);
        assert!(new.ran().is_empty());
        assert_eq!(stack.fleet.site.read("successor").trim() == new.id, new_first);
    }
}

#[test]
fn a_guard_waits_for_its_own_host_and_does_not_take_a_guarded_namesake() {
    let first = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded_by_name(false));
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    second.configure(guard("node = \"web\"\nhost_resource_id = \"vm-2\"\nwait_for_agent = \"0s\""));
    fails(&second, APPLY).says("guarded as another host").says(&first.host.id);
}

#[test]
fn a_name_alone_is_taken_with_a_warning_and_refused_if_it_fits_two_nodes() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let [first, second] = [(); 2].map(|()| Workspace::with_provider(&fleet, Program::Terraform));
    let one = fleet.join("web");
    first.apply(guard(r#"node = "web""#)).says("web was matched by its name alone");
    let two = fleet.join("web");
    second.configure(guard(r#"node = "web""#));
    fails(&second, APPLY).says("fits 2 nodes");

    destroys_with_no_host(&first, &one);
    assert!(two.ran().is_empty());
}

#[test]
fn the_same_numeric_id_on_two_clouds_is_told_apart_by_cloud_and_refused_without() {
    let on = |cloud| {
        let guard = guard(&format!(
            "node = terraform_data.web.output\nhost_resource_id = terraform_data.web.id\ncloud = \"{cloud}\""
        ));
        format!("{}{guard}", vm("web").instance_id("4242").cloud(cloud))
    };
    let hetzner = Stack::on(Program::Terraform, &[step("stop", "true")], &on("hetzner"));
    let [ocean, vague] = [(); 2].map(|()| Workspace::with_provider(&hetzner.fleet, Program::Terraform));
    ocean.apply(on("digitalocean"));
    vague.configure(guard("node = 4242"));
    fails(&vague, APPLY).says("4242 fits 2 nodes");

    passes(&ocean, DESTROY);
    assert_eq!(ocean.host("web").ran(), ["stop"]);
    assert!(hetzner.host.ran().is_empty());
}

#[test]
fn a_contested_node_fails_the_destroy_until_its_candidate_is_promoted_and_inherits_the_guard() {
    let steps = [step("stop", r#"echo "$LASTRITES_VAR_ROLE" >"$SITE/role""#)];
    let stack = Stack::on(Program::Terraform, &steps, &guarded("vars = { role = \"front\" }\nwait = \"0s\""));
    let (candidate, forget) = (reimage(&stack), format!("node forget {}", stack.host.id));
    fails(&stack.workspace, DESTROY).says("claims its instance id").says(&forget);
    assert_eq!(stack.workspace.resources(), GUARDED);
    assert!(candidate.ran().is_empty());

    stack.fleet.cli.ok(&forget);
    passes(&stack.workspace, "destroy -auto-approve -refresh=false");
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

    passes(&stack.workspace, APPLY).says("0 added, 0 changed, 0 destroyed");
    assert_eq!(stack.workspace.attributes("lastrites_guard.web")["node_id"], candidate.id);
    plans_nothing(&stack.workspace);
    assert!(candidate.ran().is_empty());
}

#[test]
fn the_guard_of_a_forgotten_node_stays_can_be_edited_and_goes_quietly() {
    let stack = Stack::new();
    stack.fleet.cli.ok(&format!("node forget {}", stack.host.id));
    let mut stranger = stack.fleet.agent("web");
    stranger.instance_id = Some(stack.host.instance_id.clone());
    stack.fleet.connect(&mut stranger);

    changes_in_place(&stack.workspace, guarded(r#"vars = { role = "back" }"#)).says("has been forgotten");
    plans_nothing(&stack.workspace);
    passes(&stack.workspace, DESTROY).says("3 destroyed");
    assert!(stranger.ran().is_empty());
    assert_eq!(stack.fleet.cli.node(&stranger.id)["vars"], json!({}));
}

#[test]
fn a_guard_by_name_does_not_take_a_namesake_that_is_guarded_by_its_instance_id() {
    let first = Stack::new();
    let second = Workspace::with_provider(&first.fleet, Program::Terraform);
    for more in ["host_resource_id = \"vm-2\"", ""] {
        second.configure(guard(&format!("node = \"web\"\nwait_for_agent = \"0s\"\n{more}")));
        fails(&second, APPLY).says("guarded as another host").says(&first.host.id);
    }
}
