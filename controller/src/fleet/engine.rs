//! The shell around the state machine: reads a ledger and its facts, applies one event, and writes
//! the result. Every change to a run or a link goes through here.

use futures_util::future::BoxFuture;
use lastrites_model::api::Key;
use lastrites_model::machine::{self, Action, Event, Facts, NodeEvent, NodeRuntime, Run, Slots, Transition};
use lastrites_model::runbook::OnShutdown;
use lastrites_model::{NodeId, RunId, api};
use lastrites_protocol::Outcome;

use super::orders::{self, Launch};
use crate::error::{Error, Result};
use crate::store::node_runtime::{self, Stored};
use crate::store::{Conn, Tx, runs};
use crate::wake::Topic;

pub(crate) struct Applied {
    /// The run that answers a caller's request.
    pub(crate) run: Option<api::Run>,
    /// An attempt that the caller must start once the transaction has committed, and only then.
    pub(crate) launch: Option<Launch>,
}

pub(crate) async fn apply(tx: &mut Tx<'_>, node: &NodeId, event: Event) -> Result<Applied> {
    let old = load(tx, node, event.run(), event.key()).await?;
    apply_to(tx, old, event).await
}

/// A ledger, with the run of this id or key in it if the node has one.
pub(crate) async fn load(conn: &mut Conn, node: &NodeId, run: Option<&RunId>, key: Option<&Key>) -> Result<Stored> {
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

/// As [`apply`], for a caller that has looked at the ledger first, in this transaction.
pub(crate) async fn apply_to(tx: &mut Tx<'_>, old: Stored, event: Event) -> Result<Applied> {
    let slots = match event.limited_runbook(&old.runtime) {
        Some(runbook) => runs::slots(tx, runbook, &old.node).await?,
        None => Slots::default(),
    };
    let (clocks, listening) = (tx.clocks(), tx.listening());
    let facts = Facts { clocks, listening, identity: old.identity.clone(), slots, fresh_id: RunId::random() };
    let executor = match &event {
        Event::Tick(controller) | Event::Executed(controller, ..) => Some(controller.clone()),
        _ => None,
    };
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
    if runtime != old.runtime || due_at != old.due_at {
        node_runtime::swap(tx, &old, &runtime, due_at).await?;
        for run in &runtime.runs {
            save_run(tx, &old, run).await?;
        }
        wake_watchers(tx, &old, &runtime);
        // With the link, the timer may have passed to another controller.
        if due_at.is_some_and(|due| runtime.link != old.runtime.link || old.due_at.is_none_or(|old| due < old)) {
            tx.wake(Topic::Due);
        }
    }
    let launch = match start {
        Some(attempt) => match orders::launch(tx, &old.node, &runtime, attempt.clone()).await? {
            Ok(launch) => Some(launch),
            // It ends here as it would have there, and nothing is sent.
            Err(why) => {
                let event = match (executor, &runtime.link) {
                    (Some(controller), _) => Event::Executed(controller, attempt, Outcome::NotStarted(why)),
                    (None, Some(link)) => {
                        Event::FromNode(link.id.clone(), NodeEvent::Finished(attempt, Outcome::NotStarted(why)))
                    }
                    (None, None) => return Err(Error::Corrupt(format!("{attempt} was ordered off its link"))),
                };
                apply_again(tx, &old.node, event).await?.launch
            }
        },
        None => None,
    };
    let run = run.and_then(|id| runtime.run(&id)).map(|run| run.view(old.node_ref(), runtime.link.is_some()));
    Ok(Applied { run, launch })
}

fn apply_again<'a>(tx: &'a mut Tx<'_>, node: &'a NodeId, event: Event) -> BoxFuture<'a, Result<Applied>> {
    Box::pin(apply(tx, node, event))
}

async fn save_run(tx: &mut Tx<'_>, old: &Stored, run: &Run) -> Result<()> {
    let before = old.runtime.run(run.id());
    if before == Some(run) {
        return Ok(());
    }
    runs::save(tx, &old.node, run).await?;
    let new_pass = before.map_or(0, Run::pass_number) != run.pass_number();
    if new_pass && before.is_some() {
        runs::mark_output(tx, run.id()).await?;
    }
    // One waiter at a time is told of a change. When it stops waiting, that tells the next.
    if let Some(before) = before.filter(|before| runs::place(before).is_some_and(|was| Some(was) != runs::place(run)))
        && let Some(next) = runs::next_in_line(tx, &before.definition().runbook).await?
    {
        node_runtime::nudge(tx, &next).await?;
    }

    let (kind, state) = (run.kind(), run.state());
    let what = format!("{kind} {} of {}", run.id(), old.node_ref());
    // A caller's request has its entry from the API, also when it only joins a run.
    if new_pass && tx.is_by_node() {
        tx.audit(Some(&old.node), format!("{what} was begun by the node"));
    }
    if !run.is_active() && (new_pass || before.is_none_or(|before| before.state() != state)) {
        tx.announce(move |metrics| {
            metrics.runs_ended.get_or_create(&[("kind", kind.label()), ("state", state.label())]).inc();
            tracing::info!("{what}: {state}");
        });
    }
    Ok(())
}

fn wake_watchers(tx: &mut Tx<'_>, old: &Stored, new: &NodeRuntime) {
    let node = &old.node;
    if new.link != old.runtime.link {
        tx.wake(Topic::Link(node.clone()));
        // What a run is said to be waiting for depends on the link.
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
        let on_its_own = runtime.teardown().filter(|run| run.definition().outline.on_shutdown != OnShutdown::Off);
        on_its_own.map(Run::completed_and_unknown_steps).unwrap_or_default()
    };
    if new.generation() != old.runtime.generation() || progress(new) != progress(&old.runtime) {
        tx.wake(Topic::Assignment(node.clone()));
    }
}
