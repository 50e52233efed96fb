//! Routes for runbooks.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Claim, Page, Runbook, RunbookSummary};
use lastrites_model::runbook::{RunbookName, Source};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{AppState, Routes};
use crate::error::Result;
use crate::service::runbooks;
use crate::store::Actor;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_runbooks)).routes(routes!(show_runbook, set_runbook, delete_runbook))
}

/// List runbooks, sorted by name.
#[utoipa::path(get, path = "/v1/runbooks", tag = "runbooks", params(PageQuery),
    responses((status = OK, body = Page<RunbookSummary>)))]
async fn list_runbooks(State(context): AppState, Query(query): Query<PageQuery>) -> Result<Json<Page<RunbookSummary>>> {
    runbooks::list(&context, query.after.as_deref()).await.map(Json)
}

/// Show a runbook's newest version, with its source.
#[utoipa::path(get, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path)),
    responses((status = OK, body = Runbook)))]
async fn show_runbook(State(context): AppState, Path(name): Path<RunbookName>) -> Result<Json<Runbook>> {
    runbooks::get(&context, &name).await.map(Json)
}

/// Create or update a runbook.
///
/// A changed source becomes a new version, which is sent to the runbook's nodes.
#[utoipa::path(put, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path), Claim),
    request_body = Source, responses((status = OK, body = RunbookSummary)))]
async fn set_runbook(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(name): Path<RunbookName>,
    Query(claim): Query<Claim>,
    Body(source): Body<Source>,
) -> Result<Json<RunbookSummary>> {
    runbooks::set(&context, &actor, &name, source, &claim).await.map(Json)
}

/// Delete a runbook.
///
/// Nodes and join tokens that use the runbook keep its last version.
#[utoipa::path(delete, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path), Claim),
    responses((status = OK, body = RunbookSummary)))]
async fn delete_runbook(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(name): Path<RunbookName>,
    Query(claim): Query<Claim>,
) -> Result<Json<RunbookSummary>> {
    runbooks::delete(&context, &actor, &name, &claim).await.map(Json)
}
