//! The gate's frontend for a terminal: its tables, messages and confirmation prompt.

use console::Style;
use lastrites_client::{BatchRequest, Client, Outcome};
use lastrites_model::api::{Accepted, Node, Problem};
use lastrites_model::printable;
use lastrites_model::runbook::RunbookName;
use lastrites_terraform_core::evaluation::By;
use lastrites_terraform_core::gate::{Frontend, Report, ReportBatch, ReportRow, ReportStop};

use super::client;
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::{format, live};

pub(super) struct Terminal<'a>(pub(super) &'a Screen);

impl Frontend for Terminal<'_> {
    fn client(&self) -> Result<Client, Problem> {
        client(self.0)
    }

    fn show_evaluation(&self, Report { rows, stops, batches, findings, warnings, refusals, .. }: &Report) {
        let screen = self.0;
        let headers = ["NODE", "ADDRESS", "REASON", "RUNBOOK", "CONNECTED", "BY"];
        match table(headers, rows.iter().map(row_cells)) {
            rows if rows.is_empty() => screen.note("No host is destroyed, so nothing is torn down."),
            rows => screen.stream(&format!("\n{rows}\n")),
        }
        if !stops.is_empty() {
            let stops =
                table(["NODE", "ADDRESS", "STOPPED BY", "BATCH", "DRAIN", "ON SHUTDOWN"], stops.iter().map(stop_cells));
            screen.stream(&format!("\nThese hosts are kept, but are powered off during the apply:\n{stops}\n"));
        }
        if !batches.is_empty() {
            let hosts = batches.iter().zip(1..).flat_map(|(batch, number)| batch_cells(batch, number));
            let hosts = table(["BATCH", "NODE", "ADDRESS", "RUNBOOK", "AVAILABLE"], hosts);
            screen.stream(&format!("\nThese hosts are replaced in batches, each once the last is ready:\n{hosts}\n"));
        }
        if !findings.is_empty() {
            screen.stream(&format!("\nThese teardowns may not work:\n{}", crate::findings::text(findings, false)));
        }
        warnings.iter().take(format::LIST_LIMIT).for_each(|warning| screen.warn(printable(warning)));
        refusals.iter().take(format::LIST_LIMIT).for_each(|refusal| screen.error(refusal));
        for (count, noun) in [(warnings.len(), "warning"), (refusals.len(), "error")] {
            if count > format::LIST_LIMIT {
                screen.note(format_args!("There are {} in total. --json lists them all.", format::count(count, noun)));
            }
        }
    }

    fn show_survivors(&self, nodes: &[Node]) {
        let screen = self.0;
        screen.warn("these hosts still exist, and are fully or partly torn down. Run the command again to finish.");
        screen.note("To keep a host instead, start its services, and return its node to service:");
        for Node { id, name, state, .. } in nodes {
            screen.note(format_args!("  lastrites node revive {id}  # {}, {state}", printable(name)));
        }
    }

    fn show_drained(&self, nodes: &[Node]) {
        self.0.warn("these nodes are still drained. A later apply resumes those that the gate has drained.");
        self.0.note("To resume one yourself, once its host is running:");
        for Node { id, name, .. } in nodes {
            self.0.note(format_args!("  lastrites node resume {id}  # {}", printable(name)));
        }
    }

    async fn follow_run(&self, client: &Client, accepted: Accepted) {
        live::follow_run(client, self.0, accepted).await;
    }

    fn note(&self, message: &str) {
        self.0.note(message);
    }

    fn warn(&self, message: &str) {
        self.0.warn(message);
    }

    fn error(&self, problem: &Problem) {
        self.0.error(problem);
    }

    fn confirm(&self) -> impl Future<Output = Option<bool>> {
        let screen = self.0.clone();
        // Reading stdin blocks, and the gate must still notice signals.
        let answer = tokio::task::spawn_blocking(move || screen.confirm("Apply this plan, with these teardowns?"));
        async { answer.await.unwrap_or(Some(false)) }
    }

    async fn run_batch(
        &self,
        client: &Client,
        request: BatchRequest,
        nodes: &[&Node],
    ) -> Result<Vec<Outcome>, Problem> {
        let screen = self.0;
        live::run_batch(client, screen, request, nodes, false).await
    }
}

fn stop_cells(stop: &ReportStop) -> [Cell; 6] {
    let on_shutdown = if stop.on_shutdown { "suspended by the gate, or a guard" } else { "" };
    let node = stop.node_label.as_deref().unwrap_or_default();
    let batch = cell(stop.batch.map(|number| number.to_string()).unwrap_or_default());
    let drain = cell(if stop.drain { "by the gate" } else { "" });
    [cell(node), cell(&stop.address), cell(stop.attributes.join(", ")), batch, drain, cell(on_shutdown)]
}

fn batch_cells(batch: &ReportBatch, number: usize) -> impl Iterator<Item = [Cell; 5]> {
    batch.hosts.iter().map(move |host| {
        let (node, runbook) = (host.node_label.as_deref(), batch.runbook.as_ref().map(RunbookName::as_str));
        let available = cell(if host.available { "yes" } else { "no" });
        [
            cell(number),
            cell(node.unwrap_or_default()),
            cell(&host.address),
            cell(runbook.unwrap_or_default()),
            available,
        ]
    })
}

fn row_cells(row: &ReportRow) -> [Cell; 6] {
    let or_blank = |text: Option<String>| cell(text.unwrap_or_default());
    let by = match row.by {
        By::Guard => cell("guard"),
        By::Gate => cell("gate"),
        By::Hook => cell("hook"),
        By::Group => cell("group"),
        By::Spared => Cell::styled("nobody: spared", Style::new().green()),
        By::NoAgent => Cell::styled("nobody: no agent", Style::new().yellow()),
        By::Unknown => Cell::styled("nobody: cannot tell", Style::new().red()),
    };
    [
        or_blank(row.node_label.clone()),
        cell(&row.address),
        or_blank(row.reason.map(|reason| reason.to_string())),
        or_blank(row.runbook.as_ref().map(RunbookName::to_string)),
        or_blank(row.connected.map(|connected| if connected { "yes" } else { "no" }.to_owned())),
        by,
    ]
}
