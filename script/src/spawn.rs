//! Starts a script's process, with nothing of its parent's state left in it.
//!
//! The script's text lives in memory, so a full disk or a `noexec` mount cannot stop it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, SealFlag, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, fchown, getppid, setgid, setgroups, setuid};

use crate::account::{Account, Ids};
use crate::interpreter::Interpreter;

/// Descriptors 0 to 9 are a shell script's own to redirect.
const LOWEST_SCRIPT_FD: RawFd = 10;

pub(crate) struct Launch {
    script: OwnedFd,
    interpreter: Interpreter,
    account: Account,
}

impl Launch {
    pub(crate) fn new(text: &str, interpreter: Interpreter, account: Account) -> io::Result<Self> {
        Ok(Self { script: in_memory(&interpreter.file_text(text))?, interpreter, account })
    }

    pub(crate) fn program(&self) -> PathBuf {
        self.interpreter.program.clone()
    }

    /// The script is killed if the calling thread ends before it does.
    pub(crate) fn spawn(self, output: PipeWriter) -> io::Result<Child> {
        let Self { script, interpreter, account } = self;
        if let Some(ids) = &account.switch_to {
            // `> /dev/stderr` opens the pipe anew, which only its owner may do.
            fchown(&output, Some(ids.uid), Some(ids.gid))?;
        }
        let path = format!("/proc/self/fd/{}", script.as_raw_fd());
        command(interpreter.program.as_ref(), account.switch_to, Some(script))
            .args(interpreter.arguments())
            .arg(path)
            .envs(account.environment)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
    }
}

/// In `/` and a process group of its own, with no environment, and no descriptor above 2 but `inherited`.
#[expect(unsafe_code, reason = "the child is set up between fork and exec")]
pub(crate) fn command(program: &OsStr, user: Option<Ids>, inherited: Option<OwnedFd>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_clear().process_group(0);
    let (parent, last_signal) = (Pid::this(), libc::SIGRTMAX());
    let set_up = move || {
        close_others_on_exec();
        if let Some(inherited) = &inherited {
            fcntl(inherited, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        reset_signals(last_signal)?;
        user.as_ref().map_or(Ok(()), become_user)?;
        // After the change of user, which would clear it.
        die_with(parent)
    };
    // SAFETY: `set_up` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(set_up) };
    command
}

#[expect(unsafe_code, reason = "fcntl returns the duplicate as a bare number")]
pub(crate) fn in_memory(text: &str) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create("lastrites-script", flags)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    // A shell reads its script as it goes, and every child of the script inherits this file.
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    let duplicate = fcntl(&file, FcntlArg::F_DUPFD_CLOEXEC(LOWEST_SCRIPT_FD))?;
    // SAFETY: the descriptor was made just now, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(duplicate) })
}

/// Keeps what this process was handed by its own parent from a script that may run as another user.
/// Kernels before 5.11 refuse the call.
#[expect(unsafe_code, reason = "older C libraries have no wrapper for close_range")]
fn close_others_on_exec() {
    // SAFETY: it takes no pointer, and closes nothing before the exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// Ignored and blocked signals survive `exec`.
#[expect(unsafe_code, reason = "nix has no names for real-time signals")]
fn reset_signals(last_signal: i32) -> nix::Result<()> {
    for signal in 1..=last_signal {
        // SAFETY: no handler is installed. It fails, harmlessly, for signals that cannot be set.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

fn become_user(ids: &Ids) -> nix::Result<()> {
    setgroups(&ids.groups)?;
    setgid(ids.gid)?;
    setuid(ids.uid)
}

/// A script must not run on with nobody to enforce its timeout or see it end.
fn die_with(parent: Pid) -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == parent { Ok(()) } else { Err(nix::Error::ESRCH.into()) }
}
