//! Which nodes are drained around a stop, in which batches, and which are resumed.

use super::*;

/// Nodes 1 to `count`, whose runbook has a drain step.
fn fleet(count: u8, max_parallel: Option<u8>) -> Case {
    let mut case = (1..=count).fold(Case::default(), |case, n| case.live(n, &format!("i-{n}"), Some("aws")));
    let step = json!({
        "name": "cordon", "on": "node", "timeout_ms": 1, "retries": 0, "repeatable": false, "on_failure": "stop",
        "expect_disconnect": false, "secrets": [],
    });
    let summary = json!({
        "name": "web", "version": 1, "if_unreachable": "fail", "on_shutdown": "off", "max_parallel": max_parallel,
        "steps": [], "drain_steps": [step], "node_count": 1, "set_at": "2030-01-01T00:00:00Z", "set_by": "",
    });
    case.fleet.runbooks.insert("web".parse().unwrap(), serde_json::from_value(summary).unwrap());
    case
}

impl Case {
    fn resized(self, numbers: impl IntoIterator<Item = u8>) -> Self {
        numbers.into_iter().fold(self, |case, n| {
            let before = json!({ "id": format!("i-{n}"), "instance_type": "a" });
            case.updated(&format!("aws_instance.w{n}"), before, json!({ "instance_type": "b" }))
        })
    }

    fn drained(mut self, number: usize, by_gate: bool) -> Self {
        let drain = json!({ "state": "drained", "run_id": "run-0000000000000001", "by_gate": by_gate });
        self.fleet.nodes[number - 1].drain = serde_json::from_value(drain).unwrap();
        self
    }
}

#[test]
fn a_batch_has_the_flags_size_or_else_max_parallel_or_else_one_host() {
    assert_eq!(fleet(3, None).resized(1..=3).evaluate().accepts(&[]).batches, ["n1", "n2", "n3"]);
    assert_eq!(fleet(3, Some(2)).resized(1..=3).evaluate().batches, ["n1 n2", "n3"]);
    let mut case = fleet(3, Some(2)).resized(1..=3);
    case.rules.batch_size = 3.try_into().ok();
    assert_eq!(case.evaluate().batches, ["n1 n2 n3"]);
}

#[test]
fn a_runbook_with_no_drain_step_needs_no_batch_and_no_gate() {
    assert_eq!(fleet(2, None).resized(1..=2).evaluate().plain_apply_errors, 2);
    let mut case = fleet(2, None).resized(1..=2);
    case.fleet.runbooks.values_mut().for_each(|runbook| runbook.outline.drain_steps.clear());
    let evaluated = case.evaluate();
    assert_eq!((evaluated.batches.len(), evaluated.plain_apply_errors), (0, 0));
}

#[test]
fn a_host_is_stopped_after_the_hosts_that_it_depends_on() {
    let mut case = fleet(2, None).resized(1..=2);
    case.prior[0]["depends_on"] = json!(["aws_instance.w2"]);
    assert_eq!(case.evaluate().batches, ["n2", "n1"]);
}

#[test]
fn a_host_that_an_earlier_apply_left_drained_is_finished_before_another_is_drained() {
    assert_eq!(fleet(3, None).drained(3, true).resized(1..=3).evaluate().batches, ["n3", "n1", "n2"]);
    let evaluated = fleet(2, None).drained(1, true).host("aws_instance.w1", "i-1", &["no-op"]).resized([2]).evaluate();
    assert_eq!((evaluated.resumed.as_str(), evaluated.batches), ("n1", vec!["n2".to_owned()]));
}

#[test]
fn a_node_that_a_person_drained_or_whose_host_is_in_another_state_is_never_resumed() {
    let by_hand = fleet(2, None).drained(1, false).resized(1..=2).evaluate();
    assert_eq!((by_hand.resumed.as_str(), by_hand.batches), ("", vec!["n2".to_owned()]));
    assert_eq!(fleet(2, None).drained(1, true).resized([2]).evaluate().resumed, "");
}

#[test]
fn a_host_that_is_off_stays_drained_until_a_plan_starts_it() {
    let off = json!({ "id": "i-1", "instance_id": "i-1", "state": "stopped" });
    let case = || fleet(1, None).drained(1, true).offline().host("aws_instance.w1", "i-1", &["no-op"]);
    let address = "aws_ec2_instance_state.w1";
    assert_eq!(case().updated(address, off.clone(), json!({ "force": false })).evaluate().resumed, "");
    assert_eq!(case().updated(address, off, json!({ "state": "running" })).evaluate().resumed, "n1");
}

#[test]
fn a_host_that_is_destroyed_is_torn_down_and_not_resumed() {
    let evaluated = fleet(1, None).drained(1, true).host("aws_instance.w1", "i-1", &["delete"]).evaluate();
    assert_eq!(evaluated.accepts(&["aws_instance.w1 n1 Gate"]).resumed, "");
}

#[test]
fn a_plain_apply_relies_on_a_drain_by_hand_only_once_it_has_succeeded() {
    let drained = || fleet(1, None).drained(1, false).resized([1]);
    assert_eq!(drained().evaluate().plain_apply_errors, 0);
    let mut case = drained();
    case.fleet.nodes[0].drain.as_mut().unwrap().state = lastrites_model::api::DrainState::Draining;
    assert_eq!(case.evaluate().plain_apply_errors, 1);
}
