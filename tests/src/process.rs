//! A process that a test started, and assertions on its exit code and output.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Site, eventually, until};

/// A running process. Its output is written to files, so it never blocks on a reader. Dropping it kills it.
pub struct Process {
    child: Child,
    line: String,
    log: PathBuf,
    site: Site,
}

/// A process that has exited.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

impl Process {
    pub fn spawn(site: &Site, command: &mut Command) -> Self {
        let args = [command.get_program()].into_iter().chain(command.get_args());
        let line = args.map(|arg| arg.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let log = site.next_log();
        site.write(log.with_extension("command"), &line);
        let create = |extension| File::create(log.with_extension(extension)).expect("the directory is writable");
        let child = command.stdout(create("stdout")).stderr(create("stderr")).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {line}: {error}")),
            line,
            log,
            site: site.clone(),
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// The output so far.
    pub fn stdout(&self) -> String {
        self.site.read(self.log.with_extension("stdout"))
    }

    /// The output so far.
    pub fn stderr(&self) -> String {
        self.site.read(self.log.with_extension("stderr"))
    }

    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    /// Waits for `text` on stdout or stderr. Fails immediately if the process exits without printing it.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let line = self.line.clone();
        let printed = eventually(&format!("`{line}` prints {text:?}"), || {
            let running = self.is_running();
            let printed = self.stdout().contains(text) || self.stderr().contains(text);
            (printed || !running).then_some(printed)
        });
        assert!(printed, "`{line}` exited without printing {text:?}");
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        until(&format!("`{}` exits", self.line), || !self.is_running());
        let status = self.exit_status().expect("the process has exited");
        Finished { status, stdout: self.stdout(), stderr: self.stderr(), line: self.line.clone() }
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // After the process is reaped, its id may belong to another process.
        assert!(self.is_running(), "`{}` has already exited", self.line);
        kill(self.pid(), signal).expect("the process is a child of the test");
    }

    /// Kills the process with SIGKILL. It must still be running.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.signal(Signal::SIGKILL);
        self.wait()
    }

    #[track_caller]
    pub fn terminate(&mut self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is a child of the test")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status_text = self.exit_status().map_or("left running".to_owned(), |status| status.to_string());
        let _ = fs::write(self.log.with_extension("command"), format!("{} ({status_text})", self.line));
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "the exit code of `{}`", self.line);
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "`{}` does not print {text:?}", self.line);
        self
    }

    /// Asserts that a single line of stdout, such as a table's row, contains all of `texts`.
    #[track_caller]
    pub fn has_row(self, texts: &[&str]) -> Self {
        let found = self.stdout.lines().any(|line| texts.iter().all(|text| line.contains(text)));
        assert!(found, "`{}` has no line with {texts:?} on stdout", self.line);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "`{}` prints {text:?}", self.line);
        self
    }

    /// Asserts that stderr, which has the errors and warnings, contains `text` in any letter case.
    ///
    /// Pass something that survives rewording: a value, path, flag, id or command, or else one keyword.
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        let found = self.stderr.to_lowercase().contains(&text.to_lowercase());
        assert!(found, "`{}` does not mention {text:?} on stderr", self.line);
        self
    }

    /// [`Self::mentions`] for each of `texts`.
    #[track_caller]
    pub fn mentions_all(mut self, texts: &[&str]) -> Self {
        for text in texts {
            self = self.mentions(text);
        }
        self
    }

    /// Asserts that a single line of stderr contains all of `texts`.
    #[track_caller]
    pub fn mentions_on_one_line(self, texts: &[&str]) -> Self {
        let found = self.stderr.lines().any(|line| texts.iter().all(|text| line.contains(text)));
        assert!(found, "`{}` has no line with {texts:?} on stderr", self.line);
        self
    }

    /// Parses stdout, which must be exactly one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("`{}` printed no single JSON document: {error}", self.line),
        }
    }

    /// For a command with `--json`: asserts that the command, or one of its nodes, failed with this error `code`, and
    /// that the process exited with that error's `exit_code`.
    #[track_caller]
    pub fn fails_with(self, code: &str) -> Self {
        let document = self.json();
        let results = document.as_array().map_or(std::slice::from_ref(&document), Vec::as_slice);
        let error = results.iter().map(|result| &result["error"]).find(|error| error["code"] == code);
        let error = error.unwrap_or_else(|| panic!("`{}` reports no error {code:?}: {document}", self.line));
        assert_eq!(Value::from(self.status.code()), error["exit_code"], "the exit code of `{}`", self.line);
        self
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}
