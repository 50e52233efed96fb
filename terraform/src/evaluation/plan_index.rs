//! Indexes a plan and a fleet, and finds the node and the host of each guard and hook.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use lastrites_model::api::{Node, Problem};
use lastrites_model::{NodeId, TokenId};

use super::refusal::{Refusal, RefusalKind};
use super::{By, Evaluation, Row, Rules};
use crate::fleet::{Fleet, is_live};
use crate::group_by::group_by_key;
use crate::hosts::{Host, HostTypes, IdMatch, NodeLookup, normalize_id};
use crate::plan::{Entry, Plan, RemovalKind};
use crate::provider_contract::records::{self, GUARD, HOOK, TOKEN};

/// Throughout the evaluation, an object is identified by its position in `entries`: a `usize`, usually named `at`.
pub(super) struct PlanIndex<'p, 'f> {
    pub(super) plan: &'p Plan<'p>,
    pub(super) entries: &'p [Entry<'p>],
    pub(super) types: HostTypes,
    pub(super) fleet: &'f Fleet,
    pub(super) bindings: Vec<Binding<'f>>,
    pub(super) hosts: HashMap<usize, Host>,
    hosts_by_instance_id: HashMap<String, Vec<usize>>,
    pub(super) nodes_by_instance_id: HashMap<String, Vec<&'f Node>>,
    /// The node that `--match` gives for an object, or None for `ADDRESS=none`. The next field is the reverse mapping.
    pub(super) explicit: HashMap<usize, Option<&'f Node>>,
    pub(super) explicit_by_node: HashMap<&'f NodeId, Vec<usize>>,
    /// See [`Self::find_formerly_bound`].
    pub(super) formerly_bound: HashMap<usize, Vec<&'f Node>>,
    /// Live nodes by MAC, address and name, and each node's hosts as far as ids show them.
    pub(super) node_lookup: OnceCell<(NodeLookup<'f>, HashMap<&'f NodeId, Vec<usize>>)>,
    /// Objects, keyed by each of their attribute values that is the `node` of some guard or hook.
    pub(super) by_identifier: OnceCell<HashMap<String, Vec<usize>>>,
    by_id: OnceCell<HashMap<String, Vec<usize>>>,
    pub(super) hosts_by_name: OnceCell<HashMap<String, Vec<usize>>>,
    bindings_by_host: OnceCell<HashMap<usize, Vec<usize>>>,
    nodes_in_state: OnceCell<HashSet<&'f NodeId>>,
    removes_other_resources: OnceCell<bool>,
    dependencies: OnceCell<HashMap<String, HashSet<&'p str>>>,
}

/// A guard or a hook, with its node and host.
pub(super) struct Binding<'f> {
    pub(super) at: usize,
    pub(super) record: records::Guard,
    pub(super) is_guard: bool,
    /// None if the node was forgotten and no candidate was promoted.
    pub(super) node: Option<&'f Node>,
    /// The objects that may be the host. The host is known only if there is exactly one.
    pub(super) hosts: Vec<usize>,
}

