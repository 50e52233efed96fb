//! Routes for groups.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Group, GroupName, GroupRemoval, GroupRequest, Page};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::groups;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups))
        .routes(routes!(get_group, set_group, remove_group))
        .routes(routes!(suspend_group))
        .routes(routes!(resume_group))
}

/// List groups.
///
/// The list is sorted by name, and has one page.
#[utoipa::path(get, path = "/v1/groups", tag = "groups", responses((status = OK, body = Page<Group>)))]
async fn list_groups(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<Page<Group>>> {
    groups::list(&context, &caller).await.map(Json)
}

/// Get a group.
#[utoipa::path(get, path = "/v1/groups/{name}", tag = "groups", params(("name" = String, Path)),
    responses((status = OK, body = Group)))]
async fn get_group(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<GroupName>,
) -> Result<Json<Group>> {
    groups::get(&context, &caller, &name).await.map(Json)
}

/// Add a group and create its lifecycle hook, or change its timeouts.
#[utoipa::path(put, path = "/v1/groups/{name}", tag = "groups", params(("name" = String, Path)),
    request_body = GroupRequest, responses((status = OK, body = Group)))]
async fn set_group(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<GroupName>,
    Body(request): Body<GroupRequest>,
) -> Result<Json<Group>> {
    groups::set(&context, &caller, &name, request).await.map(Json)
}

/// Remove a group, and delete its lifecycle hook.
///
/// No teardown runs. After a forced removal, `error` says why the hook could not be deleted.
#[utoipa::path(delete, path = "/v1/groups/{name}", tag = "groups", params(("name" = String, Path), GroupRemoval),
    responses((status = OK, body = Group)))]
async fn remove_group(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<GroupName>,
    Query(options): Query<GroupRemoval>,
) -> Result<Json<Group>> {
    groups::remove(&context, &caller, &name, options).await.map(Json)
}

/// Stop the launch of a group's instances, before the group is deleted.
///
/// The response has the members as AWS describes them afterwards. Tear them down, and repeat this request until it
/// shows no new member.
#[utoipa::path(post, path = "/v1/groups/{name}/suspend", tag = "groups", params(("name" = String, Path)),
    responses((status = OK, body = Group)))]
async fn suspend_group(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<GroupName>,
) -> Result<Json<Group>> {
    groups::suspend(&context, &caller, &name).await.map(Json)
}

/// Let a suspended group launch instances again.
#[utoipa::path(post, path = "/v1/groups/{name}/resume", tag = "groups", params(("name" = String, Path)),
    responses((status = OK, body = Group)))]
async fn resume_group(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<GroupName>,
) -> Result<Json<Group>> {
    groups::resume(&context, &caller, &name).await.map(Json)
}
