//! Answers one question: if these hosts were destroyed now, which teardowns would not work, and why?

mod namespace;
mod nodes;

use std::collections::HashSet;
use std::sync::Arc;

use lastrites_model::api::{Problem, Status, StatusQuery};

use super::access::{Action, authorize};
use super::nodes::parse_selector;
use crate::context::Context;
use crate::error::Result;
use crate::store::{self, Caller};

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, query: &StatusQuery) -> Result<Status> {
    let scope = authorize(context, caller, Action::ReadStatus).await?;
    let wanted =
        query.selector.as_deref().map(parse_selector).transpose().map_err(Problem::invalid)?.unwrap_or_default();
    let (conn, now) = (&mut context.store.read().await?, context.store.now());
    let found = store::status::nodes(conn, scope.namespace(), [&wanted, scope.selector()]).await?;
    let mut findings = nodes::findings(conn, scope.namespace(), &found, now).await?;
    let not_ready = findings.iter().filter_map(|finding| finding.node_id.as_ref()).collect::<HashSet<_>>().len();
    if wanted.is_empty() && scope.selector().is_empty() {
        findings.extend(namespace::findings(context, conn, &scope).await?);
    }
    findings.sort_by(|a, b| (a.kind, &a.subject, &a.node_id).cmp(&(b.kind, &b.subject, &b.node_id)));
    Ok(Status { nodes: found.len() as u64, ready: (found.len() - not_ready) as u64, findings })
}
