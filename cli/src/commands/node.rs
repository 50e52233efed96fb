//! `lastrites node`: inspects and changes nodes.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use console::Style;
use lastrites_client::{Client, NodeIdentifier, Selector};
use lastrites_model::api::{Node, NodeChange, NodeState, Problem};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{check_labels_and_vars, parse_duration, printable};

use super::{Exit, client};
use crate::format;
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};
use crate::values::{self, Pair};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List nodes.
    ///
    /// Warns about conflicts, and about torn-down nodes that are still connected.
    ///
    /// With --json: an array of Node.
    List {
        /// Only nodes that have all of these labels. Repeat the flag, or separate labels with commas
        #[arg(long = "selector", value_name = "K=V")]
        selectors: Vec<Selector>,
    },
    /// Show one node.
    ///
    /// With --json: a Node.
    Show(NodeArg),
    /// Wait until a node has joined and is connected.
    ///
    /// Keeps waiting through a restart of the controller.
    ///
    /// With --json: a Node.
    ///
    /// At the timeout it exits 3, or 4 if the controller is unreachable, or 5 if the node is in conflict.
    Wait {
        #[command(flatten)]
        target: NodeArg,
        /// How long to wait
        #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Change a node's runbook, labels or vars.
    ///
    /// Give at least one change.
    ///
    /// With --json: a Node.
    Set(Set),
    /// Suspend on_shutdown for up to 24 hours, for a host that will stop and start again.
    ///
    /// During that time, a poweroff does not start a teardown. A node that is offline receives the change when it
    /// reconnects.
    ///
    /// With --json: a Node.
    ExpectStop {
        #[command(flatten)]
        target: NodeArg,
        /// End the suspension, so that on_shutdown applies again
        #[arg(long)]
        over: bool,
    },
    /// Return a node to service, so that its next teardown starts from the first step.
    ///
    /// This does not undo any step. Start the services on the host yourself.
    ///
    /// With --json: a Node.
    ///
    /// Exits 2 if NODE is a name or an instance id that an earlier node also had. Give the node id instead.
    Revive(NodeArg),
    /// Remove a node and block its key, without a teardown.
    ///
    /// If another node is in conflict with this node, it is promoted in its place.
    ///
    /// With --json: {id, promoted}. `promoted` is a Node or null.
    ///
    /// Exits 2 if NODE is a name or an instance id that an earlier node also had. Give the node id instead.
    Forget(NodeArg),
}

#[derive(Args)]
pub(crate) struct NodeArg {
    /// A node id, an instance id or a name
    node: NodeIdentifier,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(override_usage = "lastrites node set <NODE> <OPTIONS>")]
pub(crate) struct Set {
    #[command(flatten)]
    target: NodeArg,
    /// The runbook that its teardown runs
    #[arg(long, group = "change", value_name = "NAME")]
    runbook: Option<RunbookName>,
    /// Set a label. Can be repeated
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::pair)]
    label: Vec<Pair>,
    /// Set a var. Can be repeated
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::pair)]
    var: Vec<Pair>,
    /// Remove a label. Can be repeated
    #[arg(long, group = "change", value_name = "K")]
    unset_label: Vec<String>,
    /// Remove a var. Can be repeated
    #[arg(long, group = "change", value_name = "K")]
    unset_var: Vec<String>,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::List { selectors } => list(client, screen, values::combine_selectors(&selectors)?.as_ref()).await?,
            Self::Show(target) => show(screen, &target.find(client).await?),
            Self::Wait { target, timeout } => {
                let node = client.wait_for_node(&target.node, timeout).await?;
                screen.result(&node, || format!("{} is connected, and {}.", format::node(&node), node.state));
            }
            Self::Set(set) => {
                let change = set.change()?;
                show(screen, &client.change_node(&set.target.find(client).await?.id, &change).await?);
            }
            Self::ExpectStop { target, over } => {
                let node = client.expect_stop(&target.find(client).await?.id, !over).await?;
                screen.result(&node, || match node.stop_expected_until {
                    Some(until) => format!("A poweroff of {} starts no teardown until {until}.", format::node(&node)),
                    None => format!("{} follows its runbook's on_shutdown.", format::node(&node)),
                });
                if !node.connected {
                    screen.warn("the node is offline, and receives this change only when it reconnects");
                }
            }
            Self::Revive(target) => {
                let node = client.revive_node(&client.resolve_unless_successor(&target.node).await?.id).await?;
                screen.result(&node, || match node.state {
                    NodeState::InService => format!("{} is in service.", format::node(&node)),
                    state => format!("{} is revived. Its state is {state}.", format::node(&node)),
                });
            }
            Self::Forget(target) => {
                let node = client.resolve_unless_successor(&target.node).await?;
                let forgotten = client.forget_node(&node.id).await?;
                let promoted = forgotten
                    .promoted
                    .as_ref()
                    .map(|promoted| format!(" {} is promoted in its place.", format::node(promoted)));
                screen.result(&forgotten, || {
                    format!("{} is forgotten.{}", format::node(&node), promoted.unwrap_or_default())
                });
            }
        }
        Ok(0)
    }
}

