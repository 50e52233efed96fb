//! Finds the hosts that a plan replaces under a runbook's `max_unavailable`.

use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_model::api::{Node, RollHost};
use lastrites_model::runbook::{Outline, RunbookName};

use super::limits::is_available;
use super::unfinished::Unfinished;
use crate::document::object::Object;
use crate::evaluation::plan_index::PlanIndex;
use crate::evaluation::stops::proven_nodes_of;
use crate::evaluation::teardowns::{Teardown, Teardowns};
use crate::plan::{Entry, RemovalKind};

/// One address in a roll. It has several objects after `create_before_destroy` has stopped halfway, and none after
/// the usual order has.
#[derive(Debug)]
pub(crate) struct ReplacedHost<'f> {
    pub(crate) record: RollHost,
    /// The nodes that are torn down.
    pub(crate) nodes: Vec<&'f Node>,
    /// The node of the object that stays at the address, if that has been created already.
    pub(crate) successor: Option<&'f Node>,
    /// False for a host that only has to be gone before a later batch.
    pub(super) is_limited: bool,
    pub(crate) is_available: bool,
    /// The plan destroys the current object and creates another.
    pub(crate) is_recreated: bool,
    /// Terraform creates the successor before the teardown, or has done so.
    pub(crate) creates_first: bool,
    /// Resources that are updated with this host, and with others too.
    pub(super) shared: Vec<String>,
    pub(super) resource: String,
    /// The position of the object that is replaced.
    pub(super) at: Option<usize>,
}

impl<'f> ReplacedHost<'f> {
    fn new(index: &PlanIndex<'_, 'f>, at: usize, node: Option<&'f Node>, runbook: RunbookName) -> Self {
        let entry @ Entry { object, .. } = &index.entries[at];
        let kind = entry.removal_kind();
        let (address, resource_id, node_id) = (object.address.clone(), object.id(), node.map(|node| node.id.clone()));
        Self {
            record: RollHost { address, resource_id, node_id, runbook, batch: 0, companions: Vec::new() },
            nodes: Vec::from_iter(node),
            successor: None,
            is_limited: true,
            is_available: kind != Some(RemovalKind::Vanished) && node.is_some_and(|node| is_available(index, node)),
            is_recreated: entry.change.as_ref().is_some_and(|change| change.has("create") && change.has("delete")),
            creates_first: object.deposed.is_some() || kind == Some(RemovalKind::CreatedThenDeleted),
            shared: Vec::new(),
            resource: object.resource(),
            at: Some(at),
        }
    }

    /// An address that has no object to replace.
    fn missing(record: RollHost) -> Self {
        Self {
            resource: Object::new(record.address.clone(), String::new(), None).resource(),
            record,
            nodes: Vec::new(),
            successor: None,
            is_limited: true,
            is_available: false,
            is_recreated: false,
            creates_first: false,
            shared: Vec::new(),
            at: None,
        }
    }

    /// Adds an earlier object of the same address.
    fn add_deposed(&mut self, deposed: Self) {
        self.nodes.extend(deposed.nodes);
        self.is_available |= deposed.is_available;
        self.creates_first = true;
    }
}

