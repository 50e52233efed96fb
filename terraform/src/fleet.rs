//! A snapshot of the controller's nodes, against which a plan or a state is evaluated.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use lastrites_client::{Client, Selector};
use lastrites_model::api::{
    Code, ControllerInfo, FleetId, Group, HostIdentifiers, Lineage, Member, NamespaceName, Node, NodeState, Problem,
    Role, Roll, RunbookSummary, TokenState,
};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, Time, TokenId};

/// How many nodes a message names before it only counts the rest.
const MAX_NAMED_NODES: usize = 50;

#[derive(Debug, Clone, Default)]
pub struct Fleet {
    /// None if the controller was not queried, because the plan cannot affect any node.
    pub id: Option<FleetId>,
    /// The namespace that everything here is from.
    pub namespace: NamespaceName,
    /// The plan's objects that may be live nodes in another namespace, by label, with that namespace if the API key
    /// may use it.
    pub elsewhere: HashMap<String, Option<NamespaceName>>,
    /// There may be more nodes than these, because the API key has a selector or a restore is unconfirmed.
    pub is_partial: bool,
    /// Oldest first.
    pub nodes: Vec<Node>,
    /// For each forgotten node that the plan or state refers to, the candidate that was promoted in its place.
    pub effective_nodes: HashMap<NodeId, Option<NodeId>>,
    pub fetched_at: Option<Time>,
    /// The role of the API key that fetched the snapshot.
    pub role: Option<Role>,
    /// Deleted runbooks are not included.
    pub runbooks: HashMap<RunbookName, RunbookSummary>,
    /// Tokens that are revoked, or whose state this release does not know. Empty if the key may not list tokens.
    pub revoked_tokens: HashSet<TokenId>,
    /// Empty if the key may not list groups.
    pub groups: Vec<Group>,
    /// The unfinished rolling replacements. Empty if the key may not list them.
    pub rolls: Vec<Roll>,
    /// The lineage of the plan's state, which names its roll. Only the gate sets it.
    pub lineage: Option<Lineage>,
    /// Nodes that have failed their readiness checks. Only the gate runs those.
    pub not_ready: HashSet<NodeId>,
}

impl Fleet {
    /// The unfinished roll of the plan's state.
    pub(crate) fn roll(&self) -> Option<&Roll> {
        self.rolls.iter().find(|roll| Some(&roll.lineage) == self.lineage.as_ref())
    }

    /// Fetches all that the evaluation of a plan needs. See [`Self::fetch_nodes`] for `referenced`. `hosts` returns
    /// the objects to look for in the other namespaces, and is called only if there are any.
    pub(crate) async fn fetch(
        client: &Client,
        referenced: &[NodeId],
        hosts: impl FnOnce(&Self) -> Vec<(String, HostIdentifiers)>,
    ) -> Result<Self, Problem> {
        let controller = client.controller().await?;
        let mut fleet = Self::fetch_nodes(client, &controller, None, referenced).await?;
        fleet.runbooks = client.runbooks().await?.into_iter().map(|runbook| (runbook.name.clone(), runbook)).collect();
        if controller.selector.is_empty() {
            let revoked = client.tokens().await?.into_iter().filter(|token| may_be_revoked(token.state));
            fleet.revoked_tokens = revoked.map(|token| token.id).collect();
            fleet.groups = client.groups().await?;
            fleet.rolls = client.rolls().await?;
        }
        if controller.has_other_namespaces {
            let (labels, hosts): (Vec<_>, Vec<_>) = hosts(&fleet).into_iter().unzip();
            let located = client.locate(&hosts).await?.into_iter();
            fleet.elsewhere = located.map(|host| (labels[host.index].clone(), host.namespace)).collect();
        }
        Ok(fleet)
    }

    /// Fetches the nodes, and the effective node of each `referenced` id that the controller does not list. Leaves the
    /// runbooks and tokens empty.
    pub(crate) async fn fetch_nodes(
        client: &Client,
        controller: &ControllerInfo,
        selector: Option<&Selector>,
        referenced: &[NodeId],
    ) -> Result<Self, Problem> {
        let mut fleet = Self {
            id: Some(controller.fleet_id.clone()),
            namespace: controller.namespace.clone(),
            is_partial: !controller.selector.is_empty() || controller.restored_at.is_some(),
            nodes: client.nodes(selector).await?,
            fetched_at: Some(SystemTime::now().into()),
            role: controller.role,
            ..Self::default()
        };
        let known: HashSet<_> = fleet.nodes.iter().map(|node| &node.id).collect();
        for id in referenced.iter().filter(|id| !known.contains(id)) {
            match client.effective_node(id).await {
                Ok(node) => drop(fleet.effective_nodes.insert(id.clone(), node.map(|node| node.id))),
                Err(problem) if matches!(problem.code, Code::UnknownNode | Code::Forbidden) => {}
                Err(problem) => return Err(problem),
            }
        }
        Ok(fleet)
    }
}

