//! Binds a Terraform guard or hook to its node, and later finds that node or the candidate promoted in its place.

use std::sync::Arc;

use lastrites_model::api::{BindRequest, Code, EffectiveNode, Node, NodeState, Problem};
use lastrites_model::{NodeId, printable};

use super::access::{Action, Scope, authorize};
use super::resolve::{format_nodes, require_connected, wait_for_node};
use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::nodes::{self, NodeRecord};
use crate::store::{Caller, Conn, Tx};

/// Waits for the requested node, and records the request's identifier and resource id on it.
pub(crate) async fn bind(context: &Context, caller: &Arc<Caller>, request: &BindRequest) -> Result<Node> {
    let scope = authorize(context, caller, Action::Bind).await?;
    let store = &context.store;
    let lookup = || async { find(&mut store.read().await?, &scope, request).await };
    wait_for_node(store, request.wait_ms.unwrap_or(0), lookup).await?;
    transaction(context, &scope, async |tx| bind_in(tx, &scope, request).await).await
}

async fn bind_in(tx: &mut Tx<'_>, scope: &Scope, request: &BindRequest) -> Result<Node> {
    let mut node = find(tx, scope, request).await?;
    scope.check_selector(&node)?;
    nodes::mark_bound(tx, &node.id, &request.node).await?;
    if request.host_resource_id.is_some() && node.host_resource_id != request.host_resource_id {
        node.host_resource_id.clone_from(&request.host_resource_id);
        nodes::update(tx, &node).await?;
    }
    let resource = request.host_resource_id.iter().map(|id| format!(", with the resource {id}")).collect::<String>();
    tx.audit(
        scope.namespace(),
        Some(&node.id),
        printable(&format!("{} was bound as {}{resource}", node.node_ref(), request.node)).into_owned(),
    );
    Ok(node)
}

async fn find(conn: &mut Conn, scope: &Scope, request: &BindRequest) -> Result<Node> {
    request.check().map_err(Problem::invalid)?;
    let node = match request.node.parse::<NodeId>() {
        Ok(id) => scope.node(conn, &id).await?,
        Err(_) => {
            choose(scope, request, &nodes::with_name_or_instance_id(conn, scope.namespace(), &request.node).await?)?
        }
    };
    if matches!(node.state, NodeState::TornDown | NodeState::TearingDown) {
        let how_far = if node.state == NodeState::TornDown { "has been torn down" } else { "is being torn down" };
        let hint = format!("To keep the host, start its services and run `lastrites node revive {}`.", node.id);
        return Err(Problem::invalid(format!("{} {how_far}", node.node_ref())).hint(hint).into());
    }
    // A caller that knows the node id has already seen the node join, so the node may be offline now.
    if request.node == node.id.as_str() && node.state == NodeState::InService {
        return Ok(node);
    }
    Ok(require_connected(node)?)
}

/// `matches` are the nodes whose name or instance id is the requested identifier, oldest first.
fn choose(scope: &Scope, request: &BindRequest, matches: &[NodeRecord]) -> std::result::Result<Node, Problem> {
    let identifier = &request.node;
    let (matches, skipped): (Vec<_>, Vec<_>) =
        matches.iter().filter(|record| !record.forgotten).partition(|record| is_eligible(request, record));
    let skipped: Vec<_> = skipped.iter().map(|record| &record.node).collect();
    let among =
        |state| matches.iter().map(|record| &record.node).filter(|node| node.state == state).collect::<Vec<_>>();
    let refused = [NodeState::Conflict, NodeState::TearingDown, NodeState::TornDown];
    match (among(NodeState::InService).as_slice(), refused.into_iter().find_map(|state| among(state).pop())) {
        ([node], _) => Ok((*node).clone()),
        ([], Some(node)) => Ok(node.clone()),
        ([], None) if skipped.is_empty() => Err(Problem::new(
            Code::UnknownNode,
            format!("no node has joined as {}{}", printable(identifier), scope.location()),
        )
        .hint("Run `lastrites-agent status` on the host, and compare its instance id and name.")),
        ([], None) => {
            let message = format!(
                "no new node has joined as {}. These are torn down, on another cloud, or already bound to \
                 another `host_resource_id`: {}",
                printable(identifier),
                format_nodes(&skipped)
            );
            Err(Problem::new(Code::UnknownNode, message).hint("If one of them is the host, name it by its node id."))
        }
        (several, _) => {
            let message =
                format!("{} matches {} nodes: {}", printable(identifier), several.len(), format_nodes(several));
            let hint = "Name the node by its instance id, with `cloud` if that is a number, or by its node id.";
            Err(Problem::new(Code::Ambiguous, message).hint(hint))
        }
    }
}

/// Names are reused, so an earlier node with the same name must not be taken for the host that the caller waits
/// for.
fn is_eligible(request: &BindRequest, NodeRecord { node, bound_as, .. }: &NodeRecord) -> bool {
    let is_its_resource =
        |id: &String| node.host_resource_id.as_ref().map_or_else(|| node.has_instance_id(id), |own| own == id);
    let free = match (&request.host_resource_id, node.has_instance_id(&request.node)) {
        (None, true) => true,
        (Some(id), true) => node.host_resource_id.is_none() || is_its_resource(id),
        (Some(id), false) => bound_as.is_none() || is_its_resource(id),
        (None, false) => {
            node.host_resource_id.is_none() && bound_as.as_ref().is_none_or(|identifier| *identifier == request.node)
        }
    };
    let has_teardown = matches!(node.state, NodeState::TornDown | NodeState::TearingDown);
    free && (!has_teardown || node.has_instance_id(&request.node))
        && (request.cloud.is_none() || node.cloud == request.cloud)
}

/// Returns the node, or the candidate that was promoted in its place. The result has no node if the node was
/// forgotten and no candidate was promoted.
pub(crate) async fn effective_node(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<EffectiveNode> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let conn = &mut context.store.read().await?;
    let mut record = scope.record(conn, id).await?;
    // A candidate is promoted only once, and never after it is forgotten, so the chain has no loop.
    while record.forgotten {
        let Some(promoted) = nodes::promoted(conn, &record.node.id).await? else {
            return Ok(EffectiveNode { node: None });
        };
        record = scope.record(conn, &promoted).await?;
    }
    Ok(EffectiveNode { node: Some(record.node) })
}
