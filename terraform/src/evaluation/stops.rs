//! Finds the hosts that an update in place powers off and on again. To the agent, that looks the same as the host's
//! destruction.

use std::time::Duration;

use lastrites_model::api::{Key, Node, Problem};
use lastrites_model::runbook::{IfUnreachable, OnShutdown};

use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::{Evaluation, Replacement, Rules, runbooks};
use crate::document::object::Attributes;
use crate::fleet::is_serving;
use crate::hosts::{IdMatch, TYPES, normalize_id};
use crate::plan::{Difference, Entry, Plan};

/// An earlier `node expect-stop` counts for this apply only if it has at least this much time left.
const MARGIN: Duration = Duration::from_secs(6 * 60 * 60);

#[derive(Debug, Clone)]
pub struct Stop<'f> {
    pub address: String,
    pub node: Option<&'f Node>,
    /// The attributes whose change stops the host.
    pub attributes: Vec<&'static str>,
    /// The plan shows the new value of one of them. A value that is unknown may turn out not to change.
    pub(crate) is_certain: bool,
    /// The node would tear itself down, unless it is notified that the stop is expected.
    pub on_shutdown: bool,
    /// The guard that Terraform replaces around the update, and that can therefore notify the node.
    pub guard: Option<Key>,
    /// The node already expects a stop, and will do so for long enough.
    expects_stop: bool,
    /// The position of the resource in the plan's entries. None if the plan creates it.
    pub(super) at: Option<usize>,
}

impl Stop<'_> {
    pub(super) fn needs_notice(&self) -> bool {
        self.on_shutdown && !self.expects_stop
    }
}

/// The resources that power off a host: each one's address, the host's instance id, and the attribute that causes it.
pub(super) fn power_offs<'a>(plan: &'a Plan<'_>) -> impl Iterator<Item = (String, String, &'static str)> + 'a {
    let updated = plan.entries.iter().filter_map(|entry| Some((&entry.object, entry.update()?)));
    updated.chain(plan.created.iter().map(|(object, change)| (object, change))).filter_map(|(object, change)| {
        let (known, after) = (TYPES.power_states.get(&object.resource_type)?, Attributes::of(change.after));
        let attribute = known.off_if.split('=').next()?;
        let is_off = change.is_unknown(attribute) || after.meets(&known.off_if);
        let changes = change.has("create") || change.difference(attribute) != Difference::None;
        Some((object.label(), after.text(&known.host)?, attribute)).filter(|_| is_off && changes)
    })
}

