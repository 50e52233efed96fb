//! The nodes that a plan or a state is held against.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use lastrites_client::{Client, Selector};
use lastrites_model::api::{Code, FleetId, Node, Problem, Role, RunbookSummary, TokenState};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, Time, TokenId};

/// What the controller knows.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    /// None if it was not asked, since the plan could touch no node.
    pub id: Option<FleetId>,
    /// The key has a selector, or a restore is unconfirmed, so there may be more nodes than these.
    pub is_partial: bool,
    /// Oldest first.
    pub nodes: Vec<Node>,
    /// For each forgotten node that the plan names, the claimant that took its place.
    pub effective_nodes: HashMap<NodeId, Option<NodeId>>,
    /// When it was asked.
    pub at: Option<Time>,
    /// Of the key that asked.
    pub role: Option<Role>,
    /// Those that are not deleted.
    pub runbooks: HashMap<RunbookName, RunbookSummary>,
    /// Empty if the key may not list tokens.
    pub revoked_tokens: HashSet<TokenId>,
}

/// Asks the controller for its nodes, and for what has become of those `named` that it does not list.
pub async fn survey(client: &Client, selector: Option<&Selector>, named: &[NodeId]) -> Result<Fleet, Problem> {
    let (controller, nodes) = (client.controller().await?, client.nodes(selector).await?);
    let mut fleet = Fleet {
        id: Some(controller.fleet_id),
        is_partial: !controller.selector.is_empty() || controller.restored_at.is_some(),
        nodes,
        effective_nodes: Default::default(),
        at: Some(SystemTime::now().into()),
        role: controller.role,
        runbooks: client.runbooks().await?.into_iter().map(|runbook| (runbook.name.clone(), runbook)).collect(),
        revoked_tokens: Default::default(),
    };
    if controller.selector.is_empty() {
        let revoked = client.tokens().await?.into_iter().filter(|token| token.state == TokenState::Revoked);
        fleet.revoked_tokens = revoked.map(|token| token.id).collect();
    }
    let listed: HashSet<_> = fleet.nodes.iter().map(|node| &node.id).collect();
    for id in named.iter().filter(|id| !listed.contains(id)) {
        match client.effective_node(id).await {
            Ok(effective_node) => {
                drop(fleet.effective_nodes.insert(id.clone(), effective_node.map(|effective_node| effective_node.id)))
            }
            Err(problem) if matches!(problem.code, Code::UnknownNode | Code::Forbidden) => {}
            Err(problem) => return Err(problem),
        }
    }
    Ok(fleet)
}
