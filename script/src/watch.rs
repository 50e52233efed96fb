//! Watches a running script: forwards its output, and stops it on a timeout or a cancel.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use lastrites_protocol::Outcome;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;

use crate::file::ScriptFile;
use crate::mask::Masker;
use crate::poll::readable;
use crate::process_group::ProcessGroup;
use crate::spawn::Launch;
use crate::truncate::Truncator;

const READ_SIZE: usize = 64 << 10;
/// Four times the default, so that a script with a lot of output blocks less often.
const PIPE_SIZE: i32 = 256 << 10;
/// How long to wait after SIGKILL. A process that is stuck in the kernel, for example on a hung mount, survives it.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// There is no event for an empty process group, so a group that is being stopped is polled.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The limit on output after the script has exited. It is larger than the buffers of filters, and it prevents a
/// daemon's output from displacing the script's own.
const LATE_OUTPUT_LIMIT: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The time between SIGTERM and SIGKILL for the script's process group.
    pub(crate) grace: Duration,
    /// How long to wait for the output to close after the script has exited. It is short, because `(sleep 1; reboot)
    /// &` relies on the result being reported before the reboot.
    pub(crate) last_output: Duration,
    /// Replaces `last_output` while a filter is still running: the timeout since the last output.
    pub(crate) silent_filter: Duration,
    /// Replaces `last_output` while a filter is still running: the total timeout.
    pub(crate) busy_filter: Duration,
}

/// How a script ended.
pub struct Ended {
    pub outcome: Outcome,
    /// The output pipe, which is still open if the script left background processes.
    pipe: Option<PipeReader>,
}

impl Ended {
    /// An outcome with no pipe to drain.
    pub fn without_output(outcome: Outcome) -> Self {
        Self { outcome, pipe: None }
    }

    /// Reads and discards the output of background processes until they close the pipe, so that they do not get
    /// SIGPIPE. This may never return, so call it after reporting the result.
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
    let ScriptFile { path, descriptor, dir: _until_the_end } = match launch.write_file() {
        Ok(file) => file,
        Err(error) => {
            return Ended::without_output(Outcome::NotStarted(format!(
                "cannot write the script to a memory file: {error}"
            )));
        }
    };
    let started = io::pipe()
        .and_then(|(reader, writer)| Ok((ProcessGroup::start(|| launch.spawn(path, descriptor, writer))?, reader)));
    let (group, pipe) = match started {
        Ok(started) => started,
        Err(error) => {
            let reason = format!("cannot run the interpreter {program:?}: {error}");
            return Ended::without_output(Outcome::NotStarted(reason));
        }
    };
    let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
    let mut output = Output { pipe: Some(pipe), buffer: vec![0; READ_SIZE], masker, truncator: Truncator::new(sink) };
    let interruption = wait(&group, &mut output, cancel, timeout);
    if interruption.is_some() {
        terminate(&group, &mut output, limits.grace);
    } else {
        read_to_end(&group, &mut output, cancel, &limits);
    }
    let own_outcome = group.reap();
    // An interrupted script has not succeeded, even if it exits 0 from its TERM trap.
    Ended { outcome: interruption.unwrap_or(own_outcome), pipe: output.finish() }
}

/// Returns `None` when the script has ended by itself, or else the reason why it must be stopped.
fn wait(group: &ProcessGroup, output: &mut Output<'_>, cancel: BorrowedFd<'_>, timeout: Duration) -> Option<Outcome> {
    let start = Instant::now();
    loop {
        let remaining = timeout.saturating_sub(start.elapsed());
        match readable([Some(group.leader_ended()), Some(cancel), output.fd()], remaining) {
            [true, _, _] => return None,
            [_, true, _] => return (!group.has_leader_ended()).then_some(Outcome::Cancelled),
            _ if remaining.is_zero() => return Some(Outcome::TimedOut),
            [_, _, true] => _ = output.read(),
            _ => {}
        }
    }
}

/// Reads the script's last output, which may still be passing through a filter, as with `exec > >(tee log)`.
fn read_to_end(group: &ProcessGroup, output: &mut Output<'_>, cancel: BorrowedFd<'_>, limits: &Limits) {
    let start = Instant::now();
    let (mut last_read, mut bytes_left) = (start, LATE_OUTPUT_LIMIT);
    let (mut timeout, mut is_extended) = (limits.last_output, false);
    while output.fd().is_some() && bytes_left > 0 {
        if start.elapsed() >= timeout {
            if is_extended || !group.has_ending_filter() {
                return;
            }
            (timeout, is_extended) = (limits.busy_filter, true);
        }
        let mut remaining = timeout.saturating_sub(start.elapsed());
        if is_extended {
            let Some(silence_left) = limits.silent_filter.checked_sub(last_read.elapsed()) else { return };
            remaining = remaining.min(silence_left);
        }
        match readable([Some(cancel), output.fd()], remaining) {
            [true, _] => return,
            [_, true] => (bytes_left, last_read) = (bytes_left.saturating_sub(output.read()), Instant::now()),
            _ => {}
        }
    }
}

fn terminate(group: &ProcessGroup, output: &mut Output<'_>, grace: Duration) {
    group.signal(Signal::SIGTERM);
    // A stopped process does not act on TERM.
    group.signal(Signal::SIGCONT);
    wait_until_empty(group, output, grace);
    group.signal(Signal::SIGKILL);
    wait_until_empty(group, output, KILL_TIMEOUT);
}

fn wait_until_empty(group: &ProcessGroup, output: &mut Output<'_>, limit: Duration) {
    let start = Instant::now();
    while start.elapsed() < limit && group.has_living_members() {
        output.read_for(GROUP_POLL_INTERVAL);
    }
}

struct Output<'a> {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    masker: Masker,
    truncator: Truncator<'a>,
}

impl Output<'_> {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Blocks unless the pipe is readable. Returns the number of bytes read.
    fn read(&mut self) -> usize {
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut self.buffer)) {
            Some(Ok(count @ 1..)) => {
                self.masker.push(&self.buffer[..count], false, |bytes| self.truncator.push(bytes));
                return count;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.pipe = None,
        }
        0
    }

    fn read_for(&mut self, period: Duration) {
        let start = Instant::now();
        while let Some(remaining) = period.checked_sub(start.elapsed()) {
            if readable([self.fd()], remaining) == [true] {
                self.read();
            }
        }
    }

    /// Everything that the script wrote is in the pipe by now. So this reads at most the pipe's capacity, however
    /// fast a background process refills it.
    fn finish(mut self) -> Option<PipeReader> {
        let capacity = self.fd().and_then(|fd| fcntl(fd, FcntlArg::F_GETPIPE_SZ).ok());
        let mut remaining = capacity.map_or(READ_SIZE, |bytes| bytes as usize);
        while remaining > 0 && readable([self.fd()], Duration::ZERO) == [true] {
            remaining = remaining.saturating_sub(self.read());
        }
        self.masker.push(&[], true, |bytes| self.truncator.push(bytes));
        self.truncator.finish();
        self.pipe
    }
}
