//! Lists the audit trail.

use lastrites_model::api::{AuditEntry, AuditQuery, Page};

use super::selector;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, audit};

pub(crate) async fn list(context: &Context, actor: &Actor, query: &AuditQuery) -> Result<Page<AuditEntry>> {
    let conn = &mut context.store.read().await?;
    if let Some(node) = &query.node_id {
        selector::check_id(conn, actor, node).await?;
    }
    audit::list(conn, query, actor.selector()).await
}
