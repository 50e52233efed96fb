//! The gate's report. Its JSON is the output of `--json`, which is a released format.

use lastrites_model::NodeId;
use lastrites_model::api::{Finding, Key, Problem, Reason};
use lastrites_model::runbook::RunbookName;
use serde::Serialize;

use crate::evaluation::{By, Drains, Evaluation, RollBatch, Row, Stop};
use crate::fleet::describe_nodes;

#[derive(Serialize)]
pub struct Report {
    pub rows: Vec<ReportRow>,
    pub stops: Vec<ReportStop>,
    /// The batches of a rolling replacement, in order.
    pub batches: Vec<ReportBatch>,
    /// What `lastrites status` finds about the nodes that are torn down.
    pub findings: Vec<Finding>,
    /// Nodes that an earlier apply has left drained, and that this one resumes without another stop.
    pub resumes: Vec<NodeId>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Problem>,
    /// Nodes that are fully or partly torn down although their hosts still exist.
    pub survivors: Vec<NodeId>,
    /// Nodes that the gate was to drain or resume, and that are still drained.
    pub drained: Vec<NodeId>,
    pub applied: bool,
    pub exit_code: u8,
    pub error: Option<Problem>,
}

#[derive(Serialize)]
pub struct ReportRow {
    pub address: String,
    pub node_id: Option<NodeId>,
    pub node_name: Option<String>,
    pub reason: Option<Reason>,
    pub runbook: Option<RunbookName>,
    pub connected: Option<bool>,
    pub hook_id: Option<Key>,
    pub by: By,
    /// The node's name and id, for display.
    #[serde(skip)]
    pub node_label: Option<String>,
}

#[derive(Serialize)]
pub struct ReportStop {
    pub address: String,
    pub node_id: Option<NodeId>,
    pub node_name: Option<String>,
    pub attributes: Vec<&'static str>,
    pub on_shutdown: bool,
    /// The number of the batch that stops the host, starting at 1.
    pub batch: Option<usize>,
    /// Whether the gate drains the node first.
    pub drain: bool,
    /// The node's name and id, for display.
    #[serde(skip)]
    pub node_label: Option<String>,
}

#[derive(Serialize)]
pub struct ReportBatch {
    /// None for hosts that are in a batch only because they must be gone before a later one.
    pub runbook: Option<RunbookName>,
    pub hosts: Vec<ReportHost>,
    /// The addresses of the hosts, and of the resources that are applied with them.
    pub targets: Vec<String>,
    pub state: BatchState,
}

#[derive(Serialize)]
pub struct ReportHost {
    pub address: String,
    pub node_id: Option<NodeId>,
    /// Whether the host was connected, in service and ready before the roll.
    pub available: bool,
    /// Set once the successor is ready.
    pub successor_id: Option<NodeId>,
    /// The node's name and id, for display.
    #[serde(skip)]
    pub node_label: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BatchState {
    Pending,
    /// Its teardowns or its apply have started.
    Started,
    /// Its successors are not ready yet.
    Applied,
    Done,
}

impl Report {
    pub(super) fn new(evaluation: &Evaluation<'_>) -> Self {
        let left = [&evaluation.drains.left_drained[..], &evaluation.drains.powered_on].concat();
        let resumed = (!left.is_empty()).then(|| {
            format!(
                "these nodes are still drained from an earlier apply, and will be resumed: {}",
                describe_nodes(&left)
            )
        });
        Self {
            rows: evaluation.rows.iter().map(ReportRow::new).collect(),
            stops: evaluation.stops.iter().map(|stop| ReportStop::new(stop, &evaluation.drains)).collect(),
            batches: evaluation.rolling.batches.iter().map(ReportBatch::new).collect(),
            findings: Vec::new(),
            resumes: left.iter().map(|node| node.id.clone()).collect(),
            warnings: evaluation.warnings.iter().cloned().chain(unguarded_warning(evaluation)).chain(resumed).collect(),
            refusals: evaluation.refusals.iter().map(|refusal| refusal.problem.clone()).collect(),
            survivors: Vec::new(),
            drained: Vec::new(),
            applied: false,
            exit_code: 0,
            error: None,
        }
    }
}

impl ReportRow {
    fn new(Row { address, node, reason, hook, by, .. }: &Row<'_>) -> Self {
        Self {
            address: address.clone(),
            node_id: node.map(|node| node.id.clone()),
            node_name: node.map(|node| node.name.clone()),
            reason: *reason,
            runbook: hook.as_ref().map(|(_, hook)| &hook.runbook).or(node.map(|node| &node.runbook)).cloned(),
            connected: node.map(|node| node.connected),
            hook_id: hook.as_ref().map(|(id, _)| id.clone()),
            by: *by,
            node_label: node.map(|node| node.node_ref().to_string()),
        }
    }
}

impl ReportBatch {
    fn new(batch: &RollBatch<'_>) -> Self {
        let hosts = batch.hosts.iter().map(|host| ReportHost {
            address: host.record.address.clone(),
            node_id: host.nodes.first().map(|node| node.id.clone()),
            available: host.is_available,
            successor_id: None,
            node_label: host.nodes.first().map(|node| node.node_ref().to_string()),
        });
        Self {
            runbook: batch.runbook.clone(),
            hosts: hosts.collect(),
            targets: batch.targets(),
            state: BatchState::Pending,
        }
    }
}

impl ReportStop {
    fn new(Stop { address, node, attributes, on_shutdown, .. }: &Stop<'_>, drains: &Drains<'_>) -> Self {
        let batch = drains.batches.iter().zip(1..).find(|(batch, _)| batch.addresses.contains(address));
        Self {
            batch: batch.map(|(_, number)| number),
            drain: batch.is_some_and(|(batch, _)| batch.nodes.iter().any(|drained| Some(*drained) == *node)),
            address: address.clone(),
            node_id: node.map(|node| node.id.clone()),
            node_name: node.map(|node| node.name.clone()),
            attributes: attributes.clone(),
            on_shutdown: *on_shutdown,
            node_label: node.map(|node| node.node_ref().to_string()),
        }
    }
}

fn unguarded_warning(evaluation: &Evaluation<'_>) -> Option<String> {
    let spared =
        evaluation.rows.iter().filter(|row| row.by == By::Spared && row.hook.is_none()).filter_map(|row| row.node);
    let unguarded: Vec<_> = spared.filter(|node| evaluation.verdicts.unguarded.contains(&node.id)).collect();
    (!unguarded.is_empty()).then(|| format!("this plan leaves no guard on {}", describe_nodes(&unguarded)))
}
