//! Watches a running script: passes on its output, and ends it on a timeout or a cancel.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use lastrites_protocol::Outcome;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use crate::file::ScriptFile;
use crate::group::Group;
use crate::kept::Kept;
use crate::mask::Masker;
use crate::spawn::Launch;

const READ_SIZE: usize = 64 << 10;
/// Four times the usual, so that a script that writes much is not put to sleep as often.
const PIPE_SIZE: i32 = 256 << 10;
/// A process that is stuck in the kernel, on a dead mount for one, outlasts even KILL.
const AFTER_KILL: Duration = Duration::from_secs(5);
/// Nothing announces that a process group has emptied, so one that is being ended is looked at.
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// More than filters hold back. It keeps a daemon's flood from pushing the script's own output out.
const LATE_OUTPUT: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// For a script's process group, between TERM and KILL.
    pub(crate) grace: Duration,
    /// For the output to end after the script has. It is short, because `(sleep 1; reboot) &` counts on
    /// the result being out in time.
    pub(crate) last_output: Duration,
    /// In its place while a filter is left: since the last output, and in all.
    pub(crate) silent_filter: Duration,
    pub(crate) busy_filter: Duration,
}

/// How a script ended.
pub struct Ended {
    pub outcome: Outcome,
    /// Still open if the script left children behind.
    pipe: Option<PipeReader>,
}

impl Ended {
    /// With nothing left to drain.
    pub fn without_output(outcome: Outcome) -> Self {
        Self { outcome, pipe: None }
    }

    /// Reads and discards what background children still write, until they close the pipe, so that
    /// they get no SIGPIPE. That may be never: call it after reporting the result.
    pub fn drain(self) {
        if let Some(mut pipe) = self.pipe {
            let _ = io::copy(&mut pipe, &mut io::sink());
        }
    }
}

pub(crate) fn run(
    launch: Launch,
    timeout: Duration,
    limits: Limits,
    cancel: BorrowedFd<'_>,
    masker: Masker,
    sink: &mut dyn FnMut(&[u8]),
) -> Ended {
    if readable([Some(cancel)], Duration::ZERO) == [true] {
        return Ended::without_output(Outcome::Cancelled);
    }
    let program = launch.program();
    let ScriptFile { path, descriptor, folder: _until_the_end } = match launch.write_file() {
        Ok(file) => file,
        Err(error) => {
            return Ended::without_output(Outcome::NotStarted(format!("cannot hold the script in memory: {error}")));
        }
    };
    let started =
        io::pipe().and_then(|(reader, writer)| Ok((Group::start(|| launch.spawn(path, descriptor, writer))?, reader)));
    let (group, pipe) = match started {
        Ok(started) => started,
        Err(error) => {
            let why = format!("cannot run the interpreter {program:?}: {error}");
            return Ended::without_output(Outcome::NotStarted(why));
        }
    };
    let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
    let mut output = Output { pipe: Some(pipe), buffer: vec![0; READ_SIZE], masker, kept: Kept::new(sink) };
    let interruption = wait(&group, &mut output, cancel, timeout);
    if interruption.is_some() {
        terminate(&group, &mut output, limits.grace);
    } else {
        read_to_end(&group, &mut output, cancel, &limits);
    }
    let own_outcome = group.reap();
    // A script that exits 0 from its TERM trap has still not done its job.
    Ended { outcome: interruption.unwrap_or(own_outcome), pipe: output.finish() }
}

/// Returns when the script has ended by itself, or with the reason why it must be ended.
fn wait(group: &Group, output: &mut Output<'_>, cancel: BorrowedFd<'_>, timeout: Duration) -> Option<Outcome> {
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        match readable([Some(group.leader_ended()), Some(cancel), output.fd()], left) {
            [true, _, _] => return None,
            [_, true, _] => return (!group.has_leader_ended()).then_some(Outcome::Cancelled),
            _ if left.is_zero() => return Some(Outcome::TimedOut),
            [_, _, true] => _ = output.read(),
            _ => {}
        }
    }
}

/// What the script wrote last may still be on its way through a child, as with `exec > >(tee log)`.
fn read_to_end(group: &Group, output: &mut Output<'_>, cancel: BorrowedFd<'_>, limits: &Limits) {
    let start = Instant::now();
    let (mut heard, mut room) = (start, LATE_OUTPUT);
    let (mut patience, mut is_extended) = (limits.last_output, false);
    while output.fd().is_some() && room > 0 {
        if start.elapsed() >= patience {
            if is_extended || !group.has_ending_filter() {
                return;
            }
            (patience, is_extended) = (limits.busy_filter, true);
        }
        let mut left = patience.saturating_sub(start.elapsed());
        if is_extended {
            let Some(silence_left) = limits.silent_filter.checked_sub(heard.elapsed()) else { return };
            left = left.min(silence_left);
        }
        match readable([Some(cancel), output.fd()], left) {
            [true, _] => return,
            [_, true] => (room, heard) = (room.saturating_sub(output.read()), Instant::now()),
            _ => {}
        }
    }
}

fn terminate(group: &Group, output: &mut Output<'_>, grace: Duration) {
    group.signal(Signal::SIGTERM);
    // A stopped process does not act on TERM.
    group.signal(Signal::SIGCONT);
    wait_until_empty(group, output, grace);
    group.signal(Signal::SIGKILL);
    wait_until_empty(group, output, AFTER_KILL);
}

fn wait_until_empty(group: &Group, output: &mut Output<'_>, limit: Duration) {
    let start = Instant::now();
    while start.elapsed() < limit && group.has_living_members() {
        output.read_for(LOOK_EVERY);
    }
}

struct Output<'a> {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    masker: Masker,
    kept: Kept<'a>,
}

impl Output<'_> {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Blocks unless the pipe is readable. Returns how many bytes came.
    fn read(&mut self) -> usize {
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut self.buffer)) {
            Some(Ok(count @ 1..)) => {
                self.masker.push(&self.buffer[..count], false, |bytes| self.kept.push(bytes));
                return count;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.pipe = None,
        }
        0
    }

    fn read_for(&mut self, period: Duration) {
        let start = Instant::now();
        while let Some(left) = period.checked_sub(start.elapsed()) {
            if readable([self.fd()], left) == [true] {
                self.read();
            }
        }
    }

    /// All that the script wrote is in the pipe by now, so one pipeful is enough to read, however
    /// fast a background child refills it.
    fn finish(mut self) -> Option<PipeReader> {
        let capacity = self.fd().and_then(|fd| fcntl(fd, FcntlArg::F_GETPIPE_SZ).ok());
        let mut left = capacity.map_or(READ_SIZE, |bytes| bytes as usize);
        while left > 0 && readable([self.fd()], Duration::ZERO) == [true] {
            left = left.saturating_sub(self.read());
        }
        self.masker.push(&[], true, |bytes| self.kept.push(bytes));
        self.kept.finish();
        self.pipe
    }
}

/// Which of `fds` can be read without blocking. It may return early with none.
pub(crate) fn readable<const N: usize>(fds: [Option<BorrowedFd<'_>>; N], limit: Duration) -> [bool; N] {
    let mut polled: Vec<_> = fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    // Rounded up, or the last millisecond would be spent spinning.
    let millis = limit.as_nanos().div_ceil(1_000_000);
    let mut limit = PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX);
    while poll(&mut polled, limit) == Err(nix::Error::EINTR) {
        limit = PollTimeout::ZERO;
    }
    let mut results = polled.iter().map(|fd| fd.any().unwrap_or(true));
    fds.map(|fd| fd.is_some() && results.next() == Some(true))
}
