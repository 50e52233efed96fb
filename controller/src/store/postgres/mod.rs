//! Coordinates the controllers that share a PostgreSQL database. They have one write lock and one clock, each has
//! a lease, and wake-ups reach all of them.

mod pool;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use lastrites_model::machine::ControllerId;
use lastrites_model::{Monotonic, Time, millis};
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Executor};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(super) use self::pool::{Access, Conn, Pace, Pool, Server, within};
use super::clock::Clock;
use super::commit_markers::{self, Marker};
use super::open::MIGRATIONS;
use super::row::{Row, json, number};
use super::sql::{self, query};
use super::wakeup::{Topic, Wakeups};
use crate::error::{Error, Result};
use crate::lock::lock;

macro_rules! clock {
    () => {
        "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT"
    };
}

/// The channel includes the schema, so that fleets in different schemas of one database do not wake each other.
macro_rules! channel {
    () => {
        "'lastrites_' || left(current_schema(), 50)"
    };
}

/// The lock does not block reads. It puts all transactions in one order, as on SQLite. `max_parallel` and the
/// rules about successors depend on that.
pub(super) const BEGIN: &str = "BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE";
/// How many times a lease is renewed within its length.
const RENEWALS: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// This controller's part in a shared database.
pub(crate) struct Coordinator {
    pub(super) server: Arc<Server>,
    /// A separate connection, so that a queue of writes or reads cannot delay the renewal of the lease.
    renewer: sql::Pool,
    /// The database's clock minus this host's clock.
    skew_ms: AtomicI64,
    pub(super) clock: Clock,
    lease: OnceLock<Lease>,
}

struct Lease {
    holder: ControllerId,
    length: Duration,
    /// The end of the lease. Never later than its end by the fleet's monotonic clock. `None` after the lease is
    /// lost.
    until: Mutex<Option<Instant>>,
}

impl Coordinator {
    pub(super) fn new(server: Arc<Server>, renewer: sql::Pool) -> Self {
        Self { server, renewer, skew_ms: AtomicI64::new(0), clock: Clock::default(), lease: OnceLock::new() }
    }

    pub(super) fn now(&self) -> Time {
        Time::from_millis(Time::from(SystemTime::now()).as_millis() + self.skew_ms.load(Ordering::Relaxed))
    }

