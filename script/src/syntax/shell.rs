//! Runs a shell with `-n`, which makes it parse its input without executing anything.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use super::here_document::MissedMarker;
use super::{TIMEOUT, runtime_effects};
use crate::account::Ids;
use crate::file::in_memory;
use crate::poll::readable;
use crate::spawn::command;

/// This text is a syntax error wherever a command may start. A shell that accepts it has not parsed it as code.
const PROBE: &str = "\n\n|| ||\n";
const OUTPUT_LIMIT: usize = 16 << 10;
const MESSAGE_LIMIT: usize = 200;

/// The shell could not be started, crashed, or took too long.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ShellFailed;

pub(super) struct Shell {
    /// The program, and for BusyBox its applet.
    words: Vec<OsString>,
    user: Option<Ids>,
    deadline: Instant,
}

pub(super) struct ShellOutput {
    is_success: bool,
    pub(super) text: String,
}

impl Shell {
    pub(super) fn new(words: Vec<OsString>, user: Option<Ids>) -> Self {
        Self { words, user, deadline: Instant::now() + TIMEOUT }
    }

    /// The syntax error in `text`, if there is one.
    pub(super) fn syntax_error(&self, text: &str) -> Result<Option<String>, ShellFailed> {
        let mut options = &["-n"][..];
        let with_probe = format!("{text}{PROBE}");
        // A valid script needs both results, and each step waits for them.
        let (output, mut probed) = thread::scope(|scope| {
            let probing = thread::Builder::new().spawn_scoped(scope, || self.run(options, &with_probe));
            (self.run(options, text), probing.ok().and_then(|probing| probing.join().ok()))
        });
        let mut output = output?;
        // With `-n`, the `shopt` command that would enable these patterns is not run.
        if !output.is_success
            && runtime_effects::may_turn_on_extglob(text)
            && self.run(&["-O", "extglob", "-n"], "")?.is_success
        {
            options = &["-O", "extglob", "-n"];
            (output, probed) = (self.run(options, text)?, None);
        }
        // A shell also exits 0 if an unterminated here-document contains the rest of the script. So does bash after
        // an error in `[[ ]]`.
        if output.is_success && !probed.unwrap_or_else(|| self.run(options, &with_probe))?.is_success {
            return Ok(None);
        }
        Ok(Some(match output.text.lines().find(|line| !line.contains("warning:")) {
            Some(line) => format!("syntax error: {}", self.normalize_error(line)),
            None if output.is_success => "syntax error: a here-document's end marker is never found".to_owned(),
            None => "syntax error".to_owned(),
        }))
    }

    /// For a valid `text`: whether the lines after the missed marker are text now, and would be code if the marker
    /// were fixed.
    pub(super) fn sees_here_document(&self, text: &str, missed: &MissedMarker<'_>) -> Result<bool, ShellFailed> {
        let with = |line: &str| format!("{}{line}{PROBE}{}", &text[..missed.span.start], &text[missed.span.end..]);
        Ok(self.syntax_error(&with(&text[missed.span.clone()]))?.is_none()
            && self.syntax_error(&with(missed.word))?.is_some())
    }

    pub(super) fn run(&self, options: &[&str], input: &str) -> Result<ShellOutput, ShellFailed> {
        self.try_run(options, input).ok().flatten().ok_or(ShellFailed)
    }

    fn try_run(&self, options: &[&str], input: &str) -> io::Result<Option<ShellOutput>> {
        let Some((program, applet)) = self.words.split_first().filter(|_| Instant::now() < self.deadline) else {
            return Ok(None);
        };
        let (mut reader, writer) = io::pipe()?;
        // Do not pass the options of the `#!` line, because `-i` would cancel `-n`.
        let mut child = command(program, self.user.clone(), None)
            .args(applet)
            .args(options)
            .stdin(Stdio::from(in_memory(input)?))
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            let Some(remaining) = self.deadline.checked_duration_since(Instant::now()) else {
                let _ = child.kill();
                let _ = thread::Builder::new().spawn(move || child.wait());
                return Ok(None);
            };
            if readable([Some(reader.as_fd())], remaining) == [true] {
                let Ok(count @ 1..) = reader.read(&mut buffer) else { break };
                text.extend(&buffer[..count.min(OUTPUT_LIMIT - text.len())]);
            }
        }
        let text = String::from_utf8_lossy(&text).into_owned();
        // A status of 126 or more comes from a wrapper that could not start the shell.
        Ok(child.wait()?.code().filter(|code| *code < 126).map(|code| ShellOutput { is_success: code == 0, text }))
    }

    /// Normalizes an error line. Bash prints `/bin/bash: line 3: syntax error: …`, and dash prints `/bin/sh: 3:
    /// Syntax error: …`.
    fn normalize_error(&self, line: &str) -> String {
        let name = self.words.last().map(|word| format!("{}: ", word.display())).unwrap_or_default();
        let line = line.strip_prefix(&name).unwrap_or(line);
        let label = if line.starts_with(|c: char| c.is_ascii_digit()) { "line " } else { "" };
        let line = ["Syntax error: ", "syntax error: ", "syntax error "]
            .iter()
            .fold(line.to_owned(), |line, words| line.replacen(words, "", 1));
        label.chars().chain(line.chars()).take(MESSAGE_LIMIT).collect()
    }
}
