//! Runs a built-in on a thread of its own, so that a call that hangs in the kernel, as on a dead NFS
//! server, cannot outlast a timeout or a cancel.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use lastrites_protocol::Outcome;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How often one attempt prints what it waits for, which may change with every try.
const MOST_REPORTS: u32 = 50;

#[derive(Default)]
struct Progress {
    doing: String,
    obstacle: String,
    reports: u32,
    given_up: bool,
}

/// The thread's side.
pub(super) struct Work {
    output: PipeWriter,
    progress: Arc<Mutex<Progress>>,
}

impl Work {
    pub(super) fn say(&self, line: &str) {
        let _ = (&self.output).write_all(format!("{line}\n").as_bytes());
    }

    /// Comes before each call that may hang or change something. `what` follows "while".
    pub(super) fn begin(&self, what: String) -> Result<(), String> {
        let mut progress = lock(&self.progress);
        progress.doing = what;
        if progress.given_up { Err("the step is over".to_owned()) } else { Ok(()) }
    }

    /// Prints it if it is news, and keeps it for a timeout's error.
    pub(super) fn waiting(&self, obstacle: &str) {
        let mut progress = lock(&self.progress);
        progress.doing = "waiting".to_owned();
        if progress.obstacle != obstacle {
            obstacle.clone_into(&mut progress.obstacle);
            progress.reports = progress.reports.saturating_add(1);
            if progress.reports <= MOST_REPORTS {
                drop(progress);
                self.say(&format!("waiting: {obstacle}"));
            }
        }
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn run(
    job: impl FnOnce(&Work) -> Result<(), String> + Send + 'static,
    timeout: Duration,
    cancel: BorrowedFd<'_>,
    output: &mut dyn FnMut(&[u8]),
) -> Outcome {
    let (start, progress) = (Instant::now(), Arc::<Mutex<Progress>>::default());
    if poll(&mut [PollFd::new(cancel, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1) {
        return Outcome::Cancelled;
    }
    let started = io::pipe().and_then(|(lines, output)| {
        let work = Work { output, progress: progress.clone() };
        Ok((lines, thread::Builder::new().spawn(move || job(&work))?))
    });
    let (mut lines, thread) = match started {
        Ok(started) => started,
        Err(error) => return Outcome::NotStarted(format!("cannot start a thread: {error}")),
    };
    let mut buffer = [0; 4096];
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        let mut fds = [lines.as_fd(), cancel].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, PollTimeout::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX));
        let [said, cancelled] = fds.map(|fd| fd.any() == Some(true));
        if said {
            match lines.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => output(&buffer[..count]),
                Err(_) => {}
            }
        } else if cancelled || left.is_zero() {
            let mut progress = lock(&progress);
            progress.given_up = true;
            let Progress { doing, obstacle, .. } = &*progress;
            let (timeout, colon) = (humantime::format_duration(timeout), if obstacle.is_empty() { "" } else { ": " });
            let why = format!("timed out after {timeout} while {doing}{colon}{obstacle}");
            return if cancelled { Outcome::Cancelled } else { Outcome::Failed(why) };
        }
    }
    match thread.join() {
        Ok(Ok(())) => Outcome::SUCCESS,
        Ok(Err(why)) => Outcome::Failed(why),
        Err(_) => Outcome::Failed("the agent has a bug, and panicked".to_owned()),
    }
}
