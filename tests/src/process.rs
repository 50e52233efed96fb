//! A process that a test has started, and what it left behind.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Site, eventually, until};

/// Its output goes to files, so it never blocks on a reader. Dropping it kills it.
pub struct Process {
    child: Child,
    line: String,
    log: PathBuf,
    site: Site,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

impl Process {
    pub fn spawn(site: &Site, command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let log = site.next_log();
        site.write(log.with_extension("command"), &line);
        let create = |extension| File::create(log.with_extension(extension)).expect("the folder is writable");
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

    /// So far.
    pub fn stdout(&self) -> String {
        self.site.read(self.log.with_extension("stdout"))
    }

    /// So far.
    pub fn stderr(&self) -> String {
        self.site.read(self.log.with_extension("stderr"))
    }

    pub fn is_running(&mut self) -> bool {
        self.ended().is_none()
    }

    /// Waits for `text` on stdout or stderr, and fails at once if the process ends without it.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let line = self.line.clone();
        let said = eventually(&format!("`{line}` says {text:?}"), || {
            let running = self.is_running();
            let said = self.stdout().contains(text) || self.stderr().contains(text);
            (said || !running).then_some(said)
        });
        assert!(said, "`{line}` ended without saying {text:?}");
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        until(&format!("`{}` ends", self.line), || !self.is_running());
        let status = self.ended().expect("it has ended");
        Finished { status, stdout: self.stdout(), stderr: self.stderr(), line: self.line.clone() }
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another's.
        assert!(self.is_running(), "`{}` has already ended", self.line);
        kill(self.pid(), signal).expect("it is our own child");
    }

    /// `kill -9`. It must still be running.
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

    fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our own child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ending = self.ended().map_or("left running".to_owned(), |status| status.to_string());
        let _ = fs::write(self.log.with_extension("command"), format!("{} ({ending})", self.line));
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

    /// On stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "`{}` does not say {text:?}", self.line);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "`{}` says {text:?}", self.line);
        self
    }

    /// All of stdout, which must be one document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("`{}` printed no single JSON document: {error}", self.line),
        }
    }

    /// For a command with `--json`: it reports an error with this `code`, for itself or for one of its nodes,
    /// and exits with that error's `exit_code`.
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
