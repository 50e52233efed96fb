//! Creating, editing, importing and planning a guard, and the `lastrites_node` data source.

use lastrites_tests::{Fleet, Program, Workspace, step, text};
use serde_json::json;

use super::diagnostics::Diagnostics;
use super::stack::{
    APPLY, DESTROY, PROGRAMS, Stack, changes_in_place, destroy_with_tear_down_nodes, fails, guard, guarded, host,
    plans_nothing, succeeds,
};

#[test]
fn a_guard_manages_only_its_own_vars() {
    let stack = Stack::on(Program::Terraform, &[step("stop", "true")], &guarded(r#"vars = { a = "1", b = "2" }"#));
    let (cli, id) = (&stack.fleet.cli, &stack.host.id);
    cli.ok(&format!("node set {id} --var other=x"));
    plans_nothing(&stack.workspace);

    cli.ok(&format!("node set {id} --var a=drifted"));
    changes_in_place(&stack.workspace, guarded(r#"vars = { a = "1", other = null }"#)).says(r#""drifted" -> "1""#);
    assert_eq!(cli.node(id)["vars"], json!({ "a": "1", "other": "x" }));
    plans_nothing(&stack.workspace);

    changes_in_place(&stack.workspace, guarded(""));
    assert_eq!(cli.node(id)["vars"], json!({ "other": "x" }));
}

#[test]
fn a_guards_runbook_changes_in_place_and_must_exist() {
    let stack = Stack::new();
    stack.workspace.configure(guarded(r#"runbook = "db""#));
    fails(&stack.workspace, APPLY).has_error(&["lastrites runbook set db"]);
    stack.fleet.set("db", "", &[step("flush", "true")]);
    changes_in_place(&stack.workspace, guarded(r#"runbook = "db""#));
    succeeds(&stack.workspace, DESTROY);
    assert_eq!(stack.host.ran(), ["flush"]);
}

#[test]
fn another_identifier_for_the_same_node_or_a_first_host_resource_id_tears_nothing_down() {
    let stack = Stack::new();
    stack.workspace.configure(host() + &guard(r#"node = "web""#));
    plans_nothing(&stack.workspace);
    changes_in_place(&stack.workspace, host() + &guard("node = \"web\"\nhost_resource_id = \"vm-1\""));
    assert_eq!(stack.fleet.cli.node(&stack.host.id)["host_resource_id"], "vm-1");
    changes_in_place(&stack.workspace, host() + &guard("node = \"web\"\ncloud = \"hetzner\""));
    assert!(stack.host.ran().is_empty());
}

#[test]
fn a_plan_that_destroys_a_guarded_host_warns_and_names_the_node() {
    for program in PROGRAMS {
        let stack = Stack::on(program, &[step("stop", "true")], &guarded(""));
        let node = format!("web ({})", stack.host.id);
        plans_nothing(&stack.workspace).has_no_warning(&node);
        succeeds(&stack.workspace, "plan -destroy").has_warning(&[&node, "destroy"]);
        succeeds(&stack.workspace, "plan -replace=terraform_data.web").has_warning(&[&node, "replace"]);
        stack.workspace.configure(host());
        succeeds(&stack.workspace, "plan").has_no_warning(&node);
        assert!(stack.host.ran().is_empty());
    }
}

#[test]
fn a_create_that_fails_leaves_no_guard_behind_to_tear_the_node_down() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (workspace, node) = (Workspace::with_provider(&fleet, Program::Terraform), fleet.join("web"));
    workspace.configure(guard("node = \"i-late\"\nwait_for_agent = \"0s\""));
    fails(&workspace, APPLY).has_error(&["i-late", "lastrites-agent status"]);
    workspace.configure(guard(&format!("node = \"{}\"\nrunbook = \"missing\"", node.id)));
    fails(&workspace, APPLY).has_error(&["lastrites runbook set missing"]);

    workspace.apply(guard(&format!("node = \"{}\"", node.id))).says("1 added, 0 changed, 0 destroyed");
    assert!(node.ran().is_empty());
}

#[test]
fn a_torn_down_node_gets_no_new_guard_but_its_existing_guard_can_be_edited() {
    let stack = Stack::new();
    stack.fleet.cli.ok(&format!("teardown {}", stack.host.id));
    let edited = guarded("vars = { a = \"1\" }\nhost_resource_id = \"vm-1\"");
    let revive = format!("lastrites node revive {}", stack.host.id);
    changes_in_place(&stack.workspace, edited).has_warning(&[&revive, "-replace"]);

    stack.workspace.configure(guarded(""));
    fails(&stack.workspace, "apply -auto-approve -replace=lastrites_guard.web").has_error(&["lastrites node revive"]);
    let imported = fails(&stack.workspace, &format!("import lastrites_guard.web {}", stack.host.id));
    imported.has_error(&["torn-down", &format!("lastrites node show {}", stack.host.id)]);
    assert_eq!(stack.host.ran(), ["stop"]);
}

#[test]
fn the_plan_after_an_import_is_empty_and_the_guard_works() {
    for program in PROGRAMS {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let (workspace, node) = (Workspace::with_provider(&fleet, program), fleet.join("web"));
        fleet.cli.ok("node set web --var role=front");
        let by_instance_id = format!("node = \"{}\"", node.instance_id.as_deref().unwrap());
        workspace.configure(guard(&by_instance_id));
        succeeds(&workspace, "import lastrites_guard.web web");
        plans_nothing(&workspace);
        workspace.configure(guard(&format!("{by_instance_id}\nrunbook = \"web\"\nvars = {{ role = \"front\" }}")));
        plans_nothing(&workspace);

        changes_in_place(&workspace, guard(&format!("{by_instance_id}\nwait = \"1m\"")));
        assert_eq!(fleet.cli.node(&node.id)["vars"], json!({ "role": "front" }));
        destroy_with_tear_down_nodes(&workspace, &node);
    }
}

#[test]
fn an_import_block_accepts_an_offline_node() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (workspace, mut node) = (Workspace::with_provider(&fleet, Program::Terraform), fleet.join("web"));
    fleet.kill_agent(&mut node);
    let import = format!("import {{\nto = lastrites_guard.web\nid = \"{}\"\n}}\n", node.id);
    workspace.apply(import + &guard(r#"node = "web""#)).says("1 imported, 0 added, 0 changed, 0 destroyed");
}

#[test]
fn validate_reports_every_invalid_attribute_of_a_guard() {
    let workspace = Workspace::with_provider(&Fleet::new(&[]), Program::Terraform);
    workspace.configure(guard("node = \"\"\nwait = \"soon\"\nvars = { \"a b\" = 1 }\nhost_resource_id = \"\""));
    let report = workspace.run("validate -json").exits(1).json();
    let errors = report["diagnostics"].as_array().unwrap().iter().filter(|it| it["severity"] == "error");
    let mut lines: Vec<_> = errors.map(|error| text(&error["snippet"]["code"])).collect();
    lines.sort();
    assert_eq!(lines, [r#"host_resource_id = """#, r#"node = """#, r#"vars = { "a b" = 1 }"#, r#"wait = "soon""#]);
}

#[test]
fn the_data_source_reads_a_node_and_fails_for_one_that_is_unknown() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let workspace = Workspace::with_provider(&fleet, Program::Terraform);
    let node = fleet.join_with("web", "--runbook web --label tier=front");
    fleet.cli.ok("node set web --var mount=/data");
    let reading = |identifier| {
        format!(
            "data \"lastrites_node\" \"it\" {{ node = \"{identifier}\" }}\noutput \"it\" {{ value = data.lastrites_node.it }}"
        )
    };
    workspace.apply(reading("web"));
    let (read, shown) = (workspace.ok("output -json it").json(), fleet.cli.node(&node.id));
    assert_eq!(read["labels"], json!({ "tier": "front" }));
    for name in ["id", "name", "instance_id", "connected", "state", "vars", "runbook", "hostname", "addresses", "macs"]
    {
        assert_eq!(read[name], shown[name], "{name}");
    }

    workspace.configure(reading("nobody"));
    fails(&workspace, "plan").has_error(&["nobody", "lastrites node list"]);
}
