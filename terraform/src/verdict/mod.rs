//! The gate's verdict on a plan: which nodes lose their hosts, and who is to tear each down. It is
//! a pure function of the plan and the nodes.

mod cautions;
mod groups;
mod guarded_host;
mod guards;
mod hooks;
mod identity;
mod machines;
mod pairing;
mod plain;
mod refusal;
mod roles;
mod runbooks;
mod stops;
mod teardowns;
#[cfg(test)]
mod tests;
mod unknown_types;
mod vanished;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::str::FromStr;

use lastrites_client::BatchRequest;
use lastrites_model::NodeId;
use lastrites_model::api::{Key, Node, NodeState, Reason, RunOptions, TaskRequest, TeardownRequest};
use lastrites_model::runbook::IfUnreachable;
use serde::Serialize;

use self::pairing::{Pairing, Tie};
pub use self::plain::{Findings, Waivers};
pub use self::refusal::{Refusal, listed};
pub use self::runbooks::{Edit, shared as shared_runbook};
pub use self::stops::Stop;
use crate::Fleet;
use crate::hosts::{HostType, HostTypes, TYPES};
use crate::plan::{Change, Entry, Plan};
use crate::records::{self, GUARD, HOOK, RUNBOOK};
use crate::verdict_file::Verdicts;

/// What the caller has said.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub host_types: Vec<HostType>,
    pub matches: Vec<Match>,
    pub require_agent: bool,
    pub before_replacement: bool,
    /// `skip` is also the caller's word that a host is gone, where its node is offline and Terraform lacks it.
    pub if_unreachable: Option<IfUnreachable>,
}

/// `ADDRESS=NODE_ID` or `ADDRESS=none`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Match {
    address: String,
    node: Option<NodeId>,
}

#[derive(Debug, Default)]
pub struct Judgement<'f> {
    pub rows: Vec<Row<'f>>,
    pub warnings: Vec<String>,
    /// While there is one, nothing may be torn down or applied.
    pub refusals: Vec<Refusal<'f>>,
    /// Hosts that stay, and are powered off meanwhile.
    pub stops: Vec<Stop<'f>>,
    /// To be made before anything runs.
    pub edits: Vec<Edit>,
    /// Guards and hooks that the plan should replace, and does not.
    pub to_replace: Vec<Replacement>,
    /// A guard is replaced only after the update in place that it should come before.
    has_late_guard: bool,
    /// For the provider.
    pub verdicts: Verdicts,
}

/// Terraform calls a provider before a host's update or end only to destroy something that depends on the host.
#[derive(Debug, Clone)]
pub struct Replacement {
    pub address: String,
    pub id: Key,
    /// Its host is rebuilt in place.
    pub is_rebuilt: bool,
}

/// A host that goes, or a guard or hook whose fate is not its host's.
#[derive(Debug, Clone)]
pub struct Row<'f> {
    pub address: String,
    pub node: Option<&'f Node>,
    pub reason: Option<Reason>,
    pub hook: Option<(Key, records::Hook)>,
    pub by: By,
    /// The host's type and `id`, by which a later state shows whether it is still there.
    pub(crate) host: Option<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    Guard,
    /// Before the apply.
    Gate,
    Hook,
    Spared,
    NoAgent,
    Unknown,
}

pub fn judge<'f>(plan: &Plan<'_>, fleet: &'f Fleet, rules: &Rules) -> Judgement<'f> {
    let mut judgement = Judgement::default();
    let types = HostTypes::with(&rules.host_types);
    let pairing = Pairing::new(plan, fleet, types, rules, &mut judgement);
    let doomed = teardowns::decide(&pairing, rules, &mut judgement);
    guards::decide(&pairing, &doomed, rules, &mut judgement);
    hooks::decide(&pairing, &doomed.nodes, &mut judgement);
    unknown_types::refuse(&pairing, &doomed, &mut judgement);
    let grouped_nodes = groups::refuse(&pairing, &mut judgement);
    runbooks::decide(&pairing, &doomed.nodes, &mut judgement);
    stops::find(&pairing, rules, &mut judgement);
    cautions::add(&pairing, &doomed.nodes, &grouped_nodes, &mut judgement.warnings);
    judgement.verdicts.required_role = roles::required(plan, &judgement);
    judgement.rows.sort_by(|a, b| a.address.cmp(&b.address));
    // A group that is replaced is judged twice: as it was, and as it is to be.
    judgement
        .rows
        .dedup_by(|a, b| a.address == b.address && a.by == b.by && a.node.map(|it| &it.id) == b.node.map(|it| &it.id));
    let mut seen = HashSet::new();
    judgement.refusals.retain(|refusal| seen.insert(refusal.problem.message.clone()));
    judgement
}

