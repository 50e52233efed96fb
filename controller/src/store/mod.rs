//! The database: SQLite, or PostgreSQL that several controllers share.
//!
//! Most submodules contain the SQL for one or two tables, in a dialect that both databases accept. A function
//! that takes a [`Tx`] writes, and a function that takes a [`Conn`] only reads. [`locks`] explains what a
//! transaction locks, [`writer`] and [`buffer`] how transactions share a commit and their round trips, and [`wakeup`] how tasks learn of changes.

mod actor;
pub(crate) mod alerts;
pub(crate) mod audit;
pub(crate) mod backup_file;
mod buffer;
mod clock;
mod commit_markers;
mod conditions;
pub(crate) mod controllers;
pub(crate) mod copy;
pub(crate) mod deliveries;
mod disk_space;
pub(crate) mod fleet;
pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod keys;
mod locks;
pub(crate) mod namespaces;
pub(crate) mod node_runtime;
pub(crate) mod nodes;
pub(crate) mod notices;
mod open;
pub(crate) mod output;
mod paging;
mod postgres;
pub(crate) mod pruning;
mod refusals;
pub(crate) mod rehearsals;
pub(crate) mod rolls;
mod row;
pub(crate) mod runbooks;
pub(crate) mod runs;
pub(crate) mod search;
pub(crate) mod secrets;
pub(crate) mod sessions;
mod shrink;
mod sql;
mod sqlite;
pub(crate) mod status;
pub(crate) mod step_notes;
pub(crate) mod submissions;
pub(crate) mod tokens;
mod uptime;
pub(crate) mod wakeup;
mod writer;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lastrites_model::api::NamespaceName;
use lastrites_model::machine::{Clocks, Listening};
use lastrites_model::{Monotonic, NodeId, Time};
use lastrites_protocol::link::{keepalive, reconnect_period};
use tracing::Span;

pub(crate) use self::actor::{Actor, Caller, Precondition, Subject};
pub(crate) use self::locks::Lock;
pub(crate) use self::open::{Database, ServeOptions};
pub(crate) use self::postgres::Coordinator;
pub(crate) use self::sql::Conn;
use self::wakeup::{Subscription, Topic};
use self::writer::{Effects, WriteGuard, Writer};
use crate::error::{Error, Result};
use crate::telemetry::metrics::Metrics;

pub(crate) struct Store {
    writer: Arc<Writer>,
    readers: sql::Pool,
    /// `None` on SQLite, where a query has no round trip to share.
    lookups: Option<Arc<postgres::Lookups>>,
    /// `None` in an administration command, which cannot read secrets.
    sealing_key: Option<secrets::SealingKey>,
    uptime: uptime::Uptime,
    last_probe: health::LastProbe,
    refusals: refusals::RefusalLimiter,
}

/// A database that does not respond must not prevent the controller from stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A transaction. Dropping it rolls it back.
///
/// It sees the changes of other transactions that will share its commit, and those are not on disk yet. So act on
/// what it has read only after [`Self::commit`] or [`Self::rollback`].
///
/// Never cancel a future that holds a `Tx`, for example with `select!` or a timeout. If it is dropped during the
/// commit, the change may be stored with no task left to act on it, or the other transactions in the commit may
/// fail.
pub(crate) struct Tx<'a> {
    store: &'a Store,
    guard: WriteGuard,
    actor: Actor,
    now: Time,
    entries: Vec<audit::Entry>,
    effects: Effects,
}

impl Store {
    pub(crate) fn now(&self) -> Time {
        self.writer.now()
    }

    pub(crate) fn monotonic(&self) -> Monotonic {
        self.writer.monotonic()
    }

    pub(crate) fn clocks(&self) -> Clocks {
        Clocks { wall: self.now(), monotonic: self.monotonic() }
    }

    /// Since when this controller has accepted links without an outage.
    pub(crate) fn listening(&self) -> Listening {
        // A link that waits for a lookup sends no probe, and the missing reply is not the node's fault.
        if self.lookups.as_ref().is_some_and(|lookups| lookups.is_overdue()) {
            self.note_outage();
        }
        Listening { since: self.uptime.since(|| self.monotonic()), reconnect_period: reconnect_period() }
    }

    /// Records an outage. A node may have been refused, so every node gets a full reconnect period from now.
    fn note_outage(&self) {
        self.uptime.interrupt();
    }

    /// Records an outage on every controller, because any of them may decide that a refused node is unreachable.
    pub(crate) fn announce_outage(&self) {
        self.note_outage();
        self.coordinator().into_iter().for_each(Coordinator::announce_outage);
    }

    /// Reads the uptime regularly, so that only a real pause of the process counts as an outage. Never returns.
    pub(crate) async fn heartbeat(&self) {
        loop {
            self.listening();
            tokio::time::sleep(uptime::HEARTBEAT).await;
        }
    }

    /// `None` on SQLite, which has only one controller.
    pub(crate) fn coordinator(&self) -> Option<&Coordinator> {
        self.writer.coordinator.as_ref()
    }

    /// On PostgreSQL, renews the lease and receives wake-ups. Returns only if the lease is lost.
    pub(crate) async fn coordinate(&self) {
        let Some(coordinator) = self.coordinator() else { return std::future::pending().await };
        tokio::select! {
            () = coordinator.renew_lease() => {}
            () = coordinator.listen(&self.writer.wakeups, || self.note_outage()) => {}
        }
    }

    /// Returns a connection for reading. It sees only committed changes.
    pub(crate) async fn read(&self) -> Result<Conn> {
        self.readers.acquire().await
    }

