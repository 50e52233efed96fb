//! Routes for secrets.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Page, Problem, SecretName, SecretRequest, SecretSummary};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::secrets;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// List secrets.
///
/// The list is sorted by name, and contains no values.
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", params(PageQuery),
    responses((status = OK, body = Page<SecretSummary>)))]
async fn list_secrets(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<SecretSummary>>> {
    secrets::list(&context, &caller, query.after.as_deref()).await.map(Json)
}

/// Create or update a secret.
///
/// Steps that start after this request get the new value.
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = SecretRequest, responses((status = OK, body = SecretSummary)))]
async fn set_secret(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<SecretName>,
    request: Result<Body<SecretRequest>>,
) -> Result<Json<SecretSummary>> {
    // Replace the parser's message, which may quote the value: a refusal is recorded in the audit trail.
    let Body(request) =
        request.map_err(|_| Problem::invalid("the request must be a JSON object with one string, `value`"))?;
    secrets::set(&context, &caller, &name, &request).await.map(Json)
}

/// Delete a secret.
///
/// A step that lists the secret then fails before it starts.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = OK, body = SecretSummary)))]
async fn delete_secret(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<SecretName>,
) -> Result<Json<SecretSummary>> {
    secrets::delete(&context, &caller, &name).await.map(Json)
}
