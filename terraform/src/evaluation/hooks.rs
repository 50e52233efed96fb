//! Decides the verdict of each hook. A hook runs if the plan removes its `before` resource or its host.

use lastrites_model::api::Problem;
use lastrites_model::shell_word;

use super::plan_index::{Binding, PlanIndex};
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::Teardowns;
use super::{By, Evaluation, Row, stops};
use crate::document::object::Attributes;
use crate::fleet::is_live;
use crate::plan::{Change, Entry, RemovalKind};
use crate::provider_contract::records::Hook;
use crate::provider_contract::verdict_file::Verdict;

pub(super) fn decide<'f>(index: &PlanIndex<'_, 'f>, teardowns: &Teardowns<'f>, evaluation: &mut Evaluation<'f>) {
    // A stop is left out, because a hook that depends on one instance depends on all the instances of its resource.
    let is_updated =
        |at: &usize| index.entries[*at].update().is_some() && stops::causes(&index.entries[*at]).is_empty();
    let updated: Vec<_> = (0..index.entries.len()).filter(is_updated).collect();
    for binding in index.bindings.iter().filter(|binding| !binding.is_guard) {
        let Entry { object, change, .. } = &index.entries[binding.at];
        if change.is_none() && updated.iter().any(|at| index.depends(binding.at, *at)) {
            evaluation.bypassed_hooks.push(object.label());
        }
        match object.read() {
            Some(hook) => decide_on(index, binding, hook, teardowns, evaluation),
            None => {
                let problem = Problem::invalid(format!("{} has a state that the gate cannot read", object.label()))
                    .hint("Use the same release of lastrites and of its provider.");
                evaluation.refusals.push(Refusal::new(RefusalKind::GateOnly, problem, []));
            }
        }
    }
}

fn decide_on<'f>(
    index: &PlanIndex<'_, 'f>,
    binding: &Binding<'f>,
    hook: Hook,
    teardowns: &Teardowns<'f>,
    evaluation: &mut Evaluation<'f>,
) {
    let (Entry { object, removal: own_removal, change, .. }, id) = (&index.entries[binding.at], &binding.record.id);
    let Some(node) = binding.node.filter(|node| is_live(node) || node.connected) else {
        // There is no node to run the hook on.
        return evaluation.verdicts.verdicts.extend(own_removal.map(|_| (id.to_string(), Verdict::Spare)));
    };
    let undecided =
        |problem| Refusal { hook: Some(id.clone()), ..Refusal::new(RefusalKind::Undecided, problem, [node]) };
    let (label, before_objects) = (object.label(), before_objects(index, binding, &hook));
    if before_objects.iter().any(|at| index.is_removed(*at)) && !before_objects.iter().all(|at| index.is_removed(*at)) {
        let labels: Vec<_> = before_objects.iter().take(5).map(|at| index.entries[*at].object.label()).collect();
        let message = format!(
            "cannot tell which of {} is the `before` of {label}, and only some are destroyed",
            labels.join(", ")
        );
        let hint = "Make the hook depend only on the intended resource, and apply that change first.";
        evaluation.refusals.push(undecided(Problem::invalid(message).hint(hint)));
        return evaluation
            .rows
            .push(Row { hook: Some((id.clone(), hook)), ..Row::new(label, Some(node), None, By::Unknown) });
    }
    let subject_removal = before_objects.iter().find_map(|at| index.entries[*at].removal);
    let cause = subject_removal.or(teardowns.get(&node.id).map(|teardown| teardown.removal));

    let (by, reason) = match (own_removal, cause) {
        (Some(_), Some(cause)) => (By::Hook, Some(cause.reason)),
        (Some(_), None) if !before_objects.is_empty() => (By::Spared, None),
        // `before` is not the id of any resource, so a change of its value is the only evidence.
        (Some(removal), None) if removal.kind != RemovalKind::Deleted && !still_before(change.as_ref(), &hook) => {
            (By::Hook, Some(removal.reason))
        }
        (Some(_), None) => {
            let message =
                format!("{label} is destroyed, and no resource in the state has the hook's `before` as its id");
            let hint = format!(
                "The gate cannot tell whether the hook should run. To run it, use `lastrites run start {} --runbook \
                 {}`. Afterwards, or to drop the hook without running it, use `terraform state rm {}`.",
                node.id,
                hook.runbook,
                shell_word(&object.address)
            );
            evaluation.refusals.push(undecided(Problem::invalid(message).hint(hint)));
            (By::Unknown, None)
        }
        (None, _) => match subject_removal.filter(|removal| removal.kind != RemovalKind::Vanished) {
            Some(removal) => {
                let warning = format!(
                    "{label} is not destroyed, so only the gate runs it. A hook runs once: replace it to let it run \
                     again"
                );
                evaluation.warnings.push(warning);
                (By::Gate, Some(removal.reason))
            }
            None => return,
        },
    };
    if matches!(by, By::Hook | By::Spared) {
        evaluation.verdicts.verdicts.insert(id.to_string(), reason.map_or(Verdict::Spare, Verdict::Run));
    }
    let is_before_update = by == By::Hook && cause.is_none();
    evaluation.rows.push(Row {
        hook: Some((id.clone(), hook)),
        is_before_update,
        ..Row::new(label, Some(node), reason, by)
    });
}

/// The objects that `before` may refer to. Ids collide across types, and an attachment may have its volume's id.
fn before_objects(index: &PlanIndex<'_, '_>, binding: &Binding<'_>, hook: &Hook) -> Vec<usize> {
    let mut found = index.with_id(&hook.before).to_vec();
    // If `before` is a constant, the hook has no dependency that could narrow down the objects.
    if found.iter().any(|at| index.depends(binding.at, *at)) {
        found.retain(|at| index.depends(binding.at, *at));
    }
    let is_last = |at: &&usize| !found.iter().any(|other| other != *at && index.depends(*other, **at));
    found.iter().filter(is_last).copied().collect()
}

fn still_before(change: Option<&Change<'_>>, hook: &Hook) -> bool {
    Attributes::of(change.and_then(|change| change.after)).text("before").as_ref() == Some(&hook.before)
}
