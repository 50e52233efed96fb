//! What a controller does for the fleet now and then: clear up after dead controllers, and prune.

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::{Time, millis};
use tokio::time::sleep;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::fleet::{membership, recovery};
use crate::store::pruning::{self, Old};
use crate::store::{Actor, Store, Tx, controllers, fleet};
use crate::wake::Topic;

const PRUNE_EVERY: Duration = Duration::from_secs(60 * 60);
/// About so many rows are deleted in one change: it holds up the others, and must fit a disk that is nearly full.
const ROWS_A_CHANGE: u32 = 256;
/// A run or a node counts for so many rows more, for the pages of indexes that it touches.
const ROWS_A_RECORD: u64 = 8;

/// Never returns.
pub(crate) async fn keep_up(context: Arc<Context>) {
    let context = &*context;
    let pruning = async {
        loop {
            prune(context).await.unwrap_or_else(|error| context.report(&error));
            context.store.take_reserve_back();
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
    if !controllers::any_lapsed(&mut store.read().await?, store.monotonic()).await? {
        return Ok(());
    }
    let mut tx = store.begin(Actor::Controller).await?;
    let now = tx.clocks().monotonic;
    recovery::clear_up(&mut tx, now, None).await?;
    tx.commit().await
}

async fn prune(Context { store, config, .. }: &Context) -> Result<()> {
    let ago = |age| Time::from_millis(store.now().as_millis().saturating_sub_unsigned(millis(age)));
    // A node that a backup has as torn down may be back in service, and about to say so.
    let is_in_doubt = fleet::restored_at(&mut store.read().await?).await?.is_some();
    let nodes = config.keep_torn_down.filter(|_| !is_in_doubt).map(ago).map(Old::Nodes);
    for old in nodes.into_iter().chain(config.keep_output.map(ago).map(Old::Output)) {
        let mut next = Some(String::new());
        while let Some(after) = next {
            // With no lock, since it mostly finds nothing.
            let found = old.find(&mut store.read().await?, &after).await?;
            delete(store, old, &found.ids).await?;
            next = found.next;
        }
    }
    store.make_shrinkable().await?;
    store.shrink().await
}

async fn delete(store: &Store, old: Old, mut ids: &[String]) -> Result<()> {
    while !ids.is_empty() {
        store.lend_reserve();
        let (mut tx, mut rows) = (store.begin(Actor::Controller).await?, 0);
        while let [id, rest @ ..] = ids
            && rows < ROWS_A_CHANGE.into()
        {
            let deleted = delete_some(&mut tx, old, id).await?;
            rows += deleted + ROWS_A_RECORD;
            if deleted < ROWS_A_CHANGE.into() {
                ids = rest;
            }
        }
        tx.commit().await?;
        store.shrink().await?;
    }
    Ok(())
}

/// Returns how many rows it deleted. If those are fewer than a change may, it is done with this one.
async fn delete_some(tx: &mut Tx<'_>, old: Old, id: &str) -> Result<u64> {
    if !old.still_holds(tx, id).await? {
        return Ok(0);
    }
    match old {
        Old::Output(_) => pruning::prune_output(tx, id, ROWS_A_CHANGE).await,
        Old::Nodes(_) => {
            let deleted = pruning::thin_runs(tx, id, ROWS_A_CHANGE).await?;
            if deleted < ROWS_A_CHANGE.into() {
                let node = id.parse().map_err(|error| Error::Corrupt(format!("{id}: {error}")))?;
                membership::forget(tx, &node).await?;
                pruning::delete_runs(tx, id).await?;
            }
            Ok(deleted)
        }
    }
}
