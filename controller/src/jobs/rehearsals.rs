//! Starts the rehearsals that `rehearse_every` asks for, a few at a time.

use std::time::Duration;

use lastrites_model::api::{NamespaceName, RunOptions, RunbookSummary};
use lastrites_model::machine::{Event, RunRequest, SCHEDULE};
use lastrites_model::millis;
use tokio::time::sleep;

use crate::context::Context;
use crate::engine;
use crate::error::{Error, Result};
use crate::store::{Actor, Lock, rehearsals, runbooks};

const INTERVAL: Duration = Duration::from_secs(2);
/// A round reads every node that has a schedule. So the pause before the next has one interval for this many of them.
const NODES_PER_INTERVAL: u64 = 10_000;
/// Keeps the pause well below the age at which a rehearsal is stale.
const MOST_INTERVALS: u64 = 10;
/// A round is this many times faster than the schedule needs, so that it can make up for pauses.
const HEADROOM: u64 = 2;
/// For each runbook and interval.
const MOST_AT_ONCE: u64 = 100;

/// Never returns.
pub(super) async fn run(context: &Context) {
    let mut intervals = 1;
    loop {
        sleep(INTERVAL * intervals).await;
        match start_all(context, intervals).await {
            Ok(nodes) => intervals = nodes.div_ceil(NODES_PER_INTERVAL).clamp(1, MOST_INTERVALS) as u32,
            Err(error) => context.report(&error),
        }
    }
}

/// Starts the share of this many intervals. Returns how many nodes have a schedule.
async fn start_all(context: &Context, intervals: u32) -> Result<u64> {
    let mut nodes = 0;
    let namespaces = runbooks::namespaces_with_schedule(&mut context.store.read().await?).await?;
    for namespace in namespaces {
        let all = runbooks::all(&mut context.store.read().await?, &namespace).await?;
        for (runbook, every_ms) in all.iter().filter_map(|it| Some((it, it.outline.rehearse_every_ms?))) {
            start_due(context, &namespace, runbook, every_ms, intervals).await?;
            nodes += runbook.node_count;
        }
    }
    Ok(nodes)
}

async fn start_due(
    context: &Context,
    namespace: &NamespaceName,
    runbook: &RunbookSummary,
    every_ms: u64,
    intervals: u32,
) -> Result<()> {
    let (store, version) = (&context.store, (namespace, &runbook.name, runbook.version));
    let before = store.now().minus(Duration::from_millis(every_ms));
    let share =
        (runbook.node_count * HEADROOM * millis(INTERVAL)).div_ceil(every_ms).min(MOST_AT_ONCE) * u64::from(intervals);
    let due = rehearsals::due(&mut store.read().await?, version, before, None, share.cast_signed()).await?;
    for node in due {
        let mut tx = store.begin(Lock::on(&node), Actor::Controller).await?;
        if rehearsals::is_teardown_active(&mut tx, namespace, &runbook.name).await? {
            return tx.rollback().await;
        }
        // Another controller may have been first.
        if !rehearsals::due(&mut tx, version, before, Some(&node), 1).await?.is_empty() {
            let definition = runbooks::definition(&mut tx, namespace, &runbook.name).await?;
            let request = RunRequest { definition, options: RunOptions::default(), by: SCHEDULE.to_owned() };
            match engine::apply(&mut tx, &node, Event::Rehearse(request)).await {
                // The status shows such a node as in conflict.
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        tx.commit().await?;
    }
    Ok(())
}
