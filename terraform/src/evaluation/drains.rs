//! Decides which nodes are drained around the stops of a plan, in which batches, and which are resumed.

use std::collections::{HashMap, HashSet};

use lastrites_model::NodeId;
use lastrites_model::api::{DrainState, Node, Problem};
use lastrites_model::runbook::Outline;

use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::stops::{Stop, proven_nodes_of};
use super::teardowns::Teardowns;
use super::{Evaluation, Rules, runbooks};
use crate::document::object::{Attributes, Object};
use crate::fleet::{is_serving, may_be_in_service};
use crate::group_by::group_by_key;
use crate::hosts::{TYPES, normalize_id};

#[derive(Debug, Default)]
pub struct Drains<'f> {
    /// In the order in which they are applied.
    pub batches: Vec<StopBatch<'f>>,
    /// Nodes whose hosts are stopped, and that a person has drained. They need no batch, and are not resumed.
    pub by_hand: Vec<&'f Node>,
    /// Nodes that an earlier apply has left drained, and that are in no batch. They are resumed first.
    pub left_drained: Vec<&'f Node>,
    /// Like `left_drained`, for hosts that this plan powers on. They are resumed last.
    pub powered_on: Vec<&'f Node>,
    /// Nodes whose hosts are off after the apply. They stay drained until a later apply starts them.
    pub staying_off: HashSet<&'f NodeId>,
}

/// Hosts that are stopped together.
#[derive(Debug, Default)]
pub struct StopBatch<'f> {
    /// The resources whose changes stop the hosts.
    pub addresses: Vec<String>,
    /// Empty for hosts that need no drain, and that are in a batch only because a later batch depends on them.
    pub nodes: Vec<&'f Node>,
}

impl<'f> Drains<'f> {
    /// Every node on which a drain or a resume may run.
    pub fn nodes(&self) -> impl Iterator<Item = &'f Node> {
        let batched = self.batches.iter().flat_map(|batch| &batch.nodes);
        batched.chain(&self.by_hand).chain(&self.left_drained).chain(&self.powered_on).copied()
    }
}

pub(super) fn decide<'f>(
    index: &PlanIndex<'_, 'f>,
    teardowns: &Teardowns<'f>,
    rules: &Rules,
    evaluation: &mut Evaluation<'f>,
) {
    let is_left = |node: &Node| node.drain.as_ref().is_some_and(|drain| drain.by_gate);
    if evaluation.stops.is_empty() && !index.fleet.nodes.iter().any(is_left) {
        return;
    }
    let (power, gaining) = (Power::new(index), runbooks::gaining(index, needs_drain));
    // A deleted runbook is not listed, but its nodes keep it. Assume that it has drain steps.
    let has_drain = |node: &Node| {
        gaining.contains(&node.runbook)
            || index.fleet.runbooks.get(&node.runbook).is_none_or(|it| needs_drain(&it.outline))
    };
    let stays = |node: &&Node| may_be_in_service(node) && !teardowns.contains_key(&node.id);
    let mut drains = Drains { staying_off: power.off_after.clone(), ..Drains::default() };

    let mut draining = Vec::new();
    for stop in &evaluation.stops {
        let is_running = |node: &&Node| node.connected || !power.off_before.contains(&node.id);
        let Some(node) = stop.node.filter(|node| stays(node) && has_drain(node) && is_running(node)) else { continue };
        let is_weak = |at: &usize| {
            index.hosts.contains_key(at) && !matches!(proven_nodes_of(index, *at)[..], [only] if only.id == node.id)
        };
        if node.drain.as_ref().is_some_and(|drain| !drain.by_gate && drain.state != DrainState::Resuming) {
            drains.by_hand.push(node);
        } else if stop.at.as_ref().is_some_and(is_weak) {
            evaluation.refusals.push(Refusal::new(RefusalKind::PossibleHost, cannot_tell(stop, node), [node]));
        } else {
            draining.push((stop, node));
        }
    }
    drains.by_hand.sort_by_key(|node| &node.id);
    drains.by_hand.dedup_by_key(|node| &node.id);
    drains.batches = batches(index, &evaluation.stops, &draining, rules);

    let batched: HashSet<_> = draining.iter().map(|(_, node)| &node.id).collect();
    for node in power.nodes.iter().copied().filter(|node| is_left(node) && stays(node) && !batched.contains(&node.id)) {
        match (power.off_before.contains(&node.id) && !node.connected, power.off_after.contains(&node.id)) {
            (_, true) => {}
            (true, false) => drains.powered_on.push(node),
            (false, false) => drains.left_drained.push(node),
        }
    }
    evaluation.drains = drains;
}

/// A drain with no steps still gives its host a batch, and its resume waits until the host is back.
fn needs_drain(outline: &Outline) -> bool {
    outline.has_drain() || outline.max_unavailable.is_some()
}

