//! `lastrites node`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use console::Style;
use lastrites_client::{Client, NodeIdentifier, Selector};
use lastrites_model::api::{Node, NodeChange, NodeState, Problem, Resolved};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{check_pairs, parse_duration, printable};

use super::{Exit, client};
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};
use crate::values::{self, Pair};
use crate::words;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List nodes
    List {
        /// Only those that have all of these labels. Repeat it, or put commas between them
        #[arg(long = "selector", value_name = "K=V")]
        selectors: Vec<Selector>,
    },
    /// Show one node
    Show(Named),
    /// Wait until a node has joined and is connected
    Wait {
        #[command(flatten)]
        named: Named,
        /// Exit 3 after this long
        #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Change a node's runbook, labels or vars
    Set(Set),
    /// Suspend on_shutdown for up to 24 hours, for a host that is to stop and start again
    ExpectStop {
        #[command(flatten)]
        named: Named,
        /// The stop is over, so on_shutdown holds again
        #[arg(long)]
        over: bool,
    },
    /// Return a node to service, so that its next teardown begins from the top
    Revive(Named),
    /// Drop a node and shut its key out, with no teardown
    Forget(Named),
}

#[derive(Args)]
pub(crate) struct Named {
    /// A node id, an instance id or a name
    node: NodeIdentifier,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(override_usage = "lastrites node set <NODE> <OPTIONS>")]
pub(crate) struct Set {
    #[command(flatten)]
    named: Named,
    /// The runbook of its teardown
    #[arg(long, group = "change", value_name = "NAME")]
    runbook: Option<RunbookName>,
    /// Set a label. May repeat
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::pair)]
    label: Vec<Pair>,
    /// Set a var. May repeat
    #[arg(long, group = "change", value_name = "K=V", value_parser = values::pair)]
    var: Vec<Pair>,
    /// Remove a label. May repeat
    #[arg(long, group = "change", value_name = "K")]
    unset_label: Vec<String>,
    /// Remove a var. May repeat
    #[arg(long, group = "change", value_name = "K")]
    unset_var: Vec<String>,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::List { selectors } => list(client, screen, values::all_of(&selectors)?.as_ref()).await?,
            Self::Show(named) => show(screen, &named.find(client).await?),
            Self::Wait { named, timeout } => {
                let node = client.wait_for_node(&named.node, timeout).await?;
                screen.result(&node, || format!("{} is connected, and {}.", words::node(&node), node.state));
            }
            Self::Set(set) => {
                let change = set.change()?;
                show(screen, &client.change_node(&set.named.find(client).await?.id, &change).await?);
            }
            Self::ExpectStop { named, over } => {
                let node = client.expect_stop(&named.find(client).await?.id, !over).await?;
                screen.result(&node, || match node.stop_expected_until {
                    Some(until) => format!("A poweroff of {} starts no teardown until {until}.", words::node(&node)),
                    None => format!("{} follows its runbook's on_shutdown.", words::node(&node)),
                });
                if !node.connected {
                    screen.warn("it is not connected, and hears of this only once it is");
                }
            }
            Self::Revive(named) => {
                let node = client.revive_node(&named.find_unless_successor(client).await?.id).await?;
                screen.result(&node, || format!("{} is in service.", words::node(&node)));
            }
            Self::Forget(named) => {
                let node = named.find_unless_successor(client).await?;
                let forgotten = client.forget_node(&node.id).await?;
                let effective_node = forgotten
                    .promoted
                    .as_ref()
                    .map(|effective_node| format!(" {} takes its place.", words::node(effective_node)));
                screen.result(&forgotten, || {
                    format!("{} is forgotten.{}", words::node(&node), effective_node.unwrap_or_default())
                });
            }
        }
        Ok(0)
    }
}

impl Named {
    async fn find(&self, client: &Client) -> Result<Node, Problem> {
        Ok(client.resolve(&self.node).await?.node)
    }

