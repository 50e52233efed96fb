//! Evaluates a plan: which nodes lose their hosts, and who tears each node down. [`evaluate`] is a pure function of the
//! plan and the fleet, and both the gate and the provider use it.
//!
//! - `plan_index`, `guarded_host`, `identity` and `bare_metal` match the plan's objects with nodes.
//! - `teardowns` (with `vanished`), `guards`, `hooks` and `scaling_groups` (with `group_tokens` and
//!   `group_resources`) decide what runs.
//! - `stops` finds the hosts that are powered off, and `drains` divides them into batches.
//! - `rolling` divides the replacements into batches under `max_unavailable`.
//! - `unknown_types`, `other_namespaces`, `runbooks`, `warnings` and `roles` add further refusals,
//!   warnings and preparations.
//! - `actions` turns the result into the gate's requests, and `plain_apply` says what it means without the gate.
//! - `fleet_need` decides whether a plan needs the controller at all.

mod actions;
mod bare_metal;
mod drains;
mod fleet_need;
mod group_resources;
mod group_tokens;
mod guarded_host;
mod guards;
mod hooks;
mod identity;
mod other_namespaces;
mod plain_apply;
mod plan_index;
mod refusal;
mod roles;
mod rolling;
mod runbooks;
mod scaling_groups;
mod stops;
mod teardowns;
#[cfg(test)]
mod tests;
mod unknown_types;
mod vanished;
mod warnings;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::str::FromStr;

use lastrites_model::NodeId;
use lastrites_model::api::{Key, Node, Reason};
use lastrites_model::runbook::IfUnreachable;
use serde::Serialize;

pub(crate) use self::actions::Deviations;
pub use self::actions::without_waiting;
pub use self::drains::{Drains, StopBatch};
pub use self::fleet_need::{FleetNeed, fetch_fleet, fleet_need};
pub use self::plain_apply::{NodeOverrides, PlainApplyFindings};
use self::plan_index::{Binding, PlanIndex};
pub use self::refusal::Refusal;
pub(crate) use self::rolling::{Limit, RollBatch, Rolling, successors};
pub use self::runbooks::{RunbookEdit, shared_runbook_error};
pub use self::scaling_groups::DeletedGroup;
pub use self::stops::Stop;
use crate::fleet::Fleet;
use crate::hosts::{HostType, HostTypes};
use crate::plan::Plan;
use crate::provider_contract::records;
use crate::provider_contract::verdict_file::Verdicts;

/// The user's flags that affect an evaluation.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub host_types: Vec<HostType>,
    pub matches: Vec<ExplicitMatch>,
    pub require_agent: bool,
    pub before_replacement: bool,
    /// `skip` also confirms that a host no longer exists, if its node is offline and Terraform cannot find it.
    pub if_unreachable: Option<IfUnreachable>,
    /// How many drained hosts are stopped at a time. Overrides the runbooks.
    pub batch_size: Option<NonZeroUsize>,
}

/// The value of `--match`: `ADDRESS=NODE_ID` or `ADDRESS=none`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExplicitMatch {
    address: String,
    node: Option<NodeId>,
}

#[derive(Debug, Default)]
pub struct Evaluation<'f> {
    pub rows: Vec<Row<'f>>,
    pub warnings: Vec<String>,
    /// If there is any refusal, nothing may be torn down or applied.
    pub refusals: Vec<Refusal<'f>>,
    /// Hosts that are kept, but are powered off during the apply.
    pub stops: Vec<Stop<'f>>,
    pub drains: Drains<'f>,
    pub(crate) rolling: Rolling<'f>,
    pub deleted_groups: Vec<DeletedGroup<'f>>,
    /// These must be applied before anything runs.
    pub edits: Vec<RunbookEdit>,
    /// Guards and hooks that the plan should replace, but does not.
    pub to_replace: Vec<Replacement>,
    /// A guard is replaced only after the update in place that it should precede.
    has_late_guard: bool,
    /// Hooks that a targeted plan leaves out, although it updates a resource that they depend on.
    bypassed_hooks: Vec<String>,
    /// For the provider.
    pub verdicts: Verdicts,
}

