//! The loop that drives runs where no node or caller does: timers, and the controller's own steps.

mod built_in;
mod script;
mod step;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lastrites_model::NodeId;
use lastrites_model::machine::Event;
use tokio::task::JoinSet;

pub(crate) use self::upkeep::keep_up;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::fleet::engine;
use crate::fleet::orders::{ControllerStep, Launch};
use crate::store::{Actor, Shared, node_runtime};
use crate::wake::Topic;

const BATCH: i64 = 64;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// In case a wake-up is lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Never returns.
pub(crate) async fn drive(context: Arc<Context>) {
    let mut changes = context.store.subscribe([Topic::Due]);
    let mut steps = JoinSet::new();
    loop {
        let pause = tick_due(&context, &mut steps).await.unwrap_or_else(|error| {
            context.report(&error);
            RETRY_PAUSE
        });
        if !pause.is_zero() {
            tokio::select! {
                _ = changes.next() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
        while steps.try_join_next().is_some() {}
    }
}

/// Ticks the nodes that are due, and returns how long it is until the next one is.
async fn tick_due(context: &Arc<Context>, steps: &mut JoinSet<()>) -> Result<Duration> {
    let soonest = node_runtime::soonest(&mut context.store.read().await?, &context.id, BATCH).await?;
    let now = context.store.monotonic();
    let mut pause = Ok(soonest.first().map_or(LONGEST_SLEEP, |(_, due)| due.since(now).min(LONGEST_SLEEP)));
    let tick = async |(node, _)| (apply(context, &node, Event::Tick(context.id.clone())).await, node);
    // All at once, so that they share a commit.
    let mut ticks: FuturesUnordered<_> = soonest.into_iter().take_while(|(_, due)| *due <= now).map(tick).collect();
    while let Some((ticked, node)) = ticks.next().await {
        // One node's trouble must not hold up the rest.
        match ticked {
            Ok(Some(step)) => drop(steps.spawn(run_steps(context.clone(), node, step))),
            // The node's time to answer may have begun with this tick.
            Ok(None) => context.store.wake_here(&Topic::PendingActions(node)),
            Err(error) => pause = Err(error),
        }
    }
    pause
}

/// Runs a step, and those that follow it on the controller.
async fn run_steps(context: Arc<Context>, node: NodeId, first: ControllerStep) {
    let mut next = Some(first);
    // After a pause, others may have called the step lost, and somebody may have had it run again.
    while let Some(step) = next.filter(|_| context.store.shared().is_none_or(Shared::holds_lease)) {
        let attempt = step.attempt.clone();
        let event = Event::Executed(context.id.clone(), attempt, step::run(&context, &node, step).await);
        // The result exists nowhere else.
        next = loop {
            match apply(&context, &node, event.clone()).await {
                Ok(next) => break next,
                Err(error) => context.report(&error),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
    }
}

async fn apply(context: &Context, node: &NodeId, event: Event) -> Result<Option<ControllerStep>> {
    let mut tx = context.store.begin(Actor::Controller).await?;
    let step = match engine::apply(&mut tx, node, event).await?.launch {
        Some(Launch::Controller(step)) => Some(*step),
        Some(Launch::Node(order)) => return Err(Error::Corrupt(format!("{} was ordered off its link", order.attempt))),
        None => None,
    };
    tx.commit().await.map(|()| step)
}
