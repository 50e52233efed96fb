//! What a controller does for the fleet now and then: clear up after dead controllers, and prune.

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::{Time, millis};
use tokio::time::sleep;

use crate::context::Context;
use crate::error::Result;
use crate::fleet::{membership, recovery};
use crate::store::{Actor, controllers, fleet, pruning};
use crate::wake::Topic;

const PRUNE_EVERY: Duration = Duration::from_secs(60 * 60);

/// Never returns.
pub(crate) async fn keep_up(context: Arc<Context>) {
    let context = &*context;
    let pruning = async {
        loop {
            prune(context).await.unwrap_or_else(|error| context.report(&error));
            sleep(PRUNE_EVERY).await;
        }
    };
    let reaping = async {
        let mut renewals = context.store.subscribe([Topic::Leases]);
        loop {
            renewals.next().await;
            reap(context).await.unwrap_or_else(|error| context.report(&error));
        }
    };
    if context.store.shared().is_some() { _ = tokio::join!(pruning, reaping) } else { pruning.await }
}

async fn reap(Context { store, .. }: &Context) -> Result<()> {
    if !controllers::any_lapsed(&mut store.read().await?, store.now()).await? {
        return Ok(());
    }
    let mut tx = store.begin(Actor::Controller).await?;
    let now = tx.now();
    recovery::clear_up(&mut tx, now, None).await?;
    tx.commit().await
}

async fn prune(Context { store, config, .. }: &Context) -> Result<()> {
    let ago = |age| Time::from_millis(store.now().as_millis().saturating_sub_unsigned(millis(age)));
    // A node that a backup has as torn down may be back in service, and about to say so.
    let is_in_doubt = fleet::restored_at(&mut store.read().await?).await?.is_some();
    if let Some(before) = config.keep_torn_down.filter(|_| !is_in_doubt).map(ago) {
        // Looked for with no lock first, since that may take long and mostly finds nothing.
        while !pruning::old_torn_down_nodes(&mut store.read().await?, before).await?.is_empty() {
            let mut tx = store.begin(Actor::Controller).await?;
            for node in pruning::old_torn_down_nodes(&mut tx, before).await? {
                membership::forget(&mut tx, &node).await?;
                pruning::delete_runs(&mut tx, &node).await?;
            }
            tx.commit().await?;
        }
    }
    if let Some(before) = config.keep_output.map(ago) {
        while !pruning::runs_with_old_output(&mut store.read().await?, before).await?.is_empty() {
            let mut tx = store.begin(Actor::Controller).await?;
            for run in pruning::runs_with_old_output(&mut tx, before).await? {
                pruning::prune_output(&mut tx, &run).await?;
            }
            tx.commit().await?;
        }
    }
    Ok(())
}
