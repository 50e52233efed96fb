//! Pins the JSON in which users' databases store the state machine.
//!
//! These names are released. If a test here fails after a rename, add `#[serde(rename)]` to the field or
//! variant: do not change the name in the sample. A new field needs `#[serde(default)]` and a line in the
//! sample, and a new variant needs a sample of its own.

use std::collections::BTreeSet;

use lastrites_model::machine::{NodeRuntime, Run};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json, to_value};

const TIME: &str = "2027-01-15T08:00:00.000Z";
const NODE: &str = "node-0123456789abcdef";
const RUN: &str = "run-0123456789abcdef";

fn runtime() -> Value {
    json!({
        "offset": 1,
        "linked_while": 2,
        "boot": "boot",
        "journal": "journal",
        "checks_syntax": true,
        "earlier_journals": ["earlier"],
        "disputed": true,
        "teardown_passes": 3,
        "restored": true,
        "round": 4,
        "drain_runs": { "drain": RUN, "resume": RUN, "by_gate": true },
    })
}

fn run() -> Value {
    let attempt_id = json!({ "run": RUN, "step": "stop", "number": 1 });
    let step = json!({
        "name": "stop",
        "on": "node",
        "timeout_ms": 1000,
        "retries": 1,
        "repeatable": true,
        "on_failure": "stop",
        "expect_disconnect": true,
        "secrets": ["token"],
    });
    let outline = json!({
        "max_parallel": 2, "if_unreachable": "fail", "on_shutdown": "off",
        "steps": [step], "drain_steps": [step], "resume_steps": [step],
    });
    let pass = json!({
        "number": 1,
        "turn": 2,
        "wait_ms": 3,
        "if_unreachable": "skip",
        "resume": true,
        "may_repeat": [attempt_id],
        "reached": true,
        "syntax_checked": true,
        "counted": true,
        "begun": true,
        "deadline": TIME,
        "probed_for": TIME,
        "cancelled": true,
        "shutting_down": true,
        "is_the_nodes": true,
        "host_is_gone": true,
        "node_steps_only": true,
    });
    let attempt = json!({
        "id": attempt_id,
        "pass": 1,
        "site": "adopted",
        "phase": { "ended": "lost" },
        "boot": "boot",
        "timeout_ms": 1000,
        "expect_disconnect": true,
        "cancelled": true,
        "going_down": true,
        "assume_at": TIME,
        "ordered_at": TIME,
        "ended_at": TIME,
        "vouched": { "boot": "boot", "at": TIME },
    });
    json!({
        "id": RUN,
        "kind": { "teardown": { "round": 4 } },
        "plan": { "runbook": "web", "version": 1, "outline": outline },
        "reason": "destroy",
        "state": "succeeded",
        "pass": pass,
        "attempts": [attempt],
        "passed_over": { "stop": "asked" },
        "requests": ["request"],
        "has_place": true,
        "noticed": { "deadline": TIME },
        "requested_by": "key:admin",
        "created_at": TIME,
        "ended_at": TIME,
    })
}

/// Each enum in a run: its JSON pointer, and a sample of each of its variants.
fn enums() -> Vec<(&'static str, Value)> {
    let kinds = json!([
        { "teardown": { "round": 4 } },
        { "task": { "key": "key", "vars": { "mount": "/data" } } },
        { "rehearsal": { "obstacle": "rebooted" } },
        { "drain": { "is_restart": true } },
        { "resume": { "is_restart": true } },
        "readiness-check",
    ]);
    let stop_reasons = json!([
        { "failed": { "step": "stop", "outcome": "timed-out" } },
        "cancelled",
        { "blocked": { "run": RUN, "node_id": NODE, "node_name": "web-1" } },
        "unreachable",
        { "unknown": { "step": "stop", "absent": true } },
        "rebooted",
        "aged",
        { "other-runbook": { "was": "db" } },
        { "contested": { "claimant": NODE } },
        { "claimant": { "incumbent": NODE } },
        { "disputed": { "claimant": NODE } },
        { "may-be": { "other": NODE } },
        "interrupted",
        "shut-down",
        "missed",
        "superseded",
        "forgotten",
    ]);
    let outcomes = json!([
        { "exited": 1 },
        { "signalled": 9 },
        "timed-out",
        "cancelled",
        { "not-started": "why" },
        "lost",
        { "failed": "why" },
    ]);
    vec![
        ("/kind", kinds),
        ("/state", json!([{ "active": "step" }, "succeeded", { "stopped": "cancelled" }])),
        ("/state/active", json!(["turn", "place", "node", "syntax", "controller", "step", { "retry": TIME }])),
        ("/state/stopped", stop_reasons),
        ("/passed_over/stop", json!(["asked", "unreachable", "missed", "tolerated", "dropped"])),
        ("/attempts/0/site", json!([{ "node": "journal" }, "adopted", { "controller": "controller-1" }])),
        ("/attempts/0/phase", json!(["ordered", "journalled", "started", "assumed", { "ended": "lost" }])),
        ("/attempts/0/phase/ended", outcomes),
        ("/plan/outline/if_unreachable", json!(["fail", "skip"])),
        ("/plan/outline/on_shutdown", json!(["off", "node-steps", "all"])),
        ("/plan/outline/steps/0/on", json!(["node", "controller"])),
        ("/plan/outline/steps/0/on_failure", json!(["stop", "continue"])),
    ]
}

/// The sample run, with `value` at `pointer`.
fn run_with(pointer: &str, value: &Value) -> Value {
    let mut run = run();
    match pointer.strip_prefix("/state/") {
        Some(state) => run["state"] = json!({ state: value }),
        None => *run.pointer_mut(pointer).unwrap() = value.clone(),
    }
    run
}

/// Reading alone would miss a renamed field that is optional or has a default.
fn assert_round_trip<T: Serialize + DeserializeOwned>(stored: &Value) {
    assert_eq!(to_value(from_value::<T>(stored.clone()).unwrap()).unwrap(), *stored);
}

#[test]
fn every_stored_field_keeps_its_name() {
    assert_round_trip::<NodeRuntime>(&runtime());
    assert_round_trip::<Run>(&run());
}

#[test]
fn every_stored_variant_keeps_its_name() {
    for (pointer, samples) in enums() {
        for sample in samples.as_array().unwrap() {
            assert_round_trip::<Run>(&run_with(pointer, sample));
        }
    }
    for reason in
        ["destroy", "replace", "taint", "remove", "shutdown", "stop", "scale-in", "preempt", "terminated", "unknown"]
    {
        let run: Run = from_value(run_with("/reason", &json!(reason))).unwrap();
        assert_eq!(reason.parse(), Ok(run.reason()));
    }
}

#[test]
fn every_variant_has_a_sample() {
    for (pointer, samples) in enums() {
        // The enums are private, but serde's error for an unknown variant lists all variants in backticks.
        let error = from_value::<Run>(run_with(pointer, &json!("?"))).unwrap_err().to_string();
        let variants: BTreeSet<_> = error.split('`').skip(3).step_by(2).collect();
        let tags = samples.as_array().unwrap().iter().map(|sample| match sample {
            Value::Object(fields) => fields.keys().next().unwrap().as_str(),
            unit => unit.as_str().unwrap(),
        });
        assert_eq!(tags.collect::<BTreeSet<_>>(), variants, "{pointer}");
    }
}
