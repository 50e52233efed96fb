//! Divides the hosts that a plan replaces into batches, so that no runbook exceeds its `max_unavailable`.
//!
//! - `replaced` finds those hosts, and `companions` the resources that are applied with each.
//! - `limits` counts the hosts that are unavailable already.
//! - `unfinished` compares the state with the record of an earlier roll that has stopped.

mod companions;
mod limits;
mod replaced;
mod unfinished;

use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_model::api::{ForcedReplacement, Node, Problem, RollHost};
use lastrites_model::runbook::{Outline, RunbookName};

pub(crate) use self::limits::Limit;
pub(crate) use self::replaced::ReplacedHost;
use self::unfinished::Unfinished;
pub(crate) use self::unfinished::successors;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::Teardowns;
use super::{Evaluation, runbooks};
use crate::fleet::describe_nodes;
use crate::plan::{Forcing, RemovalKind};

#[derive(Debug, Default)]
pub(crate) struct Rolling<'f> {
    /// In the order in which they are applied.
    pub(crate) batches: Vec<RollBatch<'f>>,
    pub(crate) limits: BTreeMap<RunbookName, Limit<'f>>,
    /// How many of the batches that stop hosts are applied first, because a replaced host depends on them.
    pub(crate) stop_batches_first: usize,
    /// The hosts that an earlier command has replaced. Their successors may not be ready yet.
    pub(crate) replaced_earlier: Vec<RollHost>,
    /// The hosts of the unfinished roll that this plan's `-target` leaves out.
    pub(crate) left_out: Vec<RollHost>,
    /// The plan's `-target` leaves out a part of the unfinished roll, so the record must stay.
    pub(crate) stays_unfinished: bool,
    pub(crate) forced: Vec<ForcedReplacement>,
    /// The plan continues the state's unfinished roll.
    pub(crate) is_continued: bool,
    /// What `-replace` names, although the unfinished roll has replaced it already.
    pub(crate) forced_twice: Vec<String>,
    /// What a trigger has made the unfinished roll replace, and this plan would leave.
    pub(crate) still_triggered: Vec<String>,
}

/// Hosts that are replaced together.
#[derive(Debug, Default)]
pub(crate) struct RollBatch<'f> {
    /// None for hosts that are in a batch only because they must be gone before a later one.
    pub(crate) runbook: Option<RunbookName>,
    pub(crate) hosts: Vec<ReplacedHost<'f>>,
}

impl<'f> Rolling<'f> {
    /// The hosts that are replaced under a limit.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &ReplacedHost<'f>> {
        self.batches.iter().filter(|batch| batch.runbook.is_some()).flat_map(|batch| &batch.hosts)
    }
}

impl<'f> RollBatch<'f> {
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &'f Node> {
        self.hosts.iter().flat_map(|host| host.nodes.iter().copied())
    }

    pub(crate) fn targets(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let all = self
            .hosts
            .iter()
            .flat_map(|it| [&it.record.address].into_iter().chain(&it.record.companions).chain(&it.shared));
        all.filter(|address| seen.insert(*address)).cloned().collect()
    }
}

pub(super) fn decide<'f>(index: &PlanIndex<'_, 'f>, teardowns: &Teardowns<'f>, evaluation: &mut Evaluation<'f>) {
    let (unfinished, stop_batches) = (Unfinished::new(index), &evaluation.drains.batches);
    if teardowns.is_empty() && unfinished.is_none() && stop_batches.is_empty() {
        return;
    }
    let mut outlines = runbooks::planned_outlines(index);
    outlines.retain(|_, outline| outline.max_unavailable.is_some());
    let mut hosts = replaced::find(index, teardowns, &outlines, unfinished.as_ref());
    hosts.extend(replaced::prerequisites(index, teardowns, &hosts));
    let ranks = ranks(index, &hosts);
    // An unavailable host goes first, because replacing it costs no availability.
    hosts.sort_by_cached_key(|it| {
        (ranks[&it.resource], it.is_limited, it.record.runbook.clone(), it.is_available, it.at)
    });
    companions::assign(index, &mut hosts);

    let mut rolling = Rolling { limits: limits::count(index, &outlines, &hosts, stop_batches), ..Rolling::default() };
    let is_needed = replaced::is_dependency(index, &hosts);
    let stopped_first: HashSet<_> =
        evaluation.stops.iter().filter(|it| it.at.is_some_and(&is_needed)).map(|it| &it.address).collect();
    let last = stop_batches.iter().rposition(|batch| batch.addresses.iter().any(|it| stopped_first.contains(it)));
    rolling.stop_batches_first = last.map_or(0, |last| last + 1);

    let creates_first = hosts.iter().filter(|host| host.is_limited && host.creates_first);
    evaluation.verdicts.awaits_readiness = creates_first.map(|host| host.record.runbook.clone()).collect();
    warn(index, teardowns, &outlines, (&hosts, &rolling.limits), &mut evaluation.warnings);
    rolling.batches = divide(hosts, &rolling.limits);
    for (batch, number) in rolling.batches.iter_mut().zip(1..) {
        batch.hosts.iter_mut().for_each(|host| host.record.batch = number);
    }
    rolling.forced = forced(index);
    if let Some(unfinished) = unfinished {
        unfinished.merge_into(&mut rolling, evaluation);
    }
    if index.fleet.is_partial && !rolling.batches.is_empty() {
        let problem = Problem::invalid(
            "cannot count the unavailable hosts for `max_unavailable`, since the API key sees only some nodes, or a \
             restore is unconfirmed",
        );
        let hint = "Use a key that has no selector, or run `lastrites confirm-restore`.";
        evaluation.refusals.push(Refusal::new(RefusalKind::Configuration, problem.hint(hint), []));
    }
    evaluation.rolling = rolling;
}

