//! `lastrites terraform reconcile`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use console::Style;
use lastrites_client::Selector;
use lastrites_model::api::{Node, NodeState};
use lastrites_terraform_core::reconcile::{ComparedHost, Comparison, NodeMatch, reconcile};
use lastrites_terraform_core::{Evidence, HostType};
use serde_json::json;

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::{format, values};

#[derive(Args)]
pub(crate) struct Reconcile {
    /// A state file of version 1 to 4, or the JSON of `terraform show -json`. `-` reads stdin
    state: PathBuf,
    /// Compare only the nodes that have all of these labels. Repeat the flag, or separate labels with commas
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Treat resources of TYPE as hosts whose instance id is in ATTRIBUTE. CLOUD is cloud-init's name for the cloud,
    /// and is needed if ids are numbers. Can be repeated
    #[arg(long = "host-type", value_name = "TYPE=ATTRIBUTE[@CLOUD]")]
    host_types: Vec<HostType>,
    /// Print a generated file instead of the report
    #[arg(long, value_name = "WHAT")]
    emit: Option<Emit>,
    /// Exit 1 unless every host matches one live node, and every live node matches a host
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// HCL with a guard for each matched host that has none. Append it to your guards; never overwrite them
    Guards,
    /// HCL with an import block for each host whose import id is known
    Imports,
    /// The hosts that have no agent, for `adopt --hosts-file`
    Hosts,
}

impl Reconcile {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let selector = values::combine_selectors(&self.selectors)?;
        reconcile(
            &self.state,
            selector.as_ref(),
            &self.host_types,
            || client(screen),
            |comparison| self.print(screen, comparison),
        )
        .await
    }

    /// Returns the exit code.
    fn print(&self, screen: &Screen, comparison: &Comparison<'_, '_>) -> u8 {
        if comparison.is_partial {
            screen.warn("some nodes may be missing, because the API key has a selector or a restore is unconfirmed");
        }
        let emitted = self.emit.map(|emit| match emit {
            Emit::Guards => comparison.guards(),
            Emit::Imports => comparison.imports(),
            Emit::Hosts => comparison.hosts_file(),
        });
        match &emitted {
            Some(text) => screen.result(&json!({ "text": text }), || text.clone()),
            None => screen.result(&comparison.report(), || tables(comparison)),
        }
        if matches!(self.emit, Some(Emit::Guards)) && comparison.hosts.iter().any(|host| host.guarded) {
            screen.warn(
                "hosts that already have a guard are left out. If this output has overwritten the file with their \
                 guards, restore that file: destroying a guard can tear its node down",
            );
        }
        print_summary(screen, comparison);
        u8::from(self.check && !comparison.is_consistent())
    }
}

fn tables(comparison: &Comparison<'_, '_>) -> String {
    let hosts =
        table(["ADDRESS", "INSTANCE ID", "NODE", "MATCHED BY", "GUARDED", "NOTES"], comparison.hosts.iter().map(cells));
    let node = |node: &&Node| {
        let connected = if node.connected { "yes" } else { "no" };
        [
            cell(format::node(node)),
            cell(&node.instance_id),
            cell(node.state),
            cell(connected),
            cell(format::pairs(&node.labels)),
        ]
    };
    let headers = ["LIVE, BUT NOT IN THE STATE", "INSTANCE ID", "STATE", "CONNECTED", "LABELS"];
    let tables = [hosts, table(headers, comparison.nodes_not_in_state.iter().map(node))];
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}

fn cells(compared: &ComparedHost<'_, '_>) -> [Cell; 6] {
    let mut notes = Vec::new();
    let (node, evidence, guarded) = match &compared.found {
        NodeMatch::Node(node, evidence) => {
            notes.extend(compared.doubt().map(|doubt| format!("but {doubt}")));
            notes.extend((node.state != NodeState::InService).then(|| node.state.to_string()));
            notes.extend((!node.connected).then(|| "not connected".to_owned()));
            (cell(format::node(node)), evidence.label(), if compared.guarded { "yes" } else { "no" })
        }
        NodeMatch::Ambiguous(nodes, evidence) => {
            let names = format::short_list(nodes.iter().map(|node| format::node(node)));
            let doubt = match (nodes.len(), evidence) {
                (1, Evidence::InstanceId) => ", but the cloud may be different, or another host has the same id",
                (1, _) => ", and so does another host's",
                _ => "",
            };
            notes.push(format!("its {} matches {names}{doubt}", evidence.label()));
            (Cell::styled("ambiguous", Style::new().red()), "", "")
        }
        NodeMatch::NoAgent => (Cell::styled("no agent", Style::new().yellow()), "", ""),
    };
    let statuses = [(compared.is_tainted(), "tainted"), (compared.is_deposed(), "deposed")];
    let statuses = statuses.into_iter().filter(|(applies, _)| *applies).map(|(_, status)| status.to_owned());
    let notes: Vec<_> = statuses.chain(notes).collect();
    let instance_id = cell(compared.instance_id.as_deref().unwrap_or_default());
    [cell(compared.address()), instance_id, node, cell(evidence), cell(guarded), cell(notes.join(", "))]
}

fn print_summary(screen: &Screen, Comparison { hosts, nodes_not_in_state, .. }: &Comparison<'_, '_>) {
    let count = |is: fn(&&ComparedHost<'_, '_>) -> bool| hosts.iter().filter(is).count();
    screen.note(format_args!(
        "{} in the state: {} matched ({} guarded), {} with no agent, {} ambiguous. {} not in the state.",
        format::count(hosts.len(), "host"),
        count(|host| host.node().is_some()),
        count(|host| host.guarded),
        count(|host| host.found == NodeMatch::NoAgent),
        count(|host| matches!(host.found, NodeMatch::Ambiguous(..))),
        format::count(nodes_not_in_state.len(), "live node"),
    ));
    if hosts.is_empty() {
        screen.note("If the state has hosts of a type that lastrites does not know, add --host-type TYPE=ATTRIBUTE.");
    }
}
