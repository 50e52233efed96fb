//! A pool of PostgreSQL connections, with timeouts on both the client and the server.
//!
//! sqlx cannot enable TCP keepalives, and a proxy would acknowledge them even if the server were down. So each
//! exchange has a timeout. sqlx's own pool is not used, because it has no timeout when a connection is returned
//! to it.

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
/// A connection that has responded within this time is not tested before it is used again.
const RECENTLY: Duration = Duration::from_millis(25);
/// A statement is planned once. A plan that was made while a table was nearly empty must still suit it when a fleet
/// has joined, which may be long before the table is analysed.
const ONLY_INDEXES: &str = "; SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; SET enable_material = off";

/// Ends a session that holds the fleet lock and has received only part of a statement. If a proxy acknowledges
/// the keepalives, none of the server's own timeouts ends such a session.
const END_STALLED_WRITER: &str = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = to_regclass('fleet') AND mode IN ('ExclusiveLock', 'RowShareLock') AND granted
    AND datname = current_database() AND usename = session_user AND state = 'active' AND wait_event_type = 'Client'
    AND state_change < now() - current_setting('idle_in_transaction_session_timeout')::INTERVAL";

/// What all connections to one database share.
pub(in crate::store) struct Server {
    pub(super) options: PgConnectOptions,
    timeout: Mutex<Duration>,
    was_reached: AtomicBool,
    /// A statement failed because the disk was full, and no health check has found free space since.
    pub(in crate::store) is_full: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum Access {
    Read,
    Write,
    /// These two are for statements that find every row by an index.
    ReadByKey,
    WriteByKey,
}

#[derive(Clone, Copy)]
pub(in crate::store) enum Pace {
    Quick,
    /// For a statement that may wait for a lock or the disk, or that reads much data.
    Slow,
}

pub(in crate::store) struct Pool {
    server: Arc<Server>,
    access: Access,
    size: u32,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Session>>,
}

struct Session {
    connection: PgConnection,
    /// The timeout that this session's server settings are based on.
    timeout: Duration,
    responded: Instant,
}

pub(in crate::store) struct Conn {
    /// `None` after the connection has failed, or an exchange was cancelled.
    session: Option<Session>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Access {
    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::WriteByKey)
    }
}

impl Server {
    pub(in crate::store) fn new(url: &str) -> Result<Arc<Self>> {
        let (was_reached, is_full) = Default::default();
        Ok(Arc::new(Self { options: url.parse()?, timeout: LONGEST_TIMEOUT.into(), was_reached, is_full }))
    }

    /// How long a quick statement may take. The other timeouts are multiples of this.
    pub(in crate::store) fn timeout(&self) -> Duration {
        *lock(&self.timeout)
    }

    /// A connection that stops responding must be replaced well before the lease expires.
    pub(super) fn fit_timeout_to(&self, lease: Duration) {
        *lock(&self.timeout) = (lease / 3).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
    }

    pub(in crate::store) async fn connect(&self, access: Access) -> Result<PgConnection> {
        let connect = async {
            let mut connection = PgConnection::connect_with(&self.options).await?;
            connection.execute(AssertSqlSafe(self.settings(access))).await?;
            if access.writes()
                && let Err(error) = connection.execute(END_STALLED_WRITER).await
            {
                tracing::warn!(%error, "cannot look for a stalled session");
            }
            Ok(connection)
        };
        within(self.timeout(), connect).await?
    }

    /// The server's timeouts, which make it release the locks of a dead session.
    pub(super) fn settings(&self, access: Access) -> String {
        let ms = millis(self.timeout());
        let (own, idle) = match access.writes() {
            // A step must never be dispatched without a durable record of it.
            true => ("synchronous_commit = on; SET default_transaction_isolation = 'read committed'", ms),
            // A backup waits for its own disk during its transaction. That blocks no writes.
            false => ("default_transaction_read_only = on", 6 * ms),
        };
        // The lock timeout is longer than the idle timeout, so a waiter outlasts a lock holder that has stopped
        // responding. The server cancels a slow statement before the client gives up on the connection.
        let (lock, slow, seconds) = (ms * 3 / 2, ms * 7 / 4, ms / 1000);
        let planner = if matches!(access, Access::ReadByKey | Access::WriteByKey) { ONLY_INDEXES } else { "" };
        format!(
            "SET {own}; SET idle_in_transaction_session_timeout = {idle}; SET lock_timeout = {lock};
             SET statement_timeout = {slow}; SET tcp_user_timeout = {slow}; SET tcp_keepalives_idle = {seconds};
             SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = {seconds}{planner}"
        )
    }
}

impl Pool {
    /// Connections are opened on demand.
    pub(in crate::store) fn new(server: Arc<Server>, size: u32, access: Access) -> Arc<Self> {
        Arc::new(Self { server, access, size, permits: Semaphore::new(size as usize).into(), idle: Mutex::default() })
    }

    pub(in crate::store) fn timeout(&self) -> Duration {
        self.server.timeout()
    }

    pub(in crate::store) async fn acquire(self: &Arc<Self>) -> Result<Conn> {
        let timeout = self.timeout();
        let permit = within(3 * timeout, self.permits.clone().acquire_owned()).await?;
        let permit = permit.map_err(|_| Error::Store("it is closed".to_owned()))?;
        let session = match self.live_session(timeout).await {
            Some(session) => session,
            None => self.new_session().await?,
        };
        Ok(Conn { session: Some(session), pool: self.clone(), _permit: permit })
    }

    /// Retries while the server restarts. If the server has never been reached, the URL may be wrong, so this
    /// fails at once.
    async fn new_session(&self) -> Result<Session> {
        let (timeout, began) = (self.timeout(), Instant::now());
        loop {
            match self.server.connect(self.access).await {
                Ok(connection) => {
                    self.server.was_reached.store(true, Ordering::Relaxed);
                    return Ok(Session { connection, timeout, responded: Instant::now() });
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
        if session.responded.elapsed() < RECENTLY
            || matches!(within(timeout / 4, session.connection.ping()).await, Ok(Ok(())))
        {
            return Some(session);
        }
        // After a restart of the server or a firewall, the other idle connections are dead too.
        lock(&self.idle).clear();
        None
    }

    pub(in crate::store) async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        self.permits.close();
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
        let result = within(limit, work(&mut session.connection)).await?;
        match &result {
            Ok(_) => {}
            Err(sqlx::Error::Database(error)) => {
                self.pool.server.is_full.fetch_or(error.code().is_some_and(|it| it == DISK_FULL), Ordering::Relaxed);
            }
            Err(_) => return Ok(result?),
        }
        self.session = Some(Session { responded: Instant::now(), ..session });
        Ok(result?)
    }

    /// Reconnects a read connection that was lost, and returns whether it did. Never call this in a transaction,
    /// which is lost with its connection.
    pub(in crate::store) async fn reopen_reader(&mut self) -> Result<bool> {
        if self.session.is_some() || self.pool.access.writes() {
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
        let mut idle = lock(&self.pool.idle);
        match self.session.take() {
            Some(session) => idle.push(session),
            // The next writer then connects, which ends the lost session if that has stalled with its locks.
            None if self.pool.access.writes() => idle.clear(),
            None => {}
        }
    }
}

pub(in crate::store) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    let timed_out = |_| Error::Store(format!("the database did not respond within {}", format_duration(limit)));
    tokio::time::timeout(limit, work).await.map_err(timed_out)
}
