//! This controller's copy of the fleet's monotonic clock.

use std::sync::Mutex;
use std::time::Instant;

use lastrites_model::{Monotonic, Time};

use crate::lock::lock;

#[derive(Default)]
pub(super) struct Clock(Mutex<Option<(Monotonic, Instant)>>);

impl Clock {
    /// The clock starts at the wall clock's time, unless [`Self::catch_up`] has already set it.
    pub(super) fn now(&self, wall: Time) -> Monotonic {
        let (then, instant) = *lock(&self.0).get_or_insert((Monotonic::from_millis(wall.as_millis()), Instant::now()));
        then + instant.elapsed()
    }

    pub(super) fn is_set(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// Moves the clock forward to `other`. Controllers that share a database all follow the clock that is
    /// furthest ahead.
    pub(super) fn catch_up(&self, other: Monotonic) {
        let mut anchor = lock(&self.0);
        if anchor.is_none_or(|(then, instant)| then + instant.elapsed() < other) {
            *anchor = Some((other, Instant::now()));
        }
    }
}
