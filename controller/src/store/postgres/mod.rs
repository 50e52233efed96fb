//! Coordinates the controllers that share a PostgreSQL database. They have one set of locks and one clock, each has
//! a lease, and wake-ups reach all of them.

pub(super) mod arrays;
mod batches;
mod lookups;
mod notifications;
mod pool;
mod statement;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use lastrites_model::machine::ControllerId;
use lastrites_model::{Monotonic, Time, millis};
use tokio::time::{Instant, sleep, timeout_at};

pub(super) use self::batches::Locked;
pub(super) use self::lookups::Lookups;
use self::notifications::Notifications;
pub(super) use self::pool::{Access, Conn, Pace, Pool, Server, within};
pub(super) use self::statement::Statement;
use super::clock::Clock;
use super::row::{Row, number};
use super::sql::{self, query};
use super::wakeup::{Topic, Wakeups};
use crate::error::Result;
use crate::lock::lock;

const CLOCK: &str = "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT";
/// How many times a lease is renewed within its length.
const RENEWALS: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// This controller's part in a shared database.
pub(crate) struct Coordinator {
    pub(super) server: Arc<Server>,
    /// A separate connection, so that a queue of writes or reads cannot delay the renewal of the lease.
    renewer: sql::Pool,
    /// For the batches that share the fleet lock.
    pub(super) shared_writers: sql::Pool,
    notifications: Notifications,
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
    pub(super) fn new(server: Arc<Server>, renewer: sql::Pool, shared_writers: sql::Pool) -> Self {
        let (skew_ms, clock, lease) = Default::default();
        Self { server, renewer, shared_writers, notifications: Notifications::new(), skew_ms, clock, lease }
    }

    pub(super) fn now(&self) -> Time {
        Time::from_millis(Time::from(SystemTime::now()).as_millis() + self.skew_ms.load(Ordering::Relaxed))
    }

    /// Catches up with the monotonic clocks that controllers have recorded. The database's wall clock gives the
    /// age of each record. That clock may have been changed since, so the age is limited to `at_most`.
    async fn read_others_clocks(&self, conn: &mut sql::Conn, at_most: Duration) -> Result<()> {
        let sql =
            format!("SELECT MAX(monotonic_at + LEAST(GREATEST({CLOCK} - wall_at, 0), $1)) AS at FROM controllers");
        let row = query(sql).bind(number(millis(at_most))).fetch_one(conn).await?;
        row.optional("at", Row::number)?.into_iter().for_each(|at| self.clock.catch_up(Monotonic::from_millis(at)));
        Ok(())
    }

    fn note_time(&self, now: Time) {
        self.skew_ms.store(now.as_millis() - Time::from(SystemTime::now()).as_millis(), Ordering::Relaxed);
    }

    /// Exchanges wake-ups with the other controllers. Never returns.
    pub(super) async fn listen(&self, wakeups: &Wakeups, on_outage: impl Fn()) {
        self.notifications.exchange(&self.server, wakeups, on_outage).await;
    }

    pub(super) fn announce_outage(&self) {
        self.notifications.send_later([Topic::Outage]);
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
        let recorded = query(format!(
            "UPDATE controllers SET lease_until = $2, monotonic_at = $3, wall_at = {CLOCK} WHERE id = $1
             RETURNING wall_at AS now"
        ));
        let recorded = recorded.bind(lease.holder.as_str()).bind(until.as_millis());
        let recorded = recorded.bind(self.clock.now(self.now()).as_millis());
        let Some(row) = recorded.fetch_optional(conn).await? else { return Ok(false) };
        self.note_time(row.time("now")?);
        self.notifications.send_later([Topic::Leases]);
        Ok(true)
    }

    /// Releases the lease, so that other controllers do not have to wait for it to expire.
    pub(super) async fn close(&self) {
        self.give_up_lease();
        if let Some(lease) = self.lease.get()
            && let Ok(mut conn) = self.renewer.acquire().await
        {
            let _ = self.record_lease(&mut conn, lease, Monotonic::from_millis(0)).await;
            let _ = self.notifications.send_on(&mut conn, &[Topic::Leases].into()).await;
        }
        self.shared_writers.close().await;
        self.renewer.close().await;
    }
}
