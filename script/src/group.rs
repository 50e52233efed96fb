//! A script's process group: learning that its leader has ended, and signalling all of it.
//!
//! The leader is reaped last of all. Until then its id cannot be given to another process, so a
//! signal to the group never reaches a stranger.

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

pub(crate) struct Group {
    leader: Child,
    leader_ended: PipeReader,
    watchdog: Option<Watchdog>,
}

impl Group {
    /// An error means that nothing was started.
    pub(crate) fn start(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        // A thread turns the exit into an EOF that `poll` can wait for: old kernels have no pidfd,
        // and SIGCHLD is not a library's to take. It comes first, since it too may fail to start.
        let (leader_ended, held_until_exit) = io::pipe()?;
        let (tell_pid, pid) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            if let Ok(pid) = pid.recv() {
                let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
                while waitid(Id::Pid(pid), flags) == Err(nix::Error::EINTR) {}
            }
            drop(held_until_exit);
        })?;
        let mut group = Self { leader: spawn()?, leader_ended, watchdog: None };
        let _ = tell_pid.send(group.id());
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

    /// Signal 0 would not do: it counts zombies, of which the leader is one.
    pub(crate) fn has_living_members(&self) -> bool {
        self.living_members().map_or(true, |mut members| members.next().is_some())
    }

    /// Whether the script has ended. [`Self::leader_ended`] shows that a moment later.
    pub(crate) fn has_leader_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT | WaitPidFlag::WNOHANG;
        waitid(Id::Pid(self.id()), flags).is_ok_and(|status| status != WaitStatus::StillAlive)
    }

    /// Whether a member reads from a pipe, as the `tee` of `exec > >(tee log)` does, and is about to see its end:
    /// no child in the background keeps that pipe open.
    pub(crate) fn has_ending_filter(&self) -> bool {
        let (mut read, mut kept_open, mut is_unseen) = (Vec::new(), Vec::new(), false);
        for process in self.living_members().into_iter().flatten() {
            match pipes_of(&process) {
                Ok((reads, writes)) if reads.is_empty() => kept_open.extend(writes),
                Ok((reads, _)) => read.extend(reads),
                // As that of `sudo tee`, to an agent that is not root.
                Err(error) => is_unseen |= error.kind() == io::ErrorKind::PermissionDenied,
            }
        }
        (is_unseen || !read.is_empty()) && !read.iter().any(|pipe| kept_open.contains(pipe))
    }

    /// Their folders in `/proc`.
    fn living_members(&self) -> io::Result<impl Iterator<Item = PathBuf>> {
        let id = self.id().to_string();
        let is_member = move |process: &PathBuf| {
            fs::read(process.join("stat")).is_ok_and(|stat| living_group(&String::from_utf8_lossy(&stat)) == Some(&id))
        };
        let processes = fs::read_dir("/proc")?.flatten();
        let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        Ok(processes.map(|entry| entry.path()).filter(is_member))
    }

    /// How the leader ended. One that is stuck in the kernel is reaped whenever it does end.
    pub(crate) fn reap(mut self) -> Outcome {
        // First, while the group's id is still ours.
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

/// Those that it reads, and those that it writes. Only the links are looked at: what they lead to may be on a
/// dead mount.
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

/// `stat` reads `pid (name) state parent group …`, and a name may hold anything.
fn living_group(stat: &str) -> Option<&str> {
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(1)
}
