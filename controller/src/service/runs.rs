//! Requests teardowns, tasks and rehearsals, and shows and cancels runs.
//!
//! A request only records the run. The gateway and the executor then run its steps.

use lastrites_model::api::{
    Accepted, Code, Page, Problem, RehearsalRequest, Run, RunKind, RunOptions, RunQuery, RunState, TaskRequest,
    TeardownRequest,
};
use lastrites_model::machine::{Event, NodeRef, RunRequest};
use lastrites_model::runbook::{IfUnreachable, RunbookName};
use lastrites_model::{NodeId, RunId, check_vars, shell_word};

use super::{OnSuccess, nodes, runbooks, selector, transaction, transaction_with};
use crate::context::Context;
use crate::engine;
use crate::error::{Error, Result};
use crate::store::{self, Actor, Conn, Tx, fleet, node_runtime, runs};

/// Starts the node's teardown, joins it if it is in progress, or resumes it.
pub(crate) async fn request_teardown(
    context: &Context,
    actor: &Actor,
    id: &NodeId,
    request: TeardownRequest,
) -> Result<Accepted> {
    let TeardownRequest { options, restart, dry_run } = request;
    if restart && options.resume {
        return Err(Problem::invalid("a teardown cannot both resume and restart")
            .hint("Choose one of the two.")
            .into());
    }
    let on_success = if dry_run { OnSuccess::Rollback } else { OnSuccess::Commit };
    transaction_with(context, actor, on_success, async |tx| {
        let node = nodes::permitted(tx, actor, id).await?;
        if restart {
            nodes::refuse_if_replaced(tx, &node).await?;
        }
        let request = run_request(tx, &node.runbook, options).await?;
        submit(tx, id, Event::Teardown { request, restart }).await
    })
    .await
}

/// Runs a runbook on a node, and leaves the node in service.
pub(crate) async fn request_task(
    context: &Context,
    actor: &Actor,
    id: &NodeId,
    request: TaskRequest,
) -> Result<Accepted> {
    let TaskRequest { runbook, key, vars, options } = request;
    check_vars(&vars).map_err(Problem::invalid)?;
    transaction(context, actor, async |tx| {
        let node = nodes::permitted(tx, actor, id).await?;
        // An existing task can be requested again even after its runbook is deleted.
        if runs::with_key(tx, id, &key).await?.is_none_or(|run| run.definition().runbook != runbook) {
            runbooks::require(tx, &runbook).await?;
            nodes::refuse_if_replaced(tx, &node).await?;
        }
        let request = run_request(tx, &runbook, options).await?;
        submit(tx, id, Event::Task { request, key, vars }).await
    })
    .await
}

/// Tests whether the node's teardown would work now.
pub(crate) async fn request_rehearsal(
    context: &Context,
    actor: &Actor,
    id: &NodeId,
    request: RehearsalRequest,
) -> Result<Accepted> {
    let options = RunOptions { wait_ms: request.wait_ms, ..RunOptions::default() };
    transaction(context, actor, async |tx| {
        let node = nodes::permitted(tx, actor, id).await?;
        let request = run_request(tx, &node.runbook, options).await?;
        submit(tx, id, Event::Rehearse(request)).await
    })
    .await
}

pub(crate) async fn cancel(context: &Context, actor: &Actor, id: &RunId) -> Result<Run> {
    transaction(context, actor, async |tx| {
        let node = permitted(tx, actor, id).await?.node_id;
        Ok(submit(tx, &node, Event::Cancel(id.clone())).await?.run)
    })
    .await
}

pub(crate) async fn list(context: &Context, actor: &Actor, query: &RunQuery) -> Result<Page<Run>> {
    let conn = &mut context.store.read().await?;
    if let Some(node) = &query.node_id {
        selector::check_id(conn, actor, node).await?;
    }
    runs::list(conn, query.node_id.as_ref(), actor.selector(), query.after.as_deref()).await
}

pub(crate) async fn get(context: &Context, actor: &Actor, id: &RunId) -> Result<Run> {
    permitted(&mut context.store.read().await?, actor, id).await
}

/// Returns the run, if it exists and its node is inside the actor's selector.
async fn permitted(conn: &mut Conn, actor: &Actor, id: &RunId) -> Result<Run> {
    let run = existing(conn, id).await?;
    selector::check_id(conn, actor, &run.node_id).await?;
    Ok(run)
}

pub(super) async fn existing(conn: &mut Conn, id: &RunId) -> Result<Run> {
    let missing =
        || Problem::new(Code::NotFound, format!("there is no run {id}")).hint("`lastrites run list` shows them.");
    Ok(runs::view(conn, id).await?.ok_or_else(missing)?)
}

async fn run_request(tx: &mut Tx<'_>, runbook: &RunbookName, options: RunOptions) -> Result<RunRequest> {
    Ok(RunRequest { definition: store::runbooks::definition(tx, runbook).await?, options, by: tx.actor() })
}

/// Applies a caller's request to the node's state machine, and adds the audit entry.
async fn submit(tx: &mut Tx<'_>, node: &NodeId, event: Event) -> Result<Accepted> {
    let action = audit_text(&event);
    let run = engine::apply(tx, node, event).await?.run;
    let run = run.ok_or_else(|| Error::Corrupt(format!("a request for {node} produced no run")))?;
    let Run { kind, id, node_name, runbook, runbook_version, .. } = &run;
    let node_ref = NodeRef { id: node, name: node_name };
    if *kind == RunKind::Teardown
        && run.state == RunState::Succeeded
        && fleet::restored_at(tx).await?.is_some()
        && node_runtime::load(tx, node).await?.link().is_none()
    {
        let message = format!("{node_ref} is torn down in the restored backup, but may have been revived since");
        let hint = "Wait for the node to connect. When every live node has connected, run `lastrites confirm-restore`.";
        return Err(Problem::new(Code::Stale, message).hint(hint).into());
    }
    tx.audit(
        Some(node),
        format!("{kind} {id} of {node_ref}, runbook {runbook} version {runbook_version}, was {action}"),
    );
    Ok(Accepted { output_after: runs::output_mark(tx, &run.id).await?, run })
}

/// Describes a request for the audit trail, with each option that overrides a safeguard or gives a reason.
fn audit_text(event: &Event) -> String {
    let (request, restart) = match event {
        Event::Teardown { request, restart } => (request, *restart),
        Event::Task { request, .. } | Event::Rehearse(request) => (request, false),
        _ => return "told to cancel".to_owned(),
    };
    let RunOptions { reason, if_unreachable, resume, skip, .. } = &request.options;
    let flags = [
        (restart, "--restart"),
        (*resume, "--resume"),
        (*if_unreachable == Some(IfUnreachable::Skip), "--if-unreachable skip"),
    ];
    let flags = flags.into_iter().filter(|(given, _)| *given).map(|(_, flag)| flag.to_owned());
    let skips = skip.iter().map(|step| format!("--skip {}", shell_word(step.as_str())));
    let parts = ["asked for".to_owned()]
        .into_iter()
        .chain(reason.map(|reason| format!("--reason {reason}")))
        .chain(flags)
        .chain(skips);
    parts.collect::<Vec<_>>().join(" ")
}
