//! Indexes a plan and a fleet, and works out which node and which host each guard and hook is on.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_model::{NodeId, TokenId};

use super::refusal::{Kind, Refusal};
use super::{By, Fleet, Judgement, Row, Rules};
use crate::hosts::{Directory, Fit, Host, HostTypes, spelling};
use crate::index::grouped;
use crate::plan::{Entry, Manner, Plan};
use crate::records::{self, GUARD, HOOK, TOKEN};

/// Objects are named by their place among the plan's entries.
pub(super) struct Pairing<'p, 'f> {
    pub(super) plan: &'p Plan<'p>,
    pub(super) entries: &'p [Entry<'p>],
    pub(super) types: HostTypes,
    pub(super) fleet: &'f Fleet,
    pub(super) ties: Vec<Tie<'f>>,
    pub(super) hosts: HashMap<usize, Host>,
    hosts_by_spelling: HashMap<String, Vec<usize>>,
    pub(super) nodes_by_spelling: HashMap<String, Vec<&'f Node>>,
    /// What `--match` says of an object, and the other way round.
    pub(super) said: HashMap<usize, Option<&'f Node>>,
    pub(super) said_of: HashMap<&'f NodeId, Vec<usize>>,
    pub(super) strays: HashMap<usize, Vec<&'f Node>>,
    /// Live nodes by what else they say of themselves, each with its hosts as far as ids tell.
    pub(super) directory: OnceCell<(Directory<'f>, HashMap<&'f NodeId, Vec<usize>>)>,
    /// Objects by each text among their attributes that is some guard's `node`.
    pub(super) by_word: OnceCell<HashMap<String, Vec<usize>>>,
    by_id: OnceCell<HashMap<String, Vec<usize>>>,
    pub(super) hosts_by_name: OnceCell<HashMap<String, Vec<usize>>>,
    ties_by_host: OnceCell<HashMap<usize, Vec<usize>>>,
    nodes_in_state: OnceCell<HashSet<&'f NodeId>>,
    takes_any_other: OnceCell<bool>,
    dependencies: OnceCell<HashMap<String, HashSet<&'p str>>>,
}

/// A guard or a hook.
pub(super) struct Tie<'f> {
    pub(super) at: usize,
    pub(super) record: records::Guard,
    pub(super) is_guard: bool,
    /// None if it was forgotten with none promoted.
    pub(super) node: Option<&'f Node>,
    /// The objects that may be its host. Only one alone is an answer.
    pub(super) hosts: Vec<usize>,
}

pub(super) fn is_live(node: &Node) -> bool {
    node.state != NodeState::TornDown
}

/// Live, and no mere claimant to another's instance id.
pub(super) fn is_serving(node: &Node) -> bool {
    is_live(node) && node.state != NodeState::Conflict
}

impl<'p, 'f> Pairing<'p, 'f> {
    pub(super) fn new(
        plan: &'p Plan<'p>,
        fleet: &'f Fleet,
        types: HostTypes,
        rules: &Rules,
        judgement: &mut Judgement<'f>,
    ) -> Self {
        let entries = plan.entries.as_slice();
        let hosts = entries.iter().enumerate().filter_map(|(at, entry)| Some((at, types.host(&entry.object)?)));
        let hosts: Vec<_> = hosts.collect();
        let mut pairing = Self {
            plan,
            entries,
            types,
            fleet,
            ties: Vec::new(),
            hosts_by_spelling: grouped(
                hosts.iter().flat_map(|(at, host)| host.spellings().into_iter().map(|id| (id, *at))),
            ),
            hosts: hosts.into_iter().collect(),
            nodes_by_spelling: grouped(fleet.nodes.iter().map(|node| (spelling(&node.instance_id), node))),
            said: HashMap::new(),
            said_of: HashMap::new(),
            strays: HashMap::new(),
            directory: OnceCell::new(),
            by_word: OnceCell::new(),
            by_id: OnceCell::new(),
            hosts_by_name: OnceCell::new(),
            ties_by_host: OnceCell::new(),
            nodes_in_state: OnceCell::new(),
            takes_any_other: OnceCell::new(),
            dependencies: OnceCell::new(),
        };
        if fleet.id.is_some() {
            let nodes: HashMap<_, _> = fleet.nodes.iter().map(|node| (&node.id, node)).collect();
            pairing.heed(rules, &nodes, judgement);
            pairing.ties = (0..entries.len()).filter_map(|at| pairing.tie(at, &nodes, judgement)).collect();
            pairing.strays = pairing.find_strays();
        }
        pairing
    }

