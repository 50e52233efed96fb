//! Cleans up after controllers whose lease on the PostgreSQL database has expired.

use crate::context::Context;
use crate::engine::recovery;
use crate::error::Result;
use crate::store::wakeup::Topic;
use crate::store::{Actor, Lock, Store, controllers};

/// Checks whenever any controller renews or releases its lease. Returns at once on SQLite, which has no leases.
pub(super) async fn run(context: &Context) {
    if context.store.coordinator().is_none() {
        return;
    }
    let mut renewals = context.store.subscribe([Topic::Leases]);
    loop {
        renewals.next().await;
        clean_up_expired(&context.store).await.unwrap_or_else(|error| context.report(&error));
    }
}

async fn clean_up_expired(store: &Store) -> Result<()> {
    if !controllers::any_expired(&mut store.read().await?, store.monotonic()).await? {
        return Ok(());
    }
    let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
    let now = tx.clocks().monotonic;
    recovery::clean_up(&mut tx, now, None).await?;
    tx.commit().await
}
