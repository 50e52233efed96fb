//! The gate's judgement, as a table and as JSON.

use console::Style;
use lastrites_model::api::{Key, Problem, Reason};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, printable};
use lastrites_terraform_core::verdict::{By, Judgement, Row, Stop, listed};
use serde::Serialize;

use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::words;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub(super) rows: Vec<Line<'a>>,
    pub(super) stops: Vec<Stopped<'a>>,
    pub(super) warnings: Vec<String>,
    pub(super) refusals: Vec<&'a Problem>,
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

#[derive(Serialize)]
pub(super) struct Stopped<'a> {
    address: &'a str,
    node_id: Option<&'a NodeId>,
    node_name: Option<&'a str>,
    attributes: &'a [&'a str],
    on_shutdown: bool,
}

impl<'a> Stopped<'a> {
    fn of(Stop { address, node, attributes, on_shutdown, .. }: &'a Stop<'_>) -> Self {
        let (node_id, node_name) = (node.map(|node| &node.id), node.map(|node| node.name.as_str()));
        Self { address, node_id, node_name, attributes, on_shutdown: *on_shutdown }
    }
}

impl<'a> Report<'a> {
    pub(super) fn of(judgement: &'a Judgement<'_>) -> Self {
        Self {
            rows: judgement.rows.iter().map(Line::of).collect(),
            stops: judgement.stops.iter().map(Stopped::of).collect(),
            warnings: warnings(judgement).collect(),
            refusals: judgement.refusals.iter().map(|refusal| &refusal.problem).collect(),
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
    if !judgement.stops.is_empty() {
        let stops = table(["NODE", "ADDRESS", "STOPPED BY", "ON SHUTDOWN"], judgement.stops.iter().map(stop_cells));
        screen.stream(&format!("\nThese hosts stay, and are powered off meanwhile:\n{stops}\n"));
    }
    warnings(judgement).take(words::NAMED_AT_MOST).for_each(|warning| screen.warn(printable(&warning)));
    judgement.refusals.iter().take(words::NAMED_AT_MOST).for_each(|refusal| screen.error(&refusal.problem));
    for (count, what) in [(warnings(judgement).count(), "warning"), (judgement.refusals.len(), "error")] {
        if count > words::NAMED_AT_MOST {
            screen.note(format_args!("That is {} in all, which --json lists.", words::count(count, what)));
        }
    }
}

fn warnings(judgement: &Judgement<'_>) -> impl Iterator<Item = String> {
    let spared =
        judgement.rows.iter().filter(|row| row.by == By::Spared && row.hook.is_none()).filter_map(|row| row.node);
    let unguarded: Vec<_> = spared.filter(|node| judgement.verdicts.unguarded.contains(&node.id)).collect();
    let unguarded = (!unguarded.is_empty()).then(|| format!("this plan leaves no guard on {}", listed(&unguarded)));
    judgement.warnings.iter().cloned().chain(unguarded)
}

fn stop_cells(stop: &Stop<'_>) -> [Cell; 4] {
    let on_shutdown = if stop.on_shutdown { "suspended by the gate, or a guard" } else { "" };
    let node = stop.node.map(words::node).unwrap_or_default();
    [cell(node), cell(&stop.address), cell(stop.attributes.join(", ")), cell(on_shutdown)]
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
