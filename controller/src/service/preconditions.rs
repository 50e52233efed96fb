//! Keeps a form that is sent twice, or that was filled in before something changed, from making its change.
//!
//! A form has an id, and the revision of what it showed. Both are checked in the transaction of the use case, so this
//! works with every use case that has only one.

use std::sync::Arc;

use lastrites_model::api::{Code, NamespaceName, Problem};
use lastrites_model::machine::Run;
use lastrites_model::{NodeId, RunId, Time};
use ring::digest::{SHA256, digest};

use super::access::{Action, authorize};
use crate::context::Context;
use crate::engine;
use crate::error::Result;
use crate::store::{Caller, Conn, Subject, Tx, keys, nodes, runbooks, submissions};

/// Get this before reading what the form shows. A change in between then fails the precondition.
pub(crate) async fn revision(context: &Context, caller: &Arc<Caller>, subject: &Subject) -> Result<String> {
    let action = if matches!(subject, Subject::Key(_)) { Action::ManageKeys } else { Action::ReadNodes };
    let scope = authorize(context, caller, action).await?;
    revision_in(&mut context.store.read().await?, scope.namespace(), subject, context.store.now()).await
}

/// Whether an earlier request with the caller's precondition has made its change.
pub(crate) async fn is_repeat(context: &Context, caller: &Caller) -> Result<bool> {
    let Some(precondition) = &caller.precondition else { return Ok(false) };
    submissions::exists(&mut context.store.read().await?, &precondition.submission).await
}

pub(crate) fn changed() -> Problem {
    Problem::new(Code::Stale, "this has changed since the page was shown, so the form was not accepted")
        .hint("Go back to see how it is now. The audit trail shows who has changed it.")
}

pub(super) async fn enforce(tx: &mut Tx<'_>, caller: &Caller) -> Result<()> {
    let (Some(precondition), now) = (&caller.precondition, tx.now()) else { return Ok(()) };
    // From then on, the record of an earlier submission may be deleted.
    if precondition.expires_at <= now {
        return Err(Problem::new(Code::Unauthorized, "the session has expired").into());
    }
    if !submissions::insert(tx, &precondition.submission, precondition.expires_at).await? {
        return Err(Problem::new(Code::Conflict, "this form has already made its change")
            .hint("A secret is shown only once. If you have missed one, revoke it and create another.")
            .into());
    }
    match &precondition.unchanged {
        Some((subject, seen)) if revision_in(tx, &caller.namespace, subject, now).await? != *seen => {
            Err(changed().into())
        }
        _ => Ok(()),
    }
}

async fn revision_in(conn: &mut Conn, namespace: &NamespaceName, subject: &Subject, now: Time) -> Result<String> {
    let facts = match subject {
        Subject::Node(node, run) => facts_of_node(conn, namespace, node, run.as_ref()).await?,
        Subject::Key(name) => format!("{:?}", keys::get(conn, namespace, name, now).await?),
    };
    Ok(hex::encode(&digest(&SHA256, facts.as_bytes()).as_ref()[..16]))
}

/// Everything that decides what a request for the node or the run would do.
async fn facts_of_node(conn: &mut Conn, namespace: &NamespaceName, id: &NodeId, run: Option<&RunId>) -> Result<String> {
    let record = nodes::get(conn, id).await?.filter(|it| it.node.namespace == *namespace && !it.forgotten);
    let Some(node) = record.map(|record| record.node) else { return Ok(String::new()) };
    let stored = engine::load(conn, id, run, None).await?;
    let (runtime, run) = (&stored.runtime, run.and_then(|id| stored.runtime.run(id)));
    let mut versions = Vec::new();
    for runbook in [&node.runbook].into_iter().chain(run.map(|run| &run.definition().runbook)) {
        versions.push((runbook, runbooks::definition(conn, namespace, runbook).await?.version));
    }
    let candidates: Vec<_> = nodes::candidates(conn, id).await?.into_iter().map(|node| node.id).collect();
    // The steps of a run in progress are left out, or it could never be cancelled.
    let progress = |run: &Run| (run.pass_number(), (!run.is_active()).then(|| run.view(node.node_ref(), false)));
    let identity = (&stored.identity, candidates, runtime.is_disputed(), node.connected);
    let drain = (&node.drain, Vec::from_iter(runtime.drain_runs()));
    let runs = (runtime.generation(), runtime.teardown().map(progress), drain, run.map(progress));
    Ok(format!("{:?}", (id, identity, runs, versions, &node.labels, &node.vars)))
}
