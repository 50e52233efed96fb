//! Routes that ask for runs, show them and cancel them.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{
    Accepted, Code, Page, Problem, RehearsalRequest, Run, RunKind, RunOptions, RunQuery, RunState, TaskRequest,
    TeardownRequest,
};
use lastrites_model::machine::{Event, NodeRef, RunRequest};
use lastrites_model::runbook::{IfUnreachable, RunbookName};
use lastrites_model::{NodeId, RunId, check_vars, shell_word};
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{Routes, Shared, rights};
use crate::error::{Error, Result};
use crate::fleet::engine;
use crate::fleet::membership::{member, refuse_if_replaced, require_runbook};
use crate::store::{Actor, Conn, Tx, fleet, node_runtime, runbooks, runs};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(tear_down))
        .routes(routes!(start_task))
        .routes(routes!(rehearse))
        .routes(routes!(list_runs))
        .routes(routes!(show_run))
        .routes(routes!(cancel_run))
}

/// Begins the node's teardown, joins it, or goes on with it. The run outlives the request.
#[utoipa::path(post, path = "/v1/nodes/{id}/teardown", tag = "runs", params(("id" = String, Path)),
    request_body = TeardownRequest, responses((status = OK, body = Accepted)))]
async fn tear_down(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<TeardownRequest>,
) -> Result<Json<Accepted>> {
    let TeardownRequest { options, restart, dry_run } = request;
    if restart && options.resume {
        return Err(Problem::invalid("a teardown cannot both resume and restart").into());
    }
    let mut tx = context.store.begin(actor).await?;
    let node = member(&mut tx, &id).await?;
    if restart {
        refuse_if_replaced(&mut tx, &node).await?;
    }
    let request = run_request(&mut tx, &node.runbook, options).await?;
    let accepted = accept(&mut tx, &id, Event::Teardown { request, restart }).await?;
    if dry_run { tx.undo().await } else { tx.commit().await }?;
    Ok(Json(accepted))
}

/// Runs a runbook on a node, and leaves the node in service.
#[utoipa::path(post, path = "/v1/nodes/{id}/tasks", tag = "runs", params(("id" = String, Path)),
    request_body = TaskRequest, responses((status = OK, body = Accepted)))]
async fn start_task(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<TaskRequest>,
) -> Result<Json<Accepted>> {
    let TaskRequest { runbook, key, vars, options } = request;
    check_vars(&vars).map_err(Problem::invalid)?;
    let mut tx = context.store.begin(actor).await?;
    let node = member(&mut tx, &id).await?;
    // A task that exists can be asked about even after its runbook is deleted.
    if runs::with_key(&mut tx, &id, &key).await?.is_none_or(|run| run.definition().runbook != runbook) {
        require_runbook(&mut tx, &runbook).await?;
        refuse_if_replaced(&mut tx, &node).await?;
    }
    let request = run_request(&mut tx, &runbook, options).await?;
    let accepted = accept(&mut tx, &id, Event::Task { request, key, vars }).await?;
    tx.commit().await?;
    Ok(Json(accepted))
}

/// Finds out whether a teardown would work now: checks the link, each step's interpreter and user,
/// and runs each `check`.
#[utoipa::path(post, path = "/v1/nodes/{id}/rehearsals", tag = "runs", params(("id" = String, Path)),
    request_body = RehearsalRequest, responses((status = OK, body = Accepted)))]
async fn rehearse(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<NodeId>,
    Body(request): Body<RehearsalRequest>,
) -> Result<Json<Accepted>> {
    let mut tx = context.store.begin(actor).await?;
    let node = member(&mut tx, &id).await?;
    let request =
        run_request(&mut tx, &node.runbook, RunOptions { wait_ms: request.wait_ms, ..RunOptions::default() }).await?;
    let accepted = accept(&mut tx, &id, Event::Rehearse(request)).await?;
    tx.commit().await?;
    Ok(Json(accepted))
}

/// Runs, newest first.
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(RunQuery), responses((status = OK, body = Page<Run>)))]
async fn list_runs(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Query(query): Query<RunQuery>,
) -> Result<Json<Page<Run>>> {
    let conn = &mut context.store.read().await?;
    if let Some(node) = &query.node_id {
        rights::reach(conn, &actor, node).await?;
    }
    Ok(Json(runs::list(conn, query.node_id.as_ref(), actor.selector(), query.after.as_deref()).await?))
}

/// One run.
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn show_run(State(context): Shared, Path(id): Path<RunId>) -> Result<Json<Run>> {
    Ok(Json(existing(&mut context.store.read().await?, &id).await?))
}

/// Cancels a run, and frees its place under `max_parallel`. It goes on until its step has ended.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, body = Run)))]
async fn cancel_run(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<RunId>,
) -> Result<Json<Run>> {
    let mut tx = context.store.begin(actor).await?;
    let node = existing(&mut tx, &id).await?.node_id;
    let accepted = accept(&mut tx, &node, Event::Cancel(id.clone())).await?;
    tx.commit().await?;
    Ok(Json(accepted.run))
}

pub(super) async fn existing(conn: &mut Conn, id: &RunId) -> Result<Run> {
    let missing =
        || Problem::new(Code::NotFound, format!("there is no run {id}")).hint("`lastrites run list` shows them.");
    Ok(runs::view(conn, id).await?.ok_or_else(missing)?)
}

async fn run_request(tx: &mut Tx<'_>, runbook: &RunbookName, options: RunOptions) -> Result<RunRequest> {
    Ok(RunRequest { definition: runbooks::definition(tx, runbook).await?, options, by: tx.actor() })
}

async fn accept(tx: &mut Tx<'_>, node: &NodeId, event: Event) -> Result<Accepted> {
    let asked = in_words(&event);
    let run = engine::apply(tx, node, event).await?.run;
    let run = run.ok_or_else(|| Error::Corrupt(format!("a request for {node} left no run")))?;
    let Run { kind, id, node_name, runbook, runbook_version, .. } = &run;
    let node_ref = NodeRef { id: node, name: node_name };
    if *kind == RunKind::Teardown
        && run.state == RunState::Succeeded
        && fleet::restored_at(tx).await?.is_some()
        && node_runtime::load(tx, node).await?.link().is_none()
    {
        let message = format!("{node_ref} is torn down by a restored backup's word, and may have been revived since");
        let hint = "Wait for it to dial in. Once every live node has, run `lastrites confirm-restore`.";
        return Err(Problem::new(Code::Stale, message).hint(hint).into());
    }
    tx.audit(
        Some(node),
        format!("{kind} {id} of {node_ref}, runbook {runbook} version {runbook_version}, was {asked}"),
    );
    Ok(Accepted { output_after: runs::output_mark(tx, &run.id).await?, run })
}

/// With each choice that a person may have to answer for.
fn in_words(event: &Event) -> String {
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
    let words = ["asked for".to_owned()]
        .into_iter()
        .chain(reason.map(|reason| format!("--reason {reason}")))
        .chain(flags)
        .chain(skips);
    words.collect::<Vec<_>>().join(" ")
}
