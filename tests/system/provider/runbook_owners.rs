//! A runbook is owned by one resource in one state. When the runbook is renamed, its nodes get the new name.
#![expect(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::fs;

use lastrites_tests::{Fleet, Program, Workspace, vm};
use serde_json::{Value, json};

use super::diagnostics::Diagnostics;
use super::stack::{APPLY, DESTROY, PROGRAMS, fails, guard, plans_nothing, succeeds};

fn runbook(label: &str, name: &str, text: &str) -> String {
    format!("resource \"lastrites_runbook\" \"{label}\" {{\nname = \"{name}\"\nscript = \"{text}\"\n}}\n")
}

/// A guarded host that joins with the runbook of `lastrites_runbook.LABEL`.
fn host(label: &str) -> String {
    let token = format!("resource \"lastrites_token\" \"web\" {{ runbook = lastrites_runbook.{label}.name }}\n");
    format!("{token}{}{}", vm("web").token("lastrites_token.web.token"), guard("node = terraform_data.web.id"))
}

fn module(name: &str, text: &str) -> String {
    runbook("web", name, text) + &host("web")
}

fn text_of(fleet: &Fleet, name: &str) -> Value {
    fleet.cli.json(&format!("runbook show {name}"))["source"]["text"].clone()
}

/// Asserts that an apply fails at the `name` of `lastrites_runbook.LABEL`, and suggests an import.
#[track_caller]
fn assert_name_is_taken(workspace: &Workspace, label: &str, name: &str) {
    let (address, line) = (format!("with lastrites_runbook.{label}"), format!("name = {name:?}"));
    fails(workspace, APPLY).has_error(&[&address, &line, "import"]);
}

/// A workspace as the first release wrote it: the runbook is in the state and has no owner.
fn without_owner(fleet: &Fleet) -> Workspace {
    let workspace = Workspace::with_provider(fleet, Program::Terraform);
    workspace.configure(module("app", "true"));
    workspace.ok("import lastrites_runbook.web app");
    workspace.ok(APPLY);
    let mut state = workspace.state();
    let runbook = state["resources"].as_array_mut().unwrap().iter_mut().find(|it| it["type"] == "lastrites_runbook");
    runbook.unwrap()["instances"][0]["attributes"].as_object_mut().unwrap().remove("owner");
    workspace.write("terraform.tfstate", state.to_string());
    workspace
}

#[test]
fn a_second_state_cannot_create_a_runbook_of_the_same_name_even_with_the_same_text() {
    let fleet = Fleet::new(&[]);
    let [staging, production] = [(); 2].map(|()| Workspace::with_provider(&fleet, Program::Terraform));
    staging.apply(runbook("web", "app", "true"));
    production.configure(runbook("web", "app", "true"));
    assert_name_is_taken(&production, "web", "app");
    staging.ok("workspace new production");
    assert_name_is_taken(&staging, "web", "app");
    staging.ok("workspace select default");

    staging.configure(runbook("web", "app", "true") + &runbook("again", "app", "true"));
    assert_name_is_taken(&staging, "again", "app");
    fleet.set_file("by-hand", "a.sh", "true");
    production.configure(runbook("web", "by-hand", "true"));
    assert_name_is_taken(&production, "web", "by-hand");
    succeeds(&production, DESTROY);
    assert_eq!(fleet.cli.list("runbook").len(), 2);
}

#[test]
fn a_create_that_never_reached_the_state_can_be_retried_until_the_runbook_is_in_use() {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let lose_state = || fs::remove_file(workspace.dir.join("terraform.tfstate")).unwrap();
    workspace.apply(runbook("web", "app", "true"));
    lose_state();
    workspace.apply(module("app", "true"));
    lose_state();
    assert_name_is_taken(&workspace, "web", "app");
}

#[test]
fn the_name_of_a_deleted_runbook_is_not_free_while_another_states_nodes_have_it() {
    let fleet = Fleet::new(&[]);
    let [first, second] = [(); 2].map(|()| Workspace::with_provider(&fleet, Program::Terraform));
    first.apply(module("app", "true"));
    fleet.cli.ok("runbook delete app");
    second.configure(runbook("web", "app", "false"));
    fails(&second, APPLY).says(&first.host("web").id);
    succeeds(&first, APPLY).says("1 added");
    assert_eq!(text_of(&fleet, "app"), "true");
}

#[test]
fn an_ownerless_runbook_that_another_state_uses_cannot_be_changed_or_deleted_until_it_is_imported() {
    let fleet = Fleet::new(&[]);
    fleet.set_file("app", "a.sh", "true");
    let [staging, production] = [(); 2].map(|()| without_owner(&fleet));
    let (own, theirs) = (staging.host("web"), production.host("web"));
    plans_nothing(&staging);

    staging.configure(module("app", "echo edited"));
    fails(&staging, APPLY).says(&theirs.id).never_says(&own.id).says("terraform import lastrites_runbook.web app");
    fails(&staging.env("LASTRITES_READ_PLAN", "false"), APPLY).says(&theirs.id);
    staging.gate("apply --yes").exits(2).says(&theirs.id);
    fails(&staging, DESTROY).says(&theirs.id);
    staging.gate("destroy --yes").exits(2).says(&theirs.id);
    assert_eq!((text_of(&fleet, "app"), fleet.cli.list("run").len()), (json!("true"), 0));

    staging.ok("state rm lastrites_runbook.web");
    staging.ok("import lastrites_runbook.web app");
    succeeds(&staging, APPLY);
    plans_nothing(&production).has_warning(&["with lastrites_runbook.web", "terraform state rm"]);
    production.configure(module("app", "echo mine"));
    fails(&production, APPLY);
    succeeds(&production, DESTROY);
    assert_eq!(text_of(&fleet, "app"), "echo edited");
}

