//! Answers one question: if these hosts were destroyed now, which teardowns would not work, and why?

mod namespace;
mod nodes;

use std::collections::BTreeMap;
use std::sync::Arc;

use lastrites_model::api::{Problem, Status, StatusQuery};
use lastrites_model::runbook::RunbookName;

use super::access::{Action, authorize};
use super::nodes::parse_selector;
use crate::context::Context;
use crate::error::Result;
use crate::store::status::Selection;
use crate::store::{Caller, Conn};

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
    let read = async |conn: &mut Conn| {
        let selection = Selection::new(conn, scope.namespace(), [&wanted, scope.selector()]).await?;
        let groups = selection.groups(conn).await?;
        Ok((nodes::findings(conn, scope.namespace(), selection, &groups, context.store.now()).await?, groups))
    };
    let ((mut findings, not_ready), groups) = context.store.snapshot(read).await?;
    let mut runbooks = BTreeMap::<_, Readiness>::new();
    for group in groups {
        let counts = runbooks.entry(group.runbook).or_default();
        counts.nodes += group.count;
        counts.ready += group.count;
        counts.rehearsed += if group.rehearsed.is_some() && !group.has_failed_rehearsal { group.count } else { 0 };
    }
    for runbook in not_ready.into_values() {
        runbooks.entry(runbook).and_modify(|counts| counts.ready -= 1);
    }
    let (nodes, ready) = runbooks.values().fold((0, 0), |(nodes, ready), it| (nodes + it.nodes, ready + it.ready));
    if wanted.is_empty() && scope.selector().is_empty() {
        findings.extend(namespace::findings(context, &mut context.store.read().await?, &scope).await?);
    }
    findings.sort_by(|a, b| (a.kind, &a.subject, &a.node_id).cmp(&(b.kind, &b.subject, &b.node_id)));
    Ok((Status { nodes, ready, findings }, runbooks))
}
