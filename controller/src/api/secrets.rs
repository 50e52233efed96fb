//! Routes for secrets.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Code, Page, Problem, SecretName, SecretRequest, SecretSummary};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{Routes, Shared};
use crate::error::Result;
use crate::store::{Actor, secrets};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// Every secret, by name, without its value.
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", params(PageQuery), responses((status = OK, body = Page<SecretSummary>)))]
async fn list_secrets(State(context): Shared, Query(query): Query<PageQuery>) -> Result<Json<Page<SecretSummary>>> {
    Ok(Json(secrets::list(&mut context.store.read().await?, query.after.as_deref()).await?))
}

/// Makes a secret, or gives it a new value for the steps that start from now on.
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = SecretRequest, responses((status = OK, body = SecretSummary)))]
async fn set_secret(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(name): Path<SecretName>,
    request: Result<Body<SecretRequest>>,
) -> Result<Json<SecretSummary>> {
    // The parser's own words may quote the value, and a refusal goes into the audit trail.
    let Body(request) =
        request.map_err(|_| Problem::invalid("the request must be a JSON object with one string, `value`"))?;
    request.check().map_err(Problem::invalid)?;
    let mut tx = context.store.begin(actor).await?;
    let summary = secrets::set(&mut tx, &name, &request.value).await?;
    tx.audit(None, format!("secret {name} was set"));
    tx.commit().await?;
    Ok(Json(summary))
}

/// Deletes a secret. A step that lists it then fails before it starts.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = OK, body = SecretSummary)))]
async fn delete_secret(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(name): Path<SecretName>,
) -> Result<Json<SecretSummary>> {
    let mut tx = context.store.begin(actor).await?;
    let missing = || {
        Problem::new(Code::NotFound, format!("there is no secret {name}")).hint("`lastrites secret list` shows them.")
    };
    let summary = secrets::delete(&mut tx, &name).await?.ok_or_else(missing)?;
    tx.audit(None, format!("secret {name} was deleted"));
    tx.commit().await?;
    Ok(Json(summary))
}