/// `outlines` has the runbooks that have a limit.
pub(super) fn find<'f>(
    index: &PlanIndex<'_, 'f>,
    teardowns: &Teardowns<'f>,
    outlines: &HashMap<RunbookName, Outline>,
    unfinished: Option<&Unfinished<'_, '_, 'f>>,
) -> Vec<ReplacedHost<'f>> {
    let (created, kept) = (index.plan.created_addresses(), kept(index));
    let is_replaced = |at: usize| {
        let Entry { object, removal, .. } = &index.entries[at];
        let has_successor =
            created.contains(&object.address) || (object.deposed.is_some() && kept.contains_key(&object.address));
        removal.is_some_and(|it| it.kind.is_in_place() || (it.kind != RemovalKind::Created && has_successor))
    };
    let limited = teardowns.values().filter(|it| outlines.contains_key(&it.node.runbook) && is_replaced(it.host));
    let mut found: Vec<_> =
        limited.map(|it| ReplacedHost::new(index, it.host, Some(it.node), it.node.runbook.clone())).collect();

    // A host whose agent never joined may still be a member of the cluster that the rest of its resource is in.
    let runbooks: HashMap<_, _> = found.iter().map(|it| (it.resource.clone(), it.record.runbook.clone())).collect();
    let has_node: HashSet<_> = teardowns.values().map(|it| it.host).collect();
    for at in
        (0..index.entries.len()).filter(|at| is_replaced(*at) && !has_node.contains(at) && !index.is_dismissed(*at))
    {
        let runbook = runbooks.get(&index.entries[at].object.resource());
        found.extend(runbook.map(|runbook| ReplacedHost::new(index, at, None, runbook.clone())));
    }

    // A missing instance may be a member that an earlier apply has destroyed.
    for (object, _) in index.plan.created.iter().filter(|(_, change)| change.is("create")) {
        let runbook =
            runbooks.get(&object.resource()).filter(|_| found.iter().all(|it| it.record.address != object.address));
        let (address, companions) = (object.address.clone(), Vec::new());
        found.extend(runbook.cloned().map(|runbook| {
            ReplacedHost::missing(RollHost { address, resource_id: None, node_id: None, runbook, batch: 0, companions })
        }));
    }

    found.sort_by_key(|host| host.at.is_some_and(|at| index.entries[at].object.deposed.is_some()));
    let mut hosts = BTreeMap::<String, ReplacedHost<'f>>::new();
    for host in found {
        match hosts.get_mut(&host.record.address) {
            Some(current) => current.add_deposed(host),
            None => drop(hosts.insert(host.record.address.clone(), host)),
        }
    }
    for (record, at) in unfinished.into_iter().flat_map(Unfinished::half_done) {
        let host = hosts.entry(record.address.clone()).or_insert_with(|| half_done(index, record, at));
        host.record.companions.clone_from(&record.companions);
    }
    for host in hosts.values_mut() {
        host.successor = kept.get(&host.record.address).and_then(|at| proven_nodes_of(index, *at).pop());
    }
    hosts.into_values().collect()
}

/// The other hosts that the plan removes, and that cannot wait for the last plan: those that one of `hosts` depends on,
/// and unavailable members of their runbooks, which would take up room.
pub(super) fn prerequisites<'f>(
    index: &PlanIndex<'_, 'f>,
    teardowns: &Teardowns<'f>,
    hosts: &[ReplacedHost<'f>],
) -> Vec<ReplacedHost<'f>> {
    let addresses: HashSet<_> = hosts.iter().map(|host| &host.record.address).collect();
    let runbooks: HashSet<_> = hosts.iter().map(|host| &host.record.runbook).collect();
    let is_needed = is_dependency(index, hosts);
    let others = teardowns.values().filter(|it| !addresses.contains(&index.entries[it.host].object.address));
    let first = others
        .filter(|it| is_needed(it.host) || (runbooks.contains(&it.node.runbook) && !is_available(index, it.node)));
    let host = |it: &Teardown<'f>| ReplacedHost::new(index, it.host, Some(it.node), it.node.runbook.clone());
    first.map(|teardown| ReplacedHost { is_limited: false, ..host(teardown) }).collect()
}

/// Returns a test of whether a targeted plan of any of the hosts includes an object.
pub(super) fn is_dependency<'i, 'p, 'f>(
    index: &'i PlanIndex<'p, 'f>,
    hosts: &[ReplacedHost<'f>],
) -> impl Fn(usize) -> bool + use<'i, 'p, 'f> {
    let one_of_each: HashMap<_, _> = hosts.iter().filter_map(|host| Some((host.resource.clone(), host.at?))).collect();
    move |at| one_of_each.values().any(|host| index.depends(*host, at))
}

/// The current objects that stay, by address.
fn kept<'p>(index: &PlanIndex<'p, '_>) -> HashMap<&'p String, usize> {
    let kept = index.entries.iter().enumerate().filter(|(_, it)| it.removal.is_none() && it.object.deposed.is_none());
    kept.map(|(at, entry)| (&entry.object.address, at)).collect()
}

/// A host whose old object is gone, and whose successor or companions are not complete. `at` is that successor.
fn half_done<'f>(index: &PlanIndex<'_, 'f>, record: &RollHost, at: Option<usize>) -> ReplacedHost<'f> {
    let replaced =
        at.filter(|at| index.is_removed(*at)).map(|at| ReplacedHost::new(index, at, None, record.runbook.clone()));
    replaced.unwrap_or_else(|| ReplacedHost { at, ..ReplacedHost::missing(record.clone()) })
}
