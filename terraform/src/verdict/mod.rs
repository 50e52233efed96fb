//! The gate's verdict on a plan: which nodes lose their hosts, and who is to tear each down. It is
//! a pure function of the plan and the nodes.

mod cautions;
mod hooks;
mod identity;
mod machines;
mod pairing;
mod teardowns;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::str::FromStr;

use lastrites_client::Order;
use lastrites_model::NodeId;
use lastrites_model::api::{Key, Node, NodeState, Problem, Reason, RunOptions, TaskRequest, TeardownRequest};
use serde::Serialize;

use self::pairing::Pairing;
use crate::Fleet;
use crate::hosts::{HostType, HostTypes};
use crate::plan::Plan;
use crate::records::{self, GUARD, HOOK};
use crate::verdict_file::Verdict;

/// What the caller has said.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub host_types: Vec<HostType>,
    pub matches: Vec<Match>,
    pub require_agent: bool,
    pub before_replacement: bool,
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
    pub refusals: Vec<Problem>,
    /// For the provider, by the id of each guard and hook that goes.
    pub verdicts: BTreeMap<String, Verdict>,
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
    let pairing = Pairing::new(plan, fleet, &types, rules, &mut judgement);
    let doomed = teardowns::decide(&pairing, rules, &mut judgement);
    hooks::decide(&pairing, &doomed, &mut judgement);
    cautions::add(&pairing, &doomed, &mut judgement.warnings);
    judgement.rows.sort_by(|a, b| a.address.cmp(&b.address));
    // A group that is replaced is judged twice: as it was, and as it is to be.
    judgement
        .rows
        .dedup_by(|a, b| a.address == b.address && a.by == b.by && a.node.map(|it| &it.id) == b.node.map(|it| &it.id));
    let mut seen = HashSet::new();
    judgement.refusals.retain(|refusal| seen.insert(refusal.message.clone()));
    judgement
}

/// What a plan needs to know of the fleet.
pub enum Need {
    /// Nothing goes.
    Nothing,
    /// No host is known to go, but a node may remember a guard that is no longer there.
    Strays,
    /// Also what has become of these, which its guards and hooks name.
    Nodes(Vec<NodeId>),
}

pub fn need(plan: &Plan<'_>, rules: &Rules) -> Need {
    let types = HostTypes::with(&rules.host_types);
    let going = || plan.entries.iter().filter(|entry| entry.end.is_some());
    let ours = || plan.entries.iter().filter(|entry| [GUARD, HOOK].contains(&entry.object.resource_type.as_str()));
    if going().next().is_none() {
        Need::Nothing
    } else if ours().next().is_none()
        && rules.matches.is_empty()
        && !going().any(|entry| types.host(&entry.object).is_some())
    {
        Need::Strays
    } else {
        Need::Nodes(ours().filter_map(|entry| Some(entry.object.read::<records::Guard>()?.node_id)).collect())
    }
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
    pub fn orders(&self, options: &RunOptions) -> Vec<(Order, Vec<&'f Node>)> {
        let (rows, options) = (self.first(), |reason| RunOptions { reason, ..options.clone() });
        let hooks = rows.iter().filter_map(|row| {
            let (key, records::Hook { runbook, vars, .. }) = row.hook.clone()?;
            Some((Order::Task(TaskRequest { runbook, key, vars, options: options(row.reason) }), vec![row.node?]))
        });
        let teardowns = rows.iter().filter(|row| row.hook.is_none());
        let teardowns: BTreeMap<_, _> =
            teardowns.filter_map(|row| Some((&row.node?.id, (row.node?, row.reason)))).collect();
        let teardowns = Reason::ALL.iter().map(|&wanted| {
            let nodes = teardowns.values().filter(|(_, reason)| *reason == Some(wanted)).map(|(node, _)| *node);
            let request = TeardownRequest { options: options(Some(wanted)), ..TeardownRequest::default() };
            (Order::Teardown(request), nodes.collect())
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
        self.rows.iter().map(decision).eq(other.rows.iter().map(decision))
            && (&self.verdicts, &self.refusals) == (&other.verdicts, &other.refusals)
    }
}

impl<'f> Row<'f> {
    fn new(address: String, node: Option<&'f Node>, reason: Option<Reason>, by: By) -> Self {
        Self { address, node, reason, hook: None, by, host: None }
    }

    /// What a plain apply would get wrong about it, in words that follow "would".
    pub fn fault_of_a_plain_apply(&self) -> Option<&'static str> {
        let torn_down = self.node.is_some_and(|node| node.state == NodeState::TornDown);
        match (self.by, &self.hook) {
            (By::Gate, Some(_)) => Some("not run the hook"),
            (By::Spared, Some(_)) => Some("run the hook, though what it comes before stays"),
            (By::Gate, None) if !torn_down => Some("destroy the host with no teardown in time"),
            (By::Spared, None) if !torn_down => Some("tear down a node whose host stays"),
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
