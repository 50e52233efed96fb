//! Finds the role that applying a plan requires, so that an API key with a lower role fails before any teardown.

use lastrites_model::api::Role;

use super::{By, Evaluation};
use crate::document::object::{Attributes, leaves};
use crate::plan::{Change, Difference, Plan};
use crate::provider_contract::records::{GROUP, GUARD, HOOK, RUNBOOK, TOKEN};
use crate::provider_contract::verdict_file::RequiredRole;

pub(super) fn required(plan: &Plan<'_>, evaluation: &Evaluation<'_>) -> Option<RequiredRole> {
    let existing = plan.entries.iter().filter_map(|entry| Some((&entry.object, entry.change.as_ref()?)));
    let changes = existing.chain(plan.created.iter().map(|(object, change)| (object, change)));
    let changes = changes.filter_map(|(object, change)| Some((role(&object.resource_type, change)?, &object.address)));
    let hooks = evaluation.rows.iter().filter(|row| row.hook.is_some() && matches!(row.by, By::Hook | By::Gate));
    let drains = evaluation.drains.batches.iter().flat_map(|batch| &batch.addresses).map(|it| (Role::Operator, it));
    let drains = drains.chain(evaluation.deleted_groups.iter().map(|deleted| (Role::Operator, &deleted.address)));
    let drains = drains.chain(evaluation.rolling.hosts().map(|host| (Role::Operator, &host.record.address)));
    let (role, address) = changes.chain(hooks.map(|row| (Role::Maintainer, &row.address))).chain(drains).max()?;
    plan.configuration.has_one_key().then(|| RequiredRole { role, address: address.clone() })
}

fn role(resource_type: &str, change: &Change<'_>) -> Option<Role> {
    let sets = |name: &str| match change.has("create") {
        true => Attributes::of(change.after).values(name).into_iter().any(|value| !leaves(value).is_empty()),
        false => change.is("update") && change.difference(name) != Difference::None,
    };
    match resource_type {
        _ if !change.acts() => None,
        GROUP | RUNBOOK | TOKEN => Some(Role::Maintainer),
        GUARD if sets("runbook") || sets("vars") => Some(Role::Maintainer),
        GUARD | HOOK => Some(Role::Operator),
        _ => None,
    }
}
