//! Prints the events of a batch: each node's timeline, and then its final line.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Alignment, measure_text_width, pad_str};
use lastrites_client::{BatchRequest, Event, Outcome};
use lastrites_model::api::{Accepted, Code, Node, Problem, Run, RunKind, StepState};
use lastrites_model::printable;

use super::Lines;
use super::board::{Board, Counts, FRAME_INTERVAL};
use super::timeline::{Entry, Severity, Timeline};
use crate::format;
use crate::screen::{Screen, paint};

/// A longer name does not widen the prefix of the other nodes.
const MAX_PREFIX_WIDTH: usize = 32;
/// With more nodes than this, progress and successes are only counted, not printed.
const LARGE_BATCH: usize = 20;
/// How often the counts of a large batch are printed when there is no terminal.
const COUNTS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Report<'a> {
    screen: &'a Screen,
    dry_run: bool,
    started: Instant,
    nodes: Vec<NodeProgress>,
    board: Option<Board>,
    failures: usize,
    /// A node that another teardown has blocked was printed with its hint, which is the same for all of them.
    has_explained_slot: bool,
    is_large_batch: bool,
}

struct NodeProgress {
    name: String,
    timeline: Timeline,
    /// Whether the run had anything left to do when it was requested.
    had_work: bool,
    is_running: bool,
    waiting_for: Option<String>,
    has_ended: bool,
}

impl NodeProgress {
    fn new(name: String, prefix: String) -> Self {
        let timeline = Timeline::new(Lines::with_prefix(prefix));
        Self { timeline, name, had_work: false, is_running: false, waiting_for: None, has_ended: false }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(screen: &'a Screen, request: &BatchRequest, nodes: &[&Node], detach: bool) -> Self {
        let names = distinct_names(nodes);
        let width = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0).min(MAX_PREFIX_WIDTH);
        let to_progress = |name: String| {
            let prefix = (nodes.len() > 1).then(|| format!("{} | ", pad_str(&name, width, Alignment::Left, None)));
            NodeProgress::new(name, prefix.unwrap_or_default())
        };
        let dry_run = request.is_dry_run();
        let board = if detach || dry_run { None } else { Board::open(screen.progress(), nodes.len()) };
        let is_large_batch = nodes.len() > LARGE_BATCH;
        let nodes = names.into_iter().map(to_progress).collect();
        Self {
            screen,
            dry_run,
            started: Instant::now(),
            nodes,
            board,
            failures: 0,
            has_explained_slot: false,
            is_large_batch,
        }
    }

    /// For one run whose lines are mixed with other output.
    pub(super) fn of_others_run(screen: &'a Screen, run: &Run) -> Self {
        let name = printable(&run.node_name).into_owned();
        let (nodes, started) = (vec![NodeProgress::new(name.clone(), format!("{name} | "))], Instant::now());
        let (dry_run, board, failures, has_explained_slot, is_large_batch) = Default::default();
        Self { screen, dry_run, started, nodes, board, failures, has_explained_slot, is_large_batch }
    }

    /// How often to call [`Self::show_progress`], if at all.
    pub(super) fn progress_interval(&self) -> Option<Duration> {
        if self.board.is_some() { Some(FRAME_INTERVAL) } else { self.is_large_batch.then_some(COUNTS_INTERVAL) }
    }

    pub(super) fn show_progress(&self) {
        match &self.board {
            Some(board) => board.draw(),
            None => {
                let count = |which: fn(&NodeProgress) -> bool| self.nodes.iter().filter(|node| which(node)).count();
                let (ended, running) = (count(|node| node.has_ended), count(|node| node.is_running && !node.has_ended));
                let counts = Counts { total: self.nodes.len(), ended, failed: self.failures, running };
                let example = self.nodes.iter().filter(|node| !node.has_ended).find_map(|node| {
                    Some(format!("; {} is waiting for {}", node.name, printable(node.waiting_for.as_deref()?)))
                });
                self.screen.note(format_args!("{} {counts}{}", paint("▸").cyan().bold(), example.unwrap_or_default()));
            }
        }
    }

    pub(super) fn handle(&mut self, index: usize, event: Event<'_>) {
        let NodeProgress { name, timeline, had_work, is_running, waiting_for, has_ended } = &mut self.nodes[index];
        match event {
            Event::Accepted(Accepted { run, .. }) if self.dry_run && run.exit_code.is_none() => {}
            Event::Accepted(Accepted { run, .. }) => {
                *had_work = run.exit_code.is_none();
                // Now, because whoever looks at a destroy that hangs needs the link before the run ends.
                if let Some(url) = run.url.as_ref().filter(|_| *had_work && !self.is_large_batch && !is_check(run)) {
                    self.screen.note(format_args!(
                        "{} {}",
                        line_prefix(Severity::Progress, name),
                        paint(printable(url)).dim()
                    ));
                }
                timeline.accepted(run);
            }
            Event::Changed(run) => timeline.changed(run),
            Event::Output(output) => timeline.output(output),
            Event::Ended(_) => timeline.close(),
        }
        match event {
            Event::Accepted(Accepted { run, .. }) | Event::Changed(run) => {
                *is_running = run.steps.iter().any(|step| step.state == StepState::Running);
                waiting_for.clone_from(&run.waiting_for);
            }
            Event::Ended(_) => *has_ended = true,
            Event::Output(_) => {}
        }
        for entry in timeline.take() {
            match entry {
                Entry::Status(Severity::Progress | Severity::Success, _) if self.is_large_batch => {}
                Entry::Status(severity, line) => {
                    self.screen.note(format_args!("{} {line}", line_prefix(severity, name)))
                }
                Entry::Output(lines) => self.screen.stream(&lines),
            }
        }
        match (event, &mut self.board) {
            (Event::Accepted(Accepted { run, .. }) | Event::Changed(run), Some(board)) => {
                board.update(index, name, run)
            }
            (Event::Ended(outcome), Some(board)) => board.end(index, outcome.error.is_some()),
            _ => {}
        }
        if let Event::Ended(outcome) = event {
            self.print_final_line(index, outcome);
        }
    }

