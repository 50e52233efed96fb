//! Compares a state with the record of a roll: how far the roll has come, and which nodes are the successors.

use std::collections::{HashMap, HashSet};

use lastrites_model::api::{ForcedReplacement, Node, Problem, Roll, RollHost};
use lastrites_model::{NodeId, shell_word};

use super::Rolling;
use crate::evaluation::plan_index::PlanIndex;
use crate::evaluation::refusal::{Refusal, RefusalKind};
use crate::evaluation::stops::proven_nodes_of;
use crate::evaluation::{Evaluation, Rules};
use crate::fleet::{Fleet, is_live};
use crate::hosts::HostTypes;
use crate::plan::{Entry, Forcing, Plan};

/// The roll that an earlier command has left in the plan's state.
pub(super) struct Unfinished<'i, 'p, 'f> {
    index: &'i PlanIndex<'p, 'f>,
    roll: &'f Roll,
    /// The objects that are not deposed, by address.
    current: HashMap<&'p String, usize>,
    /// The addresses that the plan creates, updates or replaces.
    changed: HashSet<String>,
    is_targeted: bool,
}

impl<'i, 'p, 'f> Unfinished<'i, 'p, 'f> {
    pub(super) fn new(index: &'i PlanIndex<'p, 'f>) -> Option<Self> {
        let roll = index.fleet.roll()?;
        let mut changed = index.plan.created_addresses();
        changed.extend(index.entries.iter().filter(|it| it.update().is_some()).map(|it| it.object.address.clone()));
        let is_targeted = index.entries.iter().any(|entry| entry.change.is_none() && entry.removal.is_none());
        Some(Self { index, roll, current: current(index), changed, is_targeted })
    }

    fn entry(&self, address: &String) -> Option<&'p Entry<'p>> {
        self.current.get(address).map(|at| &self.index.entries[*at])
    }

    /// Whether the old host is gone, or at least torn down.
    fn has_started(&self, host: &RollHost) -> bool {
        let is_torn_down = |id: &NodeId| !self.index.fleet.nodes.iter().any(|node| node.id == *id && is_live(node));
        self.entry(&host.address).is_none_or(|it| it.object.id() != host.resource_id)
            || host.node_id.as_ref().is_some_and(is_torn_down)
    }

    /// The hosts whose batches have started and still have changes, each with the object at its address.
    pub(super) fn half_done(&self) -> impl Iterator<Item = (&'f RollHost, Option<usize>)> {
        let is_created = |address: &String| {
            self.changed.contains(address) && self.entry(address).is_none_or(|it| it.removal.is_some())
        };
        let has_changes = move |host: &&RollHost| {
            is_created(&host.address) || host.companions.iter().any(|it| self.changed.contains(it))
        };
        let hosts = self.roll.hosts.iter().filter(|host| self.has_started(host) && self.stays(host));
        hosts.filter(has_changes).map(|host| (host, self.current.get(&host.address).copied()))
    }

    /// Whether the address has a host after the plan, or should have one.
    fn stays(&self, host: &RollHost) -> bool {
        let is_deleted =
            |entry: &Entry<'_>| entry.change.as_ref().is_some_and(|it| it.is("delete") || it.has("forget"));
        self.entry(&host.address).map_or(self.is_targeted || self.changed.contains(&host.address), |it| !is_deleted(it))
    }

    fn is_done(&self, forced: &ForcedReplacement) -> bool {
        let Some(&at) = self.current.get(&forced.address) else { return true };
        // Some clouds give a successor the same `id`.
        let has_new_node = |host: &RollHost| {
            host.address == forced.address
                && proven_nodes_of(self.index, at).iter().any(|it| Some(&it.id) != host.node_id.as_ref())
        };
        self.index.entries[at].object.id() != forced.resource_id || self.roll.hosts.iter().any(has_new_node)
    }

