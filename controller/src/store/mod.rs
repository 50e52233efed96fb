//! The database. Each submodule holds the SQL of one table or two, in a dialect that SQLite and
//! PostgreSQL share. A function that takes a [`Tx`] writes; one that takes a [`Conn`] only reads.

mod actor;
pub(crate) mod audit;
mod columns;
pub(crate) mod controllers;
pub(crate) mod copy;
pub(crate) mod fleet;
pub(crate) mod keys;
pub(crate) mod ledgers;
pub(crate) mod nodes;
pub(crate) mod notes;
mod open;
pub(crate) mod output;
mod paging;
mod postgres;
pub(crate) mod pruning;
mod room;
pub(crate) mod runbooks;
pub(crate) mod runs;
pub(crate) mod secrets;
pub(crate) mod tokens;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lastrites_model::{NodeId, Time};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool, Transaction};

pub(crate) use self::actor::{Actor, Caller};
pub(crate) use self::open::Database;
pub(crate) use self::postgres::Shared;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::wake::{Subscription, Topic, Wakeups};

pub(crate) type Conn = sqlx::AnyConnection;

pub(crate) struct Store {
    /// One connection, so that writers queue here and not on SQLite's lock, which is polled.
    writer: AnyPool,
    readers: AnyPool,
    wakeups: Arc<Wakeups>,
    metrics: Arc<Metrics>,
    shared: Option<Shared>,
    /// These two are None where no controller has opened it.
    sealing_key: Option<secrets::SealingKey>,
    room: Option<room::Room>,
}

/// A database that does not answer must not keep a controller from stopping.
const CLOSING_TIME: Duration = Duration::from_secs(5);

type Announcement = Box<dyn FnOnce(&Metrics) + Send + Sync>;

/// One change. Dropping it undoes it.
///
/// Never race a future that holds one against another in `select!` or a timeout: if it is dropped
/// while it commits, the change may stand with nobody woken.
pub(crate) struct Tx<'a> {
    store: &'a Store,
    inner: Transaction<'static, Any>,
    actor: Actor,
    now: Time,
    has_room_for_output: bool,
    topics: Vec<Topic>,
    entries: Vec<audit::Entry>,
    announcements: Vec<Announcement>,
}

impl Store {
    pub(crate) fn now(&self) -> Time {
        self.shared.as_ref().map_or_else(|| SystemTime::now().into(), Shared::now)
    }

    /// None on SQLite, which has one controller.
    pub(crate) fn shared(&self) -> Option<&Shared> {
        self.shared.as_ref()
    }

    /// Keeps the lease, and hears the wake-ups. Returns only if the lease is lost.
    pub(crate) async fn take_part(&self) {
        let Some(shared) = &self.shared else { return std::future::pending().await };
        tokio::select! {
            () = shared.keep_lease() => {}
            () = shared.listen(&self.wakeups) => {}
        }
    }

    pub(crate) async fn read(&self) -> Result<PoolConnection<Any>> {
        Ok(self.readers.acquire().await?)
    }

    /// A key that was revoked while its request waited changes nothing.
    pub(crate) async fn begin(&self, actor: Actor) -> Result<Tx<'_>> {
        let mut tx = self.begin_unvouched(actor).await?;
        if let Actor::Key(caller) = &tx.actor {
            caller.vouch(&mut tx.inner, tx.now).await?;
        }
        Ok(tx)
    }

    async fn begin_unvouched(&self, actor: Actor) -> Result<Tx<'_>> {
        let begin = if self.shared.is_some() { postgres::BEGIN } else { "BEGIN IMMEDIATE" };
        let mut inner = self.writer.begin_with(begin).await?;
        let now = match &self.shared {
            Some(shared) => shared.admit(&mut inner).await?,
            None => self.now(),
        };
        let has_room_for_output = self.room.as_ref().is_none_or(room::Room::make);
        let (topics, entries, announcements) = Default::default();
        Ok(Tx { store: self, inner, actor, now, has_room_for_output, topics, entries, announcements })
    }

    pub(crate) async fn record_refusal(&self, actor: Actor, node: Option<NodeId>, what: String) -> Result<()> {
        let mut tx = self.begin_unvouched(actor).await?;
        tx.entries.push(audit::Entry { node, refused: true, what });
        tx.commit().await
    }

    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.wakeups.subscribe(topics)
    }

    /// Leaves all of a SQLite database in its one file.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let row = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&self.writer).await?;
        if columns::Columns(&row).flag("busy")? { Err(sqlx::Error::PoolTimedOut.into()) } else { Ok(()) }
    }

    pub(crate) async fn close(&self) {
        let close = async {
            self.readers.close().await;
            self.writer.close().await;
            if let Some(shared) = &self.shared {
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

    pub(crate) async fn commit(mut self) -> Result<()> {
        for entry in std::mem::take(&mut self.entries) {
            audit::insert(&mut self, entry).await?;
        }
        if self.store.shared.is_some() {
            Shared::notify(&mut self.inner, &std::mem::take(&mut self.topics)).await?;
        }
        self.inner.commit().await?;
        self.topics.iter().for_each(|topic| self.store.wakeups.wake(topic));
        self.announcements.into_iter().for_each(|announce| announce(&self.store.metrics));
        Ok(())
    }
}

impl Deref for Tx<'_> {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.inner
    }
}

impl DerefMut for Tx<'_> {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.inner
    }
}

/// Secrets are random and long, so a plain hash is as good as a slow one.
fn hash(secret: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, secret).as_ref().to_vec()
}
