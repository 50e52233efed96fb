//! Advances runs when no node or caller does: it fires the timers of nodes, and runs the steps that are on the
//! controller.

mod built_in;
mod script;
mod step;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lastrites_model::NodeId;
use lastrites_model::machine::Event;
use lastrites_protocol::Outcome;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::context::Context;
use crate::engine;
use crate::engine::dispatch::{ControllerStep, Launch};
use crate::error::{Error, Result};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Coordinator, Lock, node_runtime};
use crate::telemetry::spans;

const BATCH: i64 = 64;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The controller may notice its own signal this much later than a script's.
const SIGNAL_DELAY: Duration = Duration::from_millis(250);
/// Limits the delay if a wake-up is lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Returns when the controller is stopping, and its steps have ended.
pub(crate) async fn run(context: Arc<Context>) {
    let mut changes = context.store.subscribe([Topic::Due]);
    let mut steps = JoinSet::new();
    let mut stopping = context.stopping.subscribe();
    while !context.is_stopping() {
        let pause = tick_due(&context, &mut steps).await.unwrap_or_else(|error| {
            context.report(&error);
            RETRY_PAUSE
        });
        if !pause.is_zero() {
            tokio::select! {
                _ = changes.next() => {}
                () = tokio::time::sleep(pause) => {}
                _ = stopping.changed() => {}
            }
        }
        while steps.try_join_next().is_some() {}
    }
    if !steps.is_empty() {
        tracing::info!("waiting for the steps that run on this controller");
    }
    while steps.join_next().await.is_some() {}
}

/// Sends a tick to each node whose timer is due. Returns the time until the next timer.
async fn tick_due(context: &Arc<Context>, steps: &mut JoinSet<()>) -> Result<Duration> {
    let timers = node_runtime::earliest_timers(&mut context.store.read().await?, &context.id, BATCH).await?;
    let now = context.store.monotonic();
    let mut pause = Ok(timers.first().map_or(LONGEST_SLEEP, |(_, due)| due.since(now).min(LONGEST_SLEEP)));
    let tick = async |(node, _)| (apply(context, &node, Event::Tick(context.id.clone())).await, node);
    // Run the ticks concurrently, so that they share a commit.
    let mut ticks: FuturesUnordered<_> = timers.into_iter().take_while(|(_, due)| *due <= now).map(tick).collect();
    while let Some((ticked, node)) = ticks.next().await {
        // An error for one node must not delay the others.
        match ticked {
            Ok(Some(step)) => drop(steps.spawn(run_steps(context.clone(), node, step))),
            // This tick may have started the node's timeout for a reply, so its link must send the probe now.
            Ok(None) => context.store.wake_local(&Topic::PendingActions(node)),
            Err(error) => pause = Err(error),
        }
    }
    pause
}

/// Runs a step, and then each following step that is also on the controller.
async fn run_steps(context: Arc<Context>, node: NodeId, first: ControllerStep) {
    let mut next = Some(first);
    // If this process was paused until its lease ended, another controller may have marked the step as lost, and an
    // operator may have run it again.
    while let Some(step) = next.filter(|_| context.store.coordinator().is_none_or(Coordinator::holds_lease)) {
        let span = spans::step(&spans::run(step.node.node_ref(), &step.run), &step.attempt);
        next = run_and_record(&context, &node, step).instrument(span).await;
    }
}

/// Returns the next step, if that is also on the controller.
async fn run_and_record(context: &Context, node: &NodeId, step: ControllerStep) -> Option<ControllerStep> {
    let attempt = step.attempt.clone();
    let mut outcome = step::run(context, node, step).await;
    // A service manager may have signalled the script together with the controller. That is no failure of the step, and
    // must be neither retried nor tolerated. A shell reports a child's signal as 128 + N.
    if matches!(outcome, Outcome::Signalled(_) | Outcome::Exited(129..=159)) {
        tokio::time::sleep(SIGNAL_DELAY).await;
        outcome = if context.is_stopping() { Outcome::Lost } else { outcome };
    }
    let executed = if context.is_stopping() { Event::ExecutedWhileStopping } else { Event::Executed };
    let event = executed(context.id.clone(), attempt, outcome);
    // Retry forever, because the outcome exists only in memory.
    loop {
        match apply(context, node, event.clone()).await {
            Ok(next) => return next,
            Err(error) => context.report(&error),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn apply(context: &Context, node: &NodeId, event: Event) -> Result<Option<ControllerStep>> {
    let mut tx = context.store.begin(Lock::on(node), Actor::Controller).await?;
    let step = match engine::apply(&mut tx, node, event).await?.launch {
        Some(Launch::Controller(step)) => Some(*step),
        Some(Launch::Node(request)) => {
            return Err(Error::Corrupt(format!("the node step {} was dispatched outside its link", request.attempt)));
        }
        None => None,
    };
    tx.commit().await.map(|()| step)
}
