//! The gate's report. Its JSON is the output of `--json`, which is a released format.

use lastrites_model::NodeId;
use lastrites_model::api::{Key, Problem, Reason};
use lastrites_model::runbook::RunbookName;
use serde::Serialize;

use crate::evaluation::{By, Evaluation, Row, Stop};
use crate::fleet::describe_nodes;

#[derive(Serialize)]
pub struct Report {
    pub rows: Vec<ReportRow>,
    pub stops: Vec<ReportStop>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Problem>,
    /// Nodes that are fully or partly torn down although their hosts still exist.
    pub survivors: Vec<NodeId>,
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
    /// The node's name and id, for display.
    #[serde(skip)]
    pub node_label: Option<String>,
}

impl Report {
    pub(super) fn new(evaluation: &Evaluation<'_>) -> Self {
        Self {
            rows: evaluation.rows.iter().map(ReportRow::new).collect(),
            stops: evaluation.stops.iter().map(ReportStop::new).collect(),
            warnings: evaluation.warnings.iter().cloned().chain(unguarded_warning(evaluation)).collect(),
            refusals: evaluation.refusals.iter().map(|refusal| refusal.problem.clone()).collect(),
            survivors: Vec::new(),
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

impl ReportStop {
    fn new(Stop { address, node, attributes, on_shutdown, .. }: &Stop<'_>) -> Self {
        Self {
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
