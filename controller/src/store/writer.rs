//! The one connection that writes, and the commits that changes share.
//!
//! Changes take turns. Each is a savepoint in a transaction, the *batch*, and can be undone alone. The
//! change that opens a batch puts its commit at the back of the queue, so those that were already waiting
//! share that commit, and nobody waits for one who has yet to come. No change is answered, and nobody is
//! woken, until its batch is on disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use lastrites_model::{Monotonic, Time};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore, oneshot};

use super::clock::Clock;
use super::room::Room;
use super::sql::{Conn, Pool};
use super::{Shared, postgres};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::metrics::Metrics;
use crate::wake::{Topic, Wakeups};

/// The most changes that are not callers' to be in the queue at once. A caller waits for no more than
/// these, however many nodes have news. Past 64 savepoints in a transaction, PostgreSQL's readers slow down.
const QUEUE: usize = 48;

pub(super) type Announcement = Box<dyn FnOnce(&Metrics) + Send + Sync>;

pub(super) struct Writer {
    pub(super) pool: Pool,
    pub(super) shared: Option<Shared>,
    pub(super) wakeups: Arc<Wakeups>,
    /// Unless it is shared.
    clock: Clock,
    metrics: Arc<Metrics>,
    pub(super) room: Option<Room>,
    /// Tokio's mutex is first come, first served.
    batch: Arc<Mutex<Option<Batch>>>,
    queue: Semaphore,
    failed_batches: AtomicU64,
    /// Why the last try to open a batch failed, if it did.
    failure: std::sync::Mutex<Option<String>>,
}

struct Batch {
    conn: Conn,
    began: (Time, Instant),
    /// In bytes.
    room_for_output: u64,
    /// A change has begun and has not been kept.
    is_mid_change: bool,
    /// Some change has been kept.
    has_changes: bool,
    /// Why nothing in it can be committed.
    spoilt: Option<String>,
    topics: BTreeSet<Topic>,
    announcements: Vec<Announcement>,
    waiters: Vec<oneshot::Sender<Result<(), String>>>,
}

/// One change's hold on the connection. What it has done is undone unless it is [kept](Self::keep).
pub(super) struct Turn(OwnedMutexGuard<Option<Batch>>);

impl Writer {
    pub(super) fn new(pool: Pool, shared: Option<Shared>, room: Option<Room>, metrics: Arc<Metrics>) -> Arc<Self> {
        let (queue, (wakeups, clock, batch, failed_batches, failure)) = (Semaphore::new(QUEUE), Default::default());
        Arc::new(Self { pool, shared, wakeups, clock, metrics, room, batch, queue, failed_batches, failure })
    }

    pub(super) fn now(&self) -> Time {
        self.shared.as_ref().map_or_else(|| SystemTime::now().into(), Shared::now)
    }

    pub(super) fn monotonic(&self) -> Monotonic {
        self.shared.as_ref().map_or(&self.clock, |shared| &shared.clock).now(self.now())
    }

    pub(super) fn failed_batches(&self) -> u64 {
        self.failed_batches.load(Ordering::SeqCst)
    }

    pub(super) async fn take_turn(self: &Arc<Self>, is_urgent: bool) -> Result<Turn> {
        let asked = Instant::now();
        let place = if is_urgent { None } else { self.queue.acquire().await.ok() };
        let mut slot = self.batch.clone().lock_owned().await;
        drop(place);
        if slot.is_none() {
            // Or each in a long queue would wait out the timeouts of all before it.
            if let Some(why) = lock(&self.failure).clone().filter(|_| asked.elapsed() > self.pool.timeout()) {
                return Err(Error::Store(why));
            }
            let opened = self.open().await;
            *lock(&self.failure) = if let Err(Error::Store(why)) = &opened { Some(why.clone()) } else { None };
            *slot = Some(opened?);
            tokio::spawn(self.clone().commit());
        }
        // An earlier change in this very batch may have cleared up after this controller.
        if self.shared.as_ref().is_some_and(Shared::has_lost_lease) {
            return Err(Error::LeaseLost);
        }
        let mut turn = Turn(slot);
        let batch = turn.batch_mut();
        batch.undo_change().await?;
        batch.is_mid_change = true;
        batch.run("SAVEPOINT change").await?;
        Ok(turn)
    }

