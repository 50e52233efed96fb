//! Ties a guard or a hook to its node, and finds what has become of that node since.

use lastrites_model::api::{BindRequest, Code, Node, NodeState, Problem};
use lastrites_model::{NodeId, printable};

use super::membership::member;
use super::resolve::{listed, present};
use crate::error::Result;
use crate::store::nodes::{self, Known};
use crate::store::{Conn, Tx};

/// The node that the request means. It is marked with the request's resource.
pub(crate) async fn bind(tx: &mut Tx<'_>, request: &BindRequest) -> Result<Node> {
    let mut node = find(tx, request).await?;
    nodes::mark_bound(tx, &node.id, &request.node).await?;
    if request.host_resource_id.is_some() && node.host_resource_id != request.host_resource_id {
        node.host_resource_id.clone_from(&request.host_resource_id);
        nodes::update(tx, &node).await?;
    }
    let resource = request.host_resource_id.iter().map(|id| format!(", with the resource {id}")).collect::<String>();
    tx.audit(
        Some(&node.id),
        printable(&format!("{} was bound as {}{resource}", node.node_ref(), request.node)).into_owned(),
    );
    Ok(node)
}

pub(crate) async fn find(conn: &mut Conn, request: &BindRequest) -> Result<Node> {
    request.check().map_err(Problem::invalid)?;
    let node = match request.node.parse::<NodeId>() {
        Ok(id) => member(conn, &id).await?,
        Err(_) => choose(request, &nodes::called(conn, &request.node).await?)?,
    };
    if matches!(node.state, NodeState::TornDown | NodeState::TearingDown) {
        let how_far = if node.state == NodeState::TornDown { "has been torn down" } else { "is being torn down" };
        let hint = format!("To keep the host, start its services and run `lastrites node revive {}`.", node.id);
        return Err(Problem::invalid(format!("{} {how_far}", node.node_ref())).hint(hint).into());
    }
    // Whoever knows its id has seen it join, and it may be down just now.
    if request.node == node.id.as_str() && node.state == NodeState::InService {
        return Ok(node);
    }
    Ok(present(node)?)
}

/// `fits` are the nodes with the word as their name or instance id, oldest first.
fn choose(request: &BindRequest, fits: &[Known]) -> std::result::Result<Node, Problem> {
    let word = &request.node;
    let (fits, passed_over): (Vec<_>, Vec<_>) =
        fits.iter().filter(|fit| !fit.forgotten).partition(|fit| may_be_meant(request, fit));
    let passed_over: Vec<_> = passed_over.iter().map(|fit| &fit.node).collect();
    let among = |state| fits.iter().map(|fit| &fit.node).filter(|node| node.state == state).collect::<Vec<_>>();
    let refused = [NodeState::Conflict, NodeState::TearingDown, NodeState::TornDown];
    match (among(NodeState::InService).as_slice(), refused.into_iter().find_map(|state| among(state).pop())) {
        ([node], _) => Ok((*node).clone()),
        ([], Some(node)) => Ok(node.clone()),
        ([], None) if passed_over.is_empty() => {
            Err(Problem::new(Code::UnknownNode, format!("no node has joined as {}", printable(word)))
                .hint("Run `lastrites-agent status` on the host, and compare its instance id and name."))
        }
        ([], None) => {
            let message = format!(
                "no new node has joined as {}. These are torn down, on another cloud, or guarded as another \
                 host: {}",
                printable(word),
                listed(&passed_over)
            );
            Err(Problem::new(Code::UnknownNode, message).hint("If one of them is the host, name it by its node id."))
        }
        (several, _) => {
            let message = format!("{} fits {} nodes: {}", printable(word), several.len(), listed(several));
            let hint = "Name the node by its instance id, with `cloud` if that is a number, or by its node id.";
            Err(Problem::new(Code::Ambiguous, message).hint(hint))
        }
    }
}

/// A name comes round again, so its earlier bearers are not the host that is being waited for.
fn may_be_meant(request: &BindRequest, Known { node, bound_as, .. }: &Known) -> bool {
    let is_its_resource =
        |id: &String| node.host_resource_id.as_ref().map_or_else(|| node.has_instance_id(id), |own| own == id);
    let free = match (&request.host_resource_id, node.has_instance_id(&request.node)) {
        (None, true) => true,
        (Some(id), true) => node.host_resource_id.is_none() || is_its_resource(id),
        (Some(id), false) => bound_as.is_none() || is_its_resource(id),
        (None, false) => node.host_resource_id.is_none() && bound_as.as_ref().is_none_or(|word| *word == request.node),
    };
    let going = matches!(node.state, NodeState::TornDown | NodeState::TearingDown);
    free && (!going || node.has_instance_id(&request.node)) && (request.cloud.is_none() || node.cloud == request.cloud)
}

/// The node, or the claimant that was promoted in its place. None if it was forgotten with none.
pub(crate) async fn effective_node(conn: &mut Conn, id: &NodeId) -> Result<Option<Node>> {
    let mut id = id.clone();
    // A claimant is promoted once, and only while it is not forgotten, so the chain has no loop.
    while nodes::get(conn, &id).await?.is_some_and(|known| known.forgotten) {
        let Some(promoted) = nodes::promoted(conn, &id).await? else { return Ok(None) };
        id = promoted;
    }
    member(conn, &id).await.map(Some)
}
