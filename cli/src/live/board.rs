//! The live part of a terminal: a row for each of a few busy nodes, and a count of all of them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use console::{Term, measure_text_width, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use lastrites_model::api::{Run, StepState};
use lastrites_model::printable;

use crate::screen::paint;
use crate::words;

pub(crate) const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MOST_ROWS: usize = 10;
const BAR_WIDTH: usize = 20;

pub(crate) struct Board {
    progress: ProgressBar,
    began: Instant,
    rows: BTreeMap<usize, Row>,
    total: usize,
    ended: usize,
    failed: usize,
}

struct Row {
    name: String,
    doing: String,
    running: bool,
    since: Instant,
}

pub(super) struct Tally {
    pub(super) total: usize,
    pub(super) ended: usize,
    pub(super) failed: usize,
    pub(super) running: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { total, ended, failed, running } = *self;
        let mut parts = vec![format!("{ended} of {total} over")];
        parts.extend((failed > 0).then(|| paint(format!("{failed} failed")).red().to_string()));
        parts.push(format!("{running} running"));
        parts.extend(Some(total - ended - running).filter(|rest| *rest > 0).map(|rest| format!("{rest} waiting")));
        f.write_str(&parts.join(", "))
    }
}

impl Board {
    /// None unless stderr is a terminal that can be drawn on.
    pub(crate) fn open(progress: &ProgressBar, total: usize) -> Option<Self> {
        let target = Some(ProgressDrawTarget::stderr()).filter(|target| !target.is_hidden())?;
        progress.set_style(ProgressStyle::with_template("{msg}").ok()?);
        progress.set_draw_target(target);
        let (progress, began) = (progress.clone(), Instant::now());
        Some(Self { progress, began, rows: BTreeMap::new(), total, ended: 0, failed: 0 })
    }

    pub(super) fn update(&mut self, index: usize, name: &str, run: &Run) {
        let running = run.steps.iter().enumerate().find(|(_, step)| step.state == StepState::Running);
        let step = running.map(|(at, step)| format!("step {} of {}: {}", at + 1, run.steps.len(), step.name));
        let doing = match (step, &run.waiting_for) {
            (Some(step), Some(what)) => format!("{step}, waiting for {what}"),
            (Some(step), None) => step,
            (None, Some(what)) => format!("waiting for {what}"),
            (None, None) => run.state.to_string(),
        };
        self.show(index, name, printable(&doing).into_owned(), running.is_some());
    }

    pub(crate) fn show(&mut self, index: usize, name: &str, doing: String, running: bool) {
        if self.rows.get(&index).is_none_or(|row| row.doing != doing) {
            let row = Row { name: name.to_owned(), doing, running, since: Instant::now() };
            self.rows.insert(index, row);
        }
    }

    pub(crate) fn end(&mut self, index: usize, failed: bool) {
        self.rows.remove(&index);
        self.ended += 1;
        self.failed += usize::from(failed);
    }

    pub(crate) fn draw(&self) {
        let (height, width) = Term::stderr().size();
        // The echo of Ctrl-C moves the cursor down, so the top line is left behind. Let it be blank.
        let mut lines = vec![" ".to_owned()];
        lines.extend(self.rows(MOST_ROWS.min(usize::from(height) / 3)));
        lines.extend((self.total > 1).then(|| self.tally()));
        let fit = |line: &String| truncate_str(line, usize::from(width).saturating_sub(1), "…").into_owned();
        self.progress.set_message(lines.iter().map(fit).collect::<Vec<_>>().join("\n"));
    }

    /// Those that run a step come first, and of them the slowest, which hold everybody up.
    fn rows(&self, most: usize) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by_key(|row| (!row.running, row.since));
        rows.truncate(most);
        let width = rows.iter().map(|row| measure_text_width(&row.name)).max().unwrap_or(0);
        let spinner = paint(SPINNER[(self.began.elapsed().as_millis() / FRAME.as_millis()) as usize % SPINNER.len()]);
        let line = |Row { name, doing, since, .. }: &Row| {
            let name = console::pad_str(name, width, console::Alignment::Left, None);
            let time = format!("{:>5}", clock(*since));
            format!("{} {}  {}  {doing}", spinner.clone().cyan(), paint(name).bold(), paint(time).dim())
        };
        rows.into_iter().map(line).collect()
    }

    fn tally(&self) -> String {
        let filled = BAR_WIDTH * self.ended / self.total;
        let running = self.rows.values().filter(|row| row.running).count();
        let tally = Tally { total: self.total, ended: self.ended, failed: self.failed, running };
        let bar = format!("{}{}", paint("━".repeat(filled)).cyan(), paint("─".repeat(BAR_WIDTH - filled)).dim());
        format!("{bar} {tally}  {}", paint(clock(self.began)).dim())
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
        self.progress.set_draw_target(ProgressDrawTarget::hidden());
        self.progress.reset();
        self.progress.set_message("");
    }
}

/// In whole seconds, so that it does not flicker.
fn clock(since: Instant) -> String {
    match since.elapsed().as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds => words::duration(Duration::from_secs(seconds)),
    }
}