impl<'p, 'f> PlanIndex<'p, 'f> {
    pub(super) fn new(
        plan: &'p Plan<'p>,
        fleet: &'f Fleet,
        types: HostTypes,
        rules: &Rules,
        evaluation: &mut Evaluation<'f>,
    ) -> Self {
        let entries = plan.entries.as_slice();
        let hosts = entries.iter().enumerate().filter_map(|(at, entry)| Some((at, types.host(&entry.object)?)));
        let hosts: Vec<_> = hosts.collect();
        let mut index = Self {
            plan,
            entries,
            types,
            fleet,
            bindings: Vec::new(),
            hosts_by_instance_id: group_by_key(
                hosts.iter().flat_map(|(at, host)| host.id_variants().into_iter().map(|id| (id, *at))),
            ),
            hosts: hosts.into_iter().collect(),
            nodes_by_instance_id: group_by_key(fleet.nodes.iter().map(|node| (normalize_id(&node.instance_id), node))),
            explicit: HashMap::new(),
            explicit_by_node: HashMap::new(),
            formerly_bound: HashMap::new(),
            node_lookup: OnceCell::new(),
            by_identifier: OnceCell::new(),
            by_id: OnceCell::new(),
            hosts_by_name: OnceCell::new(),
            bindings_by_host: OnceCell::new(),
            nodes_in_state: OnceCell::new(),
            removes_other_resources: OnceCell::new(),
            dependencies: OnceCell::new(),
        };
        if fleet.id.is_some() {
            let nodes: HashMap<_, _> = fleet.nodes.iter().map(|node| (&node.id, node)).collect();
            index.apply_explicit_matches(rules, &nodes, evaluation);
            index.bindings = (0..entries.len()).filter_map(|at| index.binding(at, &nodes, evaluation)).collect();
            index.formerly_bound = index.find_formerly_bound();
        }
        index
    }

    fn apply_explicit_matches(
        &mut self,
        rules: &Rules,
        nodes: &HashMap<&NodeId, &'f Node>,
        evaluation: &mut Evaluation<'f>,
    ) {
        if rules.matches.is_empty() {
            return;
        }
        let misused =
            |message: String, hint: &str| Refusal::new(RefusalKind::GateOnly, Problem::invalid(message).hint(hint), []);
        let positions = group_by_key(self.entries.iter().enumerate().map(|(at, it)| (it.object.label(), at)));
        for super::ExplicitMatch { address, node } in &rules.matches {
            let Some(positions) = positions.get(address) else {
                evaluation.warnings.push(format!("--match names {address}, which is not in the plan"));
                continue;
            };
            let node = match node.as_ref().map(|id| nodes.get(id).copied().ok_or(id)).transpose() {
                Ok(node) => node,
                Err(id) => {
                    let message = format!("--match names {id}, which is not a known node");
                    evaluation.refusals.push(misused(message, "`lastrites node list` shows the ids."));
                    continue;
                }
            };
            // A replaced `matchbox_group` has two positions.
            if positions
                .iter()
                .filter_map(|at| self.explicit.insert(*at, node))
                .last()
                .is_some_and(|before| before != node)
            {
                let message = format!("--match gives {address} twice, with different values");
                evaluation.refusals.push(misused(message, "Remove one of the two flags."));
            }
        }
        self.explicit_by_node =
            group_by_key(self.explicit.iter().filter_map(|(at, node)| Some((&node.as_ref()?.id, *at))));
    }

