//! Evaluates plans that real Terraform cannot produce in tests: real clouds' resource types, drift, and unusual fleets.

mod bare_metal;
mod drains;
mod hosts;
mod scaling_groups;
mod updates;
mod vanished;

use serde_json::{Value, json};

use super::refusal::RefusalKind;
use super::*;
use crate::hosts::TYPES;
use crate::provider_contract::verdict_file::Verdict;
use crate::test_nodes::{self, id};

const FLEET: &str = "fleet-1";
const REPLACE: &[&str] = &["delete", "create"];

#[derive(Default)]
struct Case {
    prior: Vec<Value>,
    changes: Vec<Value>,
    drift: Vec<Value>,
    fleet: Fleet,
    rules: Rules,
}

struct Evaluated {
    /// Each as `ADDRESS NODE BY`.
    rows: Vec<String>,
    refusals: Vec<(RefusalKind, String)>,
    warnings: String,
    verdicts: Vec<Verdict>,
    /// Each as `ADDRESS NODE`.
    stops: Vec<String>,
    /// The names of each batch's nodes.
    batches: Vec<String>,
    /// Nodes that an earlier apply has drained, and that are resumed outside any batch.
    resumed: String,
    plain_apply_errors: usize,
    to_replace: usize,
    vanished: usize,
}

fn change(address: &str, before: &Value, actions: &[&str]) -> Value {
    let resource_type = address.split('.').next();
    json!({ "address": address, "mode": "managed", "type": resource_type, "change": { "actions": actions, "before": before } })
}

impl Case {
    fn node(mut self, number: u8, instance_id: &str, cloud: Option<&str>, state: &str) -> Self {
        self.fleet.nodes.push(test_nodes::node(number, instance_id, cloud, state));
        self
    }

    fn live(self, number: u8, instance_id: &str, cloud: Option<&str>) -> Self {
        self.node(number, instance_id, cloud, "in-service")
    }

    fn object(mut self, address: &str, values: Value, depends_on: &[&str], actions: &[&str]) -> Self {
        let change = change(address, &values, actions);
        self.prior.push(json!({
            "address": address, "mode": "managed", "type": change["type"], "values": values, "depends_on": depends_on,
        }));
        self.changes.push(change);
        self
    }

    fn host(self, address: &str, id: &str, actions: &[&str]) -> Self {
        self.object(address, json!({ "id": id }), &[], actions)
    }

    fn guard(self, node: u8, more: Value, depends_on: &[&str], actions: &[&str]) -> Self {
        let mut values = json!({ "id": "guard-1", "fleet_id": FLEET, "node_id": id(node), "instance_id": "i-1" });
        values.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        let address = if values.get("before").is_some() { "lastrites_hook.h" } else { "lastrites_guard.g" };
        self.object(address, values, depends_on, actions)
    }

    /// A `matchbox_group` for the MAC that ends in `before`. If the plan creates the group, its MAC ends in `after`.
    fn group(self, name: &str, before: u8, actions: &[&str], after: u8) -> Self {
        let selector = |number: u8| json!({ "mac": format!("52:54:00:00:00:{number:02x}") });
        let mut case = self.object(
            &format!("matchbox_group.{name}"),
            json!({ "id": name, "selector": selector(before) }),
            &[],
            actions,
        );
        if actions.contains(&"create") {
            case.changes.last_mut().unwrap()["change"]["after"] = json!({ "selector": selector(after) });
        }
        if actions == ["create"] {
            case.prior.pop();
        }
        case
    }

    /// An update in place. A value of `true` means unknown until the apply.
    fn updated(self, address: &str, before: Value, changes: Value) -> Self {
        let (mut after, mut unknown) = (before.clone(), json!({}));
        for (name, value) in changes.as_object().unwrap() {
            if *value == true {
                after.as_object_mut().unwrap().remove(name);
            }
            (if *value == true { &mut unknown } else { &mut after })[name] = value.clone();
        }
        let mut case = self.object(address, before, &[], &["update"]);
        let change = &mut case.changes.last_mut().unwrap()["change"];
        (change["after"], change["after_unknown"]) = (after, unknown);
        case
    }

    fn offline(mut self) -> Self {
        self.fleet.nodes.last_mut().unwrap().connected = false;
        self
    }

    fn flag(mut self, flag: &str) -> Self {
        match flag.split_once(' ').unwrap() {
            ("--match", value) => self.rules.matches.push(value.parse().unwrap()),
            ("--if-unreachable", value) => self.rules.if_unreachable = value.parse().ok(),
            (_, value) => self.rules.host_types.push(value.parse().unwrap()),
        }
        self
    }

    fn evaluate(mut self) -> Evaluated {
        let json = json!({
            "format_version": "1.2", "resource_changes": self.changes, "resource_drift": self.drift,
            "prior_state": { "values": { "root_module": { "resources": self.prior } } },
        });
        let json = json.to_string();
        self.fleet.id = Some(FLEET.parse().unwrap());
        let evaluation = evaluate(&Plan::parse(&json).unwrap(), &self.fleet, &self.rules);
        let row = |row: &Row<'_>| format!("{} {} {:?}", row.address, row.node.map_or("-", |node| &node.name), row.by);
        let names = |nodes: &[&Node]| Vec::from_iter(nodes.iter().map(|node| node.name.as_str())).join(" ");
        Evaluated {
            rows: evaluation.rows.iter().map(row).collect(),
            refusals: evaluation.refusals.iter().map(|refusal| (refusal.kind, refusal.problem.to_string())).collect(),
            warnings: evaluation.warnings.concat(),
            stops: evaluation
                .stops
                .iter()
                .map(|it| format!("{} {}", it.address, it.node.map_or("-", |node| &node.name)))
                .collect(),
            batches: evaluation.drains.batches.iter().map(|batch| names(&batch.nodes)).collect(),
            resumed: names(&[&evaluation.drains.left_drained[..], &evaluation.drains.powered_on].concat()),
            plain_apply_errors: evaluation.plain_apply_errors(true).len(),
            to_replace: evaluation.to_replace.len(),
            vanished: evaluation.verdicts.vanished.len(),
            verdicts: evaluation.verdicts.verdicts.into_values().collect(),
        }
    }
}

impl Evaluated {
    #[track_caller]
    fn accepts(self, rows: &[&str]) -> Self {
        assert_eq!(self.refusals, []);
        assert_eq!(self.rows, rows);
        self
    }

    /// Asserts that one refusal has this kind and mentions all of these terms.
    #[track_caller]
    fn refuses(self, kind: RefusalKind, terms: &[&str]) {
        let is_expected =
            |(found, text): &(RefusalKind, String)| *found == kind && terms.iter().all(|term| text.contains(term));
        assert!(self.refusals.iter().any(is_expected), "{:?} {:?}", self.rows, self.refusals);
    }
}

fn aws() -> Case {
    Case::default().live(1, "i-1", Some("aws"))
}