/// For each resource, how many of the others it depends on. `depends` is transitive, so that sorts it after them.
fn ranks(index: &PlanIndex<'_, '_>, hosts: &[ReplacedHost<'_>]) -> HashMap<String, usize> {
    let resources: HashMap<_, _> = hosts.iter().filter_map(|host| Some((&host.resource, host.at?))).collect();
    let rank = |at: &usize| resources.values().filter(|other| index.depends(*at, **other)).count();
    hosts.iter().map(|host| (host.resource.clone(), resources.get(&host.resource).map_or(0, rank))).collect()
}

fn divide<'f>(hosts: Vec<ReplacedHost<'f>>, limits: &BTreeMap<RunbookName, Limit<'f>>) -> Vec<RollBatch<'f>> {
    let mut batches = Vec::<RollBatch<'f>>::new();
    for host in hosts {
        let runbook = host.is_limited.then(|| host.record.runbook.clone());
        let limit = runbook.as_ref().and_then(|name| limits.get(name));
        let size = limit.map_or(usize::MAX, |limit| limit.hosts.saturating_sub(limit.unavailable.len()));
        match batches.last_mut().filter(|batch| batch.runbook == runbook && batch.hosts.len() < size) {
            Some(batch) => batch.hosts.push(host),
            None => batches.push(RollBatch { runbook, hosts: vec![host] }),
        }
    }
    batches
}

fn forced(index: &PlanIndex<'_, '_>) -> Vec<ForcedReplacement> {
    let forced = index.entries.iter().filter(|entry| entry.forcing.is_some()).map(|entry| ForcedReplacement {
        address: entry.object.address.clone(),
        resource_id: entry.object.id(),
        is_triggered: entry.forcing == Some(Forcing::Trigger),
    });
    forced.collect()
}

fn warn(
    index: &PlanIndex<'_, '_>,
    teardowns: &Teardowns<'_>,
    outlines: &HashMap<RunbookName, Outline>,
    (hosts, limits): (&[ReplacedHost<'_>], &BTreeMap<RunbookName, Limit<'_>>),
    warnings: &mut Vec<String>,
) {
    for (name, limit) in limits {
        let own = hosts.iter().filter(|host| host.record.runbook == *name);
        let mut from_first_available = own.skip_while(|host| !host.is_available).peekable();
        let costs_a_host = from_first_available.peek().is_some();
        // These cannot go first, because they depend on a host that is available.
        let late = from_first_available.filter(|host| !host.is_available).flat_map(|host| &host.nodes);
        let unavailable: Vec<_> = limit.unavailable.iter().chain(late).copied().collect();
        if costs_a_host && unavailable.len() >= limit.hosts {
            warnings.push(format!(
                "runbook {name} has no room under its max_unavailable until these nodes are back: {}",
                describe_nodes(&unavailable)
            ));
        }
    }
    // A changed key of `for_each` looks like a replacement to its user, but nothing pairs the old host with the new.
    let created: HashSet<_> =
        index.plan.created.iter().filter(|(_, it)| it.is("create")).map(|it| it.0.resource()).collect();
    let rekeyed = teardowns.values().filter(|it| {
        let object = &index.entries[it.host].object;
        it.removal.kind == RemovalKind::Deleted && object.deposed.is_none() && created.contains(&object.resource())
    });
    let rekeyed: Vec<_> = rekeyed.map(|it| it.node).filter(|node| outlines.contains_key(&node.runbook)).collect();
    if !rekeyed.is_empty() {
        warnings.push(format!(
            "max_unavailable does not apply to {}: these hosts are destroyed, and the new ones have other addresses",
            describe_nodes(&rekeyed)
        ));
    }
}
