//! The gate's table and JSON report, which show what tears down each host.

use lastrites_tests::{Finished, Fleet, Program, step, vm};
use serde_json::{Value, json};

use super::stack::{Stack, WEB, guard};

/// Returns the only row of a `--json` report that has this `by`.
#[track_caller]
pub(super) fn row(finished: &Finished, by: &str) -> Value {
    let document = finished.json();
    let rows: Vec<_> =
        document["rows"].as_array().expect("it is a list").iter().filter(|row| row["by"] == by).collect();
    assert_eq!(rows.len(), 1, "the rows by {by} in {document:#}");
    rows[0].clone()
}

fn three_hosts() -> Stack {
    let configuration = format!("{}{}{}resource \"terraform_data\" \"idle\" {{}}\n", vm("web"), guard(""), vm("db"));
    Stack::on(Program::Terraform, Fleet::new(&[step("stop", "echo stopping")]), &configuration)
}

#[test]
fn the_table_shows_what_tears_down_each_host() {
    let stack = three_hosts();
    let db = stack.workspace.host("db");
    db.kill_agent(&stack.fleet.cli);

    // Terraform's plan comes first. Only in the table is an address followed by a reason.
    let shown = stack.workspace.gate("destroy --dry-run").exits(0).stdout;
    let rows: Vec<_> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for (cells, term) in [
        ("terraform_data.web destroy web yes guard", stack.web.id.as_str()),
        ("terraform_data.db destroy web no gate", &db.id),
        ("terraform_data.idle destroy", "agent"),
    ] {
        assert!(rows.iter().any(|row| row.contains(cells) && row.contains(term)), "no row {cells:?} in {shown}");
    }
}

#[test]
fn with_json_stdout_is_one_document_and_terraforms_output_is_on_stderr() {
    let stack = three_hosts();
    let db = stack.workspace.host("db");

    let destroyed = stack.workspace.gate("destroy --yes --json").exits(0);
    assert!(destroyed.stderr.contains("terraform_data.web: Destroying..."));
    let expected = json!({
        "address": WEB, "node_id": stack.web.id, "node_name": "web", "reason": "destroy", "runbook": "web",
        "connected": true, "hook_id": null, "by": "guard",
    });
    assert_eq!(row(&destroyed, "guard"), expected);
    assert_eq!(row(&destroyed, "gate")["node_id"], db.id);
    assert_eq!(row(&destroyed, "no-agent")["address"], "terraform_data.idle");
    let document = destroyed.json();
    assert_eq!(json!([document["applied"], document["exit_code"], document["error"]]), json!([true, 0, null]));
    stack.assert_destroyed_after(&["stop"]);
    assert_eq!(db.ran(), ["stop"]);
}

#[test]
fn require_agent_refuses_a_plan_that_destroys_a_host_with_no_agent() {
    let stack = three_hosts();
    stack.workspace.host("db");

    stack.workspace.gate("destroy --yes --require-agent").exits(3).says("terraform_data.idle");
    stack.assert_untouched();

    stack.workspace.gate("destroy --yes --require-agent -- -target=terraform_data.web").exits(0);
    stack.assert_destroyed_after(&["stop"]);
}
