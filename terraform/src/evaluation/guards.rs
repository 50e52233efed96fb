//! Decides the verdict of each guard that is destroyed. A guard tears its node down only if the plan also removes its
//! host.

use std::collections::HashSet;

use lastrites_model::api::{Node, Problem, Reason};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::shell_word;

use super::plan_index::{Binding, PlanIndex};
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::HostDecisions;
use super::{By, Evaluation, Row, Rules};
use crate::fleet::is_live;
use crate::plan::{Change, Difference, RemovalKind};
use crate::provider_contract::records::GUARD;
use crate::provider_contract::verdict_file::Verdict;

pub(super) fn decide<'f>(
    index: &PlanIndex<'_, 'f>,
    decided: &HostDecisions<'f>,
    rules: &Rules,
    evaluation: &mut Evaluation<'f>,
) {
    let HostDecisions { teardowns, refused, .. } = decided;
    let guarded = guarded_afterwards(index);
    for binding in index.bindings.iter().filter(|binding| binding.is_guard && index.is_removed(binding.at)) {
        if binding.hosts.is_empty() || !binding.hosts.iter().all(|host| refused.contains(host)) {
            decide_on(index, binding, decided, &guarded, rules, evaluation);
        }
    }
    for binding in index
        .bindings
        .iter()
        .filter(|binding| binding.is_guard && binding.hosts.len() != 1 && !index.is_removed(binding.at))
    {
        let Some(node) = binding.node.filter(|node| is_live(node) && !teardowns.contains_key(&node.id)) else {
            continue;
        };
        if binding
            .hosts
            .iter()
            .any(|at| index.is_removed(*at) && !index.has_explicit_match(*at) && !refused.contains(at))
        {
            let label = index.entries[binding.at].object.label();
            let problem = host_unknown(index, binding, &format!("{label} stays while its host may be destroyed"), node);
            evaluation.refusals.push(Refusal::new(RefusalKind::Undecided, problem, [node]));
            evaluation.rows.push(Row::new(label, Some(node), None, By::Unknown));
        }
    }
}

fn decide_on<'f>(
    index: &PlanIndex<'_, 'f>,
    binding: &Binding<'f>,
    HostDecisions { teardowns, kept, .. }: &HostDecisions<'f>,
    guarded: &HashSet<String>,
    rules: &Rules,
    evaluation: &mut Evaluation<'f>,
) {
    let label = index.entries[binding.at].object.label();
    let host_stays = match binding.hosts.is_empty() {
        false => !binding.hosts.iter().any(|host| index.is_removed(*host) && !kept.contains(host)),
        // The host is unknown, but a plan that only re-creates the same guard cannot destroy it.
        true => !leaves_its_host(index, binding) && !index.removes_other_resources(),
    };
    let verdict = match binding.node.map(|node| (node, teardowns.get(&node.id))) {
        None => Verdict::Spare,
        Some((_, Some(teardown))) => Verdict::Run(teardown.removal.reason),
        Some((node, None)) if host_stays => {
            let identifiers = [node.id.as_str(), &node.instance_id, &node.name];
            if is_live(node) && !identifiers.into_iter().any(|identifier| guarded.contains(identifier)) {
                evaluation.verdicts.unguarded.insert(node.id.clone());
            }
            evaluation.rows.push(Row::new(label, Some(node), None, By::Spared));
            Verdict::Spare
        }
        // For example, an earlier apply destroyed the host and left the guard. The teardown has nothing left to run.
        Some((node, None)) if !is_live(node) => Verdict::Run(Reason::Unknown),
        Some((node, None)) => match reason_of_loss(index, binding).filter(|_| !node.connected) {
            Some(reason) if rules.if_unreachable == Some(IfUnreachable::Skip) => {
                evaluation.verdicts.vanished.insert(node.id.clone());
                evaluation.rows.push(Row::new(label, Some(node), Some(reason), By::Guard));
                Verdict::Run(reason)
            }
            lost => {
                evaluation.refusals.push(match lost {
                    Some(_) => Refusal::new(RefusalKind::HostMissing, host_missing(&label, node), [node]),
                    None => Refusal::new(
                        RefusalKind::Undecided,
                        host_unknown(index, binding, &format!("{label} is destroyed"), node),
                        [node],
                    ),
                });
                return evaluation.rows.push(Row::new(label, Some(node), None, By::Unknown));
            }
        },
    };
    evaluation.verdicts.verdicts.insert(binding.record.id.to_string(), verdict);
}

