//! Routes for API keys.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{ApiKey, CreatedKey, KeyName, KeyRequest, Page};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{Routes, Shared};
use crate::error::Result;
use crate::fleet::access;
use crate::store::{Actor, keys};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_keys, create_key)).routes(routes!(revoke_key))
}

/// Every API key, by name, without its secret.
#[utoipa::path(get, path = "/v1/keys", tag = "access", params(PageQuery), responses((status = OK, body = Page<ApiKey>)))]
async fn list_keys(State(context): Shared, Query(query): Query<PageQuery>) -> Result<Json<Page<ApiKey>>> {
    Ok(Json(keys::list(&mut context.store.read().await?, query.after.as_deref(), context.store.now()).await?))
}

/// Makes an API key.
#[utoipa::path(post, path = "/v1/keys", tag = "access", request_body = KeyRequest, responses((status = OK, body = CreatedKey)))]
async fn create_key(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Body(request): Body<KeyRequest>,
) -> Result<Json<CreatedKey>> {
    let mut tx = context.store.begin(actor).await?;
    let created = access::create_key(&mut tx, &request).await?;
    tx.commit().await?;
    Ok(Json(created))
}

/// Stops a key at once, in its open streams too. The runs that it has asked for go on.
#[utoipa::path(delete, path = "/v1/keys/{name}", tag = "access", params(("name" = String, Path)),
    responses((status = OK, body = ApiKey)))]
async fn revoke_key(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(name): Path<KeyName>,
) -> Result<Json<ApiKey>> {
    let mut tx = context.store.begin(actor).await?;
    let key = access::revoke_key(&mut tx, &name).await?;
    tx.commit().await?;
    Ok(Json(key))
}
