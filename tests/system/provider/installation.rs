//! A new user's workflow, with no registry and no development override: install, `init`, apply, edit and destroy.

use lastrites_tests::{Fleet, Program, Workspace, agent_binary, runbook, step, until, vm};
use serde_json::json;

use super::stack::{DESTROY, changes_in_place, guard, plans_nothing, succeeds};

fn configuration(role: &str) -> String {
    let guard = guard(&format!("node = terraform_data.web.id\nvars = {{ role = \"{role}\" }}"));
    let host = vm("web").token("lastrites_token.web.token");
    format!(
        r#"
        resource "lastrites_runbook" "web" {{
          name = "web"
          toml = file("web.toml")
        }}
        resource "lastrites_token" "web" {{ runbook = lastrites_runbook.web.name }}
        {host}{guard}"#
    )
}

fn from_install_to_destroy(program: Program, flags: &str) {
    let fleet = Fleet::new(&[]);
    let workspace = Workspace::with_installed_provider(&fleet, program, flags);
    workspace.write("web.toml", runbook(&fleet.site, "", &[step("old", "true")]));
    workspace.apply(configuration("front")).says("4 added").never_says("development overrides");
    plans_nothing(&workspace);
    let host = workspace.host("web");

    let record = step("new", r#"echo "$LASTRITES_VAR_ROLE $LASTRITES_REASON" >"$SITE/seen""#);
    workspace.write("web.toml", runbook(&fleet.site, "[vars]\nedition = '2'", &[record]));
    changes_in_place(&workspace, configuration("front"));
    changes_in_place(&workspace, configuration("back"));
    let state_dir = format!("--state-dir={}/agents/{}", workspace.dir.display(), host.resource_id);
    until("both edits have reached the agent", || {
        let vars = fleet.site.host().spawn(agent_binary(), ["vars", &state_dir]).wait().json();
        vars == json!({ "edition": "2", "role": "back" })
    });
    assert!(host.ran().is_empty());

    succeeds(&workspace, DESTROY).says("4 destroyed");
    assert_eq!(host.ran(), ["new"]);
    assert_eq!(fleet.site.read("seen"), "back destroy\n");
    assert_eq!(fleet.cli.node(&host.id)["state"], "torn-down");
}

#[test]
fn terraform_finds_the_provider_in_the_home_directory_and_edits_replace_nothing() {
    from_install_to_destroy(Program::Terraform, "");
}

#[test]
fn opentofu_finds_the_provider_in_the_home_directory_and_edits_replace_nothing() {
    from_install_to_destroy(Program::OpenTofu, "");
}

#[test]
fn a_remote_runner_finds_the_provider_beside_the_configuration() {
    from_install_to_destroy(Program::OldTerraform, "--dir terraform.d/plugins");
}
