//! Answers one question: if these hosts were destroyed now, which teardowns would not work, and why?

mod namespace;
mod nodes;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lastrites_model::api::{Problem, Status, StatusQuery};
use lastrites_model::runbook::RunbookName;

use super::access::{Action, authorize};
use super::nodes::parse_selector;
use crate::context::Context;
use crate::error::Result;
use crate::store::{self, Caller};

/// The counts of a [`Status`], for the nodes of one runbook.
#[derive(Default)]
pub(crate) struct Readiness {
    pub(crate) nodes: u64,
    pub(crate) ready: u64,
    /// How many have passed their last rehearsal, of whichever version.
    pub(crate) rehearsed: u64,
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, query: &StatusQuery) -> Result<Status> {
    Ok(by_runbook(context, caller, query).await?.0)
}

pub(crate) async fn by_runbook(
    context: &Context,
    caller: &Arc<Caller>,
    query: &StatusQuery,
) -> Result<(Status, BTreeMap<RunbookName, Readiness>)> {
    let scope = authorize(context, caller, Action::ReadStatus).await?;
    let wanted =
        query.selector.as_deref().map(parse_selector).transpose().map_err(Problem::invalid)?.unwrap_or_default();
    let (conn, now) = (&mut context.store.read().await?, context.store.now());
    let found = store::status::nodes(conn, scope.namespace(), [&wanted, scope.selector()]).await?;
    let mut findings = nodes::findings(conn, scope.namespace(), &found, now).await?;
    let not_ready: HashSet<_> = findings.iter().filter_map(|finding| finding.node_id.as_ref()).collect();
    let (nodes, ready) = (found.len() as u64, (found.len() - not_ready.len()) as u64);
    let mut runbooks = BTreeMap::<_, Readiness>::new();
    for node in found {
        let counts = runbooks.entry(node.runbook).or_default();
        counts.nodes += 1;
        counts.ready += u64::from(!not_ready.contains(&node.id));
        counts.rehearsed += u64::from(node.rehearsal.is_some_and(|last| last.failure.is_none()));
    }
    if wanted.is_empty() && scope.selector().is_empty() {
        findings.extend(namespace::findings(context, conn, &scope).await?);
    }
    findings.sort_by(|a, b| (a.kind, &a.subject, &a.node_id).cmp(&(b.kind, &b.subject, &b.node_id)));
    Ok((Status { nodes, ready, findings }, runbooks))
}