#[test]
fn a_runbook_with_no_owner_that_only_its_own_state_uses_gets_one_at_its_first_change() {
    for gated in [false, true] {
        let fleet = Fleet::new(&[]);
        fleet.set_file("app", "a.sh", "true");
        let workspace = without_owner(&fleet);
        workspace.configure(module("app", "echo edited"));
        if gated {
            workspace.gate("apply --yes").exits(0)
        } else {
            workspace.ok(APPLY)
        };
        let owner = &fleet.cli.json("runbook show app")["owner"];
        assert!(owner.is_string() && *owner == workspace.attributes("lastrites_runbook.web")["owner"]);
    }
}

#[test]
fn running_hosts_follow_a_runbook_to_its_new_name() {
    for program in PROGRAMS {
        let fleet = Fleet::new(&[]);
        let workspace = Workspace::with_provider(&fleet, program);
        workspace.apply(module("old", "false"));
        let marker = fleet.site.path("mark");
        workspace.apply(module("new", &format!("touch {}", marker.display()))).says("0 destroyed");
        assert_eq!(fleet.cli.node(&workspace.host("web").id)["runbook"], "new");
        assert_eq!(fleet.cli.list("runbook").len(), 1);
        plans_nothing(&workspace);
        succeeds(&workspace, DESTROY);
        assert!(marker.exists());
    }
}

#[test]
fn a_new_runbook_resource_can_reuse_the_old_name_but_needs_a_moved_block_for_a_new_name() {
    for gated in [false, true] {
        let fleet = Fleet::new(&[]);
        let workspace = Workspace::with_provider(&fleet, Program::Terraform);
        let apply = |flags: &str| match gated {
            true => workspace.gate(&format!("apply --yes -- {flags}")),
            false => workspace.run(&format!("{APPLY} {flags}")),
        };
        workspace.apply(module("app", "true"));
        apply("-replace=lastrites_runbook.web").exits(0);
        workspace.configure(runbook("second", "app", "echo 2") + &host("second"));
        apply("").exits(0);
        assert_eq!(text_of(&fleet, "app"), "echo 2");
        plans_nothing(&workspace).has_no_warning("terraform state rm");

        let third = runbook("third", "other", "echo 3") + &host("third");
        workspace.configure(&third);
        apply("").exits(if gated { 2 } else { 1 }).says(&workspace.host("web").id).says("moved");
        workspace.configure(third + "moved {\nfrom = lastrites_runbook.second\nto = lastrites_runbook.third\n}\n");
        apply("").exits(0);
        assert_eq!(fleet.cli.node(&workspace.host("web").id)["runbook"], "other");
    }
}

#[test]
fn a_saved_plan_that_would_leave_hosts_on_a_deleted_runbook_fails_and_so_does_the_next_apply() {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(module("app", "true"));
    let node = workspace.host("web").id;
    workspace.configure(runbook("second", "other", "true") + &host("second"));
    succeeds(&workspace, "plan -out=saved").says(&node);
    fails(&workspace, "apply saved").says(&node);
    fails(&workspace, APPLY).says(&node);
    fleet.cli.ok("runbook show app");
}

#[test]
fn a_name_that_is_taken_stops_an_apply_before_its_teardowns() {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    workspace.apply(module("app", "true"));
    fleet.set_file("by-hand", "a.sh", "true");
    for (configuration, address) in [
        (module("by-hand", "true"), "lastrites_runbook.web"),
        (module("app", "true") + &runbook("more", "by-hand", "true"), "lastrites_runbook.more"),
    ] {
        workspace.configure(configuration);
        fails(&workspace, &format!("{APPLY} -replace=terraform_data.web")).has_error(&[address, "by-hand", "import"]);
    }
    assert!(fleet.cli.list("run").is_empty());
}

#[test]
fn a_teardown_that_comes_after_a_rename_does_not_bring_the_old_name_back() {
    const NEW_FIRST: &str = "lifecycle { create_before_destroy = true }\n";
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let new_first = |text: String| {
        text.replace("  provisioner", &format!("{NEW_FIRST}provisioner"))
            .replace("node =", &format!("{NEW_FIRST}node ="))
    };
    workspace.apply(new_first(module("old", "false")));
    workspace.configure(new_first(module("new", "true")));
    succeeds(&workspace, &format!("{APPLY} -replace=terraform_data.web"));
    assert_eq!(fleet.cli.list("runbook").iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["new"]);
}