impl NodeArg {
    async fn find(&self, client: &Client) -> Result<Node, Problem> {
        Ok(client.resolve(&self.node).await?.node)
    }
}

impl Set {
    fn change(&self) -> Result<NodeChange, Problem> {
        let (labels, vars) = (self.label.iter().cloned().collect(), self.var.iter().cloned().collect());
        check_labels_and_vars(&labels, &vars).map_err(Problem::invalid)?;
        let edits = |what, set: &[Pair], unset: &[String]| {
            let set = set.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
            values::by_key(what, set.chain(unset.iter().map(|key| (key.clone(), None))))
        };
        Ok(NodeChange {
            runbook: self.runbook.clone(),
            labels: edits("label", &self.label, &self.unset_label)?,
            vars: edits("var", &self.var, &self.unset_var)?,
        })
    }
}

async fn list(client: &Client, screen: &Screen, selector: Option<&Selector>) -> Result<(), Problem> {
    let mut nodes = client.nodes(selector).await?;
    nodes.sort_by(|a, b| (&a.name, a.joined_at).cmp(&(&b.name, b.joined_at)));
    screen.result(&nodes, || node_table(&nodes));
    match (nodes.is_empty(), selector) {
        (true, Some(selector)) => screen.note(format_args!("No node matches {}.", printable(&selector.to_string()))),
        (true, None) => screen.note("No nodes yet. A host joins with a token from `lastrites token create`."),
        (false, _) => warn_about_nodes(screen, &nodes),
    }
    Ok(())
}

pub(super) fn node_table(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let Node { id, name, instance_id, runbook, labels, .. } = node;
        [
            cell(id),
            cell(name),
            cell(instance_id),
            state_cell(node),
            link_cell(node),
            cell(runbook),
            cell(format::pairs(labels)),
        ]
    };
    table(["ID", "NAME", "INSTANCE", "STATE", "LINK", "RUNBOOK", "LABELS"], nodes.iter().map(row))
}

fn show(screen: &Screen, node: &Node) {
    screen.result(node, || {
        let mut lines = vec![
            ("id", cell(&node.id)),
            ("name", cell(&node.name)),
            ("instance id", cell(&node.instance_id)),
            ("state", state_cell(node)),
            ("link", link_cell(node)),
            ("link since", cell(node.link_changed_at)),
            ("runbook", cell(&node.runbook)),
        ];
        lines.extend(node.teardown_id.iter().map(|run| ("teardown", cell(run))));
        lines.extend(node.stop_expected_until.map(|until| ("stop expected", cell(format!("until {until}")))));
        lines.extend(node.labels.iter().map(|(key, value)| ("label", cell(format!("{key}={value}")))));
        lines.extend(node.vars.iter().map(|(key, value)| ("var", cell(format!("{key}={value}")))));
        lines.extend(node.cloud.iter().map(|cloud| ("cloud", cell(cloud))));
        lines.extend([
            ("host name", cell(&node.hostname)),
            ("addresses", cell(node.addresses.join(", "))),
            ("MACs", cell(node.macs.join(", "))),
            ("agent", cell(&node.agent_release)),
            ("joined", cell(format!("{} with {}", node.joined_at, node.token_id))),
        ]);
        fields(lines)
    });
    warn_about_nodes(screen, std::slice::from_ref(node));
}

/// Warns about nodes that need attention, and says what to do about each.
fn warn_about_nodes(screen: &Screen, nodes: &[Node]) {
    let still_connected: Vec<_> =
        nodes.iter().filter(|node| node.state == NodeState::TornDown && node.connected).collect();
    if !still_connected.is_empty() {
        let id = if let [only] = still_connected[..] { only.id.as_str() } else { "ID" };
        let names = format::short_list(still_connected.iter().map(|node| format::node(node)));
        screen.warn(format_args!(
            "torn down, but still connected: {names}\n  If the host is to stay, run `lastrites node revive {id}`."
        ));
    }
    let mut conflicts = nodes.iter().filter_map(|node| Some((node, node.conflicts_with.as_ref()?)));
    for (candidate, current) in conflicts.by_ref().take(format::LIST_LIMIT) {
        screen.warn(format_args!(
            "{} claims the instance id of {current}, so nothing runs on it\n  \
             If it replaces that node, run `lastrites node forget {current}`.\n  \
             If not, run `lastrites node forget {}`.",
            format::node(candidate),
            candidate.id
        ));
    }
    if let more @ 1.. = conflicts.count() {
        screen.warn(format_args!(
            "and {more} more in conflict: `lastrites node show ID` shows how to resolve each conflict"
        ));
    }
}

fn state_cell(node: &Node) -> Cell {
    let style = match node.state {
        NodeState::InService => Style::new().green(),
        NodeState::TearingDown => Style::new().yellow(),
        NodeState::TornDown => Style::new().dim(),
        NodeState::Conflict => Style::new().red(),
        NodeState::Unrecognized(_) => Style::new(),
    };
    Cell::styled(node.state, style)
}

fn link_cell(node: &Node) -> Cell {
    let expected = node.connected != (node.state == NodeState::TornDown);
    let style = if expected { Style::new() } else { Style::new().yellow() };
    Cell::styled(if node.connected { "connected" } else { "offline" }, style)
}
