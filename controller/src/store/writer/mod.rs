//! Group commit. Changes that wait together share one database transaction, the *batch*.
//!
//! A writer takes the waiting changes from the [`queue`], gets their locks, and lets them use its connection one at a
//! time. Each can be rolled back alone. SQLite has one writer. PostgreSQL has several, whose batches run side by side
//! unless their [locks](super::locks) conflict.
//!
//! No change returns, and no wake-up is sent, until its batch is on disk.

mod batch;
mod queue;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use futures_util::FutureExt;
use lastrites_model::{Monotonic, NodeId, Time};
use tokio::sync::oneshot;

use self::batch::{Batch, Turn};
pub(super) use self::batch::{Effects, WriteGuard};
pub(super) use self::queue::{Lane, SHARED_WRITERS};
use self::queue::{Queue, Request};
use super::Coordinator;
use super::buffer::Buffer;
use super::clock::Clock;
use super::disk_space::DiskSpace;
use super::locks::Lock;
use super::postgres::Locked;
use super::sql::Pool;
use super::wakeup::{Topic, Wakeups};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::telemetry::metrics::Metrics;

pub(super) struct Writer {
    /// The one connection of [`Lane::Fleet`].
    pub(super) pool: Pool,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) wakeups: Arc<Wakeups>,
    /// Used on SQLite. On PostgreSQL, the coordinator has the clock.
    clock: Clock,
    metrics: Arc<Metrics>,
    pub(super) disk_space: Option<DiskSpace>,
    queue: Mutex<Queue<Turn>>,
}

impl Writer {
    pub(super) fn new(
        pool: Pool,
        coordinator: Option<Coordinator>,
        disk_space: Option<DiskSpace>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let (wakeups, clock, queue) = Default::default();
        Arc::new(Self { pool, coordinator, wakeups, clock, metrics, disk_space, queue })
    }

    pub(super) fn now(&self) -> Time {
        self.coordinator.as_ref().map_or_else(|| SystemTime::now().into(), Coordinator::now)
    }

    pub(super) fn monotonic(&self) -> Monotonic {
        self.coordinator.as_ref().map_or(&self.clock, |coordinator| &coordinator.clock).now(self.now())
    }

    /// Waits for the lock, and starts a change. An urgent change does not wait behind those that are not.
    pub(super) async fn acquire(self: &Arc<Self>, wanted: Lock, is_urgent: bool) -> Result<WriteGuard> {
        let (lane, node) = match wanted.clone() {
            _ if self.coordinator.is_none() => (Lane::Fleet, None),
            Lock::Fleet => (Lane::Fleet, None),
            Lock::Joins => (Lane::Joins, None),
            Lock::Node(node) => (Lane::Nodes, Some(node)),
            Lock::Shared => (Lane::Nodes, None),
        };
        let (reply, turn) = oneshot::channel();
        let idle = lock(&self.queue).push(lane, is_urgent, Request { node, since: Instant::now(), reply });
        idle.into_iter().for_each(|writer| _ = tokio::spawn(self.clone().work(lane, writer)));
        let guard = turn.await.unwrap_or_else(|_| Err("the controller is stopping".to_owned()));
        // An earlier change in this batch may have cleaned up after this controller.
        if self.coordinator.as_ref().is_some_and(Coordinator::has_lost_lease) {
            return Err(Error::LeaseLost);
        }
        let mut guard = guard.map_err(Error::Store)?;
        guard.conn_mut().begin_change(wanted).await.map(|()| guard)
    }

    /// Runs in its own task, so that dropping one change does not cancel the commit of the others.
    async fn work(self: Arc<Self>, lane: Lane, writer: i64) {
        let take = || lock(&self.queue).take(lane, writer);
        while let Some(requests) = take() {
            let nodes: Vec<_> = requests.iter().filter_map(|request| request.node.clone()).collect();
            // After a panic, the changes of this batch fail, and the writer goes on.
            let _ = AssertUnwindSafe(self.run_batch(lane, writer, &nodes, requests)).catch_unwind().await;
            lock(&self.queue).unlock(&nodes);
        }
    }

    async fn run_batch(&self, lane: Lane, writer: i64, nodes: &[NodeId], mut requests: Vec<Request<Turn>>) {
        match self.open(lane, nodes).await {
            Ok(batch) => {
                let turns = requests.into_iter().map(|request| request.reply).collect();
                self.commit(batch.lend(turns).await, lane, writer).await;
            }
            Err(error) => {
                // Otherwise each batch of a long queue would wait for the timeouts of all batches before it.
                requests.extend(lock(&self.queue).take_older_than(lane, self.pool.timeout()));
                requests.into_iter().for_each(|request| _ = request.reply.send(Err(error.cause())));
            }
        }
    }

    async fn open(&self, lane: Lane, nodes: &[NodeId]) -> Result<Batch> {
        let shared = self.coordinator.as_ref().filter(|_| lane != Lane::Fleet);
        let mut conn = shared.map_or(&self.pool, |coordinator| &coordinator.shared_writers).acquire().await?;
        let Locked { at, runbooks, nodes } = match &self.coordinator {
            Some(coordinator) => coordinator.begin(&mut conn, lane, nodes).await?,
            None => {
                conn.begin("BEGIN IMMEDIATE").await?;
                Locked { at: self.now(), runbooks: Vec::new(), nodes: Default::default() }
            }
        };
        let output_budget = match &self.disk_space {
            Some(disk_space) => disk_space.output_budget(&mut conn).await?,
            None => u64::MAX,
        };
        // Changes to different nodes depend on each other only through slots.
        conn.buffer = Some(Buffer::new(lane != Lane::Nodes || !runbooks.is_empty(), nodes));
        let runbooks = (lane != Lane::Fleet).then_some(runbooks);
        Ok(Batch { conn, began: (at, Instant::now()), runbooks, output_budget, effects: None, waiters: Vec::new() })
    }

    async fn commit(&self, Batch { mut conn, effects, waiters, .. }: Batch, lane: Lane, writer: i64) {
        let coordinator = self.coordinator.as_ref().filter(|_| effects.is_some());
        let Effects { last_writes, mut topics, callbacks } = effects.unwrap_or_default();
        let committed = match coordinator {
            Some(coordinator) => coordinator.commit((conn, &self.pool), (lane, writer), last_writes, &topics).await,
            None => {
                async move {
                    conn.end_batch(last_writes).await?;
                    conn.commit().await
                }
                .await
            }
        };
        if committed.is_ok() {
            // The health check waits for this one to come back from the database.
            topics.retain(|topic| coordinator.is_none() || *topic != Topic::Leases);
            topics.iter().for_each(|topic| self.wakeups.wake(topic));
            callbacks.into_iter().for_each(|callback| callback(&self.metrics));
        }
        let committed = committed.map_err(|error| error.cause());
        waiters.into_iter().for_each(|waiter| _ = waiter.send(committed.clone()));
    }
}

#[cfg(test)]
mod tests;
