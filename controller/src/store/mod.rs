//! The database. Each submodule holds the SQL of one table or two, in a dialect that SQLite and
//! PostgreSQL share. A function that takes a [`Tx`] writes; one that takes a [`Conn`] only reads.

mod columns;
pub(crate) mod controllers;
pub(crate) mod fleet;
pub(crate) mod keys;
pub(crate) mod ledgers;
pub(crate) mod nodes;
pub(crate) mod notes;
mod open;
pub(crate) mod output;
mod paging;
pub(crate) mod runbooks;
pub(crate) mod runs;
pub(crate) mod tokens;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::SystemTime;

use lastrites_model::{NodeId, Time};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool, Transaction};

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
}

/// On whose behalf a change is made.
#[derive(Debug, Clone)]
pub(crate) enum Actor {
    /// An API key, by name.
    Key(String),
    Node(NodeId),
    Controller,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(name) => write!(f, "key:{name}"),
            Self::Node(id) => id.fmt(f),
            Self::Controller => f.write_str("controller"),
        }
    }
}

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
    topics: Vec<Topic>,
    announcements: Vec<Announcement>,
}

impl Store {
    pub(crate) fn now(&self) -> Time {
        SystemTime::now().into()
    }

    pub(crate) async fn read(&self) -> Result<PoolConnection<Any>> {
        Ok(self.readers.acquire().await?)
    }

    pub(crate) async fn begin(&self, actor: Actor) -> Result<Tx<'_>> {
        let inner = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        Ok(Tx { store: self, inner, actor, now: self.now(), topics: Vec::new(), announcements: Vec::new() })
    }

    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.wakeups.subscribe(topics)
    }

    pub(crate) async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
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

    /// Logs what the actor did, once it is on disk.
    pub(crate) fn log(&mut self, what: String) {
        let by = self.actor();
        self.announce(move |_| tracing::info!(%by, "{what}"));
    }

    pub(crate) async fn commit(self) -> Result<()> {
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
