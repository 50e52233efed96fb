//! Routes for the receivers of notifications.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Alert, Page, Receiver};
use utoipa_axum::routes;

use super::extract::Path;
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::notifications;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_receivers)).routes(routes!(test_receiver))
}

/// List the receivers of notifications.
#[utoipa::path(get, path = "/v1/receivers", tag = "notifications", responses((status = OK, body = Page<Receiver>)))]
async fn list_receivers(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<Page<Receiver>>> {
    notifications::list(&context, &caller).await.map(Json)
}

/// Send a test alert and its resolution to a receiver.
#[utoipa::path(post, path = "/v1/receivers/{name}/test", tag = "notifications", params(("name" = String, Path)),
    responses((status = OK, body = Alert)))]
async fn test_receiver(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(name): Path<String>,
) -> Result<Json<Alert>> {
    notifications::test(&context, &caller, &name).await.map(Json)
}
