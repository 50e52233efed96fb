//! Waits before a batch until it fits under its runbook's `max_unavailable`.

use std::collections::HashSet;

use lastrites_client::Client;
use lastrites_model::NodeId;
use lastrites_model::api::{Node, Problem};
use lastrites_model::runbook::RunbookName;

use super::readiness::{self, Polled, poll};
use super::stage::Workflow;
use super::{BatchState, Frontend};
use crate::evaluation::{Limit, Rules, fetch_fleet};
use crate::fleet::{is_live, is_serving};
use crate::plan::Plan;

/// The room that a batch needs under its runbook's limit.
struct Need<'a> {
    runbook: &'a RunbookName,
    nodes: Vec<&'a Node>,
    /// A host may have no node, or two.
    hosts: usize,
    /// Under `create_before_destroy`, the old hosts stay until the successors that exist already are ready.
    successors: Vec<&'a Node>,
    /// Nothing shows whether such a host is serving.
    has_host_without_node: bool,
}

impl<F: Frontend> Workflow<'_, F> {
    /// `at` is the batch's position in the roll.
    pub(super) async fn await_room_to_replace(&mut self, plan: &Plan<'_>, at: usize) -> Result<(), Problem> {
        let batch = &self.approved.rolling.batches[at];
        if let Some(runbook) = &batch.runbook {
            let has_host_without_node = batch.hosts.iter().any(|host| host.is_recreated && host.nodes.is_empty());
            let successors = batch.hosts.iter().filter_map(|host| host.successor).collect();
            self.await_room(
                plan,
                &Need {
                    runbook,
                    nodes: batch.nodes().collect(),
                    hosts: batch.hosts.len(),
                    successors,
                    has_host_without_node,
                },
            )
            .await?;
        }
        Ok(())
    }

    /// Call this before the hosts of `nodes`, which share a runbook, are drained and stopped.
    pub(super) async fn await_room_to_stop(&mut self, plan: &Plan<'_>, nodes: &[&Node]) -> Result<(), Problem> {
        let Some(first) = nodes.first() else { return Ok(()) };
        self.await_room(
            plan,
            &Need {
                runbook: &first.runbook,
                nodes: nodes.to_vec(),
                hosts: nodes.len(),
                successors: Vec::new(),
                has_host_without_node: false,
            },
        )
        .await
    }

    /// The nodes whose hosts should exist now. One that is torn down is unavailable, and not simply gone.
    fn expected_members(&self, limit: &Limit<'_>) -> HashSet<NodeId> {
        let batches = self.approved.rolling.batches.iter().zip(&self.report.batches);
        let applied = batches.filter(|(_, reported)| !matches!(reported.state, BatchState::Pending));
        let gone: HashSet<_> = applied.flat_map(|(batch, _)| batch.nodes()).map(|node| &node.id).collect();
        let successors = self.report.batches.iter().flat_map(|it| &it.hosts).filter_map(|it| it.successor_id.as_ref());
        limit.members.iter().map(|node| &node.id).chain(successors).filter(|id| !gone.contains(id)).cloned().collect()
    }

    async fn await_room(&mut self, plan: &Plan<'_>, need: &Need<'_>) -> Result<(), Problem> {
        let (frontend, rules) = (self.frontend, &self.options.rules);
        let Some((client, limit)) = self.client.zip(self.approved.rolling.limits.get(need.runbook)) else {
            return Ok(());
        };
        let expected = self.expected_members(limit);
        let room =
            poll(frontend, limit.timeout, async || find_room(client, plan, rules, need, (limit, &expected)).await);
        let hint = "Bring those nodes back, and run this command again. If a host is gone, run `lastrites notice create \
                    ID --action terminated` for its node.";
        self.session.unless_interrupted(room).await??.map_err(|why| self.gave_up(&why, limit.timeout, hint))?;
        // The wait may have been long.
        self.session.refuse_if_stale().await
    }
}

/// Whether the batch can start now. One whose hosts are all unavailable always can, because it makes nothing worse.
async fn find_room(
    client: &Client,
    plan: &Plan<'_>,
    rules: &Rules,
    need: &Need<'_>,
    (limit, expected): (&Limit<'_>, &HashSet<NodeId>),
) -> Polled<()> {
    let fleet = fetch_fleet(client, plan, rules).await?;
    let is_member = |node: &&Node| {
        node.runbook == *need.runbook && (is_serving(node) || (!is_live(node) && expected.contains(&node.id)))
    };
    let members: Vec<_> = fleet.nodes.iter().filter(is_member).collect();
    let unavailable = readiness::unavailable(client, &fleet, &members).await?;
    let is_own = |id: &NodeId| need.nodes.iter().any(|node| node.id == *id);
    let costs_a_host = need.has_host_without_node
        || members.iter().any(|node| is_own(&node.id) && unavailable.iter().all(|(it, _)| it.id != node.id));
    let is_successor = |id: &NodeId| need.successors.iter().any(|node| node.id == *id);
    let (successors, others): (Vec<_>, Vec<_>) =
        unavailable.iter().filter(|(it, _)| !is_own(&it.id)).partition(|(it, _)| is_successor(&it.id));
    let (problem, (node, why)) = match (successors.first(), others.first()) {
        _ if !costs_a_host => return Ok(Ok(())),
        (Some(first), _) => ("a successor is not ready".to_owned(), first),
        (None, Some(first)) if others.len() + need.hosts > limit.hosts => {
            (format!("the next batch would exceed max_unavailable, with {} unavailable already", others.len()), first)
        }
        (None, _) => return Ok(Ok(())),
    };
    Ok(Err(Problem { message: format!("{problem}: {}: {}", node.node_ref(), why.message), ..why.clone() }))
}
