//! Decides, for each host that is removed, which node it is and who tears that node down.

use std::collections::{BTreeMap, HashSet};

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Node, Problem};

use super::bare_metal::Machines;
use super::identity::{Identity, match_flag};
use super::plan_index::{Binding, PlanIndex};
use super::refusal::{Refusal, RefusalKind};
use super::stops::proven_nodes_of;
use super::vanished::RefreshEvidence;
use super::{By, Evaluation, Replacement, Row, Rules};
use crate::fleet::is_live;
use crate::hosts::{TYPES, is_bare_metal};
use crate::plan::{Entry, Removal, RemovalKind};

const LIFECYCLE: &str = "lifecycle { create_before_destroy = true }";

/// A node whose host is removed.
pub(super) struct Teardown<'f> {
    pub(super) node: &'f Node,
    pub(super) host: usize,
    pub(super) removal: Removal,
    /// The guard that will tear the node down. None if the gate must do it.
    pub(super) guard: Option<usize>,
}

pub(super) type Teardowns<'f> = BTreeMap<&'f NodeId, Teardown<'f>>;

#[derive(Default)]
pub(super) struct HostDecisions<'f> {
    pub(super) teardowns: Teardowns<'f>,
    /// Hosts for which there is a refusal.
    pub(super) refused: HashSet<usize>,
    /// Hosts that are removed while their nodes stay.
    pub(super) kept: HashSet<usize>,
}

pub(super) fn decide<'f>(
    index: &PlanIndex<'_, 'f>,
    rules: &Rules,
    evaluation: &mut Evaluation<'f>,
) -> HostDecisions<'f> {
    let (mut decided, machines, refresh) =
        (HostDecisions::default(), Machines::new(index), RefreshEvidence::new(index));
    for (at, Entry { object, removal, .. }) in index.entries.iter().enumerate() {
        let bound: Vec<_> = index.bindings_on(at).filter_map(|binding| binding.node).collect();
        let Some(removal) = removal.filter(|_| index.is_host(at) || !bound.is_empty()) else { continue };
        let mut row = Row::new(object.label(), None, Some(removal.reason), By::Unknown);
        let identity =
            if is_bare_metal(object) { machines.identify(index, at, &bound) } else { index.identify(at, &bound) };
        if index.is_dismissed(at) || matches!(identity, Identity::Stays) {
            decided.kept.insert(at);
        }
        let if_bound = |kind| if bound.is_empty() { RefusalKind::PossibleHost } else { kind };
        let refusal = match identity {
            Identity::SameMachine | Identity::Stays => continue,
            Identity::NoAgent if removal.kind == RemovalKind::Created => continue,
            Identity::NoAgent if index.fleet.is_partial && !index.is_dismissed(at) => {
                Some(Refusal::new(RefusalKind::PossibleHost, fleet_is_partial(&row.address), []))
            }
            Identity::NoAgent if removal.kind == RemovalKind::Vanished => continue,
            Identity::NoAgent => {
                row.by = By::NoAgent;
                let refusal = Refusal::new(RefusalKind::GateOnly, no_agent(&row.address), []);
                evaluation.refusals.extend(rules.require_agent.then_some(refusal));
                None
            }
            Identity::Unknown(problem) => Some(Refusal::new(if_bound(RefusalKind::Undecided), problem, bound.clone())),
            Identity::Is(node) => {
                row.node = Some(node);
                let doubt = match removal.kind {
                    _ if !is_live(node) => None,
                    RemovalKind::Vanished => {
                        refresh.doubt(at, node, rules).map(|(kind, problem)| (if_bound(kind), problem))
                    }
                    RemovalKind::MaybeRebuilt if !index.has_explicit_match(at) => {
                        Some((if_bound(RefusalKind::Undecided), maybe_rebuilt(&row.address, node)))
                    }
                    RemovalKind::Rebuilt | RemovalKind::MaybeRebuilt => None,
                    _ => protected(index, at, node).map(|problem| (if_bound(RefusalKind::Configuration), problem)),
                };
                if doubt.is_none() {
                    let teardown = plan_teardown(index, at, node, removal, rules, evaluation);
                    row.by = if teardown.guard.is_some() { By::Guard } else { By::Gate };
                    row.host = object.id().map(|id| (object.resource_type.clone(), id));
                    decided.teardowns.entry(&node.id).or_insert(teardown);
                }
                doubt.map(|(kind, problem)| Refusal::new(kind, problem, [node]))
            }
        };
        decided.refused.extend(refusal.is_some().then_some(at));
        evaluation.refusals.extend(refusal);
        evaluation.rows.push(row);
    }
    decided
}

