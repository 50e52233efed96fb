//! Routes for runbooks.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{
    Claim, DiffQuery, HistoryEntry, Page, RollbackRequest, Runbook, RunbookDiff, RunbookSummary,
};
use lastrites_model::runbook::{RunbookName, Source};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::{runbook_history, runbooks};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_runbooks))
        .routes(routes!(show_runbook, set_runbook, delete_runbook))
        .routes(routes!(list_versions))
        .routes(routes!(show_version))
        .routes(routes!(diff_versions))
        .routes(routes!(roll_back))
}

/// List runbooks, sorted by name.
#[utoipa::path(get, path = "/v1/runbooks", tag = "runbooks", params(PageQuery),
    responses((status = OK, body = Page<RunbookSummary>)))]
async fn list_runbooks(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<RunbookSummary>>> {
    runbooks::list(&context, &caller, query.after.as_deref()).await.map(Json)
}

/// Show a runbook's newest version, with its source.
#[utoipa::path(get, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path)),
    responses((status = OK, body = Runbook)))]
async fn show_runbook(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
) -> Result<Json<Runbook>> {
    runbooks::get(&context, &caller, &name).await.map(Json)
}

/// Create or update a runbook.
///
/// A changed source becomes a new version, which is sent to the runbook's nodes.
#[utoipa::path(put, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path), Claim),
    request_body = Source, responses((status = OK, body = RunbookSummary)))]
async fn set_runbook(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
    Query(claim): Query<Claim>,
    Body(source): Body<Source>,
) -> Result<Json<RunbookSummary>> {
    runbooks::set(&context, &caller, &name, source, &claim).await.map(Json)
}

/// Delete a runbook.
///
/// Nodes and join tokens that use the runbook keep its last version.
#[utoipa::path(delete, path = "/v1/runbooks/{name}", tag = "runbooks", params(("name" = String, Path), Claim),
    responses((status = OK, body = RunbookSummary)))]
async fn delete_runbook(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
    Query(claim): Query<Claim>,
) -> Result<Json<RunbookSummary>> {
    runbooks::delete(&context, &caller, &name, &claim).await.map(Json)
}

/// List a runbook's versions, newest first.
///
/// A deleted runbook keeps its versions.
#[utoipa::path(get, path = "/v1/runbooks/{name}/versions", tag = "runbooks",
    params(("name" = String, Path), PageQuery), responses((status = OK, body = Page<HistoryEntry>)))]
async fn list_versions(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<HistoryEntry>>> {
    runbook_history::list(&context, &caller, &name, query.after.as_deref()).await.map(Json)
}

/// Show one version of a runbook, with its source.
#[utoipa::path(get, path = "/v1/runbooks/{name}/versions/{version}", tag = "runbooks",
    params(("name" = String, Path), ("version" = u32, Path)), responses((status = OK, body = Runbook)))]
async fn show_version(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path((name, version)): Path<(RunbookName, u32)>,
) -> Result<Json<Runbook>> {
    runbook_history::get(&context, &caller, &name, version).await.map(Json)
}

/// Compare two versions of a runbook.
#[utoipa::path(get, path = "/v1/runbooks/{name}/diff", tag = "runbooks", params(("name" = String, Path), DiffQuery),
    responses((status = OK, body = RunbookDiff)))]
async fn diff_versions(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<RunbookDiff>> {
    runbook_history::diff(&context, &caller, &name, query).await.map(Json)
}

/// Restore an earlier version of a runbook.
///
/// Its source is stored as a new version, unless the runbook already has that source.
#[utoipa::path(post, path = "/v1/runbooks/{name}/rollback", tag = "runbooks", params(("name" = String, Path)),
    request_body = RollbackRequest, responses((status = OK, body = RunbookSummary)))]
async fn roll_back(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<RunbookName>,
    Body(request): Body<RollbackRequest>,
) -> Result<Json<RunbookSummary>> {
    runbook_history::roll_back(&context, &caller, &name, request.version).await.map(Json)
}
