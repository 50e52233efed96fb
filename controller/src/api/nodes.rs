//! Routes for nodes.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::NodeId;
use lastrites_model::api::{
    BindRequest, EffectiveNode, Forgotten, Node, NodeChange, NodeQuery, Page, ResolveQuery, Resolved,
};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::{binding, nodes, resolve};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_nodes))
        .routes(routes!(resolve_node))
        .routes(routes!(show_node, change_node, forget_node))
        .routes(routes!(revive_node))
        .routes(routes!(expect_stop, end_expected_stop))
        .routes(routes!(bind_node))
        .routes(routes!(show_effective_node))
}

/// List nodes, oldest first.
#[utoipa::path(get, path = "/v1/nodes", tag = "nodes", params(NodeQuery), responses((status = OK, body = Page<Node>)))]
async fn list_nodes(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<NodeQuery>,
) -> Result<Json<Page<Node>>> {
    nodes::list(&context, &caller, &query).await.map(Json)
}

/// Find a node by its id, instance id or name.
#[utoipa::path(get, path = "/v1/resolve", tag = "nodes", params(ResolveQuery),
    responses((status = OK, body = Resolved)))]
async fn resolve_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<ResolveQuery>,
) -> Result<Json<Resolved>> {
    resolve::resolve(&context, &caller, &query).await.map(Json)
}

/// Bind a Terraform resource to its node.
///
/// Finds the connected node of a host that Terraform created, and records the host's resource id. A node that is
/// torn down is refused.
#[utoipa::path(post, path = "/v1/bind", tag = "nodes", request_body = BindRequest,
    responses((status = OK, body = Node)))]
async fn bind_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<BindRequest>,
) -> Result<Json<Node>> {
    binding::bind(&context, &caller, &request).await.map(Json)
}

/// Show a node, or the candidate that was promoted in its place.
///
/// This also works for a forgotten node. An id that the controller has never seen gives `unknown-node`.
#[utoipa::path(get, path = "/v1/nodes/{id}/heir", tag = "nodes", operation_id = "show_heir",
    params(("id" = String, Path)),
    responses((status = OK, body = EffectiveNode)))]
async fn show_effective_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<EffectiveNode>> {
    binding::effective_node(&context, &caller, &id).await.map(Json)
}

/// Show a node.
#[utoipa::path(get, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn show_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    nodes::get(&context, &caller, &id).await.map(Json)
}

/// Change a node's runbook, labels or vars.
#[utoipa::path(patch, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    request_body = NodeChange, responses((status = OK, body = Node)))]
async fn change_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(change): Body<NodeChange>,
) -> Result<Json<Node>> {
    nodes::change(&context, &caller, &id, change).await.map(Json)
}

/// Return a node to service.
///
/// Its next teardown starts from the first step.
#[utoipa::path(post, path = "/v1/nodes/{id}/revive", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn revive_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    nodes::revive(&context, &caller, &id).await.map(Json)
}

/// Announce that a node's host will stop and start again.
///
/// For 24 hours, a poweroff does not start a teardown.
#[utoipa::path(put, path = "/v1/nodes/{id}/expected-stop", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn expect_stop(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    nodes::set_expected_stop(&context, &caller, &id, true).await.map(Json)
}

/// End a node's expected stop.
///
/// The runbook's `on_shutdown` applies again.
#[utoipa::path(delete, path = "/v1/nodes/{id}/expected-stop", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn end_expected_stop(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    nodes::set_expected_stop(&context, &caller, &id, false).await.map(Json)
}

/// Forget a node.
///
/// Blocks the node's key, ends its runs, and promotes its candidate if it has one.
#[utoipa::path(delete, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Forgotten)))]
async fn forget_node(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Forgotten>> {
    nodes::forget(&context, &caller, &id).await.map(Json)
}
