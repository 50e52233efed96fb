//! The route for the audit trail.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{AuditEntry, AuditQuery, Page};
use utoipa_axum::routes;

use super::extract::Query;
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::audit;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_audit))
}

/// List the audit trail.
///
/// Each entry shows who did what, when and from which address. Refused requests are included.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(AuditQuery),
    responses((status = OK, body = Page<AuditEntry>)))]
async fn list_audit(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Page<AuditEntry>>> {
    audit::list(&context, &caller, &query).await.map(Json)
}
