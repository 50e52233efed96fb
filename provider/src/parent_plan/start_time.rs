//! Reads from `/proc` when a process started.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// When a process or a thread in `/proc` started, in clock ticks since boot.
pub(super) fn start_ticks(process: &Path) -> Option<u64> {
    fs::read_to_string(process.join("stat")).ok()?.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

/// When the program started. The process may be much older, because a shell can write a file and then run `exec
/// terraform`. The program's second thread starts with the program, so its time is used. That time is rounded up by one
/// tick, in which the program reads nothing.
#[cfg(target_os = "linux")]
pub(super) fn exact_start(pid: u32) -> Option<SystemTime> {
    use std::time::Duration;

    use nix::time::{ClockId, clock_gettime};

    use super::inputs::entries;

    const TICK_MS: u64 = 10;
    let threads = entries(Path::new(&format!("/proc/{pid}/task"))).filter(|thread| !thread.ends_with(pid.to_string()));
    let after_boot = Duration::from_millis((threads.filter_map(|thread| start_ticks(&thread)).min()? + 1) * TICK_MS);
    let up = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    SystemTime::now().checked_sub(up.checked_sub(after_boot)?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn exact_start(_: u32) -> Option<SystemTime> {
    None
}
