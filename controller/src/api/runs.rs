//! Routes that request, show and cancel runs.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{
    Accepted, DrainRequest, Page, RehearsalRequest, Run, RunQuery, TaskRequest, TeardownRequest,
};
use lastrites_model::{NodeId, RunId};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::runs;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(tear_down))
        .routes(routes!(start_task))
        .routes(routes!(rehearse))
        .routes(routes!(drain))
        .routes(routes!(resume))
        .routes(routes!(check_readiness))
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
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<TeardownRequest>,
) -> Result<Json<Accepted>> {
    runs::request_teardown(&context, &caller, &id, request).await.map(Json)
}

/// Run a task on a node.
///
/// A task runs a runbook and leaves the node in service.
#[utoipa::path(post, path = "/v1/nodes/{id}/tasks", tag = "runs", params(("id" = String, Path)),
    request_body = TaskRequest, responses((status = OK, body = Accepted)))]
async fn start_task(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<TaskRequest>,
) -> Result<Json<Accepted>> {
    runs::request_task(&context, &caller, &id, request).await.map(Json)
}

/// Rehearse a node's teardown.
///
/// Tests whether a teardown would work now: checks the link and each step's interpreter and user, and runs each
/// `check`.
#[utoipa::path(post, path = "/v1/nodes/{id}/rehearsals", tag = "runs", params(("id" = String, Path)),
    request_body = RehearsalRequest, responses((status = OK, body = Accepted)))]
async fn rehearse(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<RehearsalRequest>,
) -> Result<Json<Accepted>> {
    runs::request_rehearsal(&context, &caller, &id, request).await.map(Json)
}

/// Drain a node before its host is stopped.
///
/// Runs the runbook's steps that have `when = "drain"`. The node stays in service. Until it is resumed, a repeated
/// request joins or continues the same run.
#[utoipa::path(post, path = "/v1/nodes/{id}/drain", tag = "runs", params(("id" = String, Path)),
    request_body = DrainRequest, responses((status = OK, body = Accepted)))]
async fn drain(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<DrainRequest>,
) -> Result<Json<Accepted>> {
    runs::request_drain(&context, &caller, &id, request).await.map(Json)
}

/// Resume a drained node.
///
/// Waits until the node responds, and runs the runbook's steps that have `when = "resume"`. Until the next drain, a
/// repeated request joins or continues the same run.
#[utoipa::path(post, path = "/v1/nodes/{id}/resume", tag = "runs", params(("id" = String, Path)),
    request_body = DrainRequest, responses((status = OK, body = Accepted)))]
async fn resume(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
    Body(request): Body<DrainRequest>,
) -> Result<Json<Accepted>> {
    runs::request_resume(&context, &caller, &id, request).await.map(Json)
}

/// Check once whether a node is ready.
///
/// Runs the runbook's steps that have `when = "ready"`. Each request is a new run, and none waits for an offline node.
#[utoipa::path(post, path = "/v1/nodes/{id}/readiness-checks", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Accepted)))]
async fn check_readiness(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<NodeId>,
) -> Result<Json<Accepted>> {
    runs::request_readiness_check(&context, &caller, &id).await.map(Json)
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(RunQuery), responses((status = OK, body = Page<Run>)))]
async fn list_runs(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<RunQuery>,
) -> Result<Json<Page<Run>>> {
    runs::list(&context, &caller, &query).await.map(Json)
}

/// Show a run.
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn show_run(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    runs::get(&context, &caller, &id).await.map(Json)
}

/// Cancel a run.
///
/// This frees the run's `max_parallel` slot. The run stays active until its current step has ended.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn cancel_run(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    runs::cancel(&context, &caller, &id).await.map(Json)
}
