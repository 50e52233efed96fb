//! A batch, and one change's turn in it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use lastrites_model::Time;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use crate::error::{Error, Result};
use crate::store::sql::{Conn, Query};
use crate::store::wakeup::Topic;
use crate::telemetry::metrics::Metrics;

pub(in crate::store) type AfterCommit = Box<dyn FnOnce(&Metrics) + Send + Sync>;

pub(super) struct Batch {
    pub(super) conn: Conn,
    pub(super) began: (Time, Instant),
    /// The runbooks whose slots are locked. `None` if all are.
    pub(super) runbooks: Option<Vec<String>>,
    /// How many more bytes of output this batch may store.
    pub(super) output_budget: u64,
    /// `None` until a change is committed to the batch.
    pub(super) effects: Option<Effects>,
    pub(super) waiters: Vec<oneshot::Sender<Result<(), String>>>,
}

/// What changes leave for the commit of their batch.
#[derive(Default)]
pub(in crate::store) struct Effects {
    /// Sent together with the last deferred writes.
    pub(in crate::store) last_writes: Vec<Query>,
    pub(in crate::store) topics: BTreeSet<Topic>,
    pub(in crate::store) callbacks: Vec<AfterCommit>,
}

/// One change's exclusive use of the connection. The change is rolled back unless [`Self::commit`] is called.
pub(in crate::store) struct WriteGuard(OwnedMutexGuard<Option<Batch>>);

pub(super) type Turn = oneshot::Sender<Result<WriteGuard, String>>;

impl Batch {
    /// Gives the turns in order, so a node's reply is seen before a timeout that came after it. Returns when the last
    /// change has ended.
    pub(super) async fn lend(self, turns: Vec<Turn>) -> Self {
        let batch = Arc::new(Mutex::new(Some(self)));
        for turn in turns {
            let _ = turn.send(Ok(WriteGuard(batch.clone().lock_owned().await)));
        }
        batch.lock().await.take().expect("only this function takes the batch")
    }
}

impl WriteGuard {
    fn batch(&self) -> &Batch {
        self.0.as_ref().expect("a turn has a batch")
    }

    fn batch_mut(&mut self) -> &mut Batch {
        self.0.as_mut().expect("a turn has a batch")
    }

    pub(in crate::store) fn conn(&self) -> &Conn {
        &self.batch().conn
    }

    pub(in crate::store) fn conn_mut(&mut self) -> &mut Conn {
        &mut self.batch_mut().conn
    }

    /// The time by the database's clock.
    pub(in crate::store) fn now(&self) -> Time {
        let (time, instant) = self.batch().began;
        time + instant.elapsed()
    }

    pub(in crate::store) fn has_locked_slots(&self, runbook: &str) -> bool {
        self.batch().runbooks.as_ref().is_none_or(|locked| locked.iter().any(|name| name == runbook))
    }

    /// Reserves space for this much output. Returns false if there is not enough.
    pub(in crate::store) fn reserve_output(&mut self, bytes: u64) -> bool {
        let budget = &mut self.batch_mut().output_budget;
        budget.checked_sub(bytes).map(|left| *budget = left).is_some()
    }

    /// Returns when the change is on disk.
    pub(in crate::store) async fn commit(mut self, own: Effects) -> Result<()> {
        self.conn_mut().keep_change().await?;
        let effects = self.batch_mut().effects.get_or_insert_default();
        effects.last_writes.extend(own.last_writes);
        effects.topics.extend(own.topics);
        effects.callbacks.extend(own.callbacks);
        self.await_commit().await
    }

    /// Returns when the earlier changes in the batch are on disk.
    pub(in crate::store) async fn await_commit(mut self) -> Result<()> {
        let (waiter, committed) = oneshot::channel();
        self.batch_mut().waiters.push(waiter);
        drop(self);
        committed.await.unwrap_or_else(|_| Err("the controller is stopping".to_owned())).map_err(Error::Store)
    }
}
