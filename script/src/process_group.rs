//! A script's process group: detects that its leader has exited, and signals all of its members.
//!
//! The leader is reaped last. Until then its pid cannot be reused, so a signal to the group never reaches an
//! unrelated process.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::mpsc;
use std::{fs, thread};

use lastrites_protocol::Outcome;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::watchdog::Watchdog;

pub(crate) struct ProcessGroup {
    leader: Child,
    leader_ended: PipeReader,
    watchdog: Option<Watchdog>,
}

impl ProcessGroup {
    /// An error means that nothing was started.
    pub(crate) fn start(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        // A thread turns the leader's exit into an EOF that `poll` can wait for. Old kernels have no pidfd, and a
        // library must not handle SIGCHLD. The thread starts before the script, because starting it may fail too.
        let (leader_ended, held_until_exit) = io::pipe()?;
        let (pid_sender, pid) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            if let Ok(pid) = pid.recv() {
                let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
                while waitid(Id::Pid(pid), flags) == Err(nix::Error::EINTR) {}
            }
            drop(held_until_exit);
        })?;
        let mut group = Self { leader: spawn()?, leader_ended, watchdog: None };
        let _ = pid_sender.send(group.id());
        group.watchdog = Watchdog::start(group.id()).ok();
        Ok(group)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id().cast_signed())
    }

    /// Becomes readable when the script itself has ended.
    pub(crate) fn leader_ended(&self) -> BorrowedFd<'_> {
        self.leader_ended.as_fd()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let _ = killpg(self.id(), signal);
        if signal == Signal::SIGKILL {
            // The script may have moved itself to another group.
            let _ = nix::sys::signal::kill(self.id(), signal);
        }
    }

    /// Sending signal 0 would not work, because it counts zombies, and the leader is a zombie until it is reaped.
    pub(crate) fn has_living_members(&self) -> bool {
        self.living_members().map_or(true, |mut members| members.next().is_some())
    }

    /// Whether the script has ended. [`Self::leader_ended`] shows that a moment later.
    pub(crate) fn has_leader_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT | WaitPidFlag::WNOHANG;
        waitid(Id::Pid(self.id()), flags).is_ok_and(|status| status != WaitStatus::StillAlive)
    }

    /// Whether a member is an output filter that is about to finish, such as the `tee` in `exec > >(tee log)`. That
    /// is a member that reads from a pipe which no background process keeps open.
    pub(crate) fn has_ending_filter(&self) -> bool {
        let (mut read, mut kept_open, mut has_hidden_member) = (Vec::new(), Vec::new(), false);
        for process in self.living_members().into_iter().flatten() {
            match pipes_of(&process) {
                Ok((reads, writes)) if reads.is_empty() => kept_open.extend(writes),
                Ok((reads, _)) => read.extend(reads),
                // An agent that is not root cannot inspect a process such as `sudo tee`.
                Err(error) => has_hidden_member |= error.kind() == io::ErrorKind::PermissionDenied,
            }
        }
        (has_hidden_member || !read.is_empty()) && !read.iter().any(|pipe| kept_open.contains(pipe))
    }

    /// The `/proc` directories of the members that are not zombies.
    fn living_members(&self) -> io::Result<impl Iterator<Item = PathBuf>> {
        let id = self.id().to_string();
        let is_member = move |process: &PathBuf| {
            fs::read(process.join("stat")).is_ok_and(|stat| living_group(&String::from_utf8_lossy(&stat)) == Some(&id))
        };
        let processes = fs::read_dir("/proc")?.flatten();
        let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        Ok(processes.map(|entry| entry.path()).filter(is_member))
    }

    /// Reaps the leader and returns its outcome. A leader that is stuck in the kernel is reaped later by a thread.
    pub(crate) fn reap(mut self) -> Outcome {
        // Stop the watchdog first, while the group's id cannot be reused.
        self.watchdog = None;
        match self.leader.try_wait() {
            Ok(Some(status)) => (status.code().map(Outcome::Exited))
                .or(status.signal().map(Outcome::Signalled))
                .unwrap_or(Outcome::Lost),
            Ok(None) => {
                let _ = thread::Builder::new().spawn(move || self.leader.wait());
                Outcome::Lost
            }
            Err(_) => Outcome::Lost,
        }
    }
}

/// The pipes that a process reads, and the pipes that it writes. Only the symlinks are inspected, because their
/// targets may be on a mount that hangs.
fn pipes_of(process: &Path) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for link in fs::read_dir(process.join("fd"))?.flatten().map(|descriptor| descriptor.path()) {
        let (Ok(target), Ok(link)) = (link.read_link(), link.symlink_metadata()) else { continue };
        if target.as_os_str().as_encoded_bytes().starts_with(b"pipe:") {
            if link.permissions().mode() & 0o400 != 0 { &mut reads } else { &mut writes }.push(target);
        }
    }
    Ok((reads, writes))
}

/// The process group of a process that is not a zombie. The format of `stat` is `pid (name) state parent group …`,
/// and the name may contain any character.
fn living_group(stat: &str) -> Option<&str> {
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(1)
}
