//! Starts a script's process, without the parent's environment, descriptors or signal settings.

use std::ffi::OsStr;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, fchown, getppid, setgid, setgroups, setuid};

use crate::account::{Account, Ids};
use crate::file::{Readers, ScriptFile};
use crate::interpreter::Interpreter;

/// Everything that is needed to start a script.
pub(crate) struct Launch {
    text: String,
    readers: Option<Readers>,
    interpreter: Interpreter,
    account: Account,
}

impl Launch {
    pub(crate) fn new(script: &str, interpreter: Interpreter, account: Account) -> Self {
        Self { text: interpreter.file_text(script).into_owned(), readers: Readers::of(script), interpreter, account }
    }

    pub(crate) fn program(&self) -> PathBuf {
        self.interpreter.program.clone()
    }

    pub(crate) fn write_file(&self) -> io::Result<ScriptFile> {
        ScriptFile::new(&self.text, self.account.switch_to.as_ref(), self.readers.as_ref())
    }

    /// The script is killed if the calling thread ends before it does.
    pub(crate) fn spawn(self, path: PathBuf, inherited: OwnedFd, output: PipeWriter) -> io::Result<Child> {
        let Self { interpreter, account, .. } = self;
        if let Some(ids) = &account.switch_to {
            // `> /dev/stderr` opens the pipe again, which only the pipe's owner may do.
            fchown(&output, Some(ids.uid), Some(ids.gid))?;
        }
        command(interpreter.program.as_ref(), account.switch_to, Some(inherited))
            .args(interpreter.arguments())
            .arg(path)
            .envs(account.environment)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
    }
}

/// A command that runs in `/`, in its own process group, with an empty environment, and with no descriptor above 2
/// except `inherited`.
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
        // This must come after the change of user, which clears the parent-death signal.
        die_with(parent)
    };
    // SAFETY: `set_up` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(set_up) };
    command
}

/// Hides the descriptors that this process inherited from the script, which may run as another user. Kernels before
/// 5.11 reject the call.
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

/// A script must not keep running when no process enforces its timeout or records its result.
fn die_with(parent: Pid) -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == parent { Ok(()) } else { Err(nix::Error::ESRCH.into()) }
}
