//! Time as a transition sees it.
//!
//! The times in a node's state are wall-clock times, so that people can read them and a later pass can compare
//! them. But while a timer is running they advance with the monotonic clock, so that setting the wall clock
//! neither shortens nor extends a wait.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Monotonic, Time};

/// Both clocks, read together.
#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    pub wall: Time,
    pub monotonic: Monotonic,
}

/// The period for which the controller has accepted links with no outage. An outage is a restart, a pause of
/// the process, or an error of the store.
#[derive(Debug, Clone, Copy)]
pub struct Listening {
    pub since: Monotonic,
    /// A live node connects within this time.
    pub reconnect_period: Duration,
}

impl Listening {
    /// After this time, an outage no longer explains why a node is offline or silent.
    pub(super) fn reconnect_period_end(self) -> Monotonic {
        self.since + self.reconnect_period
    }
}

/// How many milliseconds the clock of a node's state is ahead of the monotonic clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ClockOffset(i64);

impl ClockOffset {
    /// A smaller change of the offset is measurement noise, and does not mean that the wall clock was set.
    const JITTER_MS: u64 = 500;

    pub(super) fn sync(&mut self, clocks: Clocks) {
        let offset = clocks.wall.as_millis() - clocks.monotonic.as_millis();
        if offset.abs_diff(self.0) > Self::JITTER_MS {
            self.0 = offset;
        }
    }

    pub(super) fn time(self, moment: Monotonic) -> Time {
        Time::from_millis(moment.as_millis().saturating_add(self.0))
    }

    pub(super) fn monotonic(self, time: Time) -> Monotonic {
        Monotonic::from_millis(time.as_millis().saturating_sub(self.0))
    }
}
