//! The progress display on a terminal: one row for each of a few active nodes, and the counts for all nodes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use console::{Term, measure_text_width, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use lastrites_model::api::{Run, StepState};
use lastrites_model::printable;

use crate::format;
use crate::screen::paint;

pub(crate) const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MAX_ROWS: usize = 10;
const BAR_WIDTH: usize = 20;

pub(crate) struct Board {
    progress: ProgressBar,
    started: Instant,
    rows: BTreeMap<usize, Row>,
    total: usize,
    ended: usize,
    failed: usize,
}

struct Row {
    name: String,
    activity: String,
    running: bool,
    since: Instant,
}

pub(super) struct Counts {
    pub(super) total: usize,
    pub(super) ended: usize,
    pub(super) failed: usize,
    pub(super) running: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { total, ended, failed, running } = *self;
        let mut parts = vec![format!("{ended} of {total} ended")];
        parts.extend((failed > 0).then(|| paint(format!("{failed} failed")).red().to_string()));
        parts.push(format!("{running} running"));
        parts.extend(Some(total - ended - running).filter(|rest| *rest > 0).map(|rest| format!("{rest} waiting")));
        f.write_str(&parts.join(", "))
    }
}

impl Board {
    /// Returns None unless stderr is a terminal that supports redrawing.
    pub(crate) fn open(progress: &ProgressBar, total: usize) -> Option<Self> {
        let target = Some(ProgressDrawTarget::stderr()).filter(|target| !target.is_hidden())?;
        progress.set_style(ProgressStyle::with_template("{msg}").ok()?);
        progress.set_draw_target(target);
        let (progress, started) = (progress.clone(), Instant::now());
        Some(Self { progress, started, rows: BTreeMap::new(), total, ended: 0, failed: 0 })
    }

    pub(super) fn update(&mut self, index: usize, name: &str, run: &Run) {
        let running = run.steps.iter().enumerate().find(|(_, step)| step.state == StepState::Running);
        let step =
            running.map(|(position, step)| format!("step {} of {}: {}", position + 1, run.steps.len(), step.name));
        let activity = match (step, &run.waiting_for) {
            (Some(step), Some(what)) => format!("{step}, waiting for {what}"),
            (Some(step), None) => step,
            (None, Some(what)) => format!("waiting for {what}"),
            (None, None) => run.state.to_string(),
        };
        self.show(index, name, printable(&activity).into_owned(), running.is_some());
    }

    pub(crate) fn show(&mut self, index: usize, name: &str, activity: String, running: bool) {
        if self.rows.get(&index).is_none_or(|row| row.activity != activity) {
            let row = Row { name: name.to_owned(), activity, running, since: Instant::now() };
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
        // The first line is blank, because the echo of Ctrl-C moves the cursor down and leaves that line on the
        // screen.
        let mut lines = vec![" ".to_owned()];
        lines.extend(self.rows(MAX_ROWS.min(usize::from(height) / 3)));
        lines.extend((self.total > 1).then(|| self.summary_line()));
        let fit = |line: &String| truncate_str(line, usize::from(width).saturating_sub(1), "…").into_owned();
        self.progress.set_message(lines.iter().map(fit).collect::<Vec<_>>().join("\n"));
    }

    /// Nodes that are running a step come first. Among them the slowest come first, because they delay the whole
    /// batch.
    fn rows(&self, max_rows: usize) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by_key(|row| (!row.running, row.since));
        rows.truncate(max_rows);
        let width = rows.iter().map(|row| measure_text_width(&row.name)).max().unwrap_or(0);
        let spinner =
            paint(SPINNER[(self.started.elapsed().as_millis() / FRAME_INTERVAL.as_millis()) as usize % SPINNER.len()]);
        let line = |Row { name, activity, since, .. }: &Row| {
            let name = console::pad_str(name, width, console::Alignment::Left, None);
            let time = format!("{:>5}", elapsed(*since));
            format!("{} {}  {}  {activity}", spinner.clone().cyan(), paint(name).bold(), paint(time).dim())
        };
        rows.into_iter().map(line).collect()
    }

    fn summary_line(&self) -> String {
        let filled = BAR_WIDTH * self.ended / self.total;
        let running = self.rows.values().filter(|row| row.running).count();
        let counts = Counts { total: self.total, ended: self.ended, failed: self.failed, running };
        let bar = format!("{}{}", paint("━".repeat(filled)).cyan(), paint("─".repeat(BAR_WIDTH - filled)).dim());
        format!("{bar} {counts}  {}", paint(elapsed(self.started)).dim())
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

/// Uses whole seconds, so that the display does not flicker.
fn elapsed(since: Instant) -> String {
    match since.elapsed().as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds => format::duration(Duration::from_secs(seconds)),
    }
}
