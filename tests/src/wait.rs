//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a dead link to be noticed and dialled again on a loaded machine. Only a test
/// that fails waits this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Asks until there is an answer. `what` completes "gave up waiting until …".
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep((start.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
