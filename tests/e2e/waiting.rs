//! A step that is waiting reports what it waits for, in the `waiting` field of `run show --json`.

use lastrites_tests::{Cli, Fleet, step, text, until};
use serde_json::Value;

use crate::records::{teardown, teardown_id, wait_for_steps, wait_for_waiting_run};

/// The `waiting` field of each step of a run.
fn waits(cli: &Cli, run: &str) -> Vec<Value> {
    let run = cli.json(&format!("run show {run}"));
    run["steps"].as_array().unwrap().iter().map(|step| step.get("waiting").unwrap().clone()).collect()
}

/// Asserts that only the first of the run's two steps is waiting, and returns its `waiting.until`.
#[track_caller]
fn first_step_waits(cli: &Cli, run: &str, kind: &str) -> Value {
    let waits = waits(cli, run);
    assert!(waits[0]["kind"] == kind && waits[1].is_null(), "{waits:?}");
    waits[0]["until"].clone()
}

#[test]
fn a_step_behind_another_run_of_its_node_waits_for_the_earlier_run() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("last", "true")]);
    let _agent = fleet.join("web-1");
    let earlier = text(&fleet.cli.json("run start web-1 --runbook web --detach")["id"]);
    fleet.site.gate("hold").wait();
    fleet.cli.ok("teardown web-1 --detach");

    let run = wait_for_waiting_run(&fleet.cli, "web-1", "earlier-run");
    assert_eq!(run, teardown_id(&fleet.cli, "web-1"));
    assert!(first_step_waits(&fleet.cli, &run, "earlier-run").is_null());
    assert!(waits(&fleet.cli, &earlier).iter().all(Value::is_null), "a running step is not waiting");
}

#[test]
fn a_step_over_max_parallel_waits_for_a_slot() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("stop", "gate hold"), step("last", "true")]);
    let (_first, second) = (fleet.join("first"), fleet.join("second"));
    fleet.cli.ok("teardown first --detach");
    fleet.site.gate("hold").wait();
    fleet.cli.ok("teardown second --detach");

    let run = wait_for_waiting_run(&fleet.cli, &second.id, "slot");
    assert!(first_step_waits(&fleet.cli, &run, "slot").is_null());

    fleet.site.gate("hold").open();
    wait_for_steps(&fleet.cli, &second.id, &["succeeded"; 2]);
    assert!(waits(&fleet.cli, &run).iter().all(Value::is_null));
}

#[test]
fn a_step_of_an_offline_node_waits_for_the_node_until_a_deadline() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("last", "true")]);
    let mut agent = fleet.join("web-1");
    fleet.kill_agent(&mut agent);
    fleet.cli.ok("teardown web-1 --detach --wait 1h");

    let run = wait_for_waiting_run(&fleet.cli, &agent.id, "node");
    assert!(first_step_waits(&fleet.cli, &run, "node").is_string());

    agent.start();
    fleet.site.gate("hold").wait();
    assert!(waits(&fleet.cli, &run).iter().all(Value::is_null));
}

#[test]
fn a_failed_step_with_retries_left_waits_for_the_retry() {
    let fleet = Fleet::new(&[step("first", "true"), step("stop", "false").with("retries = 100"), step("last", "true")]);
    let agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1 --detach");

    // The step alternates between running and waiting, so all checks use the same response.
    until("the failed step waits for its retry", || {
        let steps = &teardown(&fleet.cli, &agent.id)["steps"];
        assert!(steps[2]["waiting"].is_null(), "{steps}");
        let is_waiting = steps[1]["waiting"]["kind"] == "retry";
        assert!(!is_waiting || (steps[0]["waiting"].is_null() && steps[1]["waiting"]["until"].is_string()), "{steps}");
        is_waiting
    });
}
