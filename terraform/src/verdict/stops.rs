//! Hosts that an update in place powers off and on again. From inside, that looks like their end.

use std::time::Duration;

use lastrites_model::api::{Key, Node, Problem};
use lastrites_model::runbook::{IfUnreachable, OnShutdown};

use super::pairing::{Pairing, is_serving};
use super::refusal::{Kind, Refusal};
use super::{Judgement, Replacement, Rules, runbooks};
use crate::hosts::{Fit, TYPES, spelling};
use crate::object::Attributes;
use crate::plan::{Difference, Entry, Plan};

/// What an earlier word must have left to count for this apply.
const MARGIN: Duration = Duration::from_secs(6 * 60 * 60);
pub(super) const FAULT: &str = "stop a host that stays, and its runbook's on_shutdown would tear it down";

#[derive(Debug, Clone)]
pub struct Stop<'f> {
    pub address: String,
    pub node: Option<&'f Node>,
    /// Those whose change stops it.
    pub attributes: Vec<&'static str>,
    /// Its node would tear itself down, unless it is told that the stop is no removal.
    pub on_shutdown: bool,
    /// The guard that Terraform replaces around the update, and that can therefore tell it.
    pub guard: Option<Key>,
    /// It knows already, and will for long enough.
    is_told: bool,
}

impl Stop<'_> {
    pub(super) fn must_be_told(&self) -> bool {
        self.on_shutdown && !self.is_told
    }
}

/// The resources that switch a host off, each with its instance id and the attribute that says so.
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
    let known = TYPES.hosts.get(&entry.object.resource_type).filter(|_| entry.end.is_none());
    let Some((known, change)) = known.zip(entry.update()) else { return Vec::new() };
    known.stopped_by.iter().map(String::as_str).filter(|path| change.difference(path) != Difference::None).collect()
}

pub(super) fn find<'f>(pairing: &Pairing<'_, 'f>, rules: &Rules, judgement: &mut Judgement<'f>) {
    let may_gain_it = runbooks::gaining_on_shutdown(pairing);
    // A runbook that is deleted is not listed, and its nodes keep it.
    let has_on_shutdown = |node: &Node| {
        may_gain_it.contains(&node.runbook)
            || pairing.fleet.runbooks.get(&node.runbook).is_none_or(|it| it.outline.on_shutdown != OnShutdown::Off)
    };
    let hosts = pairing.entries.iter().enumerate().filter(|(at, _)| pairing.hosts.contains_key(at));
    let hosts = hosts.map(|(at, entry)| (at, entry, causes(entry))).filter(|(.., causes)| !causes.is_empty());
    let updated = hosts.map(|(at, entry, causes)| (Some(at), entry.object.label(), causes, nodes_of(pairing, at)));
    let switched = power_offs(pairing.plan).map(|(label, instance_id, attribute)| {
        let nodes = pairing.nodes_by_spelling.get(&spelling(&instance_id)).into_iter().flatten().copied();
        (None, label, vec![attribute], nodes.filter(|node| is_serving(node)).collect())
    });
    for (host, address, attributes, nodes) in updated.chain(switched) {
        let stop = Stop { address, node: None, attributes, on_shutdown: false, guard: None, is_told: false };
        judgement.stops.extend(nodes.is_empty().then(|| stop.clone()));
        for node in nodes {
            let on_shutdown = has_on_shutdown(node);
            let is_told =
                pairing.fleet.at.and_then(|now| node.stop_expected_for(now)).is_some_and(|left| left > MARGIN);
            let ties = host.into_iter().flat_map(|host| pairing.ties_on(host));
            let guards: Vec<_> =
                ties.filter(|tie| tie.is_guard && tie.node.is_some_and(|it| it.id == node.id)).collect();
            let guard = guards.iter().find(|tie| host.is_some_and(|host| pairing.goes_before_update(tie.at, host)));
            if on_shutdown && guard.is_none() {
                judgement.has_late_guard |= !is_told && guards.iter().any(|tie| pairing.goes(tie.at));
                let staying = guards.iter().filter(|tie| pairing.may_be_replaced(tie.at));
                judgement.to_replace.extend(staying.map(|tie| Replacement::of(pairing, tie, false)));
            }
            if on_shutdown && !node.connected && !is_told && rules.if_unreachable != Some(IfUnreachable::Skip) {
                judgement.refusals.push(Refusal::new(Kind::Configuration, cannot_tell_it(&stop.address, node), [node]));
            }
            let guard = guard.map(|tie| tie.record.id.clone());
            judgement.stops.push(Stop { node: Some(node), on_shutdown, guard, is_told, ..stop.clone() });
        }
    }
}

/// A resemblance will do, since nothing runs on these.
fn nodes_of<'f>(pairing: &Pairing<'_, 'f>, at: usize) -> Vec<&'f Node> {
    if let Some(said) = pairing.said.get(&at) {
        return said.iter().copied().filter(|node| is_serving(node)).collect();
    }
    let host = &pairing.hosts[&at];
    let namesakes = host.spellings().into_iter().filter_map(|id| pairing.nodes_by_spelling.get(&id)).flatten();
    let namesakes = namesakes.copied().filter(|node| host.fit(node) != Fit::No);
    let mut nodes: Vec<_> = namesakes.chain(pairing.ties_on(at).filter_map(|tie| tie.node)).collect();
    nodes.retain(|node| is_serving(node));
    nodes.sort_by_key(|node| &node.id);
    nodes.dedup_by_key(|node| &node.id);
    if nodes.is_empty() { pairing.resembling(at).map(|(_, nodes)| nodes).unwrap_or_default() } else { nodes }
}

fn cannot_tell_it(host: &str, node: &Node) -> Problem {
    let message = format!(
        "{host} is stopped, and its node {} is offline, so it cannot be told not to tear itself down",
        node.node_ref()
    );
    Problem::invalid(message).hint(
        "Wait until it is connected. If its host is off already, pass `--if-unreachable skip` to the gate, or set \
         `if_unreachable = \"skip\"` on the provider.",
    )
}
