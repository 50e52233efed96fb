//! Requests teardowns, tasks, rehearsals, drains and resumes, and shows and cancels runs.
//!
//! A request only records the run. The gateway and the executor then run its steps.

use std::sync::Arc;

use lastrites_model::api::{
    Accepted, Code, DrainRequest, Page, Problem, RehearsalRequest, Run, RunKind, RunOptions, RunQuery, RunState,
    TaskRequest, TeardownRequest,
};
use lastrites_model::machine::{AttemptView, Event, NodeRef, RunRequest};
use lastrites_model::runbook::{IfUnreachable, RunbookName};
use lastrites_model::{NodeId, RunId, StepName, Time, check_vars, shell_word};

use super::access::{Action, Scope, authorize};
use super::{nodes, runbooks, transaction_as, transaction_under};
use crate::context::Context;
use crate::engine::{self, Applied};
use crate::error::{Error, Result};
use crate::store::search::runs::{self as search, DayCount, RunSearch};
use crate::store::{self, Actor, Caller, Lock, Tx, fleet, node_runtime, runs};

/// Starts the node's teardown, joins it if it is in progress, or resumes it.
pub(crate) async fn request_teardown(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    request: TeardownRequest,
) -> Result<Accepted> {
    let scope = authorize(context, caller, Action::TearDown).await?;
    let TeardownRequest { options, restart, dry_run } = request;
    refuse_both(restart, &options)?;
    let actor = if dry_run { Actor::Key(caller.for_dry_run()) } else { scope.actor() };
    // A restart takes the node's instance id back.
    let lock = if restart { Lock::Fleet } else { Lock::on(id) };
    transaction_as(context, &actor, lock, async |tx| {
        let node = scope.node(tx, id).await?;
        if restart {
            nodes::refuse_if_replaced(tx, &node).await?;
        }
        let request = run_request(tx, &scope, &node.runbook, options).await?;
        submit(context, tx, &scope, id, Event::Teardown { request, restart }).await
    })
    .await
}

/// Runs a runbook on a node, and leaves the node in service.
pub(crate) async fn request_task(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    request: TaskRequest,
) -> Result<Accepted> {
    let scope = authorize(context, caller, Action::StartTask).await?;
    let TaskRequest { runbook, key, vars, options } = request;
    check_vars(&vars).map_err(Problem::invalid)?;
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let node = scope.node(tx, id).await?;
        let existing = runs::with_key(tx, id, &key).await?.filter(|run| run.definition().runbook == runbook);
        // An existing task can be requested again even after its runbook is deleted.
        if existing.is_none() {
            runbooks::require(tx, &scope, &runbook).await?;
        }
        // Continuing a task that has stopped would also run controller steps with the successor's instance id.
        if existing.is_none_or(|run| !run.is_active() && run.state() != RunState::Succeeded) {
            nodes::refuse_if_replaced(tx, &node).await?;
        }
        let request = run_request(tx, &scope, &runbook, options).await?;
        submit(context, tx, &scope, id, Event::Task { request, key, vars }).await
    })
    .await
}

/// Tests whether the node's teardown would work now.
pub(crate) async fn request_rehearsal(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    request: RehearsalRequest,
) -> Result<Accepted> {
    let scope = authorize(context, caller, Action::Rehearse).await?;
    let options = RunOptions { wait_ms: request.wait_ms, ..RunOptions::default() };
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let node = scope.node(tx, id).await?;
        let request = run_request(tx, &scope, &node.runbook, options).await?;
        submit(context, tx, &scope, id, Event::Rehearse(request)).await
    })
    .await
}

/// Runs the node's readiness check once. It changes nothing and is repeated often, so it has no audit entry.
pub(crate) async fn request_readiness_check(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<Accepted> {
    let scope = authorize(context, caller, Action::CheckReadiness).await?;
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let node = scope.node(tx, id).await?;
        let request = run_request(tx, &scope, &node.runbook, RunOptions::default()).await?;
        let run = engine::apply(tx, id, Event::CheckReadiness(request)).await?.run;
        Ok(Accepted {
            run: context.with_url(run.ok_or_else(|| Error::Corrupt(format!("a check of {id} produced no run")))?),
            output_after: 0,
        })
    })
    .await
}

/// Starts the node's drain, joins it if it is in progress, or continues it.
pub(crate) async fn request_drain(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    request: DrainRequest,
) -> Result<Accepted> {
    let event = |request, restart, by_gate| Event::Drain { request, restart, by_gate };
    request_around_stop(context, caller, id, request, event).await
}

/// Starts the resume of a drained node, joins it if it is in progress, or continues it.
pub(crate) async fn request_resume(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    request: DrainRequest,
) -> Result<Accepted> {
    let event = |request, restart, by_gate| Event::Resume { request, restart, by_gate };
    request_around_stop(context, caller, id, request, event).await
}

