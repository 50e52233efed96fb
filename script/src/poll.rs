//! Waits until file descriptors are readable.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Which of `fds` can be read without blocking. After a signal, this may return before `limit` with none.
pub(crate) fn readable<const N: usize>(fds: [Option<BorrowedFd<'_>>; N], limit: Duration) -> [bool; N] {
    let mut polled: Vec<_> = fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    // Round up, or the caller would spin during the last millisecond.
    let millis = limit.as_nanos().div_ceil(1_000_000);
    let mut limit = PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX);
    while poll(&mut polled, limit) == Err(nix::Error::EINTR) {
        limit = PollTimeout::ZERO;
    }
    let mut results = polled.iter().map(|fd| fd.any().unwrap_or(true));
    fds.map(|fd| fd.is_some() && results.next() == Some(true))
}
