//! `lastrites node list`, and the filters that it shares with the commands that change several nodes.

use clap::Args;
use clap::builder::PossibleValuesParser;
use lastrites_client::{Client, Selector};
use lastrites_model::api::{Node, NodeState, Problem};
use lastrites_model::printable;

use super::print::{node_table, warn_about_nodes};
use crate::screen::Screen;
use crate::{format, values};

/// Values of `--state` besides the states themselves.
const DRAINED: &str = "drained";
const OFFLINE: &str = "offline";

#[derive(Args)]
pub(super) struct Filters {
    /// Only nodes that have all of these labels. Repeat the flag, or separate labels with commas
    #[arg(long = "selector", value_name = "K=V")]
    pub(super) selectors: Vec<Selector>,
    /// Only nodes in one of these states. `drained` includes a drain or a resume that has not finished, and `offline`
    /// is a node that is not connected and not torn down. Repeat the flag, or separate states with commas
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = states())]
    pub(super) states: Vec<String>,
}

#[derive(Args)]
pub(crate) struct List {
    #[command(flatten)]
    filters: Filters,
    /// Also show torn-down nodes that are offline
    #[arg(long, short)]
    all: bool,
}

fn states() -> PossibleValuesParser {
    PossibleValuesParser::new(NodeState::ALL.iter().map(NodeState::as_str).chain([DRAINED, OFFLINE]))
}

impl Filters {
    pub(super) fn is_empty(&self) -> bool {
        self.selectors.is_empty() && self.states.is_empty()
    }

    /// Sorted by name, and then by age.
    pub(super) async fn find(&self, client: &Client) -> Result<Vec<Node>, Problem> {
        let selector = values::combine_selectors(&self.selectors)?;
        let mut nodes = client.nodes(selector.as_ref()).await?;
        // The controller has already applied the selector, unless a proxy dropped the query.
        nodes.retain(|node| selector.as_ref().is_none_or(|selector| selector.matches(node)));
        nodes.retain(|node| self.states.is_empty() || self.states.iter().any(|state| has_state(node, state)));
        nodes.sort_by(|a, b| (&a.name, a.joined_at).cmp(&(&b.name, b.joined_at)));
        Ok(nodes)
    }
}

fn has_state(node: &Node, state: &str) -> bool {
    match state {
        DRAINED => node.drain.is_some(),
        OFFLINE => !node.connected && node.state != NodeState::TornDown,
        state => node.state.as_str() == state,
    }
}

impl List {
    pub(super) async fn execute(self, client: &Client, screen: &Screen) -> Result<(), Problem> {
        let mut nodes = self.filters.find(client).await?;
        let found = nodes.len();
        let shows_all = self.all || !self.filters.states.is_empty() || screen.is_json();
        nodes.retain(|node| shows_all || node.connected || node.state != NodeState::TornDown);
        screen.result(&nodes, || node_table(&nodes));
        warn_about_nodes(screen, &nodes);
        if !screen.is_json() && !nodes.is_empty() {
            let release = client.controller().await?.release;
            if let skewed @ 1.. = nodes.iter().filter(|node| ![&*release, ""].contains(&&*node.agent_release)).count() {
                let (count, release) = (format::count(skewed, "node"), printable(&release));
                screen.note(format_args!("The controller is {release}, and the agent of {count} is another version."));
            }
        }
        match (found, found - nodes.len()) {
            (0, _) if self.filters.is_empty() => match client.controller().await? {
                controller if controller.has_other_namespaces => screen.note(format_args!(
                    "No nodes in namespace {}. `lastrites namespace list` shows the namespaces that you can select.",
                    controller.namespace
                )),
                _ => screen.note("No nodes yet. A host joins with a token from `lastrites token create`."),
            },
            (0, _) => screen.note("No node matches."),
            (_, 0) => {}
            (_, hidden) => screen.note(format_args!("--all also shows {}.", format::count(hidden, "torn-down node"))),
        }
        Ok(())
    }
}
