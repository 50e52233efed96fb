//! `lastrites node upgrade`: replaces the agents of nodes, in batches.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;
use lastrites_client::{Client, NodeIdentifier, Selector};
use lastrites_model::api::{Code, Node, NodeState, Problem, Upgrade, UpgradeId, UpgradeRequest, UpgradeState};
use lastrites_model::{NodeId, millis, parse_duration, printable, random_id, read_text};
use serde::Serialize;

use super::list::Filters;
use super::print::node_table;
use crate::exit::Exit;
use crate::format;
use crate::screen::Screen;

#[derive(Args)]
pub(crate) struct UpgradeFlags {
    #[command(flatten)]
    targets: Targets,
    /// A signature of the controller's agent, from `ssh-keygen -Y sign -n lastrites-agent`. Give one for each
    /// architecture
    #[arg(long = "signature", value_name = "FILE", required_unless_present = "dry_run")]
    signatures: Vec<PathBuf>,
    /// How many nodes to upgrade at a time. They go one by one until the first is upgraded
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=200))]
    batch: u16,
    /// Install the controller's agent even on a node whose own has a higher version
    #[arg(long)]
    allow_downgrade: bool,
    /// How long each node may take to download the agent, and to finish its runs
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// Show the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Targets {
    /// A node id, an instance id or a name
    #[arg(value_name = "NODE")]
    identifiers: Vec<NodeIdentifier>,
    /// The nodes in service that have all of these labels. Repeat the flag, or separate labels with commas
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Every node in service in the namespace
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct NodeResult {
    node: NodeId,
    exit_code: u8,
    upgrade: Option<Upgrade>,
    error: Option<Problem>,
}

impl UpgradeFlags {
    pub(super) async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let request = UpgradeRequest {
            id: UpgradeId::try_from(random_id("upgrade")).expect("a random id is valid"),
            signatures: self.signatures.iter().map(|path| read_signature(path)).collect::<Result<_, _>>()?,
            allow_downgrade: self.allow_downgrade,
            wait_ms: millis(self.timeout),
        };
        let is_named = !self.targets.identifiers.is_empty();
        let nodes = self.targets.find(client).await?;
        if self.dry_run || !is_named {
            screen.stream(&node_table(&nodes));
        }
        if self.dry_run {
            screen.document(&Vec::from_iter(nodes.iter().map(|node| NodeResult::new(node, None, None))));
            return Ok(0);
        }
        let count = format::count(nodes.len(), "node");
        if !self.yes && !is_named {
            screen.require_confirmation(&format!("Upgrade the agents of {count}?"), &format!("upgrading {count}"))?;
        }

        // An offline node says nothing about the new agent, so it does not stop the others.
        let (connected, offline): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.connected);
        let mut results: Vec<NodeResult> = Vec::new();
        while results.len() < connected.len() && !results.iter().any(NodeResult::stops_the_rest) {
            let is_proven = results.iter().flat_map(|it| &it.upgrade).any(|it| it.state == UpgradeState::Upgraded);
            let batch = connected[results.len()..].iter().take(if is_proven { self.batch.into() } else { 1 });
            results.extend(join_all(batch.map(|node| upgrade(client, screen, node, &request))).await);
        }
        let untouched = &connected[results.len()..];
        if !untouched.is_empty() {
            screen
                .warn(format_args!("stopped at the first failure, before {}", format::count(untouched.len(), "node")));
        }
        let stopped = Problem::new(Code::Blocked, "it was not touched, because an earlier upgrade has failed");
        results.extend(untouched.iter().map(|node| NodeResult::new(node, None, Some(stopped.clone()))));
        for node in offline {
            let problem = Problem::new(Code::NodeUnreachable, "it is offline, and was not upgraded");
            screen.problem(format::node(node) + ":", &problem);
            results.push(NodeResult::new(node, None, Some(problem)));
        }
        screen.document(&results);
        Ok(results.iter().map(|result| result.exit_code).find(|code| *code != 0).unwrap_or(0))
    }
}

impl Targets {
    async fn find(self, client: &Client) -> Result<Vec<Node>, Problem> {
        if !self.identifiers.is_empty() {
            return client
                .resolve_all(&self.identifiers, None)
                .await?
                .into_iter()
                .map(|it| Ok(it.found?.node))
                .collect();
        }
        let filters = Filters { selectors: self.selectors, states: vec![NodeState::InService.to_string()] };
        let nodes = Some(filters.find(client).await?).filter(|nodes| !nodes.is_empty());
        nodes.ok_or_else(|| {
            Problem::new(Code::UnknownNode, "no node in service matches").hint("See `lastrites node list`.")
        })
    }
}

impl NodeResult {
    fn new(node: &Node, upgrade: Option<Upgrade>, error: Option<Problem>) -> Self {
        Self { node: node.id.clone(), exit_code: error.as_ref().map_or(0, |problem| problem.exit_code), upgrade, error }
    }

    /// A node that has gone offline, or has left service, since it was listed says nothing about the new agent.
    fn stops_the_rest(&self) -> bool {
        let has_left =
            |problem: &Problem| matches!(problem.code, Code::NodeUnreachable | Code::UnknownNode | Code::Conflict);
        self.error.as_ref().is_some_and(|problem| self.upgrade.is_some() || !has_left(problem))
    }
}

async fn upgrade(client: &Client, screen: &Screen, node: &Node, request: &UpgradeRequest) -> NodeResult {
    let (upgrade, error) = client.upgrade(node, request).await;
    match (&error, &upgrade) {
        (Some(problem), _) => screen.problem(format::node(node) + ":", problem),
        (None, Some(Upgrade { state, from, release, .. })) => {
            let what = match state {
                UpgradeState::Packaged => {
                    format!("has the agent's package {release}, and is left to its package manager")
                }
                UpgradeState::Unchanged => format!("already has this agent, {release}"),
                _ => format!("is upgraded from {from} to {release}"),
            };
            screen.note(format_args!("{} {}.", format::node(node), printable(&what)));
        }
        (None, None) => {}
    }
    NodeResult::new(node, upgrade, error)
}

fn read_signature(path: &Path) -> Result<String, Problem> {
    let text = File::open(path).and_then(|file| read_text(file, 1));
    match text.map_err(|error| error.to_string()) {
        // Anything else could be the private key, which must not leave this machine.
        Ok(text) if text.trim_start().starts_with("-----BEGIN SSH SIGNATURE-----") => Ok(text),
        other => {
            let why = other.err().unwrap_or_else(|| "it is not an SSH signature".to_owned());
            Err(Problem::invalid(format!("cannot use {}: {why}", path.display()))
                .hint("Give the .sig file that `ssh-keygen -Y sign -n lastrites-agent -f KEY AGENT` writes."))
        }
    }
}
