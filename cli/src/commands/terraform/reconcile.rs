//! `lastrites terraform reconcile`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use console::Style;
use lastrites_client::Selector;
use lastrites_model::NodeId;
use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_terraform_core::reconcile::{Compared, Comparison, Found, compare, nodes_named};
use lastrites_terraform_core::survey;
use lastrites_terraform_core::{Evidence, HostType, State};
use serde::Serialize;
use serde_json::json;

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, table};
use crate::{values, words};

#[derive(Args)]
pub(crate) struct Reconcile {
    /// A state file of version 1 to 4, or the JSON of `terraform show -json`. `-` is stdin
    state: PathBuf,
    /// Compare only the nodes that have all of these labels. Repeat it, or put commas between them
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Count this type as a host, with its instance id in this attribute. May repeat
    #[arg(long = "host-type", value_name = "TYPE=ATTRIBUTE[@CLOUD]")]
    host_types: Vec<HostType>,
    /// Print a file in place of the report
    #[arg(long, value_name = "WHAT")]
    emit: Option<Emit>,
    /// Exit 1 if a host or a node is unmatched
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// HCL: a guard for each matched host that has none
    Guards,
    /// HCL: an import block for each host whose import id is known
    Imports,
    /// The hosts that have no agent, for `adopt --hosts-file`
    Hosts,
}

#[derive(Serialize)]
struct Report<'a> {
    hosts: Vec<Line<'a>>,
    nodes_not_in_state: &'a [&'a Node],
}

#[derive(Serialize)]
struct Line<'a> {
    address: &'a str,
    instance_id: Option<&'a str>,
    node: Option<&'a NodeId>,
    node_name: Option<&'a str>,
    node_state: Option<NodeState>,
    matched_by: Option<Evidence>,
    /// What speaks against the match, for people to read.
    doubt: Option<&'static str>,
    guarded: bool,
    tainted: bool,
    deposed: bool,
    /// The nodes that it may be, if its match is ambiguous.
    candidates: Vec<&'a NodeId>,
}

impl Reconcile {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let selector = values::all_of(&self.selectors)?;
        let unusable = |why| Problem::invalid(format!("cannot use the state {}: {why}", self.state.display()));
        let json = State::read(&self.state).map_err(unusable)?;
        let state = State::parse(&json).map_err(unusable)?;
        let fleet = survey(&client(screen)?, selector.as_ref(), &nodes_named(&state)).await?;
        if fleet.is_partial {
            screen.warn("some nodes may be out of sight: the API key has a selector, or a restore is unconfirmed");
        }
        let comparison = compare(&state, &fleet, &self.host_types);

        let emitted = self.emit.map(|emit| match emit {
            Emit::Guards => comparison.guards(),
            Emit::Imports => comparison.imports(),
            Emit::Hosts => comparison.hosts_file(),
        });
        match &emitted {
            Some(text) => screen.result(&json!({ "text": text }), || text.clone()),
            None => {
                let hosts = comparison.hosts.iter().map(Line::of).collect();
                let report = Report { hosts, nodes_not_in_state: &comparison.nodes_not_in_state };
                screen.result(&report, || tables(&comparison));
            }
        }
        if matches!(self.emit, Some(Emit::Guards)) && comparison.hosts.iter().any(|host| host.guarded) {
            screen.warn("hosts that have a guard are left out. If this has overwritten their file, restore it: a guard whose block is gone tears its node down");
        }
        sum_up(screen, &comparison);
        Ok(u8::from(self.check && !comparison.is_whole()))
    }
}

impl<'a> Line<'a> {
    fn of(compared: &'a Compared<'_, '_>) -> Self {
        let (node, matched_by, candidates) = match &compared.found {
            Found::Node(node, evidence) => (Some(*node), Some(*evidence), Vec::new()),
            Found::Ambiguous(nodes, _) => (None, None, nodes.iter().map(|node| &node.id).collect()),
            Found::NoAgent => (None, None, Vec::new()),
        };
        Self {
            address: compared.address(),
            instance_id: compared.instance_id.as_deref(),
            node: node.map(|node| &node.id),
            node_name: node.map(|node| node.name.as_str()),
            node_state: node.map(|node| node.state),
            matched_by,
            doubt: compared.doubt(),
            guarded: compared.guarded,
            tainted: compared.is_tainted(),
            deposed: compared.is_deposed(),
            candidates,
        }
    }
}

fn tables(comparison: &Comparison<'_, '_>) -> String {
    let hosts =
        table(["ADDRESS", "INSTANCE ID", "NODE", "MATCHED BY", "GUARDED", "NOTES"], comparison.hosts.iter().map(cells));
    let node = |node: &&Node| {
        let connected = if node.connected { "yes" } else { "no" };
        [
            cell(words::node(node)),
            cell(&node.instance_id),
            cell(node.state),
            cell(connected),
            cell(words::pairs(&node.labels)),
        ]
    };
    let heads = ["LIVE, BUT NOT IN THE STATE", "INSTANCE ID", "STATE", "CONNECTED", "LABELS"];
    let tables = [hosts, table(heads, comparison.nodes_not_in_state.iter().map(node))];
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}

fn cells(compared: &Compared<'_, '_>) -> [Cell; 6] {
    let mut notes = Vec::new();
    let (node, evidence, guarded) = match &compared.found {
        Found::Node(node, evidence) => {
            notes.extend(compared.doubt().map(|doubt| format!("but {doubt}")));
            notes.extend((node.state != NodeState::InService).then(|| node.state.to_string()));
            notes.extend((!node.connected).then(|| "not connected".to_owned()));
            (cell(words::node(node)), evidence.in_words(), if compared.guarded { "yes" } else { "no" })
        }
        Found::Ambiguous(nodes, evidence) => {
            let names = words::some_of(nodes.iter().map(|node| words::node(node)));
            let doubt = match (nodes.len(), evidence) {
                (1, Evidence::InstanceId) => ", but the cloud may be another, or another host has that id",
                (1, _) => ", as another host's does",
                _ => "",
            };
            notes.push(format!("its {} fits {names}{doubt}", evidence.in_words()));
            (Cell::styled("ambiguous", Style::new().red()), "", "")
        }
        Found::NoAgent => (Cell::styled("no agent", Style::new().yellow()), "", ""),
    };
    let marks = [(compared.is_tainted(), "tainted"), (compared.is_deposed(), "deposed")];
    let notes: Vec<_> = marks.into_iter().filter(|(is, _)| *is).map(|(_, mark)| mark.to_owned()).chain(notes).collect();
    let instance_id = cell(compared.instance_id.as_deref().unwrap_or_default());
    [cell(compared.address()), instance_id, node, cell(evidence), cell(guarded), cell(notes.join(", "))]
}

fn sum_up(screen: &Screen, Comparison { hosts, nodes_not_in_state, .. }: &Comparison<'_, '_>) {
    let count = |is: fn(&&Compared<'_, '_>) -> bool| hosts.iter().filter(is).count();
    screen.note(format_args!(
        "{} in the state: {} matched ({} guarded), {} with no agent, {} ambiguous. {} not in the state.",
        words::count(hosts.len(), "host"),
        count(|host| host.node().is_some()),
        count(|host| host.guarded),
        count(|host| host.found == Found::NoAgent),
        count(|host| matches!(host.found, Found::Ambiguous(..))),
        words::count(nodes_not_in_state.len(), "live node"),
    ));
    if hosts.is_empty() {
        screen.note("If it has hosts of a type that lastrites does not know, add --host-type TYPE=ATTRIBUTE.");
    }
}
