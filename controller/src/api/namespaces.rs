//! Routes for namespaces.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{GrantChange, LocateRequest, Located, Namespace, NamespaceName, NamespaceRequest, Page};
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::{locate, namespaces};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_namespaces, create_namespace))
        .routes(routes!(change_namespace, delete_namespace))
        .routes(routes!(locate_hosts))
}

/// List the namespaces that the API key may use.
///
/// The list is sorted by name, and has one page.
#[utoipa::path(get, path = "/v1/namespaces", tag = "namespaces", responses((status = OK, body = Page<Namespace>)))]
async fn list_namespaces(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<Page<Namespace>>> {
    namespaces::list(&context, &caller).await.map(Json)
}

/// Create a namespace.
#[utoipa::path(post, path = "/v1/namespaces", tag = "namespaces", request_body = NamespaceRequest,
    responses((status = OK, body = Namespace)))]
async fn create_namespace(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<NamespaceRequest>,
) -> Result<Json<Namespace>> {
    namespaces::create(&context, &caller, request).await.map(Json)
}

/// Change what a namespace's steps may do on the controller.
///
/// The change applies to every step that has not started, also in runbooks that are already stored.
#[utoipa::path(patch, path = "/v1/namespaces/{name}", tag = "namespaces", params(("name" = String, Path)),
    request_body = GrantChange, responses((status = OK, body = Namespace)))]
async fn change_namespace(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<NamespaceName>,
    Body(change): Body<GrantChange>,
) -> Result<Json<Namespace>> {
    namespaces::change(&context, &caller, &name, change).await.map(Json)
}

/// Delete an empty namespace.
///
/// Its history stays, and belongs to any later namespace of the same name.
#[utoipa::path(delete, path = "/v1/namespaces/{name}", tag = "namespaces", params(("name" = String, Path)),
    responses((status = OK, body = Namespace)))]
async fn delete_namespace(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<NamespaceName>,
) -> Result<Json<Namespace>> {
    namespaces::delete(&context, &caller, &name).await.map(Json)
}

/// Find out which hosts are live nodes in another namespace.
///
/// Call this before you conclude that a host has no agent. Every other route treats such a node as unknown.
#[utoipa::path(post, path = "/v1/locate", tag = "namespaces", request_body = LocateRequest,
    responses((status = OK, body = Located)))]
async fn locate_hosts(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<LocateRequest>,
) -> Result<Json<Located>> {
    locate::locate(&context, &caller, request).await.map(Json)
}
