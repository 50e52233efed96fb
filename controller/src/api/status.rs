//! The route for the status.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Status, StatusQuery};
use utoipa_axum::routes;

use super::extract::Query;
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::status;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(get_status))
}

/// Show which teardowns would not work now, and why.
#[utoipa::path(get, path = "/v1/status", tag = "nodes", params(StatusQuery), responses((status = OK, body = Status)))]
async fn get_status(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<StatusQuery>,
) -> Result<Json<Status>> {
    status::get(&context, &caller, &query).await.map(Json)
}
