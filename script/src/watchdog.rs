//! Kills a script's process group if this process dies before the script has ended.
//!
//! The kernel's parent-death signal reaches only the script itself. The script's child processes would keep running
//! without a timeout, possibly at the same time as a retry of the step.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

/// Dropping the watchdog stops it without killing the group.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Nothing is written to the watchdog's stdin, which reaches EOF when this process exits.
    pub(crate) fn start(group: Pid) -> io::Result<Self> {
        let mut command = run_at_eof("lastrites-watchdog", "kill -s KILL -- \"-$1\"");
        command.arg(group.to_string()).stdin(Stdio::piped()).spawn().map(Self)
    }
}

/// A shell that runs `commands` when its stdin reaches EOF. `name` is what `ps` shows.
pub(crate) fn run_at_eof(name: &str, commands: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("read -r _; {commands}"), name]).current_dir("/").env_clear().process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Kill it first, because `wait` closes its stdin, which would trigger it.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