/// The identifiers of the nodes that have a guard after the plan is applied.
fn guarded_afterwards(index: &PlanIndex<'_, '_>) -> HashSet<String> {
    let stays = |binding: &&Binding<'_>| {
        let entry = &index.entries[binding.at];
        // If the guard's `node` is unknown, assume that it does not change, because the host stays.
        entry.change.as_ref().is_none_or(|change| match entry.removal_kind() {
            None => !change.has("forget"),
            Some(kind) => kind != RemovalKind::Deleted && change.difference("node") != Difference::Certain,
        })
    };
    let staying = index.bindings.iter().filter(|binding| binding.is_guard).filter(stays);
    let new = index.plan.created.iter().filter(|(object, _)| object.resource_type == GUARD);
    let new = new.filter_map(|(object, _)| object.attributes().text("node"));
    staying.filter_map(|binding| Some(binding.node?.id.to_string())).chain(new).collect()
}

/// Returns the teardown's reason if the guard seems to have outlived its host: it depends on a managed resource, no
/// resource has its node's id any more, and it is not re-created for the same node.
fn reason_of_loss(index: &PlanIndex<'_, '_>, binding: &Binding<'_>) -> Option<Reason> {
    let entry = &index.entries[binding.at];
    let is_managed = |resource: &String| {
        let own: Vec<_> = resource.rsplit('.').take(4).collect();
        let is_data = own.get(2) == Some(&"data") && own.get(3) != Some(&"module");
        !is_data && own.get(1).is_some_and(|resource_type| !resource_type.starts_with("lastrites_"))
    };
    let is_lost =
        binding.hosts.is_empty() && leaves_its_host(index, binding) && entry.object.depends_on.iter().any(is_managed);
    entry.removal.filter(|_| is_lost).map(|removal| removal.reason)
}

/// Whether the guard is deleted, or re-created for what may be another host.
fn leaves_its_host(index: &PlanIndex<'_, '_>, binding: &Binding<'_>) -> bool {
    let differs = |change: &Change<'_>| {
        ["node", "host_resource_id"].into_iter().any(|name| change.difference(name) != Difference::None)
    };
    index.entries[binding.at].change.as_ref().is_some_and(differs)
}

fn host_missing(guard: &str, node: &Node) -> Problem {
    let message = format!(
        "{guard} is destroyed, its node {} is offline, and the state no longer has its host. The host may have been \
         destroyed with no teardown",
        node.node_ref()
    );
    Problem::invalid(message)
        .hint("If the host no longer exists, pass `--if-unreachable skip`, which runs only the controller's steps.")
}

fn host_unknown(index: &PlanIndex<'_, '_>, binding: &Binding<'_>, what: &str, node: &Node) -> Problem {
    let labels: Vec<_> = binding.hosts.iter().take(5).map(|at| index.entries[*at].object.label()).collect();
    let why = match labels.is_empty() {
        true => "no dependency of the guard has the node's id. The host may be in another state, or may have \
                 been destroyed with no teardown"
            .to_owned(),
        false => format!("it may be any of {}", labels.join(", ")),
    };
    let message =
        format!("{what}, and the plan does not show which resource is the host of {}: {why}", node.node_ref());
    let likely = index.without_attachments(&index.hosts_with(&node.instance_id));
    let hint = match likely.first().map(|at| &index.entries[*at].object).filter(|_| labels.is_empty()) {
        Some(object) => format!(
            "If the host is {}, pass `--host-type {}=id`, or `--match {}`.",
            object.label(),
            object.resource_type,
            shell_word(&format!("{}={}", object.label(), node.id))
        ),
        None => format!(
            "Pass `--host-type TYPE=ATTRIBUTE` with the host's type and the attribute that has its instance id, or \
             name the host with `--match ADDRESS={0}`. If the host no longer exists, run `lastrites teardown {0}` \
             first.",
            node.id
        ),
    };
    Problem::invalid(message).hint(hint)
}
