//! Prints the events of a batch: each node's story, and its last line.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Alignment, measure_text_width, pad_str};
use lastrites_client::{BatchRequest, Event, Outcome};
use lastrites_model::api::{Node, Problem, Run, RunKind, StepState};
use lastrites_model::printable;

use super::Lines;
use super::board::{Board, FRAME, Tally};
use super::story::{Story, Told, Tone};
use crate::screen::{Screen, paint};
use crate::words;

/// A longer name is not given a column of its own width.
const WIDEST_PREFIX: usize = 32;
/// Of more nodes than this, what goes well is counted and not told.
const CROWD: usize = 20;
/// How often a crowd is counted where there is no board.
const TALLY_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Report<'a> {
    screen: &'a Screen,
    dry_run: bool,
    began: Instant,
    subjects: Vec<Subject>,
    board: Option<Board>,
    failures: usize,
    is_crowd: bool,
}

struct Subject {
    name: String,
    story: Story,
    /// Whether there was anything left to do when it was asked.
    had_work: bool,
    is_running: bool,
    waiting_for: Option<String>,
    has_ended: bool,
}

impl<'a> Report<'a> {
    pub(super) fn new(screen: &'a Screen, order: &BatchRequest, nodes: &[&Node], detach: bool) -> Self {
        let names = distinct_names(nodes);
        let width = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0).min(WIDEST_PREFIX);
        let node_ref = |name: String| {
            let prefix = (nodes.len() > 1).then(|| format!("{} | ", pad_str(&name, width, Alignment::Left, None)));
            let story = Story::new(Lines::with_prefix(prefix.unwrap_or_default()));
            Subject { story, name, had_work: false, is_running: false, waiting_for: None, has_ended: false }
        };
        let dry_run = order.is_dry_run();
        let board = if detach || dry_run { None } else { Board::open(screen.progress(), nodes.len()) };
        let subjects = names.into_iter().map(node_ref).collect();
        Self { screen, dry_run, began: Instant::now(), subjects, board, failures: 0, is_crowd: nodes.len() > CROWD }
    }

    /// How often to call [`Self::show_progress`], if at all.
    pub(super) fn pace(&self) -> Option<Duration> {
        if self.board.is_some() { Some(FRAME) } else { self.is_crowd.then_some(TALLY_EVERY) }
    }

    pub(super) fn show_progress(&self) {
        match &self.board {
            Some(board) => board.draw(),
            None => {
                let count = |which: fn(&Subject) -> bool| self.subjects.iter().filter(|it| which(it)).count();
                let (ended, running) = (count(|it| it.has_ended), count(|it| it.is_running && !it.has_ended));
                let tally = Tally { total: self.subjects.len(), ended, failed: self.failures, running };
                let example = self.subjects.iter().filter(|it| !it.has_ended).find_map(|it| {
                    Some(format!("; {} is waiting for {}", it.name, printable(it.waiting_for.as_deref()?)))
                });
                self.screen.note(format_args!("{} {tally}{}", paint("▸").cyan().bold(), example.unwrap_or_default()));
            }
        }
    }

    pub(super) fn tell(&mut self, index: usize, event: Event<'_>) {
        let Subject { name, story, had_work, is_running, waiting_for, has_ended } = &mut self.subjects[index];
        match event {
            Event::Accepted(run) if self.dry_run && run.exit_code.is_none() => {}
            Event::Accepted(run) => {
                *had_work = run.exit_code.is_none();
                story.accepted(run);
            }
            Event::Changed(run) => story.changed(run),
            Event::Output(output) => story.output(output),
            Event::Ended(_) => story.close(),
        }
        match event {
            Event::Accepted(run) | Event::Changed(run) => {
                *is_running = run.steps.iter().any(|step| step.state == StepState::Running);
                waiting_for.clone_from(&run.waiting_for);
            }
            Event::Ended(_) => *has_ended = true,
            Event::Output(_) => {}
        }
        for told in story.take() {
            match told {
                Told::Status(Tone::Busy | Tone::Good, _) if self.is_crowd => {}
                Told::Status(tone, line) => self.screen.note(format_args!("{} {line}", lead(tone, name))),
                Told::Output(lines) => self.screen.stream(&lines),
            }
        }
        match (event, &mut self.board) {
            (Event::Accepted(run) | Event::Changed(run), Some(board)) => board.update(index, name, run),
            (Event::Ended(outcome), Some(board)) => board.end(index, outcome.error.is_some()),
            _ => {}
        }
        if let Event::Ended(outcome) = event {
            self.last_line(index, outcome);
        }
    }

    fn last_line(&mut self, index: usize, outcome: &Outcome) {
        let Subject { name, had_work, .. } = &self.subjects[index];
        match (&outcome.error, &outcome.run) {
            (Some(problem), _) => {
                // When a whole fleet fails, it is for one reason, and the same advice would bury it.
                self.failures += 1;
                let hint = problem.hint.clone().filter(|_| self.failures <= words::NAMED_AT_MOST);
                self.screen.problem(lead(Tone::Bad, name), &Problem { hint, ..problem.clone() });
            }
            (None, Some(run))
                if run.exit_code.is_some() && self.is_crowd && !self.dry_run && caveats(run).is_empty() => {}
            (None, Some(run)) if run.exit_code.is_some() => {
                let (verdict, caveats) = (verdict(run.kind, self.dry_run), caveats(run));
                let when = match run.ended_at {
                    Some(at) if !had_work => format!("at {at}, with nothing left to run"),
                    _ => format!("in {}", words::duration(self.began.elapsed())),
                };
                self.screen.note(format_args!("{} {} {when}{caveats}", lead(Tone::Good, name), paint(verdict).bold()));
            }
            (None, Some(run)) if self.dry_run => self.screen.stream(&plan(name, run)),
            (None, Some(Run { id, .. })) => {
                let follow = format!("follow it with `lastrites run logs {id} --follow`");
                if !self.is_crowd {
                    self.screen.note(format_args!("{} accepted; {follow}", lead(Tone::Busy, name)));
                }
                if !self.screen.is_json() {
                    self.screen.stream(&format!("{id}\n"));
                }
            }
            (None, None) => {}
        }
    }
}