fn plan_teardown<'f>(
    index: &PlanIndex<'_, 'f>,
    host: usize,
    node: &'f Node,
    removal: Removal,
    rules: &Rules,
    evaluation: &mut Evaluation<'f>,
) -> Teardown<'f> {
    let own = || index.bindings_on(host).filter(|binding| binding.node.is_some_and(|it| it.id == node.id));
    // Terraform destroys a guard before the host only if the guard depends on the host.
    let in_time = |guard: &usize| match removal.kind {
        RemovalKind::Vanished => index.is_removed(*guard),
        kind if kind.is_in_place() => index.is_destroyed_before_update(*guard, host),
        _ => index.is_removed(*guard) && index.depends(*guard, host),
    };
    let guard = own().filter(|binding| binding.is_guard).map(|binding| binding.at).find(in_time);
    let label = index.entries[host].object.label();
    if removal.kind == RemovalKind::CreatedThenDeleted
        && is_live(node)
        && !rules.before_replacement
        && !is_failed_successor(index, host)
    {
        evaluation.refusals.extend(match guard.map(|guard| &index.entries[guard]) {
            None => Some(Refusal::new(RefusalKind::GateOnly, replacement_not_up(&label, node), [node])),
            Some(guard)
                if guard.object.deposed.is_some() || guard.removal_kind() == Some(RemovalKind::CreatedThenDeleted) =>
            {
                None
            }
            Some(guard) => {
                Some(Refusal::new(RefusalKind::Configuration, guard_destroyed_too_early(&label, guard, node), [node]))
            }
        });
    }
    if removal.kind == RemovalKind::Vanished {
        evaluation.verdicts.vanished.insert(node.id.clone());
    }
    let is_rebuilt = removal.kind.is_in_place();
    let can_be_replaced_first = |binding: &&Binding<'_>| {
        let is_ordered =
            removal.kind == RemovalKind::DeletedThenCreated && guard.is_none() && index.depends(binding.at, host);
        index.may_be_replaced(binding.at) && (is_rebuilt || is_ordered)
    };
    evaluation
        .to_replace
        .extend(own().filter(can_be_replaced_first).map(|binding| Replacement::of(index, binding, is_rebuilt)));
    if is_rebuilt {
        evaluation.verdicts.rebuilt.insert(node.instance_id.clone());
        evaluation.has_late_guard |=
            guard.is_none() && own().any(|binding| binding.is_guard && index.is_removed(binding.at));
    }
    Teardown { node, host, removal, guard }
}

/// A roll's successor that never became ready has no guard. Its predecessor still serves, so it may go early.
fn is_failed_successor(index: &PlanIndex<'_, '_>, host: usize) -> bool {
    let object = &index.entries[host].object;
    let is_predecessor = |(at, entry): (usize, &Entry<'_>)| {
        entry.object.address == object.address
            && entry.object.deposed.is_some()
            && !proven_nodes_of(index, at).is_empty()
    };
    object.deposed.is_none()
        && index.fleet.rolls.iter().flat_map(|roll| &roll.hosts).any(|it| it.address == object.address)
        && index.entries.iter().enumerate().any(is_predecessor)
}

fn no_agent(host: &str) -> Problem {
    Problem::new(
        Code::UnknownNode,
        format!("{host} is destroyed and matches no node, which --require-agent does not allow"),
    )
    .hint("Compare its instance id with `lastrites node list`, or omit --require-agent.")
}

fn fleet_is_partial(host: &str) -> Problem {
    Problem::invalid(format!(
        "cannot tell whether {host} is a node, since the API key sees only some nodes, or a restore is unconfirmed"
    ))
    .hint(format!(
        "Use a key whose selector covers the host, or run `lastrites confirm-restore`. If the host has no agent, pass \
         `{}`.",
        match_flag(host, "none")
    ))
}

fn maybe_rebuilt(host: &str, node: &Node) -> Problem {
    let message = format!(
        "the disk of {host}, which is {}, is rebuilt if its image changes, and the image is not known until the apply",
        node.node_ref()
    );
    Problem::invalid(message).hint(format!(
        "First apply the resource that the image comes from, with -target. Or pass `{}` if the image will change, and \
         `{}` if not.",
        match_flag(host, node.id.as_str()),
        match_flag(host, "none")
    ))
}

fn protected(index: &PlanIndex<'_, '_>, host: usize, node: &Node) -> Option<Problem> {
    let object = index.hosts.contains_key(&host).then(|| &index.entries[host].object)?;
    let attributes = object.attributes();
    let condition = TYPES.protected_if.iter().find(|all| all.split(" and ").all(|one| attributes.meets(one)))?;
    let (label, node) = (object.label(), node.node_ref());
    let message = format!("{label} has {condition}, so destroying it would fail after {node} was torn down");
    Some(Problem::invalid(message).hint("Remove the protection, and apply that change first."))
}

fn replacement_not_up(host: &str, node: &Node) -> Problem {
    let message = format!(
        "{host} is replaced under create_before_destroy with no guard, so {} would be torn down before its \
         replacement is up",
        node.node_ref()
    );
    Problem::invalid(message)
        .hint("Pass --before-replacement to accept that, or first give the host a lastrites_guard.")
}

fn guard_destroyed_too_early(host: &str, guard: &Entry<'_>, node: &Node) -> Problem {
    let label = guard.object.label();
    let message = format!(
        "{host} has create_before_destroy and {label} does not, so {} would be torn down before its replacement \
         exists",
        node.node_ref()
    );
    Problem::invalid(message).hint(match guard.removal_kind() {
        Some(RemovalKind::Deleted) => {
            format!("Keep {label} until the host is replaced, with this line:\n  {LIFECYCLE}")
        }
        _ => format!("Add this line to {}:\n  {LIFECYCLE}", guard.object.resource()),
    })
}