    /// A command that is run again must not reach the host that has taken the first one's place.
    async fn find_unless_successor(&self, client: &Client) -> Result<Node, Problem> {
        let Resolved { node, predecessors, forgotten } = client.resolve(&self.node).await?;
        let earlier: BTreeSet<_> = predecessors.into_iter().chain(forgotten).collect();
        if earlier.is_empty() {
            return Ok(node);
        }
        let earlier = words::some_of(earlier.iter().map(ToString::to_string));
        Err(Problem::invalid(format!("that is now {}, which took the place of {earlier}", node.node_ref()))
            .hint("Nothing was changed. Give the id of the node that you mean."))
    }
}

impl Set {
    fn change(&self) -> Result<NodeChange, Problem> {
        let (labels, vars) = (self.label.iter().cloned().collect(), self.var.iter().cloned().collect());
        check_pairs(&labels, &vars).map_err(Problem::invalid)?;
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
    screen.result(&nodes, || listing(&nodes));
    match (nodes.is_empty(), selector) {
        (true, Some(selector)) => screen.note(format_args!("No node matches {}.", printable(&selector.to_string()))),
        (true, None) => screen.note("No nodes yet. A host joins with a token from `lastrites token create`."),
        (false, _) => point_out(screen, &nodes),
    }
    Ok(())
}

pub(super) fn listing(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let Node { id, name, instance_id, runbook, labels, .. } = node;
        [cell(id), cell(name), cell(instance_id), state(node), link(node), cell(runbook), cell(words::pairs(labels))]
    };
    table(["ID", "NAME", "INSTANCE", "STATE", "LINK", "RUNBOOK", "LABELS"], nodes.iter().map(row))
}

fn show(screen: &Screen, node: &Node) {
    screen.result(node, || {
        let mut lines = vec![
            ("id", cell(&node.id)),
            ("name", cell(&node.name)),
            ("instance id", cell(&node.instance_id)),
            ("state", state(node)),
            ("link", link(node)),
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
    point_out(screen, std::slice::from_ref(node));
}

/// Nodes that need a person, and the way out for each.
fn point_out(screen: &Screen, nodes: &[Node]) {
    let living: Vec<_> = nodes.iter().filter(|node| node.state == NodeState::TornDown && node.connected).collect();
    if !living.is_empty() {
        let id = if let [only] = living[..] { only.id.as_str() } else { "ID" };
        let names = words::some_of(living.iter().map(|node| words::node(node)));
        screen.warn(format_args!(
            "torn down, but still connected: {names}\n  If the host is to stay, run `lastrites node revive {id}`."
        ));
    }
    let mut conflicts = nodes.iter().filter_map(|node| Some((node, node.conflicts_with.as_ref()?)));
    for (candidate, current) in conflicts.by_ref().take(words::NAMED_AT_MOST) {
        screen.warn(format_args!(
            "{} claims the instance id of {current}, so nothing runs on it\n  \
             If it replaces that node, run `lastrites node forget {current}`.\n  \
             If not, run `lastrites node forget {}`.",
            words::node(candidate),
            candidate.id
        ));
    }
    if let more @ 1.. = conflicts.count() {
        screen.warn(format_args!("and {more} more in conflict: `lastrites node show ID` gives the way out for each"));
    }
}

fn state(node: &Node) -> Cell {
    let style = match node.state {
        NodeState::InService => Style::new().green(),
        NodeState::TearingDown => Style::new().yellow(),
        NodeState::TornDown => Style::new().dim(),
        NodeState::Conflict => Style::new().red(),
        NodeState::Unrecognized(_) => Style::new(),
    };
    Cell::styled(node.state, style)
}

fn link(node: &Node) -> Cell {
    let expected = node.connected != (node.state == NodeState::TornDown);
    let style = if expected { Style::new() } else { Style::new().yellow() };
    Cell::styled(if node.connected { "connected" } else { "away" }, style)
}
