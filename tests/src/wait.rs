//! Polls for a condition.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for an agent on a loaded machine to detect a dead link and reconnect. Only a failing test waits this
/// long.
const TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until there is a value. `what` completes the failure message "gave up waiting until …".
#[track_caller]
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep((start.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE));
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}
