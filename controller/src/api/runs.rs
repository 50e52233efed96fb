//! Routes that request, show and cancel runs.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Accepted, Page, RehearsalRequest, Run, RunQuery, TaskRequest, TeardownRequest};
use lastrites_model::{NodeId, RunId};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{AppState, Routes};
use crate::error::Result;
use crate::service::runs;
use crate::store::Actor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(tear_down))
        .routes(routes!(start_task))
        .routes(routes!(rehearse))
        .routes(routes!(list_runs))
        .routes(routes!(show_run))
        .routes(routes!(cancel_run))
}

/// Tear down a node.
///
/// Starts the node's teardown, joins it if it is in progress, or resumes it. The run continues after the
/// response.
#[utoipa::path(post, path = "/v1/nodes/{id}/teardown", tag = "runs", params(("id" = String, Path)),
    request_body = TeardownRequest, responses((status = OK, body = Accepted)))]
async fn tear_down(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<TeardownRequest>,
) -> Result<Json<Accepted>> {
    runs::request_teardown(&context, &actor, &id, request).await.map(Json)
}

/// Run a task on a node.
///
/// A task runs a runbook and leaves the node in service.
#[utoipa::path(post, path = "/v1/nodes/{id}/tasks", tag = "runs", params(("id" = String, Path)),
    request_body = TaskRequest, responses((status = OK, body = Accepted)))]
async fn start_task(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<TaskRequest>,
) -> Result<Json<Accepted>> {
    runs::request_task(&context, &actor, &id, request).await.map(Json)
}

/// Rehearse a node's teardown.
///
/// Tests whether a teardown would work now: checks the link and each step's interpreter and user, and runs each
/// `check`.
#[utoipa::path(post, path = "/v1/nodes/{id}/rehearsals", tag = "runs", params(("id" = String, Path)),
    request_body = RehearsalRequest, responses((status = OK, body = Accepted)))]
async fn rehearse(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<RehearsalRequest>,
) -> Result<Json<Accepted>> {
    runs::request_rehearsal(&context, &actor, &id, request).await.map(Json)
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(RunQuery), responses((status = OK, body = Page<Run>)))]
async fn list_runs(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Query(query): Query<RunQuery>,
) -> Result<Json<Page<Run>>> {
    runs::list(&context, &actor, &query).await.map(Json)
}

/// Show a run.
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn show_run(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    runs::get(&context, &actor, &id).await.map(Json)
}

/// Cancel a run.
///
/// This frees the run's `max_parallel` slot. The run stays active until its current step has ended.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn cancel_run(
    State(context): AppState,
    Extension(actor): Extension<Actor>,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    runs::cancel(&context, &actor, &id).await.map(Json)
}
