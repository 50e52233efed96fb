//! Checks that a later plan does nothing beyond a plan that a person has approved.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Change, Forcing, Plan};

impl Plan<'_> {
    /// The label of the first object that this plan changes in a way that `approved` does not.
    pub(crate) fn exceeds(&self, approved: &Plan<'_>) -> Option<String> {
        let approved: HashMap<_, _> = approved.changes().collect();
        let is_approved =
            |label: &String, change: &Change<'_>| approved.get(label).is_some_and(|it| covers(it, change));
        self.changes().find(|(label, change)| !is_approved(label, change)).map(|(label, _)| label)
    }

    /// The objects that this plan replaces.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = String> {
        self.changes().filter(|(_, change)| change.has("create") && change.has("delete")).map(|(label, _)| label)
    }

    /// The objects that this plan destroys or replaces.
    pub(crate) fn deleted(&self) -> impl Iterator<Item = String> {
        self.changes().filter(|(_, change)| change.has("delete")).map(|(label, _)| label)
    }

    /// The objects that `replace_triggered_by` replaces. Once a targeted plan has changed the trigger, a later plan
    /// replaces them only with `-replace`.
    pub(crate) fn triggered(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().filter(|entry| entry.forcing == Some(Forcing::Trigger)).map(|entry| &entry.object.address)
    }

    fn changes(&self) -> impl Iterator<Item = (String, &Change<'_>)> {
        let existing = self.entries.iter().filter_map(|entry| Some((&entry.object, entry.change.as_ref()?)));
        let new =
            self.created.iter().filter(|(_, change)| change.is("create")).map(|(object, change)| (object, change));
        let acting = existing.chain(new).filter(|(_, change)| !change.is("no-op") && !change.is("read"));
        acting.map(|(object, change)| (object.label(), change))
    }
}

fn covers(approved: &Change<'_>, later: &Change<'_>) -> bool {
    // A value that was unknown may have forced a replacement, and turn out not to change.
    let is_milder = later.is("update") && approved.has("create") && approved.has("delete");
    let parse =
        |json: Option<&RawValue>| json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
    let [before, after, unknown, allowed, open]: [Value; 5] =
        [later.before, later.after, later.after_unknown, approved.after, approved.after_unknown].map(parse);
    // What an update leaves alone may differ from the approved plan, because the refresh has found newer values.
    let before = if later.is("update") { before } else { Value::Null };
    (approved.actions == later.actions || is_milder) && fits([&before, &after, &unknown, &allowed, &open])
}

/// Whether each part of `after` that differs from `before` has the `allowed` value, or was `open`: unknown in the
/// approved plan. `unknown` marks the parts that `after` lacks because they are unknown now.
fn fits(values @ [before, after, unknown, allowed, open]: [&Value; 5]) -> bool {
    match (after, allowed) {
        _ if *open == true => true,
        _ if *unknown == true => false,
        (Value::Object(fields), Value::Object(_)) => {
            let others = [before, unknown].into_iter().filter_map(Value::as_object).flatten();
            fields.iter().chain(others).all(|(name, _)| fits(values.map(|value| &value[name])))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let is_unchanged = before == after && !has_unknown(unknown);
            let in_order = || (0..items.len()).all(|at| fits(values.map(|value| &value[at])));
            // A set is sorted by value, so its order changes when unknown values become known.
            let in_any_order = || {
                let fits_item = |at: usize, other: usize| {
                    fits([&Value::Null, &items[at], &unknown[at], &others[other], &open[other]])
                };
                has_unknown(open) && (0..items.len()).all(|at| (0..others.len()).any(|other| fits_item(at, other)))
            };
            is_unchanged || in_order() || in_any_order()
        }
        _ => !has_unknown(unknown) && (after == allowed || after == before),
    }
}

fn has_unknown(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_unknown),
        Value::Object(fields) => fields.values().any(has_unknown),
        mark => *mark == true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan(address: &str, actions: &[&str], before: Value, after: Value, after_unknown: Value) -> String {
        let change = json!({ "actions": actions, "before": before, "after": after, "after_unknown": after_unknown });
        let change = json!({ "address": address, "mode": "managed", "type": "thing", "change": change });
        json!({ "format_version": "1.2", "resource_changes": [change] }).to_string()
    }

    fn exceeds(later: &str, approved: &str) -> bool {
        Plan::parse(later).unwrap().exceeds(&Plan::parse(approved).unwrap()).is_some()
    }

    #[test]
    fn a_later_plan_may_make_only_the_approved_changes_to_the_approved_values() {
        let old = json!({ "size": "s", "ip": "a", "tags": { "team": "x" }, "seen": 1 });
        let update =
            |before: &Value, after: Value, unknown: Value| plan("thing.a", &["update"], before.clone(), after, unknown);
        let with = |changes: Value| {
            let mut new = old.clone();
            new.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            new
        };
        let approved = update(&old, with(json!({ "size": "m", "ip": null })), json!({ "ip": true }));
        assert!(!exceeds(&approved, &approved));
        assert!(!exceeds(&update(&old, with(json!({ "size": "m", "ip": "b" })), json!({})), &approved));
        let refreshed = with(json!({ "seen": 2 }));
        assert!(!exceeds(&update(&refreshed, with(json!({ "size": "m", "seen": 2 })), json!({})), &approved));
        assert!(!exceeds(&plan("thing.b", &["no-op"], old.clone(), old.clone(), json!({})), &approved));

        for changes in [json!({ "size": "l" }), json!({ "tags": { "team": "y" } }), json!({ "tags": {} })] {
            assert!(exceeds(&update(&old, with(changes.clone()), json!({})), &approved), "{changes}");
        }
        assert!(exceeds(&update(&old, with(json!({ "size": null })), json!({ "size": true })), &approved));
        let resized = with(json!({ "size": "m" }));
        assert!(exceeds(&plan("thing.b", &["update"], old.clone(), resized.clone(), json!({})), &approved));
        for actions in [&["delete", "create"][..], &["delete"], &["forget"], &["create"]] {
            assert!(exceeds(&plan("thing.a", actions, old.clone(), resized.clone(), json!({})), &approved));
        }
    }

    #[test]
    fn a_set_may_change_its_order_when_a_value_becomes_known() {
        let create = |ips: Value, unknown: Value| {
            plan("thing.a", &["create"], Value::Null, json!({ "ips": ips }), json!({ "ips": unknown }))
        };
        let approved = create(json!(["b", null]), json!([false, true]));
        assert!(!exceeds(&create(json!(["a", "b"]), json!([false, false])), &approved));
        assert!(exceeds(&create(json!(["a", "b", "c"]), json!([false, false, false])), &approved));
    }
}
