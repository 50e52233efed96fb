//! What several controllers need in order to share a PostgreSQL database: one lock for all writers,
//! one clock, a lease each, and wake-ups that reach them all.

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
use super::commits::{self, Mark};
use super::open::MIGRATIONS;
use super::row::{Row, json, number};
use super::sql::{self, query};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::wake::{Topic, Wakeups};

macro_rules! clock {
    () => {
        "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT"
    };
}

/// Fleets in different schemas of one database do not wake each other.
macro_rules! channel {
    () => {
        "'lastrites_' || left(current_schema(), 50)"
    };
}

/// Reads go on. Changes are thereby in one order, as on SQLite, which is what `max_parallel` and the
/// rules about namesakes rest on.
pub(super) const BEGIN: &str = "BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE";
/// So often in each lease is it renewed.
const RENEWALS: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Shared {
    pub(super) server: Arc<Server>,
    /// Its own connection, so that no queue of changes or reads can cost it the lease.
    renewer: sql::Pool,
    /// The database's clock, less this machine's.
    skew_ms: AtomicI64,
    pub(super) clock: Clock,
    lease: OnceLock<Lease>,
}

struct Lease {
    holder: ControllerId,
    length: Duration,
    /// Never later than its end by the fleet's monotonic clock. None once it is lost.
    until: Mutex<Option<Instant>>,
}

impl Shared {
    pub(super) fn new(server: Arc<Server>, renewer: sql::Pool) -> Self {
        Self { server, renewer, skew_ms: AtomicI64::new(0), clock: Clock::default(), lease: OnceLock::new() }
    }

    pub(super) fn now(&self) -> Time {
        Time::from_millis(Time::from(SystemTime::now()).as_millis() + self.skew_ms.load(Ordering::Relaxed))
    }

    /// The time of a batch that has the lock. Fails if others have cleared up after this controller, or a
    /// newer release has migrated the database under it.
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

    /// The database's clock tells how long ago each was recorded. It may have been set since, so no more
    /// than `at_most` of that is believed.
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

    /// Commits a batch. If no answer comes it may have taken effect all the same, or may yet, and an order in it
    /// would be carried out by nobody. So this goes on asking for as long as the controller has its lease.
    pub(super) async fn commit(&self, mut conn: sql::Conn, pool: &sql::Pool, topics: &BTreeSet<Topic>) -> Result<()> {
        let mark = match self.lease.get() {
            Some(lease) => Some(commits::mark(&mut conn, &lease.holder).await?),
            None => None,
        };
        Self::notify(&mut conn, topics).await?;
        let Err(error) = conn.commit().await else { return Ok(()) };
        let Some(mark) = mark else { return Err(error) };
        drop(conn);
        tracing::warn!("{error}; asking whether the commit took effect");
        while self.holds_lease() {
            match self.has_committed(pool, &mark).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(error),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        self.give_up_lease();
        Err(Error::LeaseLost)
    }

    async fn has_committed(&self, pool: &sql::Pool, mark: &Mark) -> Result<bool> {
        let mut conn = pool.acquire().await?;
        // The batch had the lock, so it is over one way or the other once this has it.
        conn.begin(BEGIN).await?;
        self.admit(&mut conn).await?;
        let is_there = commits::confirm(&mut conn, mark).await?;
        conn.commit().await.map(|()| is_there)
    }

    /// They are delivered if and when the change commits, to this controller too.
    async fn notify(conn: &mut sql::Conn, topics: &BTreeSet<Topic>) -> Result<()> {
        let lines: Vec<_> = topics.iter().map(json).collect();
        let sql = concat!("SELECT pg_notify(", channel!(), ", line)::TEXT FROM unnest(string_to_array($1, $2)) line");
        if !lines.is_empty() {
            query(sql).bind(lines.join("\n")).bind("\n").execute(conn).await?;
        }
        Ok(())
    }

    /// Passes on the wake-ups of all controllers. Never returns.
    pub(super) async fn listen(&self, wakeups: &Wakeups, on_cut: impl Fn()) {
        loop {
            if let Err(error) = self.listen_until_cut(wakeups).await {
                tracing::debug!(%error, "cannot listen to the database");
            }
            on_cut();
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn listen_until_cut(&self, wakeups: &Wakeups) -> Result<()> {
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
        // Any of them may have been missed.
        wakeups.wake_all();
        loop {
            match timeout(limit * 3 / 4, listener.try_recv()).await {
                Ok(heard) => {
                    let Some(notice) = heard? else { return Ok(()) };
                    serde_json::from_str(notice.payload()).iter().for_each(|topic| wakeups.wake(topic));
                }
                Err(_) => _ = within(limit / 4, listener.execute("SELECT 1")).await??,
            }
        }
    }

    /// `since` is from before the change that added its row began.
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

    /// The controller then stops, and another takes its steps for lost.
    pub(crate) fn give_up_lease(&self) {
        self.lease.get().iter().for_each(|lease| *lock(&lease.until) = None);
    }

    /// Returns once it is lost.
    pub(super) async fn keep_lease(&self) {
        let Some(lease) = self.lease.get() else { return };
        let held_until = || lock(&lease.until).filter(|until| Instant::now() < *until);
        while let Some(until) = held_until() {
            let asked = Instant::now();
            let renewal = async {
                let conn = &mut self.renewer.acquire().await?;
                self.read_others_clocks(conn, lease.length / RENEWALS).await?;
                self.record_lease(conn, lease, self.clock.now(self.now()) + lease.length).await
            };
            let renewal = timeout_at(until.min(asked + lease.length / 3), renewal);
            let pause = match renewal.await {
                Ok(Ok(false)) => return self.give_up_lease(),
                Ok(Ok(true)) => {
                    lock(&lease.until).iter_mut().for_each(|until| *until = asked + lease.length);
                    lease.length / RENEWALS
                }
                Ok(Err(_)) | Err(_) => RETRY_PAUSE,
            };
            sleep(pause).await;
        }
    }

    /// False if others have cleared up after this controller.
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

    /// So that the others need not wait for the lease to run out.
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