/// What a plan needs to know of the fleet.
pub enum Need {
    /// Nothing goes, and no host, group or runbook changes.
    Nothing,
    /// No host is known to go, but what does may turn out to concern a node.
    Strays,
    /// Also what has become of these, which its guards and hooks name.
    Nodes(Vec<NodeId>),
}

pub fn need(plan: &Plan<'_>, rules: &Rules) -> Need {
    let types = HostTypes::with(&rules.host_types);
    let is_of = |entry: &Entry<'_>, wanted: &[&str]| wanted.contains(&entry.object.resource_type.as_str());
    let concerns_hosts = |entry: &Entry<'_>| match TYPES.groups.contains_key(&entry.object.resource_type) {
        true => groups::loss(entry).is_some(),
        false => types.host(&entry.object).is_some() && (entry.end.is_some() || !stops::causes(entry).is_empty()),
    };
    let any_goes = plan.entries.iter().any(|entry| entry.end.is_some());
    let has_ties = plan.entries.iter().any(|entry| is_of(entry, &[GUARD, HOOK]));
    let is_edited = |entry: &Entry<'_>| is_of(entry, &[RUNBOOK]) && entry.change.as_ref().is_some_and(Change::acts);
    let stops_a_host = stops::power_offs(plan).next().is_some();
    if plan.entries.iter().any(concerns_hosts) || stops_a_host || (any_goes && (has_ties || !rules.matches.is_empty()))
    {
        Need::Nodes(nodes_named(plan))
    } else if any_goes || plan.entries.iter().any(is_edited) {
        Need::Strays
    } else {
        Need::Nothing
    }
}

/// The nodes that its guards and hooks were made on.
pub fn nodes_named(plan: &Plan<'_>) -> Vec<NodeId> {
    let ties = plan.entries.iter().filter(|entry| [GUARD, HOOK].contains(&entry.object.resource_type.as_str()));
    ties.filter_map(|entry| Some(entry.object.read::<records::Guard>()?.node_id)).collect()
}

