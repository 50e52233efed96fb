//! Routes for removal notices.

use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Notice, NoticeId, NoticeQuery, NoticeRequest, NoticeWait, Page};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::notices;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_notices, create_notice))
        .routes(routes!(get_notice))
        .routes(routes!(release_notice))
}

/// List notices.
#[utoipa::path(get, path = "/v1/notices", tag = "notices", params(NoticeQuery),
    responses((status = OK, body = Page<Notice>)))]
async fn list_notices(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<NoticeQuery>,
) -> Result<Json<Page<Notice>>> {
    notices::list(&context, &caller, &query).await.map(Json)
}

/// Give notice that a host is about to be removed, or has been.
///
/// The response does not wait for the teardown. Get the notice until it has an `ended_at`, and then remove the host.
#[utoipa::path(post, path = "/v1/notices", tag = "notices", request_body = NoticeRequest,
    responses((status = OK, body = Notice)))]
async fn create_notice(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<NoticeRequest>,
) -> Result<Json<Notice>> {
    notices::create(&context, &caller, request).await.map(Json)
}

/// Get a notice, or wait for it to change.
#[utoipa::path(get, path = "/v1/notices/{id}", tag = "notices", params(("id" = String, Path), NoticeWait),
    responses((status = OK, body = Notice)))]
async fn get_notice(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NoticeId>,
    Query(NoticeWait { wait_ms }): Query<NoticeWait>,
) -> Result<Json<Notice>> {
    notices::get(&context, &caller, &id, Duration::from_millis(wait_ms.unwrap_or(0))).await.map(Json)
}

/// End a notice as missed, so that its host is no longer held.
///
/// A notice that has ended is not changed.
#[utoipa::path(post, path = "/v1/notices/{id}/release", tag = "notices", params(("id" = String, Path)),
    responses((status = OK, body = Notice)))]
async fn release_notice(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NoticeId>,
) -> Result<Json<Notice>> {
    notices::release(&context, &caller, &id).await.map(Json)
}
