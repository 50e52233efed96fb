//! Runs a built-in on a worker thread, so that a timeout or a cancel works even if a call hangs in the kernel, for
//! example on an unreachable NFS server.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use lastrites_protocol::Outcome;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Limits the "waiting" lines of one attempt, because the obstacle may change with every retry.
const MAX_REPORTS: u32 = 50;

#[derive(Default)]
struct Progress {
    action: String,
    obstacle: String,
    reports: u32,
    abandoned: bool,
}

/// The worker thread's handle for printing output and reporting progress.
pub(super) struct Reporter {
    output: PipeWriter,
    progress: Arc<Mutex<Progress>>,
}

impl Reporter {
    pub(super) fn print(&self, line: &str) {
        let _ = (&self.output).write_all(format!("{line}\n").as_bytes());
    }

    /// Call this before each operation that may hang or change something. It fails after a timeout or a cancel.
    /// `action` must read well after the word "while".
    pub(super) fn start_action(&self, action: String) -> Result<(), String> {
        let mut progress = lock(&self.progress);
        progress.action = action;
        if progress.abandoned { Err("the step has ended".to_owned()) } else { Ok(()) }
    }

    /// Prints the obstacle if it has changed, and keeps it for the error message of a timeout.
    pub(super) fn waiting(&self, obstacle: &str) {
        let mut progress = lock(&self.progress);
        progress.action = "waiting".to_owned();
        if progress.obstacle != obstacle {
            obstacle.clone_into(&mut progress.obstacle);
            progress.reports = progress.reports.saturating_add(1);
            if progress.reports <= MAX_REPORTS {
                drop(progress);
                self.print(&format!("waiting: {obstacle}"));
            }
        }
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn run(
    job: impl FnOnce(&Reporter) -> Result<(), String> + Send + 'static,
    timeout: Duration,
    cancel: BorrowedFd<'_>,
    output: &mut dyn FnMut(&[u8]),
) -> Outcome {
    let (start, progress) = (Instant::now(), Arc::<Mutex<Progress>>::default());
    if poll(&mut [PollFd::new(cancel, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1) {
        return Outcome::Cancelled;
    }
    let started = io::pipe().and_then(|(lines, output)| {
        let reporter = Reporter { output, progress: progress.clone() };
        Ok((lines, thread::Builder::new().spawn(move || job(&reporter))?))
    });
    let (mut lines, thread) = match started {
        Ok(started) => started,
        Err(error) => return Outcome::NotStarted(format!("cannot start a thread: {error}")),
    };
    let mut buffer = [0; 4096];
    loop {
        let remaining = timeout.saturating_sub(start.elapsed());
        let mut fds = [lines.as_fd(), cancel].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ =
            poll(&mut fds, PollTimeout::try_from(remaining.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX));
        let [has_output, cancelled] = fds.map(|fd| fd.any() == Some(true));
        if has_output {
            match lines.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => output(&buffer[..count]),
                Err(_) => {}
            }
        } else if cancelled || remaining.is_zero() {
            let mut progress = lock(&progress);
            progress.abandoned = true;
            let Progress { action, obstacle, .. } = &*progress;
            let (timeout, colon) = (humantime::format_duration(timeout), if obstacle.is_empty() { "" } else { ": " });
            let message = format!("timed out after {timeout} while {action}{colon}{obstacle}");
            return if cancelled { Outcome::Cancelled } else { Outcome::Failed(message) };
        }
    }
    match thread.join() {
        Ok(Ok(())) => Outcome::SUCCESS,
        Ok(Err(message)) => Outcome::Failed(message),
        Err(_) => Outcome::Failed("the agent panicked: report this bug".to_owned()),
    }
}
