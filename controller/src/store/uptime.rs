//! Tracks since when the controller has been able to accept and record links without an outage.

use std::sync::Mutex;
use std::time::Duration;

use lastrites_model::Monotonic;
use nix::time::{ClockId, clock_gettime};

use crate::lock::lock;

/// A longer gap between two readings means that the process was paused. This is much shorter than the shortest
/// timeout for a node's reply.
const PAUSE: Duration = Duration::from_secs(2);
/// How often a running controller must call [`Uptime::since`].
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Uptime(Mutex<Option<Period>>);

struct Period {
    since: Monotonic,
    last_reading: Duration,
}

impl Uptime {
    /// Detects a pause itself, because any task may be the first to run after a pause.
    pub(super) fn since(&self, now: impl FnOnce() -> Monotonic) -> Monotonic {
        let mut period = lock(&self.0);
        // Unlike the monotonic clock, this clock advances while the host is suspended.
        let reading = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
        let unbroken = period.take().filter(|period| reading.saturating_sub(period.last_reading) <= PAUSE);
        period.insert(Period { since: unbroken.map_or_else(now, |period| period.since), last_reading: reading }).since
    }

    /// The next call of [`Self::since`] starts a new period.
    pub(super) fn interrupt(&self) {
        *lock(&self.0) = None;
    }
}