    async fn open(&self) -> Result<Batch> {
        let mut conn = self.pool.acquire().await?;
        conn.begin(if self.shared.is_some() { postgres::BEGIN } else { "BEGIN IMMEDIATE" }).await?;
        let now = match &self.shared {
            Some(shared) => shared.admit(&mut conn).await?,
            None => self.now(),
        };
        let began = (now, Instant::now());
        let room_for_output = match &self.room {
            Some(room) => room.make(&mut conn).await?,
            None => u64::MAX,
        };
        let (is_mid_change, has_changes, spoilt, topics, announcements, waiters) = Default::default();
        Ok(Batch { conn, began, room_for_output, is_mid_change, has_changes, spoilt, topics, announcements, waiters })
    }

    /// A task of its own, so that no change that is dropped takes the others with it.
    async fn commit(self: Arc<Self>) {
        let mut slot = self.batch.lock().await;
        let Some(mut batch) = slot.take() else { return };
        let is_whole = batch.undo_change().await;
        let Batch { mut conn, has_changes, mut topics, announcements, waiters, .. } = batch;
        let committed = async {
            is_whole?;
            match self.shared.as_ref().filter(|_| has_changes) {
                Some(shared) => shared.commit(conn, &self.pool, &std::mem::take(&mut topics)).await,
                None => conn.commit().await,
            }
        };
        let committed = committed.await.map_err(Error::into_cause);
        self.failed_batches.fetch_add(committed.is_err().into(), Ordering::SeqCst);
        drop(slot);
        if committed.is_ok() {
            topics.iter().for_each(|topic| self.wakeups.wake(topic));
            announcements.into_iter().for_each(|announce| announce(&self.metrics));
        }
        waiters.into_iter().for_each(|waiter| _ = waiter.send(committed.clone()));
    }
}

impl Batch {
    async fn undo_change(&mut self) -> Result<()> {
        if let Some(why) = &self.spoilt {
            return Err(Error::Store(why.clone()));
        }
        if std::mem::take(&mut self.is_mid_change) {
            // This fails too if SQLite has undone the whole transaction, as it may on a full disk.
            self.run("ROLLBACK TO change; RELEASE change").await?;
        }
        Ok(())
    }

    /// Unless this is seen to succeed, nobody knows which changes the transaction holds.
    async fn run(&mut self, statements: &'static str) -> Result<()> {
        self.spoilt = Some("a change that shared the commit was cut short".to_owned());
        self.spoilt = self.conn.run(statements).await.err().map(Error::into_cause);
        self.spoilt.clone().map_or(Ok(()), |why| Err(Error::Store(why)))
    }
}

impl Turn {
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

    /// By the database's clock.
    pub(super) fn now(&self) -> Time {
        let (time, instant) = self.batch().began;
        time + instant.elapsed()
    }

    /// Whether there is room for so much more output.
    pub(super) fn take_room(&mut self, bytes: u64) -> bool {
        let room = &mut self.batch_mut().room_for_output;
        room.checked_sub(bytes).map(|left| *room = left).is_some()
    }

    /// Returns once the change is on disk.
    pub(super) async fn keep(mut self, topics: Vec<Topic>, announcements: Vec<Announcement>) -> Result<()> {
        let batch = self.batch_mut();
        batch.run("RELEASE change").await?;
        (batch.is_mid_change, batch.has_changes) = (false, true);
        batch.topics.extend(topics);
        batch.announcements.extend(announcements);
        self.await_commit().await
    }

    /// Returns once the changes before this one are on disk.
    pub(super) async fn await_commit(mut self) -> Result<()> {
        let (waiter, committed) = oneshot::channel();
        self.batch_mut().waiters.push(waiter);
        drop(self);
        committed.await.unwrap_or_else(|_| Err("the controller is stopping".to_owned())).map_err(Error::Store)
    }
}

#[cfg(test)]
mod tests;
