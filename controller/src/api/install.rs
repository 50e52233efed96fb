//! Routes for installing the agent: the details that go into user data, and the download of the binary.

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use lastrites_model::api::{ControllerInfo, ErrorBody};
use utoipa_axum::routes;

use super::download::download;
use super::extract::Path;
use super::{AppState, Authenticated, Routes};
use crate::config::AgentBinary;
use crate::error::Result;
use crate::service::install;

pub(super) fn keyed_routes() -> Routes {
    Routes::new().routes(routes!(describe_controller))
}

pub(super) fn open_routes() -> Routes {
    Routes::new().routes(routes!(download_agent))
}

/// Describe the controller.
///
/// Returns its fleet id, addresses, CA certificate and release, and the agent binaries that it offers.
#[utoipa::path(get, path = "/v1/controller", tag = "install", responses((status = OK, body = ControllerInfo)))]
async fn describe_controller(
    State(context): AppState,
    Extension(caller): Authenticated,
) -> Result<Json<ControllerInfo>> {
    install::describe_controller(&context, &caller).await.map(Json)
}

/// Download the agent binary.
///
/// User data from every release downloads the agent from this path.
#[utoipa::path(get, path = "/v1/agents/{arch}", tag = "install",
    params(("arch" = String, Path, description = "`x86_64` or `aarch64`.")),
    responses((status = OK, content_type = "application/octet-stream"), (status = NOT_FOUND, body = ErrorBody)))]
async fn download_agent(State(context): AppState, Path(arch): Path<String>) -> Result<Response> {
    let AgentBinary { offer, file } = install::agent_binary(&context, &arch).await?;
    Ok(download(file, offer.bytes, "application/octet-stream"))
}
