//! Finds out whether the store would serve a teardown now, by doing what one does.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lastrites_model::format_duration;
use lastrites_model::machine::ControllerId;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::room::Room;
use super::sql::query;
use super::{Actor, Store, commits, fleet};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::wake::Topic;

/// Anyone may ask, and each probe is a commit.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

/// When the last probe began, and what it found. Locked while one runs.
#[derive(Default)]
pub(super) struct LastProbe(Arc<Mutex<Option<(Instant, Found)>>>);

type Found = Result<(), String>;

/// The answer is that of a probe which began after the call. Those who ask together share one.
pub(crate) async fn check(context: &Arc<Context>) -> Result<()> {
    let (asked, limit) = (Instant::now(), context.store.writer.pool.timeout() / 2);
    let found = async {
        let mut last = context.store.last_probe.0.clone().lock_owned().await;
        match &*last {
            Some((began, found)) if *began >= asked => return found.clone(),
            Some((began, _)) => sleep_until(*began + LEAST_INTERVAL).await,
            None => {}
        }
        let context = context.clone();
        // In a task of its own, so that neither the timeout nor a caller who hangs up stops it in mid-change.
        let probing = tokio::spawn(async move {
            let (began, found) = (Instant::now(), probe(&context.store, &context.id).await.map_err(Error::into_cause));
            *last = Some((began, found.clone()));
            found
        });
        probing.await.unwrap_or_else(|error| Err(error.to_string()))
    };
    let late = |_| Err(format!("a change took more than {}", format_duration(limit)));
    timeout(limit, found).await.unwrap_or_else(late).map_err(Error::Store)
}

async fn probe(store: &Store, controller: &ControllerId) -> Result<()> {
    let mut wakeups = store.subscribe([Topic::Leases]);
    let mut tx = store.begin(Actor::Controller).await?;
    commits::mark(&mut tx, controller).await?;
    tx.wake(Topic::Leases);
    tx.commit().await?;
    fleet::get(&mut store.read().await?).await?;
    let heard = timeout(store.writer.pool.timeout(), wakeups.next()).await;
    heard.map_err(|_| Error::Store("its notifications do not arrive".to_owned()))?;
    check_room(store).await
}

/// The mark is written in place, which may work on a disk that has no room for a new run.
async fn check_room(store: &Store) -> Result<()> {
    if store.writer.room.as_ref().is_some_and(Room::is_used_up) {
        return Err(Error::Store("its disk is full".to_owned()));
    }
    if let Some(is_full) = store.shared().map(|shared| &shared.server.is_full).filter(|it| it.load(Ordering::Relaxed)) {
        let mut tx = store.begin(Actor::Controller).await?;
        query("CREATE UNLOGGED TABLE a_megabyte AS SELECT generate_series(1, 30000)").execute(&mut tx).await?;
        tx.undo().await?;
        is_full.store(false, Ordering::Relaxed);
    }
    Ok(())
}
