//! Finds the resources that a batch must target together with each host: its guard and hooks, its addresses and its
//! attachments.
//!
//! Terraform records dependencies between resources, and not between their instances. A targeted plan includes every
//! instance of a resource that a target depends on, unless some of them are targets themselves. So an instance is
//! matched with its host by the values that they share, or else by its keys. A wrong match cannot remove another host,
//! because the gate checks each batch's plan.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::ReplacedHost;
use crate::document::object::{Object, leaves};
use crate::evaluation::plan_index::PlanIndex;
use crate::evaluation::stops::proven_nodes_of;
use crate::group_by::group_by_key;
use crate::plan::Change;

/// Shorter values, such as a count or a flag, are equal by chance.
const SHORTEST_VALUE: usize = 4;

/// `hosts` are in the order of their batches.
pub(super) fn assign(index: &PlanIndex<'_, '_>, hosts: &mut [ReplacedHost<'_>]) {
    if hosts.is_empty() {
        return;
    }
    let lookup = Lookup::new(index, hosts);
    let mut members: Vec<Vec<usize>> = hosts.iter().map(|host| Vec::from_iter(host.at)).collect();
    let is_changed = |at: &usize| index.entries[*at].change.as_ref().is_some_and(Change::acts);
    let addresses: HashSet<_> = hosts.iter().map(|host| host.record.address.clone()).collect();
    let is_host = |at: usize| {
        !proven_nodes_of(index, at).is_empty()
            || index.bindings_on(at).next().is_some()
            || addresses.contains(&index.entries[at].object.address)
    };
    let changed: Vec<_> = (0..index.entries.len()).filter(|at| is_changed(at) && !is_host(*at)).collect();

    for &at in &changed {
        let entry = &index.entries[at];
        let owners = lookup.in_time(index, at, lookup.owners(index, at));
        for &number in &owners {
            let address = entry.object.address.clone();
            if owners.len() == 1 {
                hosts[number].record.companions.push(address);
                members[number].push(at);
            } else if entry.update().is_some() {
                // One that is replaced waits for the last plan, so that it is replaced once.
                hosts[number].shared.push(address);
            }
        }
    }
    // A new object has no recorded dependencies. Another instance of its resource stands for it, if there is one.
    let siblings: HashMap<_, _> = index.entries.iter().enumerate().map(|(at, it)| (it.object.resource(), at)).collect();
    for (object, _) in
        index.plan.created.iter().filter(|(it, change)| change.is("create") && !addresses.contains(&it.address))
    {
        let Some(&sibling) = siblings.get(&object.resource()).filter(|at| !is_host(**at)) else { continue };
        if let [number] = lookup.in_time(index, sibling, lookup.with_keys(object))[..] {
            hosts[number].record.companions.push(object.address.clone());
        }
    }
    let resources: HashSet<_> = changed.iter().map(|at| index.entries[*at].object.resource()).collect();
    let instances = index.entries.iter().enumerate().map(|(at, entry)| (entry.object.resource(), at));
    for (resource, instances) in group_by_key(instances.filter(|(resource, _)| resources.contains(resource))) {
        if !instances.iter().any(|at| is_host(*at)) {
            assign_dependencies(index, (&resource, &instances), &members, hosts);
        }
    }
    for host in hosts {
        host.record.companions.sort();
        host.record.companions.dedup();
        host.shared.sort();
    }
}

/// Finds hosts, as positions in the order of the batches.
struct Lookup {
    by_object: HashMap<usize, usize>,
    /// A host of each resource, with the position of that resource's last host.
    resources: Vec<(usize, usize)>,
    /// For each host, the position of its resource's last host.
    last_of_resource: Vec<usize>,
    /// The instances of the hosts' resources, including those that stay, by their ids and by their own other values.
    by_id: HashMap<String, usize>,
    by_value: HashMap<String, usize>,
    by_keys: HashMap<String, Vec<usize>>,
}

impl Lookup {
    fn new(index: &PlanIndex<'_, '_>, hosts: &[ReplacedHost<'_>]) -> Self {
        let numbers: HashMap<_, _> =
            hosts.iter().enumerate().map(|(number, it)| (&it.record.address, number)).collect();
        let last: HashMap<_, _> = hosts.iter().enumerate().map(|(number, host)| (&host.resource, number)).collect();
        let resources: HashMap<_, _> =
            hosts.iter().filter_map(|it| Some((&it.resource, (it.at?, last[&it.resource])))).collect();
        let objects = index.entries.iter().map(|entry| &entry.object).enumerate();
        let instances: Vec<_> = objects.filter(|(_, object)| resources.contains_key(&object.resource())).collect();
        let by_value = holders(index, &instances.iter().map(|(at, _)| *at).collect::<Vec<_>>());
        let keys = hosts.iter().enumerate().map(|(number, host)| (keys(host), number));
        Self {
            by_object: instances.iter().filter_map(|(at, it)| Some((*at, *numbers.get(&it.address)?))).collect(),
            last_of_resource: hosts.iter().map(|it| last[&it.resource]).collect(),
            resources: resources.into_values().collect(),
            by_id: instances.iter().filter_map(|(at, object)| Some((object.id()?, *at))).collect(),
            by_value,
            by_keys: group_by_key(keys.filter(|(keys, _)| !keys.is_empty())),
        }
    }

    /// The hosts that an object names.
    fn owners(&self, index: &PlanIndex<'_, '_>, at: usize) -> Vec<usize> {
        let object = &index.entries[at].object;
        let own = values(object);
        let bound = index.bindings.iter().find(|binding| binding.at == at).map(|binding| binding.hosts.clone());
        let by_id = own.iter().filter_map(|value| self.by_id.get(value)).copied().collect();
        let by_value = own.iter().filter_map(|value| self.by_value.get(value)).copied().collect();
        let named: Option<Vec<usize>> =
            bound.or([by_id, by_value].into_iter().find(|found: &Vec<_>| !found.is_empty()));
        let mut owners = match named {
            Some(named) => named.iter().filter_map(|host| self.by_object.get(host)).copied().collect(),
            None => self.with_keys(object),
        };
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    fn with_keys(&self, object: &Object<'_>) -> Vec<usize> {
        self.by_keys.get(&object.keys()).cloned().unwrap_or_default()
    }

    /// Those of `owners` with which the object can be applied: none if it depends on no host. With an earlier one, it
    /// would bring every host of a later resource into the batch.
    fn in_time(&self, index: &PlanIndex<'_, '_>, at: usize, mut owners: Vec<usize>) -> Vec<usize> {
        let sources = self.resources.iter().filter(|(host, _)| index.depends(at, *host));
        let last_source = sources.map(|(_, last)| *last).max();
        owners.retain(|number| last_source == Some(self.last_of_resource[*number]));
        owners
    }
}

/// Gives each host its own instances of a resource that it depends on, such as its disk. An unchanged one counts too,
/// because it keeps the others out of the batch. `members` has the objects of each host and of its dependents.
fn assign_dependencies(
    index: &PlanIndex<'_, '_>,
    (resource, instances): (&str, &[usize]),
    members: &[Vec<usize>],
    hosts: &mut [ReplacedHost<'_>],
) {
    let object = |at: &usize| &index.entries[*at].object;
    let (by_value, by_keys) =
        (holders(index, instances), group_by_key(instances.iter().map(|at| (object(at).keys(), *at))));
    let new = index.plan.created.iter().filter(|(object, change)| change.is("create") && object.resource() == resource);
    let new: Vec<_> = new.map(|(object, _)| object.address.clone()).collect();
    if instances.len() + new.len() < 2 {
        return;
    }
    let uses = |at: &&usize| !instances.contains(at) && index.depends(**at, instances[0]);
    let users = hosts.iter().zip(members).filter(|(_, own)| own.iter().any(|at| uses(&at)));
    let users: HashSet<_> = users.map(|(host, _)| host.resource.clone()).collect();
    let mut owned = Vec::new();
    for (number, host) in hosts.iter_mut().enumerate().filter(|(_, host)| users.contains(&host.resource)) {
        // A successor may need one that is new, and creating one affects no other host.
        host.shared.extend(new.iter().cloned());
        let mentioned = members[number].iter().filter(uses).flat_map(|at| values(object(at)));
        let mut found: HashSet<_> = mentioned.filter_map(|value| by_value.get(&value)).copied().collect();
        if found.is_empty() {
            found.extend(by_keys.get(&keys(host)).into_iter().flatten());
        }
        owned.extend(found.into_iter().map(|at| (at, number)));
    }
    for (at, owners) in group_by_key(owned.into_iter()) {
        for &number in &owners {
            let host = &mut hosts[number];
            let list = if owners.len() == 1 { &mut host.record.companions } else { &mut host.shared };
            list.push(object(&at).address.clone());
        }
    }
}

fn keys(host: &ReplacedHost<'_>) -> String {
    Object::new(host.record.address.clone(), String::new(), None).keys()
}

/// The values that only one of the objects has, each with that object.
fn holders(index: &PlanIndex<'_, '_>, objects: &[usize]) -> HashMap<String, usize> {
    let all = objects.iter().flat_map(|at| values(&index.entries[*at].object).into_iter().map(|value| (value, *at)));
    group_by_key(all).into_iter().filter(|(_, holders)| holders.len() == 1).map(|(value, it)| (value, it[0])).collect()
}

fn values(object: &Object<'_>) -> HashSet<String> {
    let text = |leaf: Value| match leaf {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    object.read().into_iter().flat_map(leaves).filter_map(text).filter(|text| text.len() >= SHORTEST_VALUE).collect()
}
