//! The table and the JSON document, which say who tears down what.

use lastrites_tests::{Finished, Fleet, Program, step, vm};
use serde_json::{Value, json};

use super::scene::{Scene, WEB, guard};

/// The one row of a `--json` document that has this `by`.
#[track_caller]
pub(super) fn row(finished: &Finished, by: &str) -> Value {
    let document = finished.json();
    let rows: Vec<_> =
        document["rows"].as_array().expect("it is a list").iter().filter(|row| row["by"] == by).collect();
    assert_eq!(rows.len(), 1, "the rows by {by} in {document:#}");
    rows[0].clone()
}

fn three_hosts() -> Scene {
    let configuration = format!("{}{}{}resource \"terraform_data\" \"idle\" {{}}\n", vm("web"), guard(""), vm("db"));
    Scene::on(Program::Terraform, Fleet::new(&[step("stop", "echo stopping")]), &configuration)
}

#[test]
fn the_table_says_for_each_host_who_tears_it_down() {
    let scene = three_hosts();
    scene.workspace.host("db").lose(&scene.fleet.cli);

    let shown = scene.workspace.gate("destroy --dry-run").exits(0).unfolded();
    shown
        .says("NODE ADDRESS REASON RUNBOOK CONNECTED BY")
        .says("terraform_data.web destroy web yes guard")
        .says("terraform_data.db destroy web no gate")
        .says("nobody: no agent");
}

#[test]
fn with_json_stdout_is_one_document_and_terraform_speaks_on_stderr() {
    let scene = three_hosts();
    let db = scene.workspace.host("db");

    let destroyed = scene.workspace.gate("destroy --yes --json").exits(0);
    assert!(destroyed.stderr.contains("terraform_data.web: Destroying..."));
    let expected = json!({
        "address": WEB, "node_id": scene.web.id, "node_name": "web", "reason": "destroy", "runbook": "web",
        "connected": true, "hook_id": null, "by": "guard",
    });
    assert_eq!(row(&destroyed, "guard"), expected);
    assert_eq!(row(&destroyed, "gate")["node_id"], db.id);
    assert_eq!(row(&destroyed, "no-agent")["address"], "terraform_data.idle");
    let document = destroyed.json();
    assert_eq!(json!([document["applied"], document["exit_code"], document["error"]]), json!([true, 0, null]));
    scene.assert_destroyed_after(&["stop"]);
    assert_eq!(db.ran(), ["stop"]);
}

#[test]
fn require_agent_refuses_a_plan_in_which_a_host_has_none() {
    let scene = three_hosts();
    scene.workspace.host("db");

    scene.workspace.gate("destroy --yes --require-agent").exits(3).says("terraform_data.idle");
    scene.assert_untouched();

    scene.workspace.gate("destroy --yes --require-agent -- -target=terraform_data.web").exits(0);
    scene.assert_destroyed_after(&["stop"]);
}
