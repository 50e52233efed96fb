//! Deletes old notices, and the old output and torn-down nodes that `keep_output` and `keep_torn_down` allow.

use std::time::Duration;

use lastrites_model::{Time, millis};
use tokio::time::sleep;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::service::nodes;
use crate::store::pruning::{self, Expired};
use crate::store::{Actor, Lock, Store, Tx, fleet, notices};

const PRUNE_EVERY: Duration = Duration::from_secs(60 * 60);
const KEEP_NOTICES: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// The approximate number of rows that one transaction deletes. A transaction blocks other writers, and must fit
/// on a disk that is nearly full.
const ROWS_PER_TRANSACTION: u32 = 256;
/// Each run or node counts as this many extra rows, for the index pages that it changes.
const ROWS_PER_RECORD: u64 = 8;

/// Never returns.
pub(super) async fn run(context: &Context) {
    loop {
        prune(context).await.unwrap_or_else(|error| context.report(&error));
        context.store.restore_reserve();
        sleep(PRUNE_EVERY).await;
    }
}

async fn prune(Context { store, config, .. }: &Context) -> Result<()> {
    let ago = |age| Time::from_millis(store.now().as_millis().saturating_sub_unsigned(millis(age)));
    // After a restore, a node that the backup shows as torn down may be in service again and about to connect.
    let is_restore_unconfirmed = fleet::restored_at(&mut store.read().await?).await?.is_some();
    let nodes = config.keep_torn_down.filter(|_| !is_restore_unconfirmed).map(ago).map(Expired::Nodes);
    for expired in nodes.into_iter().chain(config.keep_output.map(ago).map(Expired::Output)) {
        let mut next = Some(String::new());
        while let Some(after) = next {
            // Search without the write lock, because the search usually finds nothing.
            let found = expired.find(&mut store.read().await?, &after).await?;
            delete(store, expired, &found.ids).await?;
            next = found.next;
        }
    }
    while let ids @ [_, ..] = &notices::expired(&mut store.read().await?, ago(KEEP_NOTICES)).await?[..] {
        let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
        for id in ids {
            notices::delete(&mut tx, id).await?;
        }
        tx.commit().await?;
    }
    store.make_shrinkable().await?;
    store.shrink().await
}

async fn delete(store: &Store, expired: Expired, mut ids: &[String]) -> Result<()> {
    while !ids.is_empty() {
        store.release_reserve();
        let (mut tx, mut rows) = (store.begin(Lock::Fleet, Actor::Controller).await?, 0);
        while let [id, rest @ ..] = ids
            && rows < ROWS_PER_TRANSACTION.into()
        {
            let deleted = delete_some(&mut tx, expired, id).await?;
            rows += deleted + ROWS_PER_RECORD;
            if deleted < ROWS_PER_TRANSACTION.into() {
                ids = rest;
            }
        }
        tx.commit().await?;
        store.shrink().await?;
    }
    Ok(())
}

/// Returns how many rows were deleted. Fewer than [`ROWS_PER_TRANSACTION`] means that this run or node is done.
async fn delete_some(tx: &mut Tx<'_>, expired: Expired, id: &str) -> Result<u64> {
    if !expired.is_still_expired(tx, id).await? {
        return Ok(0);
    }
    match expired {
        Expired::Output(_) => pruning::prune_output(tx, id, ROWS_PER_TRANSACTION).await,
        Expired::Nodes(_) => {
            let deleted = pruning::delete_some_runs(tx, id, ROWS_PER_TRANSACTION).await?;
            if deleted < ROWS_PER_TRANSACTION.into() {
                let node = id.parse().map_err(|error| Error::Corrupt(format!("{id}: {error}")))?;
                nodes::forget_in(tx, &node).await?;
                pruning::delete_runs(tx, id).await?;
            }
            Ok(deleted)
        }
    }
}
