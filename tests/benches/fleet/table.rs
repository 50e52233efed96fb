//! The results, as a Markdown table that is printed as it grows.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

pub(crate) struct Table {
    /// The directory for the result files.
    pub(crate) directory: PathBuf,
    text: String,
}

impl Table {
    pub(crate) fn new(directory: PathBuf) -> Self {
        let mut table = Self { directory, text: String::new() };
        table.line("| what | median (spread) | against the target |\n|---|---|---|".to_owned());
        table
    }

    pub(crate) fn figure(&mut self, what: &str, figure: impl Display) {
        self.line(format!("| {what} | {figure} | |"));
    }

    pub(crate) fn figure_with_verdict(&mut self, what: &str, figure: impl Display, verdict: String) {
        self.line(format!("| {what} | {figure} | {verdict} |"));
    }

    pub(crate) fn save(&self) {
        fs::write(self.directory.join("table.md"), &self.text).expect("the directory is writable");
    }

    fn line(&mut self, line: String) {
        println!("{line}");
        self.text += &(line + "\n");
    }
}

pub(crate) fn at_most(value: f64, limit: f64, unit: &str) -> String {
    format!("{}: at most {limit}{unit}", verdict(value <= limit))
}

pub(crate) fn at_least(value: f64, least: f64, unit: &str) -> String {
    format!("{}: at least {least}{unit}", verdict(value >= least))
}

/// The verdict on how many times as long `ours` takes as `theirs`.
pub(crate) fn times_as_long(ours: f64, theirs: f64, limit: f64) -> String {
    format!("{}: ours takes {:.2} times as long, of at most {limit}", verdict(ours / theirs <= limit), ours / theirs)
}

/// The verdict on how the time grows from a small case to a large case, both measured on lastrites.
pub(crate) fn grows(large: f64, small: f64, limit: f64) -> String {
    format!(
        "{}: the row above takes {:.2} times as long, of at most {limit}",
        verdict(large / small <= limit),
        large / small
    )
}

pub(crate) fn times_as_fast(ours: f64, theirs: f64, least: f64) -> String {
    format!("{}: ours is {:.1} times as fast, of at least {least}", verdict(theirs / ours >= least), theirs / ours)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
