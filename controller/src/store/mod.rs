//! The database. Each submodule holds the SQL of one table or two, in a dialect that SQLite and
//! PostgreSQL share. A function that takes a [`Tx`] writes; one that takes a [`Conn`] only reads.

mod actor;
pub(crate) mod audit;
mod clock;
mod commits;
pub(crate) mod controllers;
pub(crate) mod copy;
pub(crate) mod draft;
pub(crate) mod fleet;
pub(crate) mod health;
pub(crate) mod keys;
pub(crate) mod node_runtime;
pub(crate) mod nodes;
pub(crate) mod notes;
mod open;
pub(crate) mod output;
mod paging;
mod postgres;
pub(crate) mod pruning;
mod room;
mod row;
pub(crate) mod runbooks;
pub(crate) mod runs;
pub(crate) mod secrets;
mod shrink;
mod sql;
mod sqlite;
pub(crate) mod tokens;
mod uptime;
mod writer;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lastrites_model::machine::{Clocks, Listening};
use lastrites_model::{Monotonic, NodeId, Time};
use lastrites_protocol::link::{keepalive, reconnect_period};

pub(crate) use self::actor::{Actor, Caller};
pub(crate) use self::open::{Database, Serving};
pub(crate) use self::postgres::Shared;
pub(crate) use self::sql::Conn;
use self::writer::{Announcement, Turn, Writer};
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::wake::{Subscription, Topic};

pub(crate) struct Store {
    writer: Arc<Writer>,
    readers: sql::Pool,
    /// None where no controller has opened it.
    sealing_key: Option<secrets::SealingKey>,
    uptime: uptime::Uptime,
    last_probe: health::LastProbe,
}

/// A database that does not answer must not keep a controller from stopping.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// One change. Dropping it undoes it.
///
/// It sees the changes that will share its commit, which are not on disk yet. So act on what it has read
/// only after [`Self::commit`], [`Self::undo`] or [`Store::settle`].
///
/// Never race a future that holds one against another in `select!` or a timeout: if it is dropped
/// while it commits, the change may stand with nobody to act on it, or take the others down with it.
pub(crate) struct Tx<'a> {
    store: &'a Store,
    turn: Turn,
    actor: Actor,
    now: Time,
    topics: Vec<Topic>,
    entries: Vec<audit::Entry>,
    announcements: Vec<Announcement>,
}

/// A moment, for [`Store::settle`].
pub(crate) struct Mark(u64);

impl Store {
    pub(crate) fn now(&self) -> Time {
        self.writer.now()
    }

    pub(crate) fn monotonic(&self) -> Monotonic {
        self.writer.monotonic()
    }

    fn clocks(&self) -> Clocks {
        Clocks { wall: self.now(), monotonic: self.monotonic() }
    }

    pub(crate) fn listening(&self) -> Listening {
        Listening { since: self.uptime.since(|| self.monotonic()), reconnect_period: reconnect_period() }
    }

    /// A node may have been turned away, so each gets a full reconnect period from now.
    pub(crate) fn note_trouble(&self) {
        self.uptime.interrupt();
    }

    /// Shows that the controller is not paused. Never returns.
    pub(crate) async fn beat(&self) {
        loop {
            self.listening();
            tokio::time::sleep(uptime::HEARTBEAT).await;
        }
    }

    /// None on SQLite, which has one controller.
    pub(crate) fn shared(&self) -> Option<&Shared> {
        self.writer.shared.as_ref()
    }

    /// Keeps the lease, and hears the wake-ups. Returns only if the lease is lost.
    pub(crate) async fn take_part(&self) {
        let Some(shared) = self.shared() else { return std::future::pending().await };
        tokio::select! {
            () = shared.keep_lease() => {}
            () = shared.listen(&self.writer.wakeups, || self.note_trouble()) => {}
        }
    }

    /// It sees only what is on disk.
    pub(crate) async fn read(&self) -> Result<Conn> {
        self.readers.acquire().await
    }

