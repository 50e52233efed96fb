//! Connections to PostgreSQL, on which neither end waits for the other for ever.
//!
//! sqlx can turn no TCP keepalive on, and a proxy would answer one for a server that is gone. So each exchange
//! has a timeout. Its own pool is not used, since that waits with none for a connection that is handed back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use lastrites_model::{format_duration, millis};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use super::RETRY_PAUSE;
use crate::error::{Error, Result};
use crate::lock::lock;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const DISK_FULL: &str = "53100";

/// No timeout of the server's own ends a session that has received only part of a statement, if a proxy
/// answers its keepalives. It would keep the writers' lock.
const END_STALLED_WRITER: &str = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = to_regclass('fleet') AND mode = 'ExclusiveLock' AND granted
    AND datname = current_database() AND usename = session_user AND state = 'active' AND wait_event_type = 'Client'
    AND state_change < now() - current_setting('idle_in_transaction_session_timeout')::INTERVAL";

/// What all connections to one database share.
pub(in crate::store) struct Server {
    pub(super) options: PgConnectOptions,
    timeout: Mutex<Duration>,
    was_reached: AtomicBool,
    /// A statement has failed for want of room, and nothing has shown since that there is some.
    pub(in crate::store) is_full: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub(in crate::store) enum Pace {
    Quick,
    /// It may wait for a lock or the disk, or read much.
    Slow,
}

pub(in crate::store) struct Pool {
    server: Arc<Server>,
    access: Access,
    size: u32,
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<Session>>,
}

struct Session {
    connection: PgConnection,
    /// The one that the server was told.
    timeout: Duration,
}

pub(in crate::store) struct Conn {
    /// None once it has failed, or an exchange was cut short.
    session: Option<Session>,
    pool: Arc<Pool>,
    _turn: OwnedSemaphorePermit,
}

impl Server {
    pub(in crate::store) fn new(url: &str) -> Result<Arc<Self>> {
        let (was_reached, is_full) = Default::default();
        Ok(Arc::new(Self { options: url.parse()?, timeout: LONGEST_TIMEOUT.into(), was_reached, is_full }))
    }

    /// How long a quick statement may take. The other limits are multiples of it.
    pub(in crate::store) fn timeout(&self) -> Duration {
        *lock(&self.timeout)
    }

    /// A silent connection should be replaced well before the lease lapses.
    pub(super) fn fit_timeout_to(&self, lease: Duration) {
        *lock(&self.timeout) = (lease / 3).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
    }

    pub(in crate::store) async fn connect(&self, access: Access) -> Result<PgConnection> {
        let connect = async {
            let mut connection = PgConnection::connect_with(&self.options).await?;
            connection.execute(AssertSqlSafe(self.settings(access))).await?;
            if access == Access::Write
                && let Err(error) = connection.execute(END_STALLED_WRITER).await
            {
                tracing::warn!(%error, "cannot look for a stalled session");
            }
            Ok(connection)
        };
        within(self.timeout(), connect).await?
    }

    /// The server's side of the timeouts, by which it lets go of a dead session's locks.
    pub(super) fn settings(&self, access: Access) -> String {
        let ms = millis(self.timeout());
        let (own, idle) = match access {
            // An order must not outlive the record of it.
            Access::Write => ("synchronous_commit = on; SET default_transaction_isolation = 'read committed'", ms),
            // A backup waits for its own disk in mid-transaction, and holds up no change.
            Access::Read => ("default_transaction_read_only = on", 6 * ms),
        };
        // Whoever waits for a lock outlasts a holder that has fallen silent, and a slow statement is given up
        // there before its connection is here.
        let (lock, slow, seconds) = (ms * 3 / 2, ms * 7 / 4, ms / 1000);
        format!(
            "SET {own}; SET idle_in_transaction_session_timeout = {idle}; SET lock_timeout = {lock};
             SET statement_timeout = {slow}; SET tcp_user_timeout = {slow}; SET tcp_keepalives_idle = {seconds};
             SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = {seconds}"
        )
    }
}

impl Pool {
    /// Opens nothing yet.
    pub(in crate::store) fn new(server: Arc<Server>, size: u32, access: Access) -> Arc<Self> {
        Arc::new(Self { server, access, size, turns: Semaphore::new(size as usize).into(), idle: Mutex::default() })
    }

    pub(in crate::store) fn timeout(&self) -> Duration {
        self.server.timeout()
    }

    pub(in crate::store) async fn acquire(self: &Arc<Self>) -> Result<Conn> {
        let timeout = self.timeout();
        let turn = within(3 * timeout, self.turns.clone().acquire_owned()).await?;
        let turn = turn.map_err(|_| Error::Store("it is closed".to_owned()))?;
        let session = match self.live_session(timeout).await {
            Some(session) => session,
            None => self.new_session().await?,
        };
        Ok(Conn { session: Some(session), pool: self.clone(), _turn: turn })
    }

    /// Waits out a restart of the server, but not a wrong URL.
    async fn new_session(&self) -> Result<Session> {
        let (timeout, began) = (self.timeout(), Instant::now());
        loop {
            match self.server.connect(self.access).await {
                Ok(connection) => {
                    self.server.was_reached.store(true, Ordering::Relaxed);
                    return Ok(Session { connection, timeout });
                }
                Err(_) if self.server.was_reached.load(Ordering::Relaxed) && began.elapsed() < 2 * timeout => {
                    sleep((began.elapsed() / 2).clamp(FIRST_PAUSE, RETRY_PAUSE)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn live_session(&self, timeout: Duration) -> Option<Session> {
        let mut session = lock(&self.idle).pop().filter(|session| session.timeout == timeout)?;
        if let Ok(Ok(())) = within(timeout / 4, session.connection.ping()).await {
            return Some(session);
        }
        // A server that has restarted, or a firewall that has lost its table, has dropped them all.
        lock(&self.idle).clear();
        None
    }

    pub(in crate::store) async fn close(&self) {
        let _all = self.turns.acquire_many(self.size).await;
        self.turns.close();
        let idle = std::mem::take(&mut *lock(&self.idle));
        for session in idle {
            let _ = session.connection.close().await;
        }
    }
}

impl Conn {
    pub(in crate::store) async fn exchange<T>(
        &mut self,
        pace: Pace,
        work: impl for<'c> FnOnce(&'c mut PgConnection) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> Result<T> {
        let mut session = self.session.take().ok_or_else(|| Error::Store("its connection was lost".to_owned()))?;
        let limit = match pace {
            Pace::Quick => session.timeout,
            Pace::Slow => 2 * session.timeout,
        };
        let answer = within(limit, work(&mut session.connection)).await?;
        match &answer {
            Ok(_) => {}
            Err(sqlx::Error::Database(error)) => {
                self.pool.server.is_full.fetch_or(error.code().is_some_and(|it| it == DISK_FULL), Ordering::Relaxed);
            }
            Err(_) => return Ok(answer?),
        }
        self.session = Some(session);
        Ok(answer?)
    }

    /// Returns whether it had been lost, and now is not. Never call it in a transaction, which is lost with it.
    pub(in crate::store) async fn reopen_reader(&mut self) -> Result<bool> {
        if self.session.is_some() || self.pool.access != Access::Read {
            return Ok(false);
        }
        self.session = Some(self.pool.new_session().await?);
        Ok(true)
    }

    pub(in crate::store) fn close(&mut self) {
        self.session = None;
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        lock(&self.pool.idle).extend(self.session.take());
    }
}

pub(in crate::store) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Error::Store(format!("the database gave no answer in {}", format_duration(limit)));
    tokio::time::timeout(limit, work).await.map_err(silent)
}