pub(super) fn causes(entry: &Entry<'_>) -> Vec<&'static str> {
    let known = TYPES.hosts.get(&entry.object.resource_type).filter(|_| entry.removal.is_none());
    let Some((known, change)) = known.zip(entry.update()) else { return Vec::new() };
    known.stopped_by.iter().map(String::as_str).filter(|path| change.difference(path) != Difference::None).collect()
}

pub(super) fn find<'f>(index: &PlanIndex<'_, 'f>, rules: &Rules, evaluation: &mut Evaluation<'f>) {
    let may_gain_it = runbooks::gaining(index, |outline| outline.on_shutdown != OnShutdown::Off);
    // A deleted runbook is not listed, but its nodes keep it. Assume that it has `on_shutdown`.
    let has_on_shutdown = |node: &Node| {
        may_gain_it.contains(&node.runbook)
            || index.fleet.runbooks.get(&node.runbook).is_none_or(|it| it.outline.on_shutdown != OnShutdown::Off)
    };
    let hosts = index.entries.iter().enumerate().filter(|(at, _)| index.hosts.contains_key(at));
    let hosts = hosts.map(|(at, entry)| (at, entry, causes(entry))).filter(|(.., causes)| !causes.is_empty());
    let updated = hosts.map(|(at, entry, causes)| (Some(at), entry.object.label(), causes, nodes_of(index, at)));
    let switched = power_offs(index.plan).map(|(label, instance_id, attribute)| {
        let nodes = index.nodes_by_instance_id.get(&normalize_id(&instance_id)).into_iter().flatten().copied();
        (None, label, vec![attribute], nodes.filter(|node| is_serving(node)).collect())
    });
    for (host, address, attributes, nodes) in updated.chain(switched) {
        let at = host.or_else(|| index.entries.iter().position(|entry| entry.object.label() == address));
        let change = at.and_then(|at| index.entries[at].update());
        let is_certain =
            change.is_some_and(|it| attributes.iter().any(|path| it.difference(path) == Difference::Certain));
        let stop = Stop {
            address,
            node: None,
            attributes,
            is_certain,
            on_shutdown: false,
            guard: None,
            expects_stop: false,
            at,
        };

        evaluation.stops.extend(nodes.is_empty().then(|| stop.clone()));
        for node in nodes {
            let on_shutdown = has_on_shutdown(node);
            let expects_stop = node.drain.is_some()
                || index.fleet.fetched_at.and_then(|now| node.stop_expected_for(now)).is_some_and(|left| left > MARGIN);
            let bindings = host.into_iter().flat_map(|host| index.bindings_on(host));
            let guards: Vec<_> = bindings
                .filter(|binding| binding.is_guard && binding.node.is_some_and(|it| it.id == node.id))
                .collect();
            let guard = guards
                .iter()
                .find(|binding| host.is_some_and(|host| index.is_destroyed_before_update(binding.at, host)));
            if on_shutdown && guard.is_none() {
                evaluation.has_late_guard |= !expects_stop && guards.iter().any(|binding| index.is_removed(binding.at));
                let staying = guards.iter().filter(|binding| index.may_be_replaced(binding.at));
                evaluation.to_replace.extend(staying.map(|binding| Replacement::of(index, binding, false)));
            }
            if on_shutdown && !node.connected && !expects_stop && rules.if_unreachable != Some(IfUnreachable::Skip) {
                evaluation.refusals.push(Refusal::new(
                    RefusalKind::Configuration,
                    cannot_notify(&stop.address, node),
                    [node],
                ));
            }
            let guard = guard.map(|binding| binding.record.id.clone());
            evaluation.stops.push(Stop { node: Some(node), on_shutdown, guard, expects_stop, ..stop.clone() });
        }
    }
}

/// Weak evidence is enough to suspend `on_shutdown`. A drain needs more: see [`proven_nodes_of`].
fn nodes_of<'f>(index: &PlanIndex<'_, 'f>, at: usize) -> Vec<&'f Node> {
    let nodes = nodes_by_id(index, at, &[IdMatch::Yes, IdMatch::Maybe]);
    match nodes.is_empty() && !index.has_explicit_match(at) {
        true => index.weak_matches(at).map(|(_, nodes)| nodes).unwrap_or_default(),
        false => nodes,
    }
}

/// The nodes that an instance id, a guard or `--match` links to the object.
pub(super) fn proven_nodes_of<'f>(index: &PlanIndex<'_, 'f>, at: usize) -> Vec<&'f Node> {
    nodes_by_id(index, at, &[IdMatch::Yes])
}

fn nodes_by_id<'f>(index: &PlanIndex<'_, 'f>, at: usize, accepted: &[IdMatch]) -> Vec<&'f Node> {
    if let Some(explicit) = index.explicit.get(&at) {
        return explicit.iter().copied().filter(|node| is_serving(node)).collect();
    }
    let same_id = index.hosts.get(&at).into_iter().flat_map(|host| {
        let nodes = host.id_variants().into_iter().filter_map(|id| index.nodes_by_instance_id.get(&id)).flatten();
        nodes.copied().filter(move |node| accepted.contains(&host.id_match(node)))
    });
    let mut nodes: Vec<_> = same_id.chain(index.bindings_on(at).filter_map(|binding| binding.node)).collect();
    nodes.retain(|node| is_serving(node));
    nodes.sort_by_key(|node| &node.id);
    nodes.dedup_by_key(|node| &node.id);
    nodes
}

fn cannot_notify(host: &str, node: &Node) -> Problem {
    let message = format!(
        "{host} is stopped by this plan, and its node {} is offline, so the node cannot be told not to tear itself \
         down",
        node.node_ref()
    );
    Problem::invalid(message).hint(
        "Wait until the node is connected. If its host is already off, pass `--if-unreachable skip` to the gate, or \
         set `if_unreachable = \"skip\"` on the provider.",
    )
}
