//! The gate's verdict on a plan: which nodes lose their hosts, and who is to tear each down. It is
//! a pure function of the plan and the nodes.

mod cautions;
mod hooks;
mod pairing;
mod teardowns;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use lastrites_model::NodeId;
use lastrites_model::api::{FleetId, Key, Node, NodeState, Problem, Reason};
use serde::Serialize;

use self::pairing::Pairing;
use crate::hosts::{HostType, HostTypes};
use crate::plan::Plan;
use crate::records::{self, GUARD, HOOK};
use crate::verdicts::Verdict;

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

/// What the controller knows.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    /// None if it was not asked, since the plan could touch no node.
    pub id: Option<FleetId>,
    /// Oldest first.
    pub nodes: Vec<Node>,
    /// For each forgotten node that the plan names, the claimant that took its place.
    pub heirs: HashMap<NodeId, Option<NodeId>>,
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
    judgement
}

/// The nodes that a plan's guards and hooks name, or None if no node could matter to the plan.
pub fn nodes_named(plan: &Plan<'_>, rules: &Rules) -> Option<Vec<NodeId>> {
    let types = HostTypes::with(&rules.host_types);
    let ours = plan.entries.iter().filter(|entry| [GUARD, HOOK].contains(&entry.object.resource_type.as_str()));
    let named: Vec<_> = ours.filter_map(|entry| Some(entry.object.read::<records::Guard>()?.node_id)).collect();
    let any_may_matter = !named.is_empty() || !rules.matches.is_empty();
    let mut going = plan.entries.iter().filter(|entry| entry.end.is_some());
    going.any(|entry| any_may_matter || types.has(&entry.object)).then_some(named)
}

impl Judgement<'_> {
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
