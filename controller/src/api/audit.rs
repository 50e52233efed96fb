//! The route for the audit trail.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{AuditEntry, AuditQuery, Page};
use utoipa_axum::routes;

use super::extract::Query;
use super::{Routes, Shared, rights};
use crate::error::Result;
use crate::store::{Actor, audit};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_audit))
}

/// Who did what, when and from where, with what was refused.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(AuditQuery), responses((status = OK, body = Page<AuditEntry>)))]
async fn list_audit(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Page<AuditEntry>>> {
    let conn = &mut context.store.read().await?;
    if let Some(node) = &query.node_id {
        rights::reach(conn, &actor, node).await?;
    }
    Ok(Json(audit::list(conn, &query, actor.selector()).await?))
}