/// A revoked token adds nodes to a scaling group, and so can only stop a plan. That is the safe guess for an
/// unrecognized state.
fn may_be_revoked(state: TokenState) -> bool {
    matches!(state, TokenState::Revoked | TokenState::Unrecognized(_))
}

/// Whether the node is not torn down. A node in an unrecognized state counts as live.
pub(crate) fn is_live(node: &Node) -> bool {
    node.state != NodeState::TornDown
}

/// Whether the node is live, and is not merely a candidate for another node's instance id.
pub fn is_serving(node: &Node) -> bool {
    is_live(node) && node.state != NodeState::Conflict
}

/// Whether the node is live and its teardown has not started. In an unrecognized state, only `teardown_id` shows that.
pub fn may_be_in_service(node: &Node) -> bool {
    is_serving(node) && !may_be_tearing_down(node)
}

/// Whether the node's teardown has started and has not finished.
pub fn may_be_tearing_down(node: &Node) -> bool {
    match node.state {
        NodeState::TearingDown => true,
        NodeState::Unrecognized(_) => node.teardown_id.is_some(),
        NodeState::InService | NodeState::TornDown | NodeState::Conflict => false,
    }
}

/// Why the node counts against its runbook's `max_unavailable`, apart from its readiness check.
pub(crate) fn why_unavailable(node: &Node) -> Option<&'static str> {
    match () {
        () if !is_live(node) => Some("it is torn down"),
        () if !may_be_in_service(node) => Some("its teardown has started"),
        () if !node.connected => Some("it is offline"),
        () => node.drain.as_ref().map(|_| "it is drained"),
    }
}

/// Each instance of a group with its node: the one that has its id now, or else the last one that had it. `nodes` is
/// oldest first. An instance that is being detached is left out, because it outlives the group.
pub fn member_nodes<'g, 'n>(
    group: &'g Group,
    nodes: &'n [Node],
) -> impl Iterator<Item = (&'g Member, Option<&'n Node>)> {
    let may_be_member = |node: &&Node| node.cloud.as_deref().is_none_or(|cloud| cloud.starts_with("aws"));
    let torn_down = nodes.iter().filter(|node| !is_live(node));
    let ranked = torn_down.chain(nodes.iter().filter(|node| is_serving(node))).filter(may_be_member);
    let by_id: HashMap<_, _> = ranked.map(|node| (node.instance_id.as_str(), node)).collect();
    group
        .members
        .iter()
        .filter(|member| !member.lifecycle_state.starts_with("Detach"))
        .map(move |member| (member, by_id.get(member.instance_id.as_str()).copied()))
}

pub(crate) fn is_running(member: &Member) -> bool {
    let off = ["Terminating:Proceed", "Terminated", "Warmed:Stopped", "Warmed:Hibernated", "Warmed:Terminated"];
    !off.contains(&member.lifecycle_state.as_str())
}

/// Lists nodes for a message.
pub fn describe_nodes(nodes: &[&Node]) -> String {
    describe_first_nodes(nodes, MAX_NAMED_NODES)
}

/// Names the first `limit` nodes, and counts the rest.
pub(crate) fn describe_first_nodes(nodes: &[&Node], limit: usize) -> String {
    let named: Vec<_> = nodes.iter().take(limit).map(|node| node.node_ref().to_string()).collect();
    match nodes.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_nodes::node;

    #[test]
    fn a_node_in_an_unrecognized_state_may_be_in_service_until_it_has_a_teardown() {
        let mut node = node(1, "i-1", None, "hibernating");
        assert!(is_live(&node) && is_serving(&node) && may_be_in_service(&node) && !may_be_tearing_down(&node));
        node.teardown_id = Some("run-0000000000000001".parse().unwrap());
        assert!(is_live(&node) && is_serving(&node) && !may_be_in_service(&node) && may_be_tearing_down(&node));
    }

    #[test]
    fn a_token_in_an_unrecognized_state_may_be_revoked() {
        let states = ["active", "expired", "used-up", "revoked", "suspended"];
        let revoked = states.map(|state| may_be_revoked(serde_json::from_value(state.into()).unwrap()));
        assert_eq!(revoked, [false, false, false, true, true]);
    }
}
