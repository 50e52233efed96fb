//! Kills a script's process group if this process dies before the script has ended.
//!
//! The kernel's parent-death signal reaches only the script itself. Its commands would run on with
//! no timeout, perhaps beside their own repeat.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

/// Dropping it calls it off.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// Nothing is ever written to its stdin, which ends when this process does.
    pub(crate) fn start(group: Pid) -> io::Result<Self> {
        let mut command = at_end_of_input("lastrites-watchdog", "kill -s KILL -- \"-$1\"");
        command.arg(group.to_string()).stdin(Stdio::piped()).spawn().map(Self)
    }
}

/// A shell that runs `commands` once its stdin has ended. `name` is what `ps` shows.
pub(crate) fn at_end_of_input(name: &str, commands: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("read -r _; {commands}"), name]).current_dir("/").env_clear().process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes its stdin, so it must be dead first.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
