//! Puts questions to a shell that is started with `-n`, under which it parses and runs nothing.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Instant;

use super::here_document::MissedMarker;
use super::{TIMEOUT, reach};
use crate::account::Ids;
use crate::file::in_memory;
use crate::spawn::command;
use crate::watch::readable;

/// A syntax error wherever a command may begin. A shell that accepts it has not read it as code.
const PROBE: &str = "\n\n|| ||\n";
const ANSWER_LIMIT: usize = 16 << 10;
const COMPLAINT_LIMIT: usize = 200;

/// The shell could not be started, crashed, or took too long.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NoAnswer;

pub(super) struct Shell {
    /// The program, and for BusyBox its applet.
    words: Vec<OsString>,
    user: Option<Ids>,
    deadline: Instant,
}

pub(super) struct Answer {
    is_success: bool,
    pub(super) text: String,
}

impl Shell {
    pub(super) fn new(words: Vec<OsString>, user: Option<Ids>) -> Self {
        Self { words, user, deadline: Instant::now() + TIMEOUT }
    }

    /// What is wrong with `text`, if anything.
    pub(super) fn complaint(&self, text: &str) -> Result<Option<String>, NoAnswer> {
        let mut options = &["-n"][..];
        let mut answer = self.ask(options, text)?;
        // Under `-n`, the `shopt` that would turn these patterns on is not run.
        if !answer.is_success && reach::may_turn_on_extglob(text) && self.ask(&["-O", "extglob", "-n"], "")?.is_success
        {
            options = &["-O", "extglob", "-n"];
            answer = self.ask(options, text)?;
        }
        // A shell also exits 0 when a here-document has swallowed the rest, and bash after a mistake in `[[ ]]`.
        if answer.is_success && !self.ask(options, &format!("{text}{PROBE}"))?.is_success {
            return Ok(None);
        }
        Ok(Some(match answer.text.lines().find(|line| !line.contains("warning:")) {
            Some(line) => format!("syntax error: {}", self.tidy(line)),
            None if answer.is_success => "syntax error: a here-document's end marker is never found".to_owned(),
            None => "syntax error".to_owned(),
        }))
    }

    /// Whether code would follow the missed marker of a valid `text`, if it were put right.
    pub(super) fn sees_here_document(&self, text: &str, missed: &MissedMarker<'_>) -> Result<bool, NoAnswer> {
        let with = |line: &str| format!("{}{line}{PROBE}{}", &text[..missed.span.start], &text[missed.span.end..]);
        Ok(self.complaint(&with(&text[missed.span.clone()]))?.is_none()
            && self.complaint(&with(missed.word))?.is_some())
    }

    pub(super) fn ask(&self, options: &[&str], input: &str) -> Result<Answer, NoAnswer> {
        self.try_to_ask(options, input).ok().flatten().ok_or(NoAnswer)
    }

    fn try_to_ask(&self, options: &[&str], input: &str) -> io::Result<Option<Answer>> {
        let Some((program, applet)) = self.words.split_first().filter(|_| Instant::now() < self.deadline) else {
            return Ok(None);
        };
        let (mut reader, writer) = io::pipe()?;
        // None of the `#!` line's options, of which `-i` would undo `-n`.
        let mut child = command(program, self.user.clone(), None)
            .args(applet)
            .args(options)
            .stdin(Stdio::from(in_memory(input)?))
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            let Some(left) = self.deadline.checked_duration_since(Instant::now()) else {
                let _ = child.kill();
                let _ = std::thread::Builder::new().spawn(move || child.wait());
                return Ok(None);
            };
            if readable([Some(reader.as_fd())], left) == [true] {
                let Ok(count @ 1..) = reader.read(&mut buffer) else { break };
                text.extend(&buffer[..count.min(ANSWER_LIMIT - text.len())]);
            }
        }
        let text = String::from_utf8_lossy(&text).into_owned();
        // From 126 up, the status is of a wrapper that could not start the shell.
        Ok(child.wait()?.code().filter(|code| *code < 126).map(|code| Answer { is_success: code == 0, text }))
    }

    /// Bash says `/bin/bash: line 3: syntax error: …`, and dash `/bin/sh: 3: Syntax error: …`.
    fn tidy(&self, line: &str) -> String {
        let name = self.words.last().map(|word| format!("{}: ", word.display())).unwrap_or_default();
        let line = line.strip_prefix(&name).unwrap_or(line);
        let label = if line.starts_with(|c: char| c.is_ascii_digit()) { "line " } else { "" };
        let line = ["Syntax error: ", "syntax error: ", "syntax error "]
            .iter()
            .fold(line.to_owned(), |line, words| line.replacen(words, "", 1));
        label.chars().chain(line.chars()).take(COMPLAINT_LIMIT).collect()
    }
}
