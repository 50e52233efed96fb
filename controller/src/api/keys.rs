//! Routes for API keys.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{ApiKey, CreatedKey, KeyName, KeyRequest, Page};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::keys;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_keys, create_key)).routes(routes!(revoke_key))
}

/// List API keys.
///
/// The list has the keys of the namespace, and those that have it among their `other_namespaces`. It contains no
/// secrets.
#[utoipa::path(get, path = "/v1/keys", tag = "access", params(PageQuery),
    responses((status = OK, body = Page<ApiKey>)))]
async fn list_keys(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<ApiKey>>> {
    keys::list(&context, &caller, query.after.as_deref()).await.map(Json)
}

/// Create an API key.
#[utoipa::path(post, path = "/v1/keys", tag = "access", request_body = KeyRequest,
    responses((status = OK, body = CreatedKey)))]
async fn create_key(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<KeyRequest>,
) -> Result<Json<CreatedKey>> {
    keys::create(&context, &caller, &request).await.map(Json)
}

/// Revoke an API key.
///
/// The key stops working immediately, also in its open streams. Runs that it requested continue.
#[utoipa::path(delete, path = "/v1/keys/{name}", tag = "access", params(("name" = String, Path)),
    responses((status = OK, body = ApiKey)))]
async fn revoke_key(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<KeyName>,
) -> Result<Json<ApiKey>> {
    keys::revoke(&context, &caller, &name).await.map(Json)
}
