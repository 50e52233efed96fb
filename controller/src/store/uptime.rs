//! Since when the controller has been able to take links and record them, without a break.

use std::sync::Mutex;
use std::time::Duration;

use lastrites_model::Monotonic;
use nix::time::{ClockId, clock_gettime};

use crate::lock::lock;

/// A longer gap between two looks at the clock is a pause. It is well below the least time that a
/// node is given to answer.
const PAUSE: Duration = Duration::from_secs(2);
/// How often a controller that runs must look.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Uptime(Mutex<Option<Stretch>>);

struct Stretch {
    since: Monotonic,
    last_look: Duration,
}

impl Uptime {
    /// It notices a pause itself, since after one the first task to run may be any.
    pub(super) fn since(&self, now: impl FnOnce() -> Monotonic) -> Monotonic {
        let mut stretch = lock(&self.0);
        // Unlike the monotonic clock, this one goes on while the machine is suspended.
        let look = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
        let unbroken = stretch.take().filter(|stretch| look.saturating_sub(stretch.last_look) <= PAUSE);
        stretch.insert(Stretch { since: unbroken.map_or_else(now, |stretch| stretch.since), last_look: look }).since
    }

    /// The next look begins a new stretch.
    pub(super) fn interrupt(&self) {
        *lock(&self.0) = None;
    }
}
