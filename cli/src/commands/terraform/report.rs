//! The gate's judgement, as a table and as JSON.

use console::Style;
use lastrites_model::api::{Key, Problem, Reason};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, printable};
use lastrites_terraform::verdict::{By, Judgement, Row};
use serde::Serialize;

use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::words;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub(super) rows: Vec<Line<'a>>,
    pub(super) warnings: Vec<String>,
    pub(super) refusals: &'a [Problem],
    pub(super) survivors: Vec<NodeId>,
    pub(super) applied: bool,
    pub(super) exit_code: u8,
    pub(super) error: Option<Problem>,
}

#[derive(Serialize, PartialEq)]
pub(super) struct Line<'a> {
    address: &'a str,
    node_id: Option<&'a NodeId>,
    node_name: Option<&'a str>,
    reason: Option<Reason>,
    runbook: Option<&'a RunbookName>,
    connected: Option<bool>,
    hook_id: Option<&'a Key>,
    by: By,
}

impl<'a> Report<'a> {
    pub(super) fn of(Judgement { rows, warnings, refusals, .. }: &'a Judgement<'_>) -> Self {
        let rows = rows.iter().map(Line::of).collect();
        Self {
            rows,
            warnings: warnings.clone(),
            refusals,
            survivors: Vec::new(),
            applied: false,
            exit_code: 0,
            error: None,
        }
    }
}

impl<'a> Line<'a> {
    fn of(Row { address, node, reason, hook, by, .. }: &'a Row<'_>) -> Self {
        Self {
            address,
            node_id: node.map(|node| &node.id),
            node_name: node.map(|node| node.name.as_str()),
            reason: *reason,
            runbook: hook.as_ref().map(|(_, hook)| &hook.runbook).or(node.map(|node| &node.runbook)),
            connected: node.map(|node| node.connected),
            hook_id: hook.as_ref().map(|(id, _)| id),
            by: *by,
        }
    }
}

pub(super) fn show(screen: &Screen, judgement: &Judgement<'_>) {
    let heads = ["NODE", "ADDRESS", "REASON", "RUNBOOK", "CONNECTED", "BY"];
    match table(heads, judgement.rows.iter().map(cells)) {
        rows if rows.is_empty() => screen.note("No host goes, so nothing is torn down."),
        rows => screen.stream(&format!("\n{rows}\n")),
    }
    judgement.warnings.iter().take(words::NAMED_AT_MOST).for_each(|warning| screen.warn(printable(warning)));
    judgement.refusals.iter().take(words::NAMED_AT_MOST).for_each(|refusal| screen.error(refusal));
    for (count, what) in [(judgement.warnings.len(), "warning"), (judgement.refusals.len(), "error")] {
        if count > words::NAMED_AT_MOST {
            screen.note(format_args!("That is {} in all, which --json lists.", words::count(count, what)));
        }
    }
}

fn cells(row: &Row<'_>) -> [Cell; 6] {
    let or_blank = |text: Option<String>| cell(text.unwrap_or_default());
    let line = Line::of(row);
    let by = match row.by {
        By::Guard => cell("guard"),
        By::Gate => cell("gate"),
        By::Hook => cell("hook"),
        By::Spared => Cell::styled("nobody: spared", Style::new().green()),
        By::NoAgent => Cell::styled("nobody: no agent", Style::new().yellow()),
        By::Unknown => Cell::styled("nobody: cannot tell", Style::new().red()),
    };
    [
        or_blank(row.node.map(words::node)),
        cell(&row.address),
        or_blank(line.reason.map(|reason| reason.to_string())),
        or_blank(line.runbook.map(RunbookName::to_string)),
        or_blank(line.connected.map(|connected| if connected { "yes" } else { "no" }.to_owned())),
        by,
    ]
}