    fn binding(
        &self,
        at: usize,
        nodes: &HashMap<&NodeId, &'f Node>,
        evaluation: &mut Evaluation<'f>,
    ) -> Option<Binding<'f>> {
        let Entry { object, removal, .. } = &self.entries[at];
        let is_guard = object.resource_type == GUARD;
        if !is_guard && object.resource_type != HOOK {
            return None;
        }
        let mut refuse = |matters: bool, why: String, hint: &str| {
            if matters {
                evaluation.rows.push(Row::new(object.label(), None, None, By::Unknown));
                let problem = Problem::invalid(format!("{} {why}", object.label())).hint(hint);
                evaluation.refusals.push(Refusal::new(RefusalKind::GateOnly, problem, []));
            }
            None
        };
        let Some(record) = object.read::<records::Guard>() else {
            let hint = "Use the same release of lastrites and of its provider.";
            return refuse(removal.is_some(), "has a state that the gate cannot read".to_owned(), hint);
        };
        let effective_node = self.fleet.effective_nodes.get(&record.node_id);
        let node = nodes.get(effective_node.and_then(Option::as_ref).unwrap_or(&record.node_id)).copied();
        if Some(&record.fleet_id) != self.fleet.id.as_ref() || (node.is_none() && effective_node != Some(&None)) {
            let same_id = self.hosts_by_instance_id.get(&normalize_id(&record.instance_id)).map(Vec::as_slice);
            let named = record.host_resource_id.as_deref().map(|id| self.with_id(id));
            let host_is_removed = named.or(same_id).unwrap_or_default().iter().any(|host| self.is_removed(*host));
            let why = match Some(&record.fleet_id) == self.fleet.id.as_ref() {
                true if record.namespace() != self.fleet.namespace => {
                    let (own, selected) = (record.namespace(), &self.fleet.namespace);
                    let hint = format!("Pass `--namespace {own}`. One run of the gate covers one namespace.");
                    let why = format!("is in namespace {own}, and the gate is using {selected}");
                    return refuse(removal.is_some() || host_is_removed, why, &hint);
                }
                true => format!(
                    "is bound to {}, which the controller does not know or the API key may not see",
                    record.node_id
                ),
                false => format!("was made on another controller ({})", record.fleet_id),
            };
            let hint = "Point LASTRITES_CONFIG at the controller that has the node. If that controller is permanently \
                        lost, add the node to the provider's `skip_nodes`, and run Terraform without the gate.";
            return refuse(removal.is_some() || host_is_removed, why, hint);
        }
        let hosts = node.map(|node| self.hosts_of(at, &record, node)).unwrap_or_default();
        Some(Binding { at, record, is_guard, node, hosts })
    }

    /// The objects that have this `id`, and whose types may be hosts.
    pub(super) fn hosts_with(&self, id: &str) -> Vec<usize> {
        self.with_id(id).iter().copied().filter(|at| self.types.may_be_host(&self.entries[*at].object)).collect()
    }

    /// An attachment may have its host's id. It is recognized because it depends on the host.
    pub(super) fn without_attachments(&self, found: &[usize]) -> Vec<usize> {
        let is_attached = |at: usize| found.iter().any(|other| *other != at && self.depends(at, *other));
        found.iter().copied().filter(|at| !is_attached(*at)).collect()
    }

    /// The guards and hooks whose host is certainly this object.
    pub(super) fn bindings_on(&self, host: usize) -> impl Iterator<Item = &Binding<'f>> {
        let lookup = self.bindings_by_host.get_or_init(|| {
            group_by_key(
                self.bindings
                    .iter()
                    .enumerate()
                    .filter(|(_, binding)| binding.hosts.len() == 1)
                    .map(|(n, binding)| (binding.hosts[0], n)),
            )
        });
        lookup.get(&host).into_iter().flatten().map(|number| &self.bindings[*number])
    }

    /// The ids of the tokens in the state.
    pub(super) fn tokens(&self) -> HashSet<TokenId> {
        let tokens = self.entries.iter().filter(|entry| entry.object.resource_type == TOKEN);
        tokens.filter_map(|entry| entry.object.id()?.parse().ok()).collect()
    }

    /// The nodes that a guard, a hook or an id in the state refers to.
    pub(super) fn nodes_in_state(&self) -> &HashSet<&'f NodeId> {
        self.nodes_in_state.get_or_init(|| {
            let has_host = |node: &&Node| {
                self.hosts_with_id_of(node).any(|at| self.hosts[&at].id_match(node) != IdMatch::No)
                    || !self.hosts_with(node.host_resource_id.as_ref().unwrap_or(&node.instance_id)).is_empty()
            };
            let bound = self.bindings.iter().filter_map(|binding| binding.node);
            self.fleet.nodes.iter().filter(has_host).chain(bound).map(|node| &node.id).collect()
        })
    }

    /// For each object, the nodes that a guard once bound to the object's id, and that nothing in this state links to a
    /// host now.
    fn find_formerly_bound(&self) -> HashMap<usize, Vec<&'f Node>> {
        let bound: HashSet<_> = self.bindings.iter().filter_map(|binding| Some(&binding.node?.id)).collect();
        let is_unbound =
            |node: &&Node| is_live(node) && !bound.contains(&node.id) && !self.explicit_by_node.contains_key(&node.id);
        let formerly_bound =
            self.fleet.nodes.iter().filter(is_unbound).filter(|node| self.hosts_with_id_of(node).next().is_none());
        let hosts = |node: &Node| {
            self.without_attachments(&self.hosts_with(node.host_resource_id.as_deref().unwrap_or_default()))
        };
        group_by_key(formerly_bound.flat_map(|node| hosts(node).into_iter().map(move |at| (at, node))))
    }

    pub(super) fn hosts_with_id_of(&self, node: &Node) -> impl Iterator<Item = usize> {
        self.hosts_by_instance_id.get(&normalize_id(&node.instance_id)).into_iter().flatten().copied()
    }

    /// Whether an object is a host according to its type, `--match` or an earlier guard.
    pub(super) fn is_host(&self, at: usize) -> bool {
        self.hosts.contains_key(&at) || self.explicit.contains_key(&at) || self.formerly_bound.contains_key(&at)
    }

    /// Whether `--match` gives the object a node, or `none`.
    pub(super) fn has_explicit_match(&self, at: usize) -> bool {
        self.explicit.contains_key(&at)
    }

    pub(super) fn is_dismissed(&self, at: usize) -> bool {
        self.explicit.get(&at) == Some(&None)
    }

    pub(super) fn is_new(&self, at: usize) -> bool {
        self.entries[at].removal.is_some_and(|removal| removal.kind == RemovalKind::Created)
    }

    pub(super) fn is_removed(&self, at: usize) -> bool {
        self.entries[at].removal.is_some()
    }

    /// Whether the plan removes anything other than the provider's own resources.
    pub(super) fn removes_other_resources(&self) -> bool {
        let is_other =
            |entry: &Entry<'_>| entry.removal.is_some() && !entry.object.resource_type.starts_with("lastrites_");
        *self.removes_other_resources.get_or_init(|| self.entries.iter().any(is_other))
    }

    /// Whether the plan includes the object and keeps it.
    pub(super) fn may_be_replaced(&self, at: usize) -> bool {
        self.entries[at].change.as_ref().is_some_and(|change| change.is("no-op") || change.is("update"))
    }

    /// Under `create_before_destroy`, the guard would be destroyed only after the update.
    pub(super) fn is_destroyed_before_update(&self, guard: usize, host: usize) -> bool {
        self.entries[guard].removal_kind() == Some(RemovalKind::DeletedThenCreated) && self.depends(guard, host)
    }

    /// The objects that have this `id`, except for the provider's own resources.
    pub(super) fn with_id(&self, id: &str) -> &[usize] {
        let lookup = self.by_id.get_or_init(|| {
            let others = self
                .entries
                .iter()
                .enumerate()
                .filter(|(at, it)| !it.object.resource_type.starts_with("lastrites_") && !self.is_new(*at));
            group_by_key(others.filter_map(|(at, entry)| Some((entry.object.id()?, at))))
        });
        lookup.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    /// Whether the first object depends on the second, so that Terraform destroys the first earlier.
    pub(super) fn depends(&self, first: usize, second: usize) -> bool {
        let (direct, wanted) = (&self.entries[first].object.depends_on, self.entries[second].object.resource());
        if direct.contains(&wanted) {
            return true;
        }
        let graph = self.dependencies.get_or_init(|| {
            let mut graph = HashMap::<_, HashSet<_>>::new();
            for Entry { object, .. } in self.entries.iter().filter(|entry| !entry.object.depends_on.is_empty()) {
                graph.entry(object.resource()).or_default().extend(object.depends_on.iter().map(String::as_str));
            }
            graph
        });
        let mut open: Vec<_> = direct.iter().map(String::as_str).collect();
        let mut seen: HashSet<_> = open.iter().copied().collect();
        while let Some(resource) = open.pop() {
            open.extend(graph.get(resource).into_iter().flatten().filter(|next| seen.insert(next)));
        }
        seen.contains(wanted.as_str())
    }
}
