//! Checks on runs that use their JSON, so that no test depends on the wording of a message.

use lastrites_tests::{Cli, Finished, Fleet, Process, eventually, text};
use serde_json::Value;

/// Assertions on a `teardown --json` or `rehearse --json` of one node, or on a `run start --json`.
pub(crate) trait RunChecks {
    /// Asserts that a step failed, and that its `detail` contains each of `terms`.
    ///
    /// The rest of the output is not searched, because it always contains the names of the node and the step.
    #[track_caller]
    fn step_fails_naming(self, terms: &[&str]) -> Self;

    /// Asserts the `state` of every step, in order.
    #[track_caller]
    fn has_step_states(self, states: &[&str]) -> Self;
}

impl RunChecks for Finished {
    fn step_fails_naming(self, terms: &[&str]) -> Self {
        let finished = self.fails_with("step-failed");
        assert_failed_step_names(&printed_run(&finished), terms);
        finished
    }

    fn has_step_states(self, states: &[&str]) -> Self {
        assert_eq!(step_states(&printed_run(&self)), states);
        self
    }
}

#[track_caller]
fn printed_run(finished: &Finished) -> Value {
    let document = finished.json();
    if document.is_array() { document[0]["run"].clone() } else { document }
}

#[track_caller]
fn steps(run: &Value) -> &[Value] {
    run["steps"].as_array().unwrap_or_else(|| panic!("{run} is not a run"))
}

#[track_caller]
pub(crate) fn step_states(run: &Value) -> Vec<String> {
    steps(run).iter().map(|step| text(&step["state"])).collect()
}

/// Asserts that a step of `run` failed, and that its `detail` contains each of `terms`.
#[track_caller]
pub(crate) fn assert_failed_step_names(run: &Value, terms: &[&str]) {
    // Several steps can fail: a rehearsal checks them all, and a run keeps failed steps that have left its runbook.
    let failed = steps(run).iter().filter(|step| step["state"] == "failed");
    let details: Vec<_> = failed.map(|step| text(&step["detail"])).collect();
    let names_all = |detail: &String| terms.iter().all(|term| detail.contains(term));
    assert!(details.iter().any(names_all), "no failed step names all of {terms:?}: {details:?}");
}

/// Waits until a step reports this `waiting.kind`, and returns its `waiting` object.
#[track_caller]
pub(crate) fn wait_for_waiting_step(cli: &Cli, kind: &str) -> Value {
    eventually(&format!("a step has waiting.kind = {kind}"), || {
        let runs = cli.list("run");
        let found = runs.iter().flat_map(steps).find(|step| step["waiting"]["kind"] == kind);
        found.map(|step| step["waiting"].clone())
    })
}

/// Cancels the running run that `caller` follows with `--json`. This proves that the run had not ended by itself.
#[track_caller]
pub(crate) fn cancel_running_run(cli: &Cli, caller: &mut Process) -> Finished {
    let run = cli.list("run").into_iter().find(|run| run["state"] == "running").expect("the run is still running");
    cli.ok(&format!("run cancel {}", text(&run["id"])));
    caller.wait().fails_with("cancelled")
}

/// Asserts that no secret is in a run's record, a run's output or the controller's log. Stops the controller.
#[track_caller]
pub(crate) fn assert_no_secret_leaked(fleet: &mut Fleet, secrets: &[&str]) {
    let mut outputs = Vec::new();
    for run in fleet.cli.list("run") {
        let id = text(&run["id"]);
        outputs.extend([fleet.cli.ok(&format!("run show {id} --json")), fleet.cli.ok(&format!("run logs {id}"))]);
    }
    assert!(!outputs.is_empty(), "there has been no run");
    outputs.push(fleet.controller.stop());
    for output in outputs {
        secrets.iter().fold(output, |output, secret| output.never_says(secret));
    }
}