    fn print_final_line(&mut self, index: usize, outcome: &Outcome) {
        let NodeProgress { name, had_work, .. } = &self.nodes[index];
        match (&outcome.error, &outcome.run) {
            (Some(problem), _) => {
                // When many nodes fail, the cause is usually the same. Repeating the hint would hide the errors.
                self.failures += 1;
                let is_repeat = problem.code == Code::Blocked && std::mem::replace(&mut self.has_explained_slot, true);
                let hint = problem.hint.clone().filter(|_| self.failures <= format::LIST_LIMIT && !is_repeat);
                let url =
                    outcome.run.as_ref().and_then(|run| run.url.as_ref()).filter(|_| hint.is_some() && !self.dry_run);
                let hint = hint.map(|hint| url.map_or(hint.clone(), |url| format!("{hint}\nIn the console: {url}")));
                self.screen.problem(line_prefix(Severity::Failure, name), &Problem { hint, ..problem.clone() });
            }
            (None, Some(run))
                if run.exit_code.is_some() && self.is_large_batch && !self.dry_run && caveats(run).is_empty() => {}
            (None, Some(run)) if run.exit_code.is_some() => {
                let (result, caveats) = (success_text(run.kind, self.dry_run), caveats(run));
                let when = match run.ended_at {
                    Some(at) if !had_work => format!("at {at}, with nothing left to run"),
                    _ => format!("in {}", format::duration(self.started.elapsed())),
                };
                self.screen.note(format_args!(
                    "{} {} {when}{caveats}",
                    line_prefix(Severity::Success, name),
                    paint(result).bold()
                ));
            }
            (None, Some(run)) if self.dry_run => self.screen.stream(&dry_run_text(name, run)),
            (None, Some(Run { id, .. })) => {
                let follow = format!("follow it with `lastrites run logs {id} --follow`");
                if !self.is_large_batch {
                    self.screen.note(format_args!("{} accepted; {follow}", line_prefix(Severity::Progress, name)));
                }
                if !self.screen.is_json() {
                    self.screen.stream(&format!("{id}\n"));
                }
            }
            (None, None) => {}
        }
    }
}

fn is_check(run: &Run) -> bool {
    matches!(run.kind, RunKind::Rehearsal | RunKind::ReadinessCheck)
}

fn line_prefix(severity: Severity, name: &str) -> String {
    let symbol = match severity {
        Severity::Progress => paint("▸").cyan(),
        Severity::Success => paint("✓").green(),
        Severity::Warning => paint("!").yellow(),
        Severity::Failure => paint("✗").red(),
    };
    format!("{} {}:", symbol.bold(), paint(name).bold())
}

fn success_text(kind: RunKind, dry_run: bool) -> String {
    match kind {
        RunKind::Teardown if dry_run => "would count as torn down".to_owned(),
        RunKind::Teardown => "torn down".to_owned(),
        RunKind::Task => "done".to_owned(),
        RunKind::Rehearsal => "rehearsal passed".to_owned(),
        RunKind::Drain => "drained".to_owned(),
        RunKind::Resume => "resumed".to_owned(),
        RunKind::ReadinessCheck => "ready".to_owned(),
        RunKind::Unrecognized(_) => format!("{kind} done"),
    }
}

/// Lists the steps of a successful run that did not simply succeed.
fn caveats(run: &Run) -> String {
    let kinds = [
        (StepState::Skipped, "skipped"),
        (StepState::Missed, "missed"),
        (StepState::Assumed, "assumed"),
        (StepState::Tolerated, "allowed to fail"),
    ];
    let caveat = |(state, what)| match run.steps.iter().filter(|step| step.state == state).count() {
        0 => String::new(),
        count => format!(", {} {what}", format::count(count, "step")),
    };
    let unrecognized = run.steps.iter().filter(|step| matches!(step.state, StepState::Unrecognized(_)));
    let unrecognized = unrecognized.map(|step| format!(", step {} {}", printable(step.name.as_str()), step.state));
    kinds.map(caveat).into_iter().chain(unrecognized).collect()
}

fn dry_run_text(name: &str, run: &Run) -> String {
    let mut text = format!("{name} ({}), runbook {} version {}:\n", run.node_id, run.runbook, run.runbook_version);
    for step in &run.steps {
        let action = match step.state {
            StepState::Unrecognized(_) => step.state.as_str(),
            StepState::Pending => "would run",
            StepState::Failed | StepState::Cancelled | StepState::Unknown => "would run again",
            StepState::Running => "is running",
            StepState::Skipped => "would skip",
            StepState::Missed => "missed",
            StepState::Succeeded => "done before",
            StepState::Assumed => "assumed done",
            StepState::Tolerated => "allowed to fail",
        };
        text += &format!("  {action:<15}  {} (on the {})\n", printable(step.name.as_str()), step.on.as_str());
    }
    text.extend(run.waiting_for.as_deref().map(|what| format!("  It would wait for {}.\n", printable(what))));
    text
}

/// Returns the name of each node. A name that several nodes share is followed by the node id.
fn distinct_names(nodes: &[&Node]) -> Vec<String> {
    let mut uses = HashMap::<&str, usize>::new();
    nodes.iter().for_each(|node| *uses.entry(&node.name).or_default() += 1);
    let name = |node: &&Node| if uses[&*node.name] > 1 { format::node(node) } else { printable(&node.name).into() };
    nodes.iter().map(name).collect()
}