    /// A key that was revoked while its request waited changes nothing.
    pub(crate) async fn begin(&self, actor: Actor) -> Result<Tx<'_>> {
        let mut tx = self.begin_unvouched(actor).await?;
        if let Actor::Key(caller) = &tx.actor {
            caller.vouch(tx.turn.conn_mut(), tx.now).await?;
        }
        Ok(tx)
    }

    async fn begin_unvouched(&self, actor: Actor) -> Result<Tx<'_>> {
        let (asked, turn) = (Instant::now(), self.writer.take_turn(matches!(actor, Actor::Key(_))).await);
        if turn.is_err() || asked.elapsed() > keepalive() {
            self.note_trouble();
        }
        let turn = turn?;
        let (topics, entries, announcements) = Default::default();
        Ok(Tx { store: self, now: turn.now(), turn, actor, topics, entries, announcements })
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark(self.writer.failed_batches())
    }

    /// Returns once all that any change has read since the mark is on disk.
    pub(crate) async fn settle(&self, since: Mark) -> Result<()> {
        self.writer.take_turn(true).await?.await_commit().await?;
        if self.writer.failed_batches() == since.0 { Ok(()) } else { Err(Error::Store("a commit failed".to_owned())) }
    }

    pub(crate) async fn record_refusal(&self, actor: Actor, node: Option<NodeId>, what: String) -> Result<()> {
        let mut tx = self.begin_unvouched(actor).await?;
        tx.entries.push(audit::Entry { node, refused: true, what });
        tx.commit().await
    }

    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.writer.wakeups.subscribe(topics)
    }

    /// On this controller alone, and at once, even if it hears nothing from the database.
    pub(crate) fn wake_here(&self, topic: &Topic) {
        self.writer.wakeups.wake(topic);
    }

    /// Leaves all of a SQLite database in its one file.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let conn = &mut self.writer.pool.acquire().await?;
        let is_busy = sql::query("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(conn).await?.flag("busy")?;
        if is_busy { Err(Error::Store("another process is using it".to_owned())) } else { Ok(()) }
    }

    pub(crate) async fn close(&self) {
        let close = async {
            self.readers.close().await;
            self.writer.pool.close().await;
            if let Some(shared) = self.shared() {
                shared.close().await;
            }
        };
        let _ = tokio::time::timeout(CLOSING_TIME, close).await;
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

    /// Once the change is on disk.
    pub(crate) fn wake(&mut self, topic: Topic) {
        self.topics.push(topic);
    }

    /// Logs or counts the change, once it is on disk.
    pub(crate) fn announce(&mut self, announcement: impl FnOnce(&Metrics) + Send + Sync + 'static) {
        self.announcements.push(Box::new(announcement));
    }

    /// Puts what the actor did in the audit trail, with the change itself, and then in the log.
    pub(crate) fn audit(&mut self, node: Option<&NodeId>, what: String) {
        let by = self.actor();
        self.entries.push(audit::Entry { node: node.cloned(), refused: false, what: what.clone() });
        self.announce(move |_| tracing::info!(%by, "{what}"));
    }

    pub(crate) fn is_by_node(&self) -> bool {
        matches!(self.actor, Actor::Node(..))
    }

    /// After an error the change has not been made, unless the controller has lost its lease, or has none.
    pub(crate) async fn commit(mut self) -> Result<()> {
        for entry in std::mem::take(&mut self.entries) {
            audit::insert(&mut self, entry).await?;
        }
        self.turn.keep(self.topics, self.announcements).await
    }

    /// Changes nothing, and returns once what it has read is on disk.
    pub(crate) async fn undo(self) -> Result<()> {
        self.turn.await_commit().await
    }
}

impl Deref for Tx<'_> {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        self.turn.conn()
    }
}

impl DerefMut for Tx<'_> {
    fn deref_mut(&mut self) -> &mut Conn {
        self.turn.conn_mut()
    }
}

/// Secrets are random and long, so a plain hash is as good as a slow one.
fn hash(secret: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, secret).as_ref().to_vec()
}
