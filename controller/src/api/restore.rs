//! The route that ends the doubt after a restore.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::Confirmed;
use utoipa_axum::routes;

use super::{Routes, Shared};
use crate::error::Result;
use crate::store::{Actor, fleet};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(confirm_restore))
}

/// Says that every live node has dialled in since the restore, so that an unknown node is again one that is gone.
#[utoipa::path(post, path = "/v1/restore/confirm", tag = "service", responses((status = OK, body = Confirmed)))]
async fn confirm_restore(State(context): Shared, Extension(actor): Extension<Actor>) -> Result<Json<Confirmed>> {
    let mut tx = context.store.begin(actor).await?;
    let restored_at = fleet::restored_at(&mut tx).await?;
    if let Some(at) = restored_at {
        fleet::set_restored_at(&mut tx, None).await?;
        tx.audit(None, format!("the restore of {at} was confirmed"));
    }
    tx.commit().await?;
    Ok(Json(Confirmed { restored_at }))
}
