//! The nodes that a plan or a state is held against.

use std::collections::{HashMap, HashSet};

use lastrites_client::{Client, Selector};
use lastrites_model::NodeId;
use lastrites_model::api::{Code, FleetId, Node, Problem};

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
    pub heirs: HashMap<NodeId, Option<NodeId>>,
}

/// Asks the controller for its nodes, and for what has become of those `named` that it does not list.
pub async fn survey(client: &Client, selector: Option<&Selector>, named: &[NodeId]) -> Result<Fleet, Problem> {
    let (controller, nodes) = (client.controller().await?, client.nodes(selector).await?);
    let mut fleet = Fleet {
        id: Some(controller.fleet_id),
        is_partial: !controller.selector.is_empty() || controller.restored_at.is_some(),
        nodes,
        heirs: Default::default(),
    };
    let listed: HashSet<_> = fleet.nodes.iter().map(|node| &node.id).collect();
    for id in named.iter().filter(|id| !listed.contains(id)) {
        match client.heir(id).await {
            Ok(heir) => drop(fleet.heirs.insert(id.clone(), heir.map(|heir| heir.id))),
            Err(problem) if problem.code == Code::UnknownNode => {}
            Err(problem) => return Err(problem),
        }
    }
    Ok(fleet)
}
