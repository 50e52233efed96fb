//! The health check. It tests what a teardown needs from the store: a commit, a read, a wake-up and free disk
//! space.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lastrites_model::format_duration;
use lastrites_model::machine::ControllerId;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::commit_markers::Marker;
use super::disk_space::DiskSpace;
use super::sql::query;
use super::wakeup::Topic;
use super::{Actor, Lock, Store, fleet};
use crate::error::{Error, Result};

/// Limits the rate of probes, because the route needs no API key and each probe is a commit.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The probe's marker must not replace that of a real writer.
const PROBE_WRITER: i64 = -1;

/// When the last probe started, and its result. Locked while a probe runs.
#[derive(Default)]
pub(super) struct LastProbe(Arc<Mutex<Option<(Instant, ProbeResult)>>>);

type ProbeResult = Result<(), String>;

/// Returns the result of a probe that started after this call. Concurrent callers share one probe.
pub(crate) async fn check(store: &Arc<Store>, controller: &ControllerId) -> Result<()> {
    let (requested, limit) = (Instant::now(), store.writer.pool.timeout() / 2);
    let result = async {
        let mut last = store.last_probe.0.clone().lock_owned().await;
        match &*last {
            Some((started, result)) if *started >= requested => return result.clone(),
            Some((started, _)) => sleep_until(*started + MIN_INTERVAL).await,
            None => {}
        }
        let (store, controller) = (store.clone(), controller.clone());
        // Use a separate task, so that neither the timeout nor a disconnect cancels the probe in mid-transaction.
        let probing = tokio::spawn(async move {
            let (started, result) = (Instant::now(), probe(&store, &controller).await.map_err(|error| error.cause()));
            *last = Some((started, result.clone()));
            result
        });
        probing.await.unwrap_or_else(|error| Err(error.to_string()))
    };
    let late = |_| Err(format!("a change took more than {}", format_duration(limit)));
    timeout(limit, result).await.unwrap_or_else(late).map_err(Error::Store)
}

async fn probe(store: &Store, controller: &ControllerId) -> Result<()> {
    let mut wakeups = store.subscribe([Topic::Leases]);
    let mut tx = store.begin(Lock::Shared, Actor::Controller).await?;
    Marker::new(controller, PROBE_WRITER).write().defer(&mut tx)?;
    tx.wake(Topic::Leases);
    tx.commit().await?;
    fleet::get(&mut store.read().await?).await?;
    let woken = timeout(store.writer.pool.timeout(), wakeups.next()).await;
    woken.map_err(|_| Error::Store("its notifications do not arrive".to_owned()))?;
    check_disk_space(store).await
}

/// The marker is updated in place, which may succeed on a disk that has no space for a new run.
async fn check_disk_space(store: &Store) -> Result<()> {
    if store.writer.disk_space.as_ref().is_some_and(DiskSpace::is_full) {
        return Err(Error::Store("its disk is full".to_owned()));
    }
    if let Some(is_full) =
        store.coordinator().map(|coordinator| &coordinator.server.is_full).filter(|it| it.load(Ordering::Relaxed))
    {
        let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
        query("CREATE UNLOGGED TABLE a_megabyte AS SELECT generate_series(1, 30000)").execute(&mut tx).await?;
        tx.rollback().await?;
        is_full.store(false, Ordering::Relaxed);
    }
    Ok(())
}
