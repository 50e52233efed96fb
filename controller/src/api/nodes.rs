//! Routes for nodes.

use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{
    BindRequest, Code, EffectiveNode, Forgotten, Node, NodeChange, NodeQuery, Page, Problem, ResolveQuery, Resolved,
};
use lastrites_model::{Labels, NodeId, check_labels};
use tokio::time::{Instant, timeout_at};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{Routes, Shared};
use crate::error::{Error, Result};
use crate::fleet::resolve::{present, resolve};
use crate::fleet::{binding, membership};
use crate::store::{Actor, Store, nodes};
use crate::wake::Topic;

/// Below the idle timeout of common load balancers.
const WAIT_LIMIT: Duration = Duration::from_secs(30);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_nodes))
        .routes(routes!(resolve_node))
        .routes(routes!(show_node, change_node, forget_node))
        .routes(routes!(revive_node))
        .routes(routes!(expect_stop, end_expected_stop))
        .routes(routes!(bind_node))
        .routes(routes!(show_heir))
}

/// Nodes, oldest first.
#[utoipa::path(get, path = "/v1/nodes", tag = "nodes", params(NodeQuery), responses((status = OK, body = Page<Node>)))]
async fn list_nodes(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Query(query): Query<NodeQuery>,
) -> Result<Json<Page<Node>>> {
    let selector = query.selector.as_deref().map(selector).transpose().map_err(Problem::invalid)?.unwrap_or_default();
    let conn = &mut context.store.read().await?;
    Ok(Json(nodes::list(conn, [&selector, actor.selector()], query.token_id.as_ref(), query.after.as_deref()).await?))
}

/// An empty selector is an error, never "all".
fn selector(text: &str) -> std::result::Result<Labels, String> {
    let mut labels = Labels::new();
    for line in text.split('\n') {
        let (name, value) = line.split_once('=').ok_or("a selector is K=V, one a line")?;
        if labels.insert(name.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
            return Err("the selector gives one label two values, which no node can have".to_owned());
        }
    }
    check_labels(&labels).map(|()| labels)
}

/// The node that an id, an instance id or a name means.
#[utoipa::path(get, path = "/v1/resolve", tag = "nodes", params(ResolveQuery), responses((status = OK, body = Resolved)))]
async fn resolve_node(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Query(query): Query<ResolveQuery>,
) -> Result<Json<Resolved>> {
    let store = &context.store;
    let look = || async {
        let found = resolve(&mut store.read().await?, &query.node).await?;
        actor.may_reach(&found.node)?;
        Ok(if query.wait_ms.is_some() { Resolved { node: present(found.node)?, ..found } } else { found })
    };
    arrival(store, query.wait_ms.unwrap_or(0), look).await.map(Json)
}

/// Finds the connected node of a host that Terraform has made, and records which resource that is.
/// A node that is torn down is refused.
#[utoipa::path(post, path = "/v1/bind", tag = "nodes", request_body = BindRequest, responses((status = OK, body = Node)))]
async fn bind_node(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Body(request): Body<BindRequest>,
) -> Result<Json<Node>> {
    let store = &context.store;
    let look = || async { binding::find(&mut store.read().await?, &request).await };
    arrival(store, request.wait_ms.unwrap_or(0), look).await?;
    let mut tx = store.begin(actor.clone()).await?;
    let node = binding::bind(&mut tx, &request).await?;
    actor.may_reach(&node)?;
    tx.commit().await?;
    Ok(Json(node))
}

/// Looks again whenever a node arrives, until the answer no longer depends on one.
async fn arrival<T, F: Future<Output = Result<T>>>(store: &Store, wait_ms: u64, look: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + Duration::from_millis(wait_ms).min(WAIT_LIMIT);
    let mut arrivals = store.subscribe([Topic::Arrival]);
    loop {
        let found = look().await;
        let may_change = |code| matches!(code, Code::UnknownNode | Code::NodeUnreachable | Code::Conflict);
        let worth_waiting = matches!(&found, Err(Error::Refused(problem)) if may_change(problem.code));
        if !worth_waiting || Instant::now() >= deadline || timeout_at(deadline, arrivals.next()).await.is_err() {
            return found;
        }
    }
}

/// What has become of a node, also of one that was forgotten. An id that the controller has never
/// known is `unknown-node`.
#[utoipa::path(get, path = "/v1/nodes/{id}/heir", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = EffectiveNode)))]
async fn show_heir(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
) -> Result<Json<EffectiveNode>> {
    let node = binding::effective_node(&mut context.store.read().await?, &id).await?;
    node.iter().try_for_each(|effective_node| actor.may_reach(effective_node))?;
    Ok(Json(EffectiveNode { node }))
}

/// One node, by its id.
#[utoipa::path(get, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn show_node(State(context): Shared, Path(id): Path<NodeId>) -> Result<Json<Node>> {
    Ok(Json(membership::member(&mut context.store.read().await?, &id).await?))
}

/// Changes a node's runbook, labels or vars.
#[utoipa::path(patch, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    request_body = NodeChange, responses((status = OK, body = Node)))]
async fn change_node(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(change): Body<NodeChange>,
) -> Result<Json<Node>> {
    let mut tx = context.store.begin(actor).await?;
    let node = membership::change(&mut tx, &id, change).await?;
    tx.commit().await?;
    Ok(Json(node))
}

/// Returns a node to service. Its next teardown begins from the top.
#[utoipa::path(post, path = "/v1/nodes/{id}/revive", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn revive_node(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    let mut tx = context.store.begin(actor).await?;
    let node = membership::revive(&mut tx, &id).await?;
    tx.commit().await?;
    Ok(Json(node))
}

/// Says that the node's host is to stop and start again. For 24 hours, a poweroff starts no teardown.
#[utoipa::path(put, path = "/v1/nodes/{id}/expected-stop", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn expect_stop(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    let mut tx = context.store.begin(actor).await?;
    let node = membership::expect_stop(&mut tx, &id, true).await?;
    tx.commit().await?;
    Ok(Json(node))
}

/// Lets the runbook's `on_shutdown` hold again.
#[utoipa::path(delete, path = "/v1/nodes/{id}/expected-stop", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Node)))]
async fn end_expected_stop(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
) -> Result<Json<Node>> {
    let mut tx = context.store.begin(actor).await?;
    let node = membership::expect_stop(&mut tx, &id, false).await?;
    tx.commit().await?;
    Ok(Json(node))
}

/// Forgets a node: shuts its key out, ends its runs, and promotes its claimant.
#[utoipa::path(delete, path = "/v1/nodes/{id}", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Forgotten)))]
async fn forget_node(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
) -> Result<Json<Forgotten>> {
    let mut tx = context.store.begin(actor).await?;
    let forgotten = membership::forget(&mut tx, &id).await?;
    tx.commit().await?;
    Ok(Json(forgotten))
}
