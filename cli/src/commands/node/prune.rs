//! `lastrites node prune`: retires nodes whose hosts are gone, and runs their controller steps.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use clap::Args;
use futures_util::{StreamExt, stream};
use lastrites_client::{Client, Selector};
use lastrites_model::api::{Node, NodeState, Notice, NoticeAction, NoticeRequest, NoticeState, Problem};
use lastrites_model::{NodeId, Time, parse_duration};
use serde::Serialize;

use super::list::Filters;
use super::print::node_table;
use crate::commands::notice::problem_of;
use crate::exit::Exit;
use crate::format;
use crate::screen::Screen;

/// Each node's controller steps may call outside systems.
const CONCURRENCY: usize = 8;

#[derive(Args)]
pub(crate) struct Prune {
    /// Only nodes that have been offline for at least this long, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    offline_for: Duration,
    /// Only nodes that have all of these labels. Repeat the flag, or separate labels with commas
    #[arg(long = "selector", value_name = "K=V")]
    selectors: Vec<Selector>,
    /// Show the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct NodeResult {
    node: NodeId,
    exit_code: u8,
    notice: Option<Notice>,
    error: Option<Problem>,
}

impl Prune {
    pub(super) async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let mut nodes = Filters { selectors: self.selectors, states: Vec::new() }.find(client).await?;
        let now = Time::from(SystemTime::now());
        let is_live = |node: &Node| matches!(node.state, NodeState::InService | NodeState::TearingDown);
        nodes.retain(|node| is_live(node) && !node.connected && now.since(node.link_changed_at) >= self.offline_for);
        let members: HashSet<_> =
            client.groups().await?.into_iter().flat_map(|group| group.members).map(|it| it.instance_id).collect();
        let exists = |node: &Node| node.expects_stop(now) || members.contains(&node.instance_id);
        let (stopped, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(exists);
        if !stopped.is_empty() {
            let names = format::short_list(stopped.iter().map(format::node));
            screen.warn(format_args!("leaving out nodes that are drained, expected to stop, or in a group: {names}"));
        }
        screen.stream(&node_table(&nodes));
        let count = format::count(nodes.len(), "node");
        if self.dry_run || nodes.is_empty() {
            screen.note(if nodes.is_empty() {
                "No node to prune.".to_owned()
            } else {
                format!("This would prune {count}.")
            });
            let unchanged = |node: &Node| NodeResult { node: node.id.clone(), exit_code: 0, notice: None, error: None };
            screen.document(&nodes.iter().map(unchanged).collect::<Vec<_>>());
            return Ok(0);
        }
        let question = format!("Are the hosts of {count} gone? Their controller steps will run.");
        if !self.yes {
            screen.require_confirmation(&question, &format!("pruning {count}"))?;
        }
        let pruned = nodes.iter().map(|node| prune(client, screen, node));
        let results: Vec<_> = stream::iter(pruned).buffered(CONCURRENCY).collect().await;
        screen.document(&results);
        Ok(results.iter().map(|result| result.exit_code).max().unwrap_or(0))
    }
}

async fn prune(client: &Client, screen: &Screen, node: &Node) -> NodeResult {
    let (notice, error) = retire(client, node).await.unwrap_or_else(|problem| (None, Some(problem)));
    match (&error, notice.as_ref().map(|notice| notice.state)) {
        (Some(problem), _) => screen.problem(format::node(node) + ":", problem),
        (None, Some(NoticeState::Missed)) => screen.note(format::node(node) + " is pruned. Its own steps were missed."),
        (None, _) => screen.note(format::node(node) + " is pruned."),
    }
    NodeResult {
        node: node.id.clone(),
        exit_code: error.as_ref().map_or(0, |problem| problem.exit_code),
        notice,
        error,
    }
}

async fn retire(client: &Client, node: &Node) -> Result<(Option<Notice>, Option<Problem>), Problem> {
    // The prompt may have been open for long.
    let current = || client.effective_node_with_retries(&node.id);
    if current().await?.is_none_or(|now| now.link_changed_at != node.link_changed_at) {
        return Err(Problem::invalid("it has connected or been forgotten since the list was shown"));
    }
    let request = NoticeRequest {
        host: node.id.to_string(),
        action: NoticeAction::Terminated,
        wait_ms: Some(0),
        key: None,
        cloud: None,
        reason: None,
        deadline: None,
        hold_ms: 0,
        allow_successor: false,
    };
    let mut notice = client.create_notice(&request).await?;
    while notice.ended_at.is_none() {
        notice = client.changed_notice(&notice).await?;
    }
    let is_retired = current().await?.is_some_and(|now| now.state == NodeState::TornDown);
    let error = problem_of(&notice).filter(|_| !is_retired);
    Ok((Some(notice), error))
}