impl<'f> Judgement<'f> {
    /// What the gate runs before the apply. A hook on a node that it tears down cannot wait for that.
    pub fn first(&self) -> Vec<&Row<'f>> {
        let id = |row: &Row<'f>| row.node.map(|node| &node.id);
        let ending: HashSet<_> =
            self.rows.iter().filter(|row| row.by == By::Gate && row.hook.is_none()).map(id).collect();
        self.rows.iter().filter(|row| row.by == By::Gate || (row.by == By::Hook && ending.contains(&id(row)))).collect()
    }

    /// What [`Self::first`] comes to, in order: hooks, then teardowns. One order has one reason.
    pub fn orders(&self, options: &RunOptions) -> Vec<(BatchRequest, Vec<&'f Node>)> {
        let rows = self.first();
        let is_gone = |node: &Node| self.verdicts.vanished.contains(&node.id);
        let options = |reason, is_gone: bool| match is_gone {
            true => without_waiting(RunOptions { reason, ..options.clone() }),
            false => RunOptions { reason, ..options.clone() },
        };
        let hooks = rows.iter().filter_map(|row| {
            let (key, records::Hook { runbook, vars, .. }) = row.hook.clone()?;
            let options = options(row.reason, is_gone(row.node?));
            Some((BatchRequest::Task(TaskRequest { runbook, key, vars, options }), vec![row.node?]))
        });
        let teardowns = rows.iter().filter(|row| row.hook.is_none());
        let teardowns: BTreeMap<_, _> =
            teardowns.filter_map(|row| Some((&row.node?.id, (row.node?, row.reason)))).collect();
        let kinds = Reason::ALL.iter().flat_map(|&reason| [(Some(reason), false), (Some(reason), true)]);
        let teardowns = kinds.map(|kind| {
            let nodes = teardowns.values().filter(|(node, reason)| (*reason, is_gone(node)) == kind);
            let request = TeardownRequest { options: options(kind.0, kind.1), ..TeardownRequest::default() };
            (BatchRequest::Teardown(request), nodes.map(|(node, _)| *node).collect())
        });
        hooks.chain(teardowns).filter(|(_, nodes)| !nodes.is_empty()).collect()
    }

    /// Of the nodes as they are after the apply: those that a guard was to tear down and did not, and
    /// those that were to be spared and were not.
    pub fn strayed<'n>(&self, nodes: &'n [Node]) -> (Vec<&'n Node>, Vec<&'n Node>) {
        let now: HashMap<_, _> = nodes.iter().map(|node| (&node.id, node)).collect();
        let pairs = |by| {
            let rows = self.rows.iter().filter(move |row| row.by == by && row.hook.is_none());
            rows.filter_map(|row| Some((row.node?.state, *now.get(&row.node?.id)?)))
        };
        let missed = pairs(By::Guard).filter(|(_, node)| node.state != NodeState::TornDown);
        let wronged = pairs(By::Spared).filter(|(was, node)| *was != node.state && node.state == NodeState::TornDown);
        (missed.map(|(_, node)| node).collect(), wronged.map(|(_, node)| node).collect())
    }

    /// Whether both would have the same nodes torn down by the same hands.
    pub fn decides_as(&self, other: &Self) -> bool {
        let decision = |row: &Row<'_>| (row.address.clone(), row.node.map(|node| node.id.clone()), row.by);
        let told = |it: &Self| it.nodes_to_tell().map(|node| node.id.clone()).collect::<Vec<_>>();
        self.rows.iter().map(decision).eq(other.rows.iter().map(decision))
            && self.refusals.iter().map(|it| &it.problem).eq(other.refusals.iter().map(|it| &it.problem))
            && (&self.verdicts, &self.edits, told(self)) == (&other.verdicts, &other.edits, told(other))
    }

    /// Those that would tear themselves down when their hosts are stopped.
    pub fn nodes_to_tell(&self) -> impl Iterator<Item = &'f Node> {
        self.stops.iter().filter(|stop| stop.on_shutdown).filter_map(|stop| stop.node)
    }

    /// What a plain apply would get wrong about each resource, in words that follow "would".
    pub fn faults_of_a_plain_apply(&self, reads_plan: bool) -> Vec<(&str, &'static str)> {
        let rows = self.rows.iter().filter_map(|row| Some((row.address.as_str(), row.fault(reads_plan)?)));
        let untold = self.stops.iter().filter(|stop| stop.must_be_told() && (stop.guard.is_none() || !reads_plan));
        rows.chain(untold.map(|stop| (stop.address.as_str(), stops::FAULT))).collect()
    }
}

/// For a node whose host is gone: the controller's steps run at once, and its own are passed over.
pub fn without_waiting(options: RunOptions) -> RunOptions {
    RunOptions { wait_ms: Some(0), if_unreachable: Some(IfUnreachable::Skip), ..options }
}

impl Replacement {
    fn of(pairing: &Pairing<'_, '_>, tie: &Tie<'_>, is_rebuilt: bool) -> Self {
        Self { address: pairing.entries[tie.at].object.address.clone(), id: tie.record.id.clone(), is_rebuilt }
    }
}

impl<'f> Row<'f> {
    fn new(address: String, node: Option<&'f Node>, reason: Option<Reason>, by: By) -> Self {
        Self { address, node, reason, hook: None, by, host: None }
    }

    fn fault(&self, reads_plan: bool) -> Option<&'static str> {
        let torn_down = self.node.is_some_and(|node| node.state == NodeState::TornDown);
        match (self.by, &self.hook) {
            (By::Gate, Some(_)) => Some("not run the hook"),
            (By::Spared, Some(_)) if !reads_plan => Some("run the hook, though what it comes before stays"),
            (By::Gate, None) if !torn_down => Some("destroy the host with no teardown in time"),
            (By::Spared, None) if !torn_down && !reads_plan => Some("tear down a node whose host stays"),
            (By::Gate | By::Spared | By::Guard | By::Hook | By::NoAgent | By::Unknown, _) => None,
        }
    }
}

impl FromStr for Match {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = || "expected ADDRESS=NODE_ID or ADDRESS=none; `lastrites node list` shows the ids".to_owned();
        let (address, node) = text.rsplit_once('=').filter(|(address, _)| !address.is_empty()).ok_or_else(usage)?;
        let node = if node == "none" { None } else { Some(node.parse().map_err(|_| usage())?) };
        Ok(Self { address: address.to_owned(), node })
    }
}
