//! Since when the controller has been able to take links and record them, without a break.

use std::sync::Mutex;
use std::time::Duration;

use lastrites_model::Monotonic;
use lastrites_model::machine::Clocks;

use crate::lock::lock;

/// A longer gap between two looks at the clocks is a pause. It is well below the least time that a
/// node is given to answer.
const PAUSE: Duration = Duration::from_secs(2);
/// How often a controller that runs must look.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Uptime(Mutex<Option<Stretch>>);

struct Stretch {
    since: Monotonic,
    last_look: Clocks,
}

impl Uptime {
    /// It notices a pause itself, since after one the first task to run may be any.
    pub(super) fn since(&self, read: impl FnOnce() -> Clocks) -> Monotonic {
        let (mut stretch, now) = (lock(&self.0), read());
        let unbroken = stretch.take().filter(|Stretch { last_look, .. }| {
            // The monotonic clock may stand still while a machine is suspended.
            now.monotonic.since(last_look.monotonic).max(now.wall.since(last_look.wall)) <= PAUSE
        });
        stretch.insert(Stretch { since: unbroken.map_or(now.monotonic, |it| it.since), last_look: now }).since
    }

    /// The next look begins a new stretch.
    pub(super) fn interrupt(&self) {
        *lock(&self.0) = None;
    }
}

#[cfg(test)]
mod tests {
    use lastrites_model::Time;

    use super::*;

    #[test]
    fn a_pause_a_suspension_and_trouble_each_begin_a_new_stretch() {
        let uptime = Uptime::default();
        let since = |monotonic, wall| {
            let clocks = Clocks { wall: Time::from_millis(wall), monotonic: Monotonic::from_millis(monotonic) };
            uptime.since(|| clocks).as_millis()
        };
        assert_eq!([since(100, 9000), since(1100, 10_000), since(2100, 5)], [100; 3]);
        assert_eq!(since(5000, 2905), 5000);
        assert_eq!(since(5500, 60_000), 5500);
        uptime.interrupt();
        assert_eq!(since(6000, 60_500), 6000);
    }
}