async fn request_around_stop(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    DrainRequest { options, restart, by_gate }: DrainRequest,
    event: fn(RunRequest, bool, bool) -> Event,
) -> Result<Accepted> {
    let scope = authorize(context, caller, Action::Drain).await?;
    refuse_both(restart, &options)?;
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let node = scope.node(tx, id).await?;
        let request = run_request(tx, &scope, &node.runbook, options).await?;
        submit(context, tx, &scope, id, event(request, restart, by_gate)).await
    })
    .await
}

fn refuse_both(restart: bool, options: &RunOptions) -> Result<(), Problem> {
    match restart && options.resume {
        true => Err(Problem::invalid("a request cannot both resume and restart a run").hint("Choose one of the two.")),
        false => Ok(()),
    }
}

pub(crate) async fn cancel(context: &Context, caller: &Arc<Caller>, id: &RunId) -> Result<Run> {
    let scope = authorize(context, caller, Action::Cancel).await?;
    let node = scope.run(&mut context.store.read().await?, id).await?.node_id;
    transaction_under(context, &scope, Lock::on(&node), async |tx| {
        scope.run(tx, id).await?;
        Ok(submit(context, tx, &scope, &node, Event::Cancel(id.clone())).await?.run)
    })
    .await
}

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, query: &RunQuery) -> Result<Page<Run>> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    let conn = &mut context.store.read().await?;
    scope.check_filter(conn, query.node_id.as_ref()).await?;
    let page = runs::list(conn, scope.namespace(), query.node_id.as_ref(), scope.selector(), query.after.as_deref());
    let Page { items, next } = page.await?;
    Ok(Page { items: items.into_iter().map(|run| context.with_url(run)).collect(), next })
}

pub(crate) async fn search(context: &Context, caller: &Arc<Caller>, wanted: &RunSearch) -> Result<Page<Run>> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    search::find(&mut context.store.read().await?, scope.namespace(), scope.selector(), wanted).await
}

pub(crate) async fn count_teardowns(context: &Context, caller: &Arc<Caller>, since: Time) -> Result<Vec<DayCount>> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    search::count_teardowns(&mut context.store.read().await?, scope.namespace(), scope.selector(), since).await
}

/// A run, with what the API's type leaves out.
pub(crate) struct RunDetails {
    pub(crate) run: Run,
    /// Oldest first.
    pub(crate) attempts: Vec<AttemptView>,
    /// Under `max_parallel`.
    pub(crate) has_slot: bool,
    /// Its failure or unknown outcome has stopped the run.
    pub(crate) stopped_step: Option<StepName>,
}

pub(crate) async fn details(context: &Context, caller: &Arc<Caller>, id: &RunId) -> Result<RunDetails> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    let conn = &mut context.store.read().await?;
    let run = scope.run(conn, id).await?;
    let stored = runs::of_node(conn, &run.node_id, id).await?;
    let stored = stored.ok_or_else(|| Problem::new(Code::NotFound, format!("{id} has just been pruned")))?;
    let (attempts, has_slot, stopped_step) =
        (stored.attempt_views(), stored.has_slot(), stored.stopped_step().cloned());
    Ok(RunDetails { run, attempts, has_slot, stopped_step })
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, id: &RunId) -> Result<Run> {
    let scope = authorize(context, caller, Action::ReadRuns).await?;
    Ok(context.with_url(scope.run(&mut context.store.read().await?, id).await?))
}

async fn run_request(tx: &mut Tx<'_>, scope: &Scope, runbook: &RunbookName, options: RunOptions) -> Result<RunRequest> {
    Ok(RunRequest {
        definition: store::runbooks::definition(tx, scope.namespace(), runbook).await?,
        options,
        by: tx.actor(),
    })
}

/// Applies a caller's request to the node's state machine, and adds the audit entry.
async fn submit(context: &Context, tx: &mut Tx<'_>, scope: &Scope, node: &NodeId, event: Event) -> Result<Accepted> {
    let action = audit_text(&event);
    let Applied { run, is_new, .. } = engine::apply(tx, node, event).await?;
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
        scope.namespace(),
        Some(node),
        format!("{kind} {id} of {node_ref}, runbook {runbook} version {runbook_version}, was {action}"),
    );
    let output_after = if is_new { 0 } else { runs::output_mark(tx, &run.id).await? };
    Ok(Accepted { output_after, run: context.with_url(run) })
}

/// Describes a request for the audit trail, with each option that overrides a safeguard or gives a reason.
fn audit_text(event: &Event) -> String {
    let (request, restart) = match event {
        Event::Teardown { request, restart }
        | Event::Drain { request, restart, .. }
        | Event::Resume { request, restart, .. } => (request, *restart),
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
