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
        Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -s KILL -- \"-$1\"", "lastrites-watchdog", &group.to_string()])
            .current_dir("/")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes its stdin, so it must be dead first.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
