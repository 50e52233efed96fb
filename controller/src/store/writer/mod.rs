//! The single connection that writes, with group commit.
//!
//! Changes use the connection one at a time. Each change is a savepoint in a shared database transaction, the
//! *batch*, and can be rolled back alone. The change that opens a batch queues the batch's commit. So the changes
//! that were already waiting share that commit, and none waits for a change that arrives later.
//!
//! No change returns, and no wake-up is sent, until its batch is on disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use lastrites_model::{Monotonic, Time};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore, oneshot};

use super::clock::Clock;
use super::disk_space::DiskSpace;
use super::sql::{Conn, Pool};
use super::wakeup::{Topic, Wakeups};
use super::{Coordinator, postgres};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::telemetry::metrics::Metrics;

/// How many changes that are not from API callers may be in the queue at once. So a caller waits behind at most
/// this many, however many nodes are busy. With more than 64 savepoints in a transaction, PostgreSQL's readers
/// slow down.
const QUEUE_LIMIT: usize = 48;

pub(super) type AfterCommit = Box<dyn FnOnce(&Metrics) + Send + Sync>;

pub(super) struct Writer {
    pub(super) pool: Pool,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) wakeups: Arc<Wakeups>,
    /// Used on SQLite. On PostgreSQL, the coordinator has the clock.
    clock: Clock,
    metrics: Arc<Metrics>,
    pub(super) disk_space: Option<DiskSpace>,
    /// Tokio's mutex is fair: waiters get the lock in order.
    batch: Arc<Mutex<Option<Batch>>>,
    queue: Semaphore,
    failed_batches: AtomicU64,
    /// Why the last attempt to open a batch failed, if it did.
    failure: std::sync::Mutex<Option<String>>,
}

struct Batch {
    conn: Conn,
    began: (Time, Instant),
    /// How many more bytes of output this batch may store.
    output_budget: u64,
    /// A change has started, and its savepoint has not been released.
    is_mid_change: bool,
    /// At least one change is waiting to be committed.
    has_changes: bool,
    /// If set, the batch cannot be committed, for this reason.
    error: Option<String>,
    topics: BTreeSet<Topic>,
    callbacks: Vec<AfterCommit>,
    waiters: Vec<oneshot::Sender<Result<(), String>>>,
}

/// One change's exclusive use of the connection. The change is rolled back unless [`Self::commit`] is called.
pub(super) struct WriteGuard(OwnedMutexGuard<Option<Batch>>);

impl Writer {
    pub(super) fn new(
        pool: Pool,
        coordinator: Option<Coordinator>,
        disk_space: Option<DiskSpace>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let (queue, (wakeups, clock, batch, failed_batches, failure)) =
            (Semaphore::new(QUEUE_LIMIT), Default::default());
        Arc::new(Self { pool, coordinator, wakeups, clock, metrics, disk_space, batch, queue, failed_batches, failure })
    }

    pub(super) fn now(&self) -> Time {
        self.coordinator.as_ref().map_or_else(|| SystemTime::now().into(), Coordinator::now)
    }

    pub(super) fn monotonic(&self) -> Monotonic {
        self.coordinator.as_ref().map_or(&self.clock, |coordinator| &coordinator.clock).now(self.now())
    }

    pub(super) fn failed_batches(&self) -> u64 {
        self.failed_batches.load(Ordering::SeqCst)
    }

    /// Waits for the connection, and starts a change. An urgent change is not subject to [`QUEUE_LIMIT`].
    pub(super) async fn acquire(self: &Arc<Self>, is_urgent: bool) -> Result<WriteGuard> {
        let requested = Instant::now();
        let permit = if is_urgent { None } else { self.queue.acquire().await.ok() };
        let mut current_batch = self.batch.clone().lock_owned().await;
        drop(permit);
        if current_batch.is_none() {
            // Fail early. Otherwise each change in a long queue would wait for the timeouts of all changes before
            // it.
            if let Some(why) = lock(&self.failure).clone().filter(|_| requested.elapsed() > self.pool.timeout()) {
                return Err(Error::Store(why));
            }
            let opened = self.open().await;
            *lock(&self.failure) = if let Err(Error::Store(why)) = &opened { Some(why.clone()) } else { None };
            *current_batch = Some(opened?);
            tokio::spawn(self.clone().commit());
        }
        // An earlier change in this batch may have cleaned up after this controller.
        if self.coordinator.as_ref().is_some_and(Coordinator::has_lost_lease) {
            return Err(Error::LeaseLost);
        }
        let mut guard = WriteGuard(current_batch);
        let batch = guard.batch_mut();
        batch.roll_back_change().await?;
        batch.is_mid_change = true;
        batch.run("SAVEPOINT change").await?;
        Ok(guard)
    }

