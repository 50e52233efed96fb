//! The route that confirms a restore from a backup.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::Confirmed;
use utoipa_axum::routes;

use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::restore;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(confirm_restore))
}

/// Confirm a restore from a backup.
///
/// Call this when every live node has connected since the restore. After that, an unknown node again counts as
/// removed.
#[utoipa::path(post, path = "/v1/restore/confirm", tag = "service", responses((status = OK, body = Confirmed)))]
async fn confirm_restore(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<Confirmed>> {
    restore::confirm(&context, &caller).await.map(Json)
}
