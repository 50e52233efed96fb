//! The only way to stdout and stderr. Results go to stdout, as text or as one JSON document, and
//! all else to stderr. No write panics, and none runs into the progress display.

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
    /// Hidden unless runs are being followed on a terminal.
    progress: ProgressBar,
    stdout_failure: Arc<OnceLock<io::Error>>,
}

/// Text to be styled for stderr.
pub(crate) fn paint<D>(text: D) -> StyledObject<D> {
    style(text).for_stderr()
}

impl Screen {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, progress: ProgressBar::hidden(), stdout_failure: Arc::default() }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn progress(&self) -> &ProgressBar {
        &self.progress
    }

    /// A command's result: `value` with `--json`, and otherwise the lines of `text`.
    pub(crate) fn result<T: Serialize + ?Sized>(&self, value: &T, text: impl FnOnce() -> String) {
        if self.json {
            return self.document(value);
        }
        match text() {
            text if text.is_empty() || text.ends_with('\n') => self.stdout(&text),
            text => self.stdout(&(text + "\n")),
        }
    }

    /// For a result that has no form as text, or has been told already.
    pub(crate) fn document<T: Serialize + ?Sized>(&self, value: &T) {
        if self.json {
            let json = serde_json::to_string_pretty(value).expect("results have only strings as keys");
            // The same text to a parser, but no CI runner's command. JSON has `#` only inside strings.
            self.stdout(&(json.replace("##", "#\\u0023").replace("\\u0023#", "\\u0023\\u0023") + "\n"));
        }
    }

    /// Returns the problem's exit code.
    pub(crate) fn error_document(&self, problem: &Problem) -> u8 {
        self.document(&ErrorBody { error: problem.clone() });
        problem.exit_code.max(1)
    }

    /// Whole lines that come before the result is known. They make way for a JSON document.
    pub(crate) fn stream(&self, lines: &str) {
        if self.json { self.stderr(lines) } else { self.stdout(lines) }
    }

    pub(crate) fn note(&self, line: impl Display) {
        self.stderr(&format!("{line}\n"));
    }

    pub(crate) fn warn(&self, line: impl Display) {
        self.note(format_args!("{} {line}", paint("warning:").yellow().bold()));
    }

    /// What happened, then what to try. Either may quote a node.
    pub(crate) fn problem(&self, lead: impl Display, problem: &Problem) {
        let lines = problem.message.lines().chain(problem.hint.iter().flat_map(|hint| hint.lines()));
        self.note(format_args!("{lead} {}", lines.map(printable).collect::<Vec<_>>().join("\n  ")));
    }

    pub(crate) fn error(&self, problem: &Problem) {
        self.problem(paint("error:").red().bold(), problem);
    }

    /// None if there is no terminal to ask on.
    pub(crate) fn confirm(&self, question: &str) -> Option<bool> {
        if !io::stdin().is_terminal() {
            return None;
        }
        self.stderr(&format!("{} [y/N] ", paint(question).bold()));
        let mut answer = String::new();
        let read = io::stdin().read_line(&mut answer);
        Some(read.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    pub(crate) fn stdout_is_gone(&self) -> bool {
        self.stdout_failure.get().is_some()
    }

    /// Reports how the command ended, and returns its exit code.
    pub(crate) fn conclude(&self, exit: Exit) -> u8 {
        let code = exit.unwrap_or_else(|problem| {
            self.error(&problem);
            self.error_document(&problem)
        });
        // A reader that has left, as `head` does, has all that it wanted. A full disk has not.
        match self.stdout_failure.get().filter(|failure| failure.kind() != ErrorKind::BrokenPipe) {
            Some(failure) => {
                let problem = Problem::invalid(format!("cannot write to stdout: {failure}"));
                self.error(&problem);
                if code == 0 { problem.exit_code } else { code }
            }
            None => code,
        }
    }

    fn stdout(&self, text: &str) {
        if text.is_empty() || self.stdout_is_gone() {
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
