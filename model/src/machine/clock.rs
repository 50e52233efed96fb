//! Time as a transition sees it.
//!
//! A ledger's times are wall-clock times, which people can read and a later pass can compare with.
//! But while anything is being timed, they advance with the monotonic clock, so that setting the wall
//! clock neither ends a wait nor stretches it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Monotonic, Time};

/// Both clocks, read together.
#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    pub wall: Time,
    pub monotonic: Monotonic,
}

/// The unbroken stretch for which the controller has been able to take links: since it started, was
/// last paused, or last had trouble with its store.
#[derive(Debug, Clone, Copy)]
pub struct Listening {
    pub since: Monotonic,
    /// A node that is alive dials within this long.
    pub reconnect_period: Duration,
}

impl Listening {
    /// From then on, a node's absence or silence is the node's own.
    pub(super) fn long_enough_at(self) -> Monotonic {
        self.since + self.reconnect_period
    }
}

/// How many milliseconds a ledger's clock is ahead of the monotonic one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Offset(i64);

impl Offset {
    /// Two readings of clocks that nobody has set differ by less.
    const JITTER_MS: u64 = 500;

    pub(super) fn follow(&mut self, clocks: Clocks) {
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