/// A guard or a hook that must be replaced. Before a host is updated or destroyed, Terraform calls the provider only to
/// destroy a resource that depends on the host.
#[derive(Debug, Clone)]
pub struct Replacement {
    pub address: String,
    pub id: Key,
    /// Its host is rebuilt in place.
    pub is_rebuilt: bool,
}

/// A line of the gate's table: a host that is removed, or a guard or hook that needs its own decision.
#[derive(Debug, Clone)]
pub struct Row<'f> {
    pub address: String,
    pub node: Option<&'f Node>,
    pub reason: Option<Reason>,
    pub hook: Option<(Key, records::Hook)>,
    pub by: By,
    /// The host's type and `id`, used to check whether a later state still has the host.
    pub(crate) host: Option<(String, String)>,
    /// The hook runs because the value of its `before` changes, and not because a resource is destroyed.
    pub(crate) is_before_update: bool,
}

/// Who runs a row's teardown or hook, or why nobody does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    Guard,
    /// The gate runs it, before the apply.
    Gate,
    Hook,
    /// The node is a member of a deleted group. The gate or its `lastrites_group` tears down whichever members it has
    /// by then.
    Group,
    /// Nobody: the guard or hook is destroyed, but its host stays.
    Spared,
    /// Nobody: the host has no node.
    NoAgent,
    /// Nobody: the plan does not show whether this is the host of a node.
    Unknown,
}

pub fn evaluate<'f>(plan: &Plan<'_>, fleet: &'f Fleet, rules: &Rules) -> Evaluation<'f> {
    let mut evaluation = Evaluation::default();
    let types = HostTypes::with(&rules.host_types);
    let index = PlanIndex::new(plan, fleet, types, rules, &mut evaluation);
    let mut decided = teardowns::decide(&index, rules, &mut evaluation);
    guards::decide(&index, &decided, rules, &mut evaluation);
    hooks::decide(&index, &decided.teardowns, &mut evaluation);
    unknown_types::refuse(&index, &decided, &mut evaluation);
    let nodes_in_groups = scaling_groups::decide(&index, rules, &mut decided.teardowns, &mut evaluation);
    stops::find(&index, rules, &mut evaluation);
    drains::decide(&index, &decided.teardowns, rules, &mut evaluation);
    rolling::decide(&index, &decided.teardowns, &mut evaluation);
    runbooks::decide(&index, &decided.teardowns, &mut evaluation);
    other_namespaces::refuse(&index, &mut evaluation);
    warnings::add(&index, &decided.teardowns, &nodes_in_groups, &evaluation.rolling, &mut evaluation.warnings);
    evaluation.verdicts.required_role = roles::required(plan, &evaluation);
    evaluation.rows.sort_by(|a, b| a.address.cmp(&b.address));
    // A replaced `matchbox_group` is evaluated twice: as it was, and as it will be.
    evaluation
        .rows
        .dedup_by(|a, b| a.address == b.address && a.by == b.by && a.node.map(|it| &it.id) == b.node.map(|it| &it.id));
    let mut seen = HashSet::new();
    evaluation.refusals.retain(|refusal| seen.insert(refusal.problem.message.clone()));
    evaluation
}

impl Replacement {
    fn of(index: &PlanIndex<'_, '_>, binding: &Binding<'_>, is_rebuilt: bool) -> Self {
        Self { address: index.entries[binding.at].object.address.clone(), id: binding.record.id.clone(), is_rebuilt }
    }
}

impl<'f> Row<'f> {
    fn new(address: String, node: Option<&'f Node>, reason: Option<Reason>, by: By) -> Self {
        Self { address, node, reason, hook: None, by, host: None, is_before_update: false }
    }
}

impl FromStr for ExplicitMatch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = || "expected ADDRESS=NODE_ID or ADDRESS=none; `lastrites node list` shows the ids".to_owned();
        let (address, node) = text.rsplit_once('=').filter(|(address, _)| !address.is_empty()).ok_or_else(usage)?;
        let node = if node == "none" { None } else { Some(node.parse().map_err(|_| usage())?) };
        Ok(Self { address: address.to_owned(), node })
    }
}
