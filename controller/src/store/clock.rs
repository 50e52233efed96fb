//! The fleet's monotonic clock.

use std::sync::OnceLock;
use std::time::Instant;

use lastrites_model::{Monotonic, Time};

#[derive(Default)]
pub(super) struct Clock(OnceLock<(Monotonic, Instant)>);

impl Clock {
    pub(super) fn now(&self, wall: Time) -> Monotonic {
        let (then, instant) = self.0.get_or_init(|| (Monotonic::from_millis(wall.as_millis()), Instant::now()));
        *then + instant.elapsed()
    }
}
