//! All output to stdout and stderr goes through this module. Results go to stdout, as text or as one JSON
//! document. Everything else goes to stderr. A write never panics, and never overlaps the progress display.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::{Arc, OnceLock};

use console::{StyledObject, style};
use indicatif::ProgressBar;
use lastrites_model::api::{ErrorBody, Problem};
use lastrites_model::printable;
use serde::Serialize;

use crate::exit::Exit;

#[derive(Clone)]
pub(crate) struct Screen {
    json: bool,
    /// Another program owns stdout.
    streams_to_stderr: bool,
    /// Hidden unless runs are being followed on a terminal.
    progress: ProgressBar,
    stdout_failure: Arc<OnceLock<io::Error>>,
}

/// Wraps text so that it can be styled for stderr.
pub(crate) fn paint<D>(text: D) -> StyledObject<D> {
    style(text).for_stderr()
}

impl Screen {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, streams_to_stderr: json, progress: ProgressBar::hidden(), stdout_failure: Arc::default() }
    }

    /// A screen that leaves stdout to another program.
    pub(crate) fn on_stderr(&self) -> Self {
        Self { streams_to_stderr: true, ..self.clone() }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn progress(&self) -> &ProgressBar {
        &self.progress
    }

    /// Prints a command's result: `value` with `--json`, and otherwise the lines of `text`.
    pub(crate) fn result<T: Serialize + ?Sized>(&self, value: &T, text: impl FnOnce() -> String) {
        if self.json {
            return self.document(value);
        }
        match text() {
            text if text.is_empty() || text.ends_with('\n') => self.stdout(&text),
            text => self.stdout(&(text + "\n")),
        }
    }

    /// Prints `value` with `--json`, and otherwise nothing. For a result that has no text form, or whose text was
    /// already printed.
    pub(crate) fn document<T: Serialize + ?Sized>(&self, value: &T) {
        if self.json {
            let json = serde_json::to_string_pretty(value).expect("results have only strings as keys");
            // Escape `##`, so that a CI runner does not read it as a command. The JSON means the same, because
            // `#` occurs only inside strings.
            self.stdout(&(json.replace("##", "#\\u0023").replace("\\u0023#", "\\u0023\\u0023") + "\n"));
        }
    }

    /// Prints the error with `--json`, and returns its exit code.
    pub(crate) fn error_document(&self, problem: &Problem) -> u8 {
        self.document(&ErrorBody { error: problem.clone() });
        problem.exit_code.max(1)
    }

    /// Prints whole lines before the result is known. With `--json` they go to stderr, so that stdout is exactly
    /// one document.
    pub(crate) fn stream(&self, lines: &str) {
        if self.streams_to_stderr { self.stderr(lines) } else { self.stdout(lines) }
    }

    pub(crate) fn note(&self, line: impl Display) {
        self.stderr(&format!("{line}\n"));
    }

    pub(crate) fn warn(&self, line: impl Display) {
        self.note(format_args!("{} {line}", paint("warning:").yellow().bold()));
    }

    /// Prints the message and then the hint. Either may contain untrusted text from a node.
    pub(crate) fn problem(&self, prefix: impl Display, problem: &Problem) {
        let lines = problem.message.lines().chain(problem.hint.iter().flat_map(|hint| hint.lines()));
        self.note(format_args!("{prefix} {}", lines.map(printable).collect::<Vec<_>>().join("\n  ")));
    }

    pub(crate) fn error(&self, problem: &Problem) {
        self.problem(paint("error:").red().bold(), problem);
    }

    /// Asks a yes-or-no question. Returns None if stdin is not a terminal.
    pub(crate) fn confirm(&self, question: &str) -> Option<bool> {
        if !io::stdin().is_terminal() {
            return None;
        }
        self.stderr(&format!("{} [y/N] ", paint(question).bold()));
        let mut answer = String::new();
        let read = io::stdin().read_line(&mut answer);
        Some(read.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    /// Fails unless the answer is yes. `action` completes "there is no terminal to confirm".
    pub(crate) fn require_confirmation(&self, question: &str, action: &str) -> Result<(), Problem> {
        match self.confirm(question) {
            Some(true) => Ok(()),
            Some(false) => Err(Problem::invalid("not confirmed, so nothing was changed")),
            None => {
                Err(Problem::invalid(format!("there is no terminal to confirm {action}")).hint("Add --yes to confirm."))
            }
        }
    }

    pub(crate) fn is_stdout_closed(&self) -> bool {
        self.stdout_failure.get().is_some()
    }

    /// Reports how the command ended, and returns its exit code.
    pub(crate) fn finish(&self, exit: Exit) -> u8 {
        let code = exit.unwrap_or_else(|problem| {
            self.error(&problem);
            self.error_document(&problem)
        });
        // A broken pipe is not an error: a reader such as `head` has all that it wanted. A full disk is an error.
        match self.stdout_failure.get().filter(|failure| failure.kind() != ErrorKind::BrokenPipe) {
            Some(failure) => {
                let problem = Problem::invalid(format!("cannot write to stdout: {failure}"))
                    .hint("The output is incomplete. Check where stdout is redirected, and the free disk space.");
                self.error(&problem);
                if code == 0 { problem.exit_code } else { code }
            }
            None => code,
        }
    }

    fn stdout(&self, text: &str) {
        if text.is_empty() || self.is_stdout_closed() {
            return;
        }
        let mut stdout = io::stdout();
        if let Err(failure) = self.progress.suspend(|| stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
        {
            let _ = self.stdout_failure.set(failure);
        }
    }

    fn stderr(&self, text: &str) {
        if !text.is_empty() {
            let _ = self.progress.suspend(|| io::stderr().write_all(text.as_bytes()));
        }
    }
}
