//! `lastrites_token`: editing or revoking a token never changes the user data of existing hosts.

use lastrites_tests::{Agent, Fleet, Program, Workspace, step, text};
use serde_json::json;

use super::diagnostics::Diagnostics;
use super::stack::{DESTROY, PROGRAMS, changes_in_place, plans_nothing, succeeds};

/// A token, and a resource that is replaced if the user data changes, as a host would be.
fn token(lines: &str) -> String {
    format!(
        r#"
        resource "lastrites_token" "web" {{
          {lines}
        }}
        resource "terraform_data" "host" {{ triggers_replace = lastrites_token.web.cloud_init }}
        "#
    )
}

fn applied(program: Program) -> (Fleet, Workspace) {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, program);
    workspace.apply(token(r#"runbook = "web""#)).never_says("lrt1_");
    (fleet, workspace)
}

#[test]
fn a_token_changes_in_place_and_affects_only_hosts_that_join_later() {
    for program in PROGRAMS {
        let (fleet, workspace) = applied(program);
        let before = workspace.attributes("lastrites_token.web");
        assert!(text(&before["cloud_init"]).starts_with("#!/bin/sh\n"));
        assert!(fleet.cli.list("token")[0]["expires_at"].is_null());
        let join = |name| {
            let mut agent = Agent::new(&fleet.site.host(), name, &text(&before["token"]));
            fleet.connect(&mut agent);
            agent
        };
        let early = join("early");

        fleet.set("db", "", &[step("flush", "true")]);
        changes_in_place(&workspace, token("runbook = \"db\"\nlabels = { tier = \"back\" }\nttl = \"90m\"\nuses = 5"));
        plans_nothing(&workspace);
        assert_eq!(workspace.attributes("lastrites_token.web")["cloud_init"], before["cloud_init"]);
        let late = fleet.cli.node(&join("late").id);
        assert_eq!((&late["runbook"], &late["labels"]), (&json!("db"), &json!({ "tier": "back" })));
        assert_eq!(fleet.cli.node(&early.id)["runbook"], "web");
    }
}

#[test]
fn a_revoked_token_causes_a_warning_and_is_neither_replaced_nor_reactivated() {
    let (fleet, workspace) = applied(Program::Terraform);
    let id = text(&workspace.attributes("lastrites_token.web")["id"]);
    fleet.cli.ok(&format!("token revoke {id}"));
    plans_nothing(&workspace).has_warning(&[&id, "revoked"]);
    changes_in_place(&workspace, token("runbook = \"web\"\nuses = 2"));
    assert_eq!(fleet.cli.list("token")[0]["state"], "revoked");
    succeeds(&workspace, DESTROY).says("2 destroyed");
}

#[test]
fn destroying_a_token_revokes_it() {
    let (fleet, workspace) = applied(Program::Terraform);
    assert_eq!(fleet.cli.list("token")[0]["state"], "active");
    succeeds(&workspace, DESTROY);
    assert_eq!(fleet.cli.list("token")[0]["state"], "revoked");
}
