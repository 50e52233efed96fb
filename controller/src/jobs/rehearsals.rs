//! Starts the rehearsals that `rehearse_every` asks for, a few at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use lastrites_model::api::{NamespaceName, RunOptions, RunbookSummary};
use lastrites_model::machine::{Event, RunRequest, SCHEDULE};
use lastrites_model::millis;
use lastrites_model::runbook::RunbookName;
use tokio::time::sleep;

use crate::context::Context;
use crate::engine;
use crate::error::{Error, Result};
use crate::store::{Actor, Lock, rehearsals, runbooks};

const INTERVAL: Duration = Duration::from_secs(2);
/// A round reads all nodes of its runbook. So the time until the next has one interval for this many of them.
const NODES_PER_INTERVAL: u64 = 10_000;
/// Keeps that time well below the age at which a rehearsal is stale.
const MOST_INTERVALS: u64 = 10;
/// A round is this many times faster than the schedule needs, so that it can make up for pauses.
const HEADROOM: u64 = 2;
/// For each runbook and interval.
const MOST_AT_ONCE: u64 = 100;

/// How many more intervals each large runbook waits for its next round.
type Pauses = HashMap<(NamespaceName, RunbookName), u64>;

/// Never returns.
pub(super) async fn run(context: &Context) {
    let mut pauses = Pauses::new();
    loop {
        sleep(INTERVAL).await;
        pauses.retain(|_, left| {
            *left -= 1;
            *left > 0
        });
        start_all(context, &mut pauses).await.unwrap_or_else(|error| context.report(&error));
    }
}

async fn start_all(context: &Context, pauses: &mut Pauses) -> Result<()> {
    let store = &context.store;
    let namespaces = runbooks::namespaces_with_schedule(&mut store.read().await?).await?;
    for namespace in namespaces {
        let all = runbooks::current_versions(&mut store.read().await?, &namespace).await?;
        for name in all.into_iter().filter(|it| it.outline.rehearse_every_ms.is_some()).map(|it| it.name) {
            let Entry::Vacant(pause) = pauses.entry((namespace.clone(), name.clone())) else { continue };
            let Some(runbook) = runbooks::get(&mut store.read().await?, &namespace, &name).await? else { continue };
            let intervals = runbook.summary.node_count.div_ceil(NODES_PER_INTERVAL).clamp(1, MOST_INTERVALS);
            start_due(context, &namespace, &runbook.summary, *pause.insert(intervals)).await?;
        }
    }
    Ok(())
}

/// Starts the share of this many intervals.
async fn start_due(
    context: &Context,
    namespace: &NamespaceName,
    runbook: &RunbookSummary,
    intervals: u64,
) -> Result<()> {
    let Some(every_ms) = runbook.outline.rehearse_every_ms else { return Ok(()) };
    let (store, version) = (&context.store, (namespace, &runbook.name, runbook.version));
    let before = store.now().minus(Duration::from_millis(every_ms));
    let share = (runbook.node_count * HEADROOM * millis(INTERVAL)).div_ceil(every_ms).min(MOST_AT_ONCE) * intervals;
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
