//! Tears down every member of an Auto Scaling group that Terraform is about to delete. The group's lifecycle hook
//! cannot do that: `force_delete` bypasses it, and Terraform gives up on the deletion after 10 minutes.

use std::collections::HashSet;
use std::time::Duration;

use lastrites_client::{BatchRequest, Client};
use lastrites_model::api::{Code, Group, Node, Problem, RunOptions, TeardownRequest};
use lastrites_model::{NodeId, printable};
use tokio::time::{Instant, sleep};

use crate::evaluation::without_waiting;
use crate::fleet::{is_live, is_running, member_nodes};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Stops the launch of instances, and returns their nodes until none is left. Instances that were already launching
/// are seen in a later round.
pub struct GroupTeardown<'a> {
    client: &'a Client,
    group: &'a Group,
    options: RunOptions,
    returned: HashSet<NodeId>,
    /// The members that have had no node, each since when.
    without_node: Vec<(String, Instant)>,
}

impl<'a> GroupTeardown<'a> {
    pub fn new(client: &'a Client, group: &'a Group, options: RunOptions) -> Self {
        Self { client, group, options, returned: HashSet::new(), without_node: Vec::new() }
    }

    /// The next teardowns. None once every member has been returned, or has had the group's `wait` to join.
    pub async fn next(&mut self) -> Result<Option<(BatchRequest, Vec<Node>)>, Problem> {
        loop {
            let (group, nodes) = (self.suspend().await?, self.client.nodes(None).await?);
            let (mut running, mut stopped, before) = (Vec::new(), Vec::new(), std::mem::take(&mut self.without_node));
            for (member, node) in member_nodes(&group, &nodes) {
                match node {
                    None if !is_running(member) => {}
                    Some(node) if self.returned.contains(&node.id) || (!is_live(node) && !node.connected) => {}
                    Some(node) if is_running(member) || node.connected => running.push(node.clone()),
                    Some(node) => stopped.push(node.clone()),
                    None => {
                        let since = before.iter().find(|(id, _)| *id == member.instance_id).map(|(_, since)| *since);
                        self.without_node.push((member.instance_id.clone(), since.unwrap_or_else(Instant::now)));
                    }
                }
            }
            // A stopped instance, such as in a warm pool, will never run its own steps.
            let batches = [(running, self.options.clone()), (stopped, without_waiting(self.options.clone()))];
            if let Some((nodes, options)) = batches.into_iter().find(|(nodes, _)| !nodes.is_empty()) {
                self.returned.extend(nodes.iter().map(|node| node.id.clone()));
                return Ok(Some((BatchRequest::Teardown(TeardownRequest { options, ..Default::default() }), nodes)));
            }
            let wait = Duration::from_millis(group.wait_ms);
            if self.without_node.iter().all(|(_, since)| since.elapsed() >= wait) {
                return Ok(None);
            }
            sleep(POLL_INTERVAL.min(wait)).await;
        }
    }

    async fn suspend(&self) -> Result<Group, Problem> {
        let now = self.client.suspend_group(&self.group.name, true).await?;
        if (&now.id, &now.arn) == (&self.group.id, &self.group.arn) {
            return Ok(now);
        }
        let message = format!("group {} is now another Auto Scaling group: {}", now.name, printable(&now.arn));
        Err(Problem::new(Code::Conflict, message).hint("None of its members was torn down. Plan again."))
    }

    /// Names the instances that are deleted with no teardown, once [`Self::next`] has returned None.
    pub fn warning(&self) -> Option<String> {
        let ids: Vec<_> = self.without_node.iter().map(|(id, _)| printable(id)).collect();
        let (name, ids) = (&self.group.name, ids.join(", "));
        (!ids.is_empty())
            .then(|| format!("no node has joined for these instances of group {name}, so they get no teardown: {ids}"))
    }

    /// Call this after a failure. The group stays, and must be able to replace its instances.
    pub async fn abandon(&self) -> Result<(), Problem> {
        self.client.suspend_group(&self.group.name, false).await.map(drop)
    }
}