    fn heed(&mut self, rules: &Rules, nodes: &HashMap<&NodeId, &'f Node>, judgement: &mut Judgement<'f>) {
        if rules.matches.is_empty() {
            return;
        }
        let misused = |message: String| Refusal::new(Kind::GateOnly, Problem::invalid(message), []);
        let places = grouped(self.entries.iter().enumerate().map(|(at, it)| (it.object.label(), at)));
        for super::Match { address, node } in &rules.matches {
            let Some(places) = places.get(address) else {
                judgement.warnings.push(format!("--match names {address}, which is not in the plan"));
                continue;
            };
            let node = match node.as_ref().map(|id| nodes.get(id).copied().ok_or(id)).transpose() {
                Ok(node) => node,
                Err(id) => {
                    judgement.refusals.push(misused(format!("--match names {id}, which is no node")));
                    continue;
                }
            };
            // A group that is replaced has two.
            if places.iter().filter_map(|at| self.said.insert(*at, node)).last().is_some_and(|before| before != node) {
                judgement.refusals.push(misused(format!("--match gives {address} twice, and differently")));
            }
        }
        self.said_of = grouped(self.said.iter().filter_map(|(at, node)| Some((&node.as_ref()?.id, *at))));
    }

    fn tie(&self, at: usize, nodes: &HashMap<&NodeId, &'f Node>, judgement: &mut Judgement<'f>) -> Option<Tie<'f>> {
        let Entry { object, end, .. } = &self.entries[at];
        let is_guard = object.resource_type == GUARD;
        if !is_guard && object.resource_type != HOOK {
            return None;
        }
        let mut refuse = |matters: bool, why: String, hint: &str| {
            if matters {
                judgement.rows.push(Row::new(object.label(), None, None, By::Unknown));
                let problem = Problem::invalid(format!("{} {why}", object.label())).hint(hint);
                judgement.refusals.push(Refusal::new(Kind::GateOnly, problem, []));
            }
            None
        };
        let Some(record) = object.read::<records::Guard>() else {
            let hint = "Use the same release of lastrites and of its provider.";
            return refuse(end.is_some(), "has a state that the gate cannot read".to_owned(), hint);
        };
        let effective_node = self.fleet.effective_nodes.get(&record.node_id);
        let node = nodes.get(effective_node.and_then(Option::as_ref).unwrap_or(&record.node_id)).copied();
        if Some(&record.fleet_id) != self.fleet.id.as_ref() || (node.is_none() && effective_node != Some(&None)) {
            let namesakes = self.hosts_by_spelling.get(&spelling(&record.instance_id)).map(Vec::as_slice);
            let named = record.host_resource_id.as_deref().map(|id| self.with_id(id));
            let host_goes = named.or(namesakes).unwrap_or_default().iter().any(|host| self.goes(*host));
            let why = match Some(&record.fleet_id) == self.fleet.id.as_ref() {
                true => format!("is on {}, which the controller does not know or the key may not see", record.node_id),
                false => format!("was made on another controller ({})", record.fleet_id),
            };
            let hint = "Point LASTRITES_CONFIG at the controller that has the node. If that is lost for good, put the \
                        node in the provider's `skip_nodes`, and use Terraform without the gate.";
            return refuse(end.is_some() || host_goes, why, hint);
        }
        let hosts = node.map(|node| self.hosts_of(at, &record, node)).unwrap_or_default();
        Some(Tie { at, record, is_guard, node, hosts })
    }

    /// Those with this `id` whose types may be hosts.
    pub(super) fn hosts_with(&self, id: &str) -> Vec<usize> {
        self.with_id(id).iter().copied().filter(|at| self.types.may_be_host(&self.entries[*at].object)).collect()
    }

    /// An attachment may have its host's id, and then depends on it.
    pub(super) fn without_attachments(&self, found: &[usize]) -> Vec<usize> {
        let is_attached = |at: usize| found.iter().any(|other| *other != at && self.depends(at, *other));
        found.iter().copied().filter(|at| !is_attached(*at)).collect()
    }

    /// The guards and hooks that are surely on this host.
    pub(super) fn ties_on(&self, host: usize) -> impl Iterator<Item = &Tie<'f>> {
        let index = self.ties_by_host.get_or_init(|| {
            grouped(
                self.ties.iter().enumerate().filter(|(_, tie)| tie.hosts.len() == 1).map(|(n, tie)| (tie.hosts[0], n)),
            )
        });
        index.get(&host).into_iter().flatten().map(|number| &self.ties[*number])
    }

    /// The ids of the tokens in the state.
    pub(super) fn tokens(&self) -> HashSet<TokenId> {
        let tokens = self.entries.iter().filter(|entry| entry.object.resource_type == TOKEN);
        tokens.filter_map(|entry| entry.object.id()?.parse().ok()).collect()
    }

    /// The nodes that a guard, a hook or an id in the state stands for.
    pub(super) fn nodes_in_state(&self) -> &HashSet<&'f NodeId> {
        self.nodes_in_state.get_or_init(|| {
            let has_host = |node: &&Node| {
                self.hosts_with_id_of(node).any(|at| self.hosts[&at].fit(node) != Fit::No)
                    || !self.hosts_with(node.host_resource_id.as_ref().unwrap_or(&node.instance_id)).is_empty()
            };
            let tied = self.ties.iter().filter_map(|tie| tie.node);
            self.fleet.nodes.iter().filter(has_host).chain(tied).map(|node| &node.id).collect()
        })
    }

    /// Nodes that a guard once bound to an object's id, and that nothing in this state ties to a host.
    fn find_strays(&self) -> HashMap<usize, Vec<&'f Node>> {
        let tied: HashSet<_> = self.ties.iter().filter_map(|tie| Some(&tie.node?.id)).collect();
        let loose = |node: &&Node| is_live(node) && !tied.contains(&node.id) && !self.said_of.contains_key(&node.id);
        let strays = self.fleet.nodes.iter().filter(loose).filter(|node| self.hosts_with_id_of(node).next().is_none());
        let hosts = |node: &Node| {
            self.without_attachments(&self.hosts_with(node.host_resource_id.as_deref().unwrap_or_default()))
        };
        grouped(strays.flat_map(|node| hosts(node).into_iter().map(move |at| (at, node))))
    }

    pub(super) fn hosts_with_id_of(&self, node: &Node) -> impl Iterator<Item = usize> {
        self.hosts_by_spelling.get(&spelling(&node.instance_id)).into_iter().flatten().copied()
    }

    /// Whether an object is a host by its type, or by what the caller or a guard has said.
    pub(super) fn is_host(&self, at: usize) -> bool {
        self.hosts.contains_key(&at) || self.said.contains_key(&at) || self.strays.contains_key(&at)
    }

    /// Whether the caller has said which node an object is, or that it is none.
    pub(super) fn is_said(&self, at: usize) -> bool {
        self.said.contains_key(&at)
    }

    pub(super) fn is_dismissed(&self, at: usize) -> bool {
        self.said.get(&at) == Some(&None)
    }

    pub(super) fn is_new(&self, at: usize) -> bool {
        self.entries[at].end.is_some_and(|end| end.manner == Manner::Created)
    }

    pub(super) fn goes(&self, at: usize) -> bool {
        self.entries[at].end.is_some()
    }

    /// Whether anything goes that is not one of the provider's own resources.
    pub(super) fn takes_any_other(&self) -> bool {
        let is_other = |entry: &Entry<'_>| entry.end.is_some() && !entry.object.resource_type.starts_with("lastrites_");
        *self.takes_any_other.get_or_init(|| self.entries.iter().any(is_other))
    }

    /// It stays, and the plan does not leave it out.
    pub(super) fn may_be_replaced(&self, at: usize) -> bool {
        self.entries[at].change.as_ref().is_some_and(|change| change.is("no-op") || change.is("update"))
    }

    /// Under `create_before_destroy`, a guard's end would come after the update.
    pub(super) fn goes_before_update(&self, guard: usize, host: usize) -> bool {
        self.entries[guard].manner() == Some(Manner::DeletedThenCreated) && self.depends(guard, host)
    }

    /// Leaves out the provider's own resources.
    pub(super) fn with_id(&self, id: &str) -> &[usize] {
        let index = self.by_id.get_or_init(|| {
            let others = self
                .entries
                .iter()
                .enumerate()
                .filter(|(at, it)| !it.object.resource_type.starts_with("lastrites_") && !self.is_new(*at));
            grouped(others.filter_map(|(at, entry)| Some((entry.object.id()?, at))))
        });
        index.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    /// Whether Terraform destroys the first object before the second.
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