    /// Call this when a batch has the write lock. Returns the database's time. Fails if another controller has
    /// cleaned up after this one, or if a newer release has migrated the database.
    pub(super) async fn admit(&self, conn: &mut sql::Conn) -> Result<Time> {
        let holder = self.lease.get().map(|lease| lease.holder.to_string());
        let sql = concat!(
            "SELECT ",
            clock!(),
            " AS now, (SELECT COUNT(*) FROM controllers WHERE id = $1
            AND NOT EXISTS (SELECT FROM _sqlx_migrations WHERE version > $2)) AS held"
        );
        let row = query(sql).bind(holder.clone()).bind(number(MIGRATIONS.len() as u64)).fetch_one(conn).await?;
        if holder.is_some() && !(row.flag("held")? && self.holds_lease()) {
            self.give_up_lease();
            return Err(Error::LeaseLost);
        }
        if !self.clock.is_set() {
            self.read_others_clocks(conn, Duration::MAX).await?;
        }
        row.time("now").inspect(|now| self.note_time(*now))
    }

    /// Catches up with the monotonic clocks that controllers have recorded. The database's wall clock gives the
    /// age of each record. That clock may have been changed since, so the age is limited to `at_most`.
    async fn read_others_clocks(&self, conn: &mut sql::Conn, at_most: Duration) -> Result<()> {
        let sql = concat!(
            "SELECT MAX(monotonic_at + LEAST(GREATEST(",
            clock!(),
            " - wall_at, 0), $1)) AS at FROM controllers"
        );
        let row = query(sql).bind(number(millis(at_most))).fetch_one(conn).await?;
        row.optional("at", Row::number)?.into_iter().for_each(|at| self.clock.catch_up(Monotonic::from_millis(at)));
        Ok(())
    }

    fn note_time(&self, now: Time) {
        self.skew_ms.store(now.as_millis() - Time::from(SystemTime::now()).as_millis(), Ordering::Relaxed);
    }

    /// Commits a batch. If the response is lost, the commit may still have succeeded, or may succeed later, and
    /// no task would start the steps that it dispatched. So this checks the result until it knows, or until the
    /// lease is lost.
    pub(super) async fn commit(&self, mut conn: sql::Conn, pool: &sql::Pool, topics: &BTreeSet<Topic>) -> Result<()> {
        let marker = match self.lease.get() {
            Some(lease) => Some(commit_markers::write(&mut conn, &lease.holder).await?),
            None => None,
        };
        Self::notify(&mut conn, topics).await?;
        let Err(error) = conn.commit().await else { return Ok(()) };
        let Some(marker) = marker else { return Err(error) };
        drop(conn);
        tracing::warn!("{error}; checking whether the commit took effect");
        while self.holds_lease() {
            match self.has_committed(pool, &marker).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(error),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        self.give_up_lease();
        Err(Error::LeaseLost)
    }

    async fn has_committed(&self, pool: &sql::Pool, marker: &Marker) -> Result<bool> {
        let mut conn = pool.acquire().await?;
        // The batch had the write lock. So when this transaction gets the lock, the batch has committed or rolled
        // back.
        conn.begin(BEGIN).await?;
        self.admit(&mut conn).await?;
        let is_there = commit_markers::confirm(&mut conn, marker).await?;
        conn.commit().await.map(|()| is_there)
    }

    /// PostgreSQL delivers the notifications when the transaction commits, also to this controller.
    async fn notify(conn: &mut sql::Conn, topics: &BTreeSet<Topic>) -> Result<()> {
        let lines: Vec<_> = topics.iter().map(json).collect();
        let sql = concat!("SELECT pg_notify(", channel!(), ", line)::TEXT FROM unnest(string_to_array($1, $2)) line");
        if !lines.is_empty() {
            query(sql).bind(lines.join("\n")).bind("\n").execute(conn).await?;
        }
        Ok(())
    }

    /// Forwards the wake-ups of all controllers to local subscribers. Never returns.
    pub(super) async fn listen(&self, wakeups: &Wakeups, on_disconnect: impl Fn()) {
        loop {
            if let Err(error) = self.listen_until_disconnected(wakeups).await {
                tracing::debug!(%error, "cannot listen to the database");
            }
            on_disconnect();
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn listen_until_disconnected(&self, wakeups: &Wakeups) -> Result<()> {
        let limit = self.server.timeout();
        let connect = async {
            let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
            let mut listener = PgListener::connect_with(&pool.connect_lazy_with(self.server.options.clone())).await?;
            listener.eager_reconnect(false);
            listener.execute(AssertSqlSafe(self.server.settings(Access::Read))).await?;
            let channel: String = sqlx::query_scalar(concat!("SELECT ", channel!())).fetch_one(&mut listener).await?;
            listener.listen(&channel).await.map(|()| listener)
        };
        let mut listener = within(limit, connect).await??;
        // Any wake-up may have been missed while there was no connection.
        wakeups.wake_all();
        loop {
            match timeout(limit * 3 / 4, listener.try_recv()).await {
                Ok(received) => {
                    let Some(notice) = received? else { return Ok(()) };
                    serde_json::from_str(notice.payload()).iter().for_each(|topic| wakeups.wake(topic));
                }
                Err(_) => _ = within(limit / 4, listener.execute("SELECT 1")).await??,
            }
        }
    }

    /// `since` must be from before the start of the transaction that added the controller's row.
    pub(crate) fn take_lease(&self, holder: ControllerId, length: Duration, since: Instant) {
        self.server.fit_timeout_to(length);
        let _ = self.lease.set(Lease { holder, length, until: Mutex::new(Some(since + length)) });
    }

    pub(crate) fn holds_lease(&self) -> bool {
        self.lease.get().and_then(|lease| *lock(&lease.until)).is_some_and(|until| Instant::now() < until)
    }

    pub(super) fn has_lost_lease(&self) -> bool {
        self.lease.get().is_some() && !self.holds_lease()
    }

    /// The controller then stops, and another controller marks its steps as lost.
    fn give_up_lease(&self) {
        self.lease.get().iter().for_each(|lease| *lock(&lease.until) = None);
    }

    /// Renews the lease regularly. Returns when the lease is lost.
    pub(super) async fn renew_lease(&self) {
        let Some(lease) = self.lease.get() else { return };
        let held_until = || lock(&lease.until).filter(|until| Instant::now() < *until);
        while let Some(until) = held_until() {
            let requested = Instant::now();
            let renewal = async {
                let conn = &mut self.renewer.acquire().await?;
                self.read_others_clocks(conn, lease.length / RENEWALS).await?;
                self.record_lease(conn, lease, self.clock.now(self.now()) + lease.length).await
            };
            let renewal = timeout_at(until.min(requested + lease.length / 3), renewal);
            let pause = match renewal.await {
                Ok(Ok(false)) => return self.give_up_lease(),
                Ok(Ok(true)) => {
                    lock(&lease.until).iter_mut().for_each(|until| *until = requested + lease.length);
                    lease.length / RENEWALS
                }
                Ok(Err(_)) | Err(_) => RETRY_PAUSE,
            };
            sleep(pause).await;
        }
    }

    /// Returns false if another controller has cleaned up after this one.
    async fn record_lease(&self, conn: &mut sql::Conn, lease: &Lease, until: Monotonic) -> Result<bool> {
        let recorded = query(concat!(
            "UPDATE controllers SET lease_until = $2, monotonic_at = $3, wall_at = ",
            clock!(),
            " WHERE id = $1 RETURNING wall_at AS now, pg_notify(",
            channel!(),
            ", $4)::TEXT"
        ));
        let recorded = recorded.bind(lease.holder.as_str()).bind(until.as_millis());
        let recorded = recorded.bind(self.clock.now(self.now()).as_millis()).bind(json(&Topic::Leases));
        let Some(row) = recorded.fetch_optional(conn).await? else { return Ok(false) };
        self.note_time(row.time("now")?);
        Ok(true)
    }

    /// Releases the lease, so that other controllers do not have to wait for it to expire.
    pub(super) async fn close(&self) {
        self.give_up_lease();
        if let Some(lease) = self.lease.get()
            && let Ok(mut conn) = self.renewer.acquire().await
        {
            let _ = self.record_lease(&mut conn, lease, Monotonic::from_millis(0)).await;
        }
        self.renewer.close().await;
    }
}
