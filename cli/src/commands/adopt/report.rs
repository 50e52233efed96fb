//! What became of each host, as it happens and as a table.

use std::collections::HashMap;

use console::Style;
use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, printable, shell_word};
use serde::Serialize;

use super::hosts::Host;
use crate::screen::{Screen, paint};
use crate::table::{Cell, cell, table};
use crate::words;

/// In a dry run, what would be.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Adopted,
    Upgraded,
    Unchanged,
    /// Left to its package.
    Packaged,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Outcome {
    host: String,
    result: Change,
    pub(super) exit_code: u8,
    node: Option<Node>,
    warnings: Vec<String>,
    error: Option<Problem>,
}

impl Outcome {
    pub(super) fn new(host: &Host, result: Result<Change, Problem>, node: Option<Node>, warnings: Vec<String>) -> Self {
        let (result, error) = result.map_or_else(|problem| (Change::Failed, Some(problem)), |change| (change, None));
        let exit_code = error.as_ref().map_or(0, |problem| problem.exit_code.max(1));
        Self { host: host.as_str().to_owned(), result, exit_code, node, warnings, error }
    }

    pub(super) fn announce(&self, screen: &Screen, dry_run: bool) {
        let host = &self.host;
        match &self.error {
            Some(problem) => screen.problem(format_args!("{} {host}:", paint("error:").red().bold()), problem),
            None => {
                let node = self.node.as_ref().map(|node| format!(", {}", words::node(node))).unwrap_or_default();
                screen.note(format_args!("{host}: {}{node}", self.words(dry_run)));
            }
        }
        self.warnings.iter().for_each(|warning| screen.warn(format_args!("{host}: {}", printable(warning))));
    }

    fn words(&self, dry_run: bool) -> &'static str {
        match (self.result, dry_run) {
            (Change::Adopted, false) => "adopted",
            (Change::Adopted, true) => "would adopt",
            (Change::Upgraded, false) => "upgraded",
            (Change::Upgraded, true) => "would upgrade",
            (Change::Unchanged, _) => "unchanged",
            (Change::Packaged, _) => "left to its package",
            (Change::Failed, _) => "failed",
        }
    }

    fn row(&self, dry_run: bool) -> [Cell; 6] {
        let style = if self.error.is_some() { Style::new().red() } else { Style::new().green() };
        let of_node = |field: fn(&Node) -> &str| cell(self.node.as_ref().map(field).unwrap_or_default());
        [
            cell(&self.host),
            Cell::styled(self.words(dry_run), style),
            of_node(|node| &node.name),
            of_node(|node| node.id.as_str()),
            of_node(|node| &node.instance_id),
            cell(self.error.iter().flat_map(|problem| problem.message.lines()).next().unwrap_or_default()),
        ]
    }
}

pub(super) fn conclude(screen: &Screen, outcomes: &[Outcome], dry_run: bool) {
    let mut first_word = HashMap::new();
    for (host, node) in outcomes.iter().filter_map(|outcome| Some((&outcome.host, outcome.node.as_ref()?))) {
        let first = *first_word.entry(&node.id).or_insert(host);
        if first != host {
            screen.warn(format_args!("{first} and {host} led to one machine, {}.", words::node(node)));
        }
    }
    let heads = ["HOST", "RESULT", "NAME", "NODE", "INSTANCE ID", "ERROR"];
    screen.result(outcomes, || table(heads, outcomes.iter().map(|outcome| outcome.row(dry_run))));
}

/// Where a node is not what the operator takes it for.
pub(super) fn doubts(node: &Node, runbook: Option<&RunbookName>, labels: &Labels) -> Vec<String> {
    let Node { id, state, .. } = node;
    let runbook = runbook.filter(|runbook| **runbook != node.runbook).map(|runbook| format!(" --runbook {runbook}"));
    let labels = labels.iter().filter(|(key, value)| node.labels.get(*key) != Some(value));
    let labels = labels.map(|(key, value)| format!(" --label {}", shell_word(&format!("{key}={value}"))));
    let flags: String = runbook.into_iter().chain(labels).collect();
    let differs = (!flags.is_empty()).then(|| {
        format!("the node keeps its runbook and labels. To change them, run `lastrites node set {id}{flags}`.")
    });
    let is_retired = matches!(state, NodeState::TearingDown | NodeState::TornDown);
    let retired =
        is_retired.then(|| format!("the node is {state}. `lastrites node revive {id}` returns it to service."));
    differs.into_iter().chain(retired).collect()
}
