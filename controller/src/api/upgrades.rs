//! Routes for the upgrade of a node's agent.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::NodeId;
use lastrites_model::api::{Upgrade, UpgradeRequest};
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::upgrades;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(upgrade_agent, show_upgrade))
}

/// Upgrade a node's agent.
///
/// The node must be in service and connected. This replaces an earlier upgrade that has not begun to install.
#[utoipa::path(post, path = "/v1/nodes/{id}/upgrade", tag = "nodes", params(("id" = String, Path)),
    request_body = UpgradeRequest, responses((status = OK, body = Upgrade)))]
async fn upgrade_agent(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<UpgradeRequest>,
) -> Result<Json<Upgrade>> {
    upgrades::request(&context, &caller, &id, request).await.map(Json)
}

/// Show a node's last upgrade.
#[utoipa::path(get, path = "/v1/nodes/{id}/upgrade", tag = "nodes", params(("id" = String, Path)),
    responses((status = OK, body = Upgrade)))]
async fn show_upgrade(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Upgrade>> {
    upgrades::get(&context, &caller, &id).await.map(Json)
}