fn lead(tone: Tone, name: &str) -> String {
    let mark = match tone {
        Tone::Busy => paint("▸").cyan(),
        Tone::Good => paint("✓").green(),
        Tone::Doubtful => paint("!").yellow(),
        Tone::Bad => paint("✗").red(),
    };
    format!("{} {}:", mark.bold(), paint(name).bold())
}

fn verdict(kind: RunKind, dry_run: bool) -> &'static str {
    match kind {
        RunKind::Teardown if dry_run => "would count as torn down",
        RunKind::Teardown => "torn down",
        RunKind::Task | RunKind::Unrecognized(_) => "done",
        RunKind::Rehearsal => "rehearsal passed",
    }
}

/// What a success leaves out.
fn caveats(run: &Run) -> String {
    let kinds =
        [(StepState::Skipped, "skipped"), (StepState::Assumed, "assumed"), (StepState::Tolerated, "allowed to fail")];
    let caveat = |(state, what)| match run.steps.iter().filter(|step| step.state == state).count() {
        0 => String::new(),
        count => format!(", {} {what}", words::count(count, "step")),
    };
    kinds.map(caveat).concat()
}

fn plan(name: &str, run: &Run) -> String {
    let mut text = format!("{name} ({}), runbook {} version {}:\n", run.node_id, run.runbook, run.runbook_version);
    for step in &run.steps {
        let fate = match step.state {
            StepState::Unrecognized(_) => step.state.as_str(),
            StepState::Pending => "would run",
            StepState::Failed | StepState::Cancelled | StepState::Unknown => "would run again",
            StepState::Running => "is running",
            StepState::Skipped => "would skip",
            StepState::Succeeded => "done before",
            StepState::Assumed => "assumed done",
            StepState::Tolerated => "allowed to fail",
        };
        text += &format!("  {fate:<15}  {} (on the {})\n", printable(step.name.as_str()), step.on.as_str());
    }
    text.extend(run.waiting_for.as_deref().map(|what| format!("  It would wait for {}.\n", printable(what))));
    text
}

/// A name that two of the nodes share gets their ids.
fn distinct_names(nodes: &[&Node]) -> Vec<String> {
    let mut uses = HashMap::<&str, usize>::new();
    nodes.iter().for_each(|node| *uses.entry(&node.name).or_default() += 1);
    let name = |node: &&Node| if uses[&*node.name] > 1 { words::node(node) } else { printable(&node.name).into() };
    nodes.iter().map(name).collect()
}
