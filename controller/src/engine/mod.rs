//! Connects the state machine in `lastrites_model::machine` to the store. It loads a node's runtime state, applies
//! one event and saves the result, all inside the caller's transaction. Every change to a run or a link uses it.

pub(crate) mod dispatch;
pub(crate) mod grants;
pub(crate) mod recovery;
mod results;

use futures_util::future::BoxFuture;
use lastrites_model::api::{Key, RunKind, RunState};
use lastrites_model::machine::{self, Action, Event, Facts, NodeEvent, NodeRuntime, Run, Slots, Transition};
use lastrites_model::runbook::Outline;
use lastrites_model::{NodeId, RunId, api, printable};
use lastrites_protocol::Outcome;

use self::dispatch::Launch;
use crate::error::{Error, Result};
use crate::store::node_runtime::{self, StoredRuntime};
use crate::store::wakeup::Topic;
use crate::store::{Conn, Tx, alerts, rehearsals, runs};
use crate::telemetry::spans;

/// The result of an event.
pub(crate) struct Applied {
    /// The run that a caller's request started or joined.
    pub(crate) run: Option<api::Run>,
    /// Whether this event has created that run.
    pub(crate) is_new: bool,
    /// An attempt that the caller must start after the transaction has committed, and never before.
    pub(crate) launch: Option<Launch>,
}

pub(crate) async fn apply(tx: &mut Tx<'_>, node: &NodeId, event: Event) -> Result<Applied> {
    let old = load(tx, node, event.run(), event.key()).await?;
    apply_to(tx, old, event).await
}

/// Loads a node's runtime state. It includes the run with this id or task key, even if that run has ended.
pub(crate) async fn load(
    conn: &mut Conn,
    node: &NodeId,
    run: Option<&RunId>,
    key: Option<&Key>,
) -> Result<StoredRuntime> {
    let mut stored = node_runtime::load(conn, node).await?;
    let runtime = &mut stored.runtime;
    if let Some(id) = run.filter(|id| runtime.run(id).is_none()) {
        runtime.runs.extend(runs::of_node(conn, node, id).await?);
    }
    if let Some(key) = key.filter(|key| runtime.runs.iter().all(|run| run.key() != Some(key))) {
        runtime.runs.extend(runs::with_key(conn, node, key).await?);
    }
    Ok(stored)
}

/// Like [`apply`], for a caller that has already loaded the runtime state in this transaction.
pub(crate) async fn apply_to(tx: &mut Tx<'_>, old: StoredRuntime, event: Event) -> Result<Applied> {
    let slots = match event.limited_runbook(&old.runtime) {
        Some(runbook) => runs::slots(tx, &old.namespace, runbook, &old.node).await?,
        None => Slots::default(),
    };
    let (clocks, listening) = (tx.clocks(), tx.listening());
    let facts = Facts { clocks, listening, identity: old.identity.clone(), slots, fresh_id: RunId::random() };
    let executor = match &event {
        Event::Tick(controller) | Event::Executed(controller, ..) => Some(controller.clone()),
        _ => None,
    };
    let is_forgotten = matches!(event, Event::Forget);
    let given_up = results::GivenUp::by(&event);
    let Transition { runtime, actions, run } =
        machine::transition(old.runtime.clone(), event, &facts).map_err(|refusal| refusal.explain(old.node_ref()))?;

    let (mut start, mut due_at) = (None, None);
    for action in actions {
        match action {
            Action::Start(attempt) => start = Some(attempt),
            Action::Probe | Action::CheckSyntax(_) | Action::Cancel(_) => {
                tx.wake(Topic::PendingActions(old.node.clone()))
            }
            Action::WakeAt(time) => due_at = Some(time),
        }
    }
    results::record_change(tx, &old, &runtime, given_up).await?;
    if runtime != old.runtime || due_at != old.due_at {
        node_runtime::swap(tx, &old, &runtime, due_at)?;
        for run in &runtime.runs {
            save_run(tx, &old, run).await?;
        }
        wake_watchers(tx, &old, &runtime);
        // When the link changes, another controller may become responsible for the timer.
        if due_at.is_some_and(|due| runtime.link != old.runtime.link || old.due_at.is_none_or(|old| due < old)) {
            tx.wake(Topic::Due);
        }
    }
    if is_forgotten {
        alerts::resolve_all_of(tx, &old.node).await?;
    }
    let launch = match start {
        Some(attempt) => match dispatch::prepare(tx, &old, &runtime, attempt.clone()).await? {
            Ok(launch) => Some(launch),
            // The attempt cannot start. Record the same outcome that its executor would report, and send nothing.
            Err(why) => {
                let event = match (executor, &runtime.link) {
                    (Some(controller), _) => Event::Executed(controller, attempt, Outcome::NotStarted(why)),
                    (None, Some(link)) => {
                        Event::FromNode(link.id.clone(), NodeEvent::Finished(attempt, Outcome::NotStarted(why)))
                    }
                    (None, None) => {
                        return Err(Error::Corrupt(format!("{attempt} was dispatched to a node that has no link")));
                    }
                };
                apply_again(tx, &old.node, event).await?.launch
            }
        },
        None => None,
    };
    let is_new = run.as_ref().is_some_and(|id| old.runtime.run(id).is_none());
    let run = run.and_then(|id| runtime.run(&id)).map(|run| run.view(old.node_ref(), runtime.link.is_some()));
    Ok(Applied { run, is_new, launch })
}

