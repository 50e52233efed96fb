//! `lastrites_token`: whatever becomes of it, the user-data that hosts hold stays the same.

use lastrites_tests::{Agent, Fleet, Program, Workspace, step, text};
use serde_json::json;

use super::{BOTH, DESTROY, changes_in_place, passes, plans_nothing};

/// With a stand-in for a host that new user-data would replace.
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
fn a_token_changes_in_place_for_later_hosts_alone() {
    for program in BOTH {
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
fn a_revoked_token_warns_and_is_neither_replaced_nor_brought_back() {
    let (fleet, workspace) = applied(Program::Terraform);
    let id = text(&workspace.attributes("lastrites_token.web")["id"]);
    fleet.cli.ok(&format!("token revoke {id}"));
    plans_nothing(&workspace).says(&format!("Warning: {id} is revoked"));
    changes_in_place(&workspace, token("runbook = \"web\"\nuses = 2"));
    assert_eq!(fleet.cli.list("token")[0]["state"], "revoked");
    passes(&workspace, DESTROY).says("2 destroyed");
}

#[test]
fn destroying_a_token_revokes_it() {
    let (fleet, workspace) = applied(Program::Terraform);
    assert_eq!(fleet.cli.list("token")[0]["state"], "active");
    passes(&workspace, DESTROY);
    assert_eq!(fleet.cli.list("token")[0]["state"], "revoked");
}