    pub(super) fn merge_into(&self, rolling: &mut Rolling<'f>, evaluation: &mut Evaluation<'f>) {
        let is_covered = |host: &RollHost| self.entry(&host.address).map(|it| it.change.is_some());
        if self.is_targeted
            && rolling.batches.is_empty()
            && self.roll.hosts.iter().all(|it| is_covered(it) != Some(true))
        {
            return;
        }
        rolling.is_continued = true;
        for forced in &self.roll.forced_replacements {
            let entry = self.entry(&forced.address);
            let is_replaced = entry.is_some_and(|entry| entry.removal.is_some());
            match self.is_done(forced) {
                true if !forced.is_triggered && entry.is_some_and(|it| it.forcing == Some(Forcing::Flag)) => {
                    rolling.forced_twice.push(forced.address.clone());
                }
                false if forced.is_triggered && !is_replaced && entry.is_some_and(|it| it.change.is_some()) => {
                    rolling.still_triggered.push(forced.address.clone());
                }
                false if forced.is_triggered && !is_replaced => rolling.stays_unfinished = true,
                _ => {}
            }
            match rolling.forced.iter_mut().find(|it| it.address == forced.address) {
                Some(again) => again.is_triggered |= forced.is_triggered && again.resource_id == forced.resource_id,
                None => rolling.forced.push(forced.clone()),
            }
        }
        if !rolling.forced_twice.is_empty() {
            let message =
                format!("-replace names {}, which this roll has replaced already", rolling.forced_twice.join(", "));
            let hint = "Plan again without those flags. To replace a successor on purpose, use `terraform taint`.";
            evaluation.refusals.push(Refusal::new(RefusalKind::GateOnly, Problem::invalid(message).hint(hint), []));
        }

        if !rolling.still_triggered.is_empty() {
            let flags: Vec<_> =
                rolling.still_triggered.iter().map(|it| shell_word(&format!("-replace={it}")).to_string()).collect();
            let problem = Problem::invalid(
                "the unfinished roll has applied a trigger, and this plan lacks the replacements that are left",
            );
            let hint = format!("Let the gate create the plan, or plan again with {}.", flags.join(" "));
            evaluation.refusals.push(Refusal::new(RefusalKind::GateOnly, problem.hint(hint), []));
        }

        let batched: HashSet<_> = rolling.hosts().map(|host| host.record.address.clone()).collect();
        let others = self.roll.hosts.iter().filter(|host| !batched.contains(&host.address) && self.stays(host));
        let (started, left): (Vec<_>, Vec<_>) = others.partition(|host| self.has_started(host));
        rolling.replaced_earlier = started.into_iter().map(|host| RollHost { batch: 0, ..host.clone() }).collect();
        rolling.left_out = left.iter().copied().filter(|host| is_covered(host) == Some(false)).cloned().collect();
        rolling.stays_unfinished |= !rolling.left_out.is_empty();
        if !left.is_empty() {
            let addresses: Vec<_> = left.iter().map(|host| host.address.as_str()).collect();
            let warning =
                format!("the unfinished roll was also to replace {}, which this plan does not", addresses.join(", "));
            evaluation.warnings.push(warning);
        }
    }
}

fn current<'p>(index: &PlanIndex<'p, '_>) -> HashMap<&'p String, usize> {
    let current = index.entries.iter().enumerate().filter(|(_, entry)| entry.object.deposed.is_none());
    current.map(|(at, entry)| (&entry.object.address, at)).collect()
}

/// For each of `hosts`, the node that has joined in its place. `state` is a plan that changes nothing.
pub(crate) fn successors<'f>(
    state: &Plan<'_>,
    fleet: &'f Fleet,
    rules: &Rules,
    hosts: &[&RollHost],
) -> Vec<Option<&'f Node>> {
    // `--match` names the old nodes.
    let rules = Rules { matches: Vec::new(), ..rules.clone() };
    let index = PlanIndex::new(state, fleet, HostTypes::with(&rules.host_types), &rules, &mut Evaluation::default());
    let current = current(&index);
    let successor = |host: &&RollHost| {
        let nodes = proven_nodes_of(&index, *current.get(&host.address)?);
        nodes.into_iter().find(|node| Some(&node.id) != host.node_id.as_ref())
    };
    hosts.iter().map(successor).collect()
}
