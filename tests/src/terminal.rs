//! Runs a `lastrites` command on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;

use nix::fcntl::{OFlag, open};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;

use crate::{Cli, Process, until};

pub struct Session {
    pub process: Process,
    keyboard: PtyMaster,
    screen: PathBuf,
    /// Kept open, because reads from the master fail until some process has the terminal open.
    _terminal: File,
}

impl Session {
    pub fn start(cli: &Cli, line: &str) -> Self {
        let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).expect("a terminal is free");
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).expect("the test owns the terminal");
        let device = ptsname_r(&keyboard).expect("the test owns the terminal");
        let terminal = open(device.as_str(), OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty());
        let terminal = File::from(terminal.expect("the test owns the terminal"));

        let screen = cli.host.site.path("screen");
        let mut from = File::from(keyboard.as_fd().try_clone_to_owned().expect("a descriptor is free"));
        let mut to = File::create(&screen).expect("the directory is writable");
        thread::spawn(move || io::copy(&mut from, &mut to));
        let host = cli.host.env("TERM", "xterm").under(["sh", "-c", r#"exec "$@" <"$0" >"$0" 2>&1"#, &device]);
        Self { process: Cli::new(&host).spawn(line), keyboard, screen, _terminal: terminal }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        let screen = || String::from_utf8_lossy(&fs::read(&self.screen).unwrap_or_default()).into_owned();
        until(&format!("the terminal shows {text:?}"), || screen().contains(text));
    }

    pub fn types(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).expect("the terminal is open");
    }
}
