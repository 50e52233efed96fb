//! The command line with a person at it: questions and progress.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;

use lastrites_tests::{Cli, Fleet, Process, step, until};
use nix::fcntl::{OFlag, open};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;

/// A command whose input and output are a terminal.
struct Session {
    process: Process,
    keyboard: PtyMaster,
    screen: PathBuf,
    /// Without it, reading the screen would fail until the command has opened the terminal.
    _terminal: File,
}

impl Session {
    fn start(fleet: &Fleet, line: &str) -> Self {
        let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let device = ptsname_r(&keyboard).unwrap();
        let terminal = open(device.as_str(), OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty());

        let screen = fleet.site.path("screen");
        let (mut from, mut to) =
            (File::from(keyboard.as_fd().try_clone_to_owned().unwrap()), File::create(&screen).unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        let host = fleet.cli.host.env("TERM", "xterm").under(["sh", "-c", r#"exec "$@" <"$0" >"$0" 2>&1"#, &device]);
        Self { process: Cli::new(&host).spawn(line), keyboard, screen, _terminal: terminal.unwrap().into() }
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        let screen = || String::from_utf8_lossy(&fs::read(&self.screen).unwrap()).into_owned();
        until(&format!("the terminal shows {text:?}"), || screen().contains(text));
    }

    fn types(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }
}

#[test]
fn a_question_that_is_not_answered_with_yes_starts_nothing() {
    let end_of_input = "\x04";
    for answer in ["n\n", "\n", end_of_input] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        let _agent = fleet.join_with("web-1", "--runbook web --label role=web");
        let mut session = Session::start(&fleet, "teardown --selector role=web");
        session.shows("Tear down web-1");
        session.types(answer);
        session.process.wait().exits(2);
        assert!(fleet.cli.list("run").is_empty(), "{answer:?}");
    }
}

#[test]
fn a_yes_covers_only_the_nodes_that_were_shown_and_progress_follows() {
    let fleet = Fleet::new(&[step("stop", "echo stopping; gate hold")]);
    let shown = fleet.join_with("web-1", "--runbook web --label role=web");
    let mut session = Session::start(&fleet, "teardown --selector role=web");
    session.shows("Tear down web-1");
    let late = fleet.join_with("web-2", "--runbook web --label role=web");
    session.types("y\n");

    let erase_line = "\x1b[2K";
    session.shows("stopping");
    session.shows(erase_line);
    fleet.site.gate("hold").open();
    session.process.wait().exits(0);
    assert_eq!((shown.ran().len(), late.ran().len()), (1, 0));
}
