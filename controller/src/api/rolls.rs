//! Routes for the gate's records of rolling replacements.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Lineage, Page, Roll};
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::rolls;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_rolls, set_roll)).routes(routes!(delete_roll))
}

/// List the rolling replacements that have not finished.
#[utoipa::path(get, path = "/v1/rolls", tag = "rolls", responses((status = OK, body = Page<Roll>)))]
async fn list_rolls(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<Page<Roll>>> {
    rolls::list(&context, &caller).await.map(Json)
}

/// Record a rolling replacement.
///
/// The gate does this before its first batch. It replaces any record of the same Terraform state.
#[utoipa::path(post, path = "/v1/rolls", tag = "rolls", request_body = Roll, responses((status = OK, body = Roll)))]
async fn set_roll(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(roll): Body<Roll>,
) -> Result<Json<Roll>> {
    rolls::set(&context, &caller, roll).await.map(Json)
}

/// Forget a rolling replacement.
///
/// The name is the lineage of its Terraform state.
#[utoipa::path(delete, path = "/v1/rolls/{name}", tag = "rolls", params(("name" = String, Path)),
    responses((status = OK, body = Roll)))]
async fn delete_roll(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(lineage): Path<Lineage>,
) -> Result<Json<Roll>> {
    rolls::delete(&context, &caller, &lineage).await.map(Json)
}
