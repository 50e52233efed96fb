//! Lists and searches the audit trail.

use std::sync::Arc;

use lastrites_model::api::{AuditEntry, AuditQuery, Page};

use super::access::{Action, authorize};
use crate::context::Context;
use crate::error::Result;
use crate::store::search::audit::{self as search, AuditSearch};
use crate::store::{Caller, audit};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, query: &AuditQuery) -> Result<Page<AuditEntry>> {
    let scope = authorize(context, caller, Action::ReadAudit).await?;
    let conn = &mut context.store.read().await?;
    scope.check_filter(conn, query.node_id.as_ref()).await?;
    audit::list(conn, scope.namespace(), query, scope.selector()).await
}

pub(crate) async fn search(context: &Context, caller: &Arc<Caller>, wanted: &AuditSearch) -> Result<Page<AuditEntry>> {
    let scope = authorize(context, caller, Action::ReadAudit).await?;
    search::find(&mut context.store.read().await?, scope.namespace(), scope.selector(), wanted).await
}