    async fn open(&self) -> Result<Batch> {
        let mut conn = self.pool.acquire().await?;
        conn.begin(if self.coordinator.is_some() { postgres::BEGIN } else { "BEGIN IMMEDIATE" }).await?;
        let now = match &self.coordinator {
            Some(coordinator) => coordinator.admit(&mut conn).await?,
            None => self.now(),
        };
        let began = (now, Instant::now());
        let output_budget = match &self.disk_space {
            Some(disk_space) => disk_space.output_budget(&mut conn).await?,
            None => u64::MAX,
        };
        let (is_mid_change, has_changes, error, topics, callbacks, waiters) = Default::default();
        Ok(Batch { conn, began, output_budget, is_mid_change, has_changes, error, topics, callbacks, waiters })
    }

    /// Runs in its own task, so that dropping one change does not cancel the commit of the others.
    async fn commit(self: Arc<Self>) {
        let mut current_batch = self.batch.lock().await;
        let Some(mut batch) = current_batch.take() else { return };
        let rolled_back = batch.roll_back_change().await;
        let Batch { mut conn, has_changes, mut topics, callbacks, waiters, .. } = batch;
        let committed = async {
            rolled_back?;
            match self.coordinator.as_ref().filter(|_| has_changes) {
                Some(coordinator) => coordinator.commit(conn, &self.pool, &std::mem::take(&mut topics)).await,
                None => conn.commit().await,
            }
        };
        let committed = committed.await.map_err(Error::into_cause);
        self.failed_batches.fetch_add(committed.is_err().into(), Ordering::SeqCst);
        drop(current_batch);
        if committed.is_ok() {
            topics.iter().for_each(|topic| self.wakeups.wake(topic));
            callbacks.into_iter().for_each(|callback| callback(&self.metrics));
        }
        waiters.into_iter().for_each(|waiter| _ = waiter.send(committed.clone()));
    }
}

impl Batch {
    async fn roll_back_change(&mut self) -> Result<()> {
        if let Some(why) = &self.error {
            return Err(Error::Store(why.clone()));
        }
        if std::mem::take(&mut self.is_mid_change) {
            // This also fails if SQLite has rolled back the whole transaction, which it may do on a full disk.
            self.run("ROLLBACK TO change; RELEASE change").await?;
        }
        Ok(())
    }

    /// Marks the batch as failed until the statements succeed. If they fail or are cancelled, the contents of the
    /// transaction are unknown.
    async fn run(&mut self, statements: &'static str) -> Result<()> {
        self.error = Some("a change that shared the commit was cancelled".to_owned());
        self.error = self.conn.run(statements).await.err().map(Error::into_cause);
        self.error.clone().map_or(Ok(()), |why| Err(Error::Store(why)))
    }
}

impl WriteGuard {
    fn batch(&self) -> &Batch {
        self.0.as_ref().expect("a turn has a batch")
    }

    fn batch_mut(&mut self) -> &mut Batch {
        self.0.as_mut().expect("a turn has a batch")
    }

    pub(super) fn conn(&self) -> &Conn {
        &self.batch().conn
    }

    pub(super) fn conn_mut(&mut self) -> &mut Conn {
        &mut self.batch_mut().conn
    }

    /// The time by the database's clock.
    pub(super) fn now(&self) -> Time {
        let (time, instant) = self.batch().began;
        time + instant.elapsed()
    }

    /// Reserves space for this much output. Returns false if there is not enough.
    pub(super) fn reserve_output(&mut self, bytes: u64) -> bool {
        let budget = &mut self.batch_mut().output_budget;
        budget.checked_sub(bytes).map(|left| *budget = left).is_some()
    }

    /// Returns when the change is on disk.
    pub(super) async fn commit(mut self, topics: Vec<Topic>, callbacks: Vec<AfterCommit>) -> Result<()> {
        let batch = self.batch_mut();
        batch.run("RELEASE change").await?;
        (batch.is_mid_change, batch.has_changes) = (false, true);
        batch.topics.extend(topics);
        batch.callbacks.extend(callbacks);
        self.await_commit().await
    }

    /// Returns when the earlier changes in the batch are on disk.
    pub(super) async fn await_commit(mut self) -> Result<()> {
        let (waiter, committed) = oneshot::channel();
        self.batch_mut().waiters.push(waiter);
        drop(self);
        committed.await.unwrap_or_else(|_| Err("the controller is stopping".to_owned())).map_err(Error::Store)
    }
}

#[cfg(test)]
mod tests;