/// A targeted plan includes everything that its targets depend on. So a stop comes after the stops that it depends
/// on, and those get a batch even if they need no drain.
fn batches<'f>(
    index: &PlanIndex<'_, 'f>,
    stops: &[Stop<'f>],
    draining: &[(&Stop<'f>, &'f Node)],
    rules: &Rules,
) -> Vec<StopBatch<'f>> {
    let nodes: HashMap<_, _> = draining.iter().map(|(stop, node)| (&stop.address, *node)).collect();
    // Dependencies are between resources, so one instance can stand for all the instances of its resource.
    let resource = |stop: &Stop<'_>| Some(index.entries[stop.at?].object.resource());
    let resources: HashMap<_, _> = stops.iter().filter_map(|stop| Some((resource(stop)?, stop.at?))).collect();
    let needs = |at: usize| resources.values().copied().filter(|other| index.depends(at, *other)).collect::<Vec<_>>();
    let needs: HashMap<_, _> = resources.iter().map(|(name, at)| (name.clone(), needs(*at))).collect();
    let needs_of = |stop: &Stop<'_>| resource(stop).and_then(|name| needs.get(&name));
    let needed: HashSet<_> = draining.iter().filter_map(|(stop, _)| needs_of(stop)).flatten().collect();
    let is_needed = |stop: &Stop<'_>| resource(stop).is_some_and(|name| needed.contains(&resources[&name]));

    let mut ordered: Vec<_> = stops.iter().filter(|it| nodes.contains_key(&it.address) || is_needed(it)).collect();
    // `depends` is transitive, so a resource has more dependencies than any of those has. A host that is already
    // drained goes first, so that no more hosts are drained than a batch allows.
    ordered.sort_by_cached_key(|stop| {
        let node = nodes.get(&stop.address);
        let rank = needs_of(stop).map_or(usize::MAX, Vec::len);
        (
            rank,
            node.is_none_or(|node| node.drain.is_none()),
            node.map(|node| node.runbook.clone()),
            stop.at,
            stop.address.clone(),
        )
    });
    ordered.dedup_by_key(|stop| stop.address.clone());

    let outlines = runbooks::planned_outlines(index);
    let members = group_by_key(index.fleet.nodes.iter().filter(|node| is_serving(node)).map(|it| (&it.runbook, it)));
    let size = |node: &Node| {
        let outline = outlines.get(&node.runbook);
        let max_parallel = outline.and_then(|outline| outline.max_parallel?.try_into().ok()).unwrap_or(1);
        let max_unavailable = outline.and_then(|it| Some(it.max_unavailable?.of(members.get(&node.runbook)?.len())));
        rules.batch_size.map_or(max_parallel, usize::from).min(max_unavailable.unwrap_or(usize::MAX))
    };
    let mut batches = Vec::<StopBatch<'f>>::new();
    for stop in ordered {
        let node = nodes.get(&stop.address).copied();
        let has_room = |batch: &StopBatch<'_>| match (batch.nodes.first(), node) {
            (Some(first), Some(node)) => first.runbook == node.runbook && batch.nodes.len() < size(node),
            (first, node) => first.is_none() && node.is_none(),
        };
        if !batches.last().is_some_and(has_room) {
            batches.push(StopBatch::default());
        }
        if let Some(batch) = batches.last_mut() {
            batch.addresses.push(stop.address.clone());
            batch.nodes.extend(node.filter(|node| batch.nodes.iter().all(|other| other.id != node.id)));
        }
    }
    batches
}

/// The nodes of the state's hosts, and which of those hosts the state and the plan show as off.
struct Power<'f> {
    nodes: Vec<&'f Node>,
    off_before: HashSet<&'f NodeId>,
    off_after: HashSet<&'f NodeId>,
}

impl<'f> Power<'f> {
    fn new(index: &PlanIndex<'_, 'f>) -> Self {
        let mut power = Self { nodes: Vec::new(), off_before: HashSet::new(), off_after: HashSet::new() };
        for (at, entry) in index.entries.iter().enumerate() {
            let object = &entry.object;
            let nodes = [proven_nodes_of(index, at), switched_by(index, object)].concat();
            let ids = || nodes.iter().map(|node| &node.id);
            if is_off(object, &object.attributes()) {
                power.off_before.extend(ids());
            }
            let after = entry.change.as_ref().map_or(object.values, |change| change.after);
            if is_off(object, &Attributes::of(after)) {
                power.off_after.extend(ids());
            }
            power.nodes.extend(nodes);
        }
        for (object, _) in index.plan.created.iter().filter(|(object, _)| is_off(object, &object.attributes())) {
            power.off_after.extend(switched_by(index, object).iter().map(|node| &node.id));
        }
        power.nodes.sort_by_key(|node| (&node.name, &node.id));
        power.nodes.dedup_by_key(|node| &node.id);
        power
    }
}

/// The nodes of the host whose power state this resource sets.
fn switched_by<'f>(index: &PlanIndex<'_, 'f>, object: &Object<'_>) -> Vec<&'f Node> {
    let host = TYPES.power_states.get(&object.resource_type).and_then(|known| object.attributes().text(&known.host));
    host.and_then(|id| index.nodes_by_instance_id.get(&normalize_id(&id)).cloned()).unwrap_or_default()
}

fn is_off(object: &Object<'_>, values: &Attributes<'_>) -> bool {
    let sets_power = |condition: &&String| {
        let known = TYPES.hosts.get(&object.resource_type);
        known.is_some_and(|known| known.stopped_by.iter().any(|path| condition.split('=').next() == Some(path)))
    };
    let own = TYPES.power_states.get(&object.resource_type).map(|known| &known.off_if);
    TYPES.off_if.iter().filter(sets_power).chain(own).any(|condition| values.meets(condition))
}

fn cannot_tell(stop: &Stop<'_>, node: &Node) -> Problem {
    let (label, name) = (&stop.address, node.node_ref());
    Problem::invalid(format!(
        "{label} is stopped by this plan and may be {name}, but that is too weak to start a drain"
    ))
    .hint(format!(
        "If it is that node, pass `{}` to drain it. If it is no node, pass `{}`.",
        match_flag(label, node.id.as_str()),
        match_flag(label, "none")
    ))
}