/// Boxed, because the call is recursive.
fn apply_again<'a>(tx: &'a mut Tx<'_>, node: &'a NodeId, event: Event) -> BoxFuture<'a, Result<Applied>> {
    Box::pin(apply(tx, node, event))
}

async fn save_run(tx: &mut Tx<'_>, old: &StoredRuntime, run: &Run) -> Result<()> {
    let before = old.runtime.run(run.id());
    if before == Some(run) {
        return Ok(());
    }
    runs::save(tx, &old.namespace, &old.node, before, run)?;
    let new_pass = before.map_or(0, Run::pass_number) != run.pass_number();
    if new_pass && before.is_some() {
        runs::mark_output(tx, run.id()).await?;
    }
    // Only the first run that waits for a slot is woken. When that run stops waiting, this code wakes the next.
    if let Some(before) =
        before.filter(|before| runs::slot_status(before).is_some_and(|was| Some(was) != runs::slot_status(run)))
    {
        // A run that has a deadline keeps waiting behind a failed teardown, and would not wake those that must fail.
        let limit = if run.has_slot() && !run.is_active() { i64::MAX } else { 1 };
        for next in runs::waiting_for_slot(tx, &old.namespace, &before.definition().runbook, limit).await? {
            node_runtime::tick_now(tx, &next).await?;
        }
    }

    let (kind, state) = (run.kind(), run.state());
    // `service::runs` audits a caller's request, even one that only joins a run.
    if new_pass && tx.is_by_node() {
        tx.audit(
            &old.namespace,
            Some(&old.node),
            format!("{kind} {} of {} was begun by the node", run.id(), old.node_ref()),
        );
    }
    if !run.is_active() && (new_pass || before.is_none_or(|before| before.state() != state)) {
        let view = run.view(old.node_ref(), false);
        results::record(tx, old, run, &view).await?;
        let _span = spans::run(old.node_ref(), run.id()).entered();
        let is_routine = state == RunState::Succeeded && run.is_scheduled();
        let cause = view.error.map(|error| format!(": {}", printable(&error.message))).unwrap_or_default();
        tx.after_commit(move |metrics| {
            metrics.runs_ended.get_or_create(&[("kind", kind.label()), ("state", state.label())]).inc();
            if !is_routine {
                tracing::info!("{kind} ended: {state}{cause}");
            }
        });
    }
    if before.is_none() && matches!(kind, RunKind::Rehearsal | RunKind::ReadinessCheck) {
        rehearsals::delete_old(tx, &old.node, kind).await?;
    }
    Ok(())
}

fn wake_watchers(tx: &mut Tx<'_>, old: &StoredRuntime, new: &NodeRuntime) {
    let node = &old.node;
    if new.link != old.runtime.link {
        tx.wake(Topic::Link(node.clone()));
        // The link affects what each run is shown as waiting for.
        new.runs.iter().filter(|run| run.is_active()).for_each(|run| tx.wake(Topic::Run(run.id().clone())));
        if old.runtime.link.is_some() {
            tx.wake(Topic::PendingActions(node.clone()));
        }
        if new.link.is_some() {
            tx.wake(Topic::Arrival);
        }
    }
    if new.checkpoint(tx.now()) != old.runtime.checkpoint(tx.now()) && new.link.is_some() {
        tx.wake(Topic::PendingActions(node.clone()));
    }
    let progress = |runtime: &NodeRuntime| {
        let may_run_alone = |outline: &Outline| !(outline.on_shutdown.is_off() && outline.on_notice.is_off());
        let teardown = runtime.teardown().filter(|run| may_run_alone(&run.definition().outline));
        teardown.map(Run::completed_and_unknown_steps).unwrap_or_default()
    };
    let assigned = |runtime: &NodeRuntime| (runtime.generation(), progress(runtime), runtime.drain().is_some());
    if assigned(new) != assigned(&old.runtime) {
        tx.wake(Topic::Assignment(node.clone()));
    }
}