    /// Runs reads that all see the store as it was at the first of them.
    pub(crate) async fn snapshot<T>(&self, reads: impl AsyncFnOnce(&mut Conn) -> Result<T>) -> Result<T> {
        let mut conn = self.read().await?;
        conn.begin(if conn.is_sqlite() { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" }).await?;
        let found = reads(&mut conn).await?;
        conn.commit().await.map(|()| found)
    }

    /// Like [`Self::read`], for what very many tasks read at once. Their queries share round trips, so each must be a
    /// `SELECT` that has parameters, and finds a few small rows by an index.
    pub(crate) async fn look_up(&self) -> Result<Conn> {
        match &self.lookups {
            Some(lookups) => Ok(Conn::for_lookups(lookups.clone())),
            None => self.read().await,
        }
    }

    /// Begins a transaction. An API key is verified again here, because it may have been revoked while its
    /// request waited.
    pub(crate) async fn begin(&self, lock: Lock, actor: Actor) -> Result<Tx<'_>> {
        let mut tx = self.begin_unverified(lock, actor).await?;
        if let Actor::Key(caller) = &tx.actor
            && let Err(error) = caller.verify(tx.guard.conn_mut(), tx.now).await
        {
            return tx.rollback().await.and(Err(error));
        }
        Ok(tx)
    }

    async fn begin_unverified(&self, lock: Lock, actor: Actor) -> Result<Tx<'_>> {
        let (requested, guard) = (Instant::now(), self.writer.acquire(lock, matches!(actor, Actor::Key(_))).await);
        if guard.is_err() || requested.elapsed() > keepalive() {
            self.note_outage();
        }
        let guard = guard?;
        Ok(Tx { store: self, now: guard.now(), guard, actor, entries: Vec::new(), effects: Effects::default() })
    }

    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.writer.wakeups.subscribe(topics)
    }

    /// Wakes only this controller's subscribers. This is immediate, and works even if the database's
    /// notifications do not arrive.
    pub(crate) fn wake_local(&self, topic: &Topic) {
        self.writer.wakeups.wake(topic);
    }

    /// Moves everything from SQLite's write-ahead log into the main database file.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let conn = &mut self.writer.pool.acquire().await?;
        let is_busy = sql::query("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(conn).await?.flag("busy")?;
        if is_busy {
            Err(Error::Store("another process is using the database: stop that process".to_owned()))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn close(&self) {
        let close = async {
            self.readers.close().await;
            if let Some(lookups) = &self.lookups {
                lookups.close().await;
            }
            self.writer.pool.close().await;
            if let Some(coordinator) = self.coordinator() {
                coordinator.close().await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, close).await;
    }
}

impl Tx<'_> {
    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn clocks(&self) -> Clocks {
        self.store.clocks()
    }

    pub(crate) fn listening(&self) -> Listening {
        self.store.listening()
    }

    pub(crate) fn actor(&self) -> String {
        self.actor.to_string()
    }

    /// Sends a wake-up after the commit.
    pub(crate) fn wake(&mut self, topic: Topic) {
        self.effects.topics.insert(topic);
    }

    pub(crate) fn will_wake(&self, topic: &Topic) -> bool {
        self.effects.topics.contains(topic)
    }

    /// Turns a missing lock into an error, also on SQLite, where it could never cause a race.
    fn require(&self, needed: &Lock) -> Result<()> {
        match self.lock().is_some_and(|held| held == needed || *held == Lock::Fleet) {
            true => Ok(()),
            false => Err(Error::Store(format!("a transaction lacks the lock {needed:?}"))),
        }
    }

    /// Runs a callback after the commit, to log or count the change. It runs in the span that is current now.
    pub(crate) fn after_commit(&mut self, callback: impl FnOnce(&Metrics) + Send + Sync + 'static) {
        let span = Span::current();
        self.effects.callbacks.push(Box::new(move |metrics| span.in_scope(|| callback(metrics))));
    }

    /// Adds an entry to a namespace's audit trail in this transaction, and logs it after the commit.
    pub(crate) fn audit(&mut self, namespace: &NamespaceName, node: Option<&NodeId>, what: String) {
        let (by, logged) = (self.actor(), (!namespace.is_default()).then(|| namespace.to_string()));
        let (namespace, node) = (namespace.clone(), node.cloned());
        self.entries.push(audit::Entry { namespace, node, refused: false, what: what.clone() });
        self.after_commit(move |_| tracing::info!(%by, namespace = logged, "{what}"));
    }

    pub(crate) fn is_by_node(&self) -> bool {
        matches!(self.actor, Actor::Node(..))
    }

    /// After an error, the change has not been made. The exception is a process that has lost its lease or has
    /// none: there the result is unknown.
    pub(crate) async fn commit(mut self) -> Result<()> {
        for entry in std::mem::take(&mut self.entries) {
            let insert = audit::insertion(&self, entry);
            self.accepts(&insert)?;
            self.effects.last_writes.push(insert);
        }
        self.guard.commit(self.effects).await
    }

    /// Discards the change, and waits until what the transaction has read is on disk.
    pub(crate) async fn rollback(self) -> Result<()> {
        self.guard.await_commit().await
    }
}

impl Deref for Tx<'_> {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        self.guard.conn()
    }
}

impl DerefMut for Tx<'_> {
    fn deref_mut(&mut self) -> &mut Conn {
        self.guard.conn_mut()
    }
}

/// API keys, sessions and join tokens are long and random, so they do not need a slow password hash.
fn hash(secret: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, secret).as_ref().to_vec()
}
