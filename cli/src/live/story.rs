//! Tells one run in order, from snapshots of its state and pieces of its output. A snapshot may
//! leap over several steps, and output may come before the snapshot that shows its step begun.

use std::collections::HashMap;

use lastrites_model::api::{Output, Run, RunKind, RunStep, StepState};
use lastrites_model::runbook::Side;
use lastrites_model::{StepName, printable};

use super::Lines;
use crate::words;

/// Output that waits for its snapshot is told without it past this size.
const HELD_LIMIT: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Busy,
    Good,
    /// The run goes on, though something was not done as written.
    Doubtful,
    Bad,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Told {
    Status(Tone, String),
    /// Whole lines.
    Output(String),
}

pub(super) struct Story {
    lines: Lines,
    /// What a step of this run is called.
    noun: &'static str,
    /// The last attempt of each step that has been told of, and its state then.
    steps: HashMap<StepName, (u32, StepState)>,
    waiting_for: Option<String>,
    held: Vec<Output>,
    told: Vec<Told>,
}

impl Story {
    pub(super) fn new(lines: Lines) -> Self {
        Self { lines, noun: "step", steps: HashMap::new(), waiting_for: None, held: Vec::new(), told: Vec::new() }
    }

    /// What there is to print since the last call.
    pub(super) fn take(&mut self) -> Vec<Told> {
        std::mem::take(&mut self.told)
    }

    /// The first snapshot. Steps that it shows as over were not run for this caller.
    pub(super) fn accepted(&mut self, run: &Run) {
        if run.kind == RunKind::Rehearsal {
            self.noun = "rehearsal of step";
        }
        for step in &run.steps {
            match step.state {
                StepState::Running => self.begin(&step.name, step.attempts, step.on),
                // A run that is over is summed up by its last line.
                StepState::Succeeded if run.exit_code != Some(0) => {
                    self.status(Tone::Good, &step.name, "was done before");
                }
                StepState::Assumed | StepState::Skipped | StepState::Tolerated => self.end(step),
                _ => {}
            }
            self.steps.insert(step.name.clone(), (step.attempts, step.state));
        }
        self.tell_waiting(run);
    }

    pub(super) fn changed(&mut self, run: &Run) {
        for step in &run.steps {
            let shown = |output: &mut Output| output.step == step.name && step.state != StepState::Pending;
            for output in self.held.extract_if(.., shown).collect::<Vec<_>>() {
                self.write(&output, step.on);
            }
            let (attempt, state) = self.last_told(&step.name);
            if step.attempts < attempt && state == StepState::Running && run.exit_code.is_none() {
                // Output has come from an attempt that this snapshot is too old to know of.
                continue;
            }
            if step.state == StepState::Running {
                if step.attempts > attempt || state != StepState::Running {
                    self.begin(&step.name, step.attempts, step.on);
                }
            } else if (step.attempts, step.state) != (attempt, state) {
                if state == StepState::Running {
                    self.flush();
                }
                self.end(step);
                self.steps.insert(step.name.clone(), (step.attempts, step.state));
            }
        }
        self.tell_waiting(run);
    }

    pub(super) fn output(&mut self, output: &Output) {
        let (attempt, state) = self.last_told(&output.step);
        if self.held.is_empty() && (output.attempt <= attempt || state == StepState::Running) {
            return self.write(output, Side::Node);
        }
        self.held.push(output.clone());
        if self.held.iter().map(|output| output.data.len()).sum::<usize>() > HELD_LIMIT {
            self.release();
        }
    }

    /// No more is coming.
    pub(super) fn close(&mut self) {
        self.release();
        self.flush();
    }

    fn release(&mut self) {
        for output in std::mem::take(&mut self.held) {
            self.write(&output, Side::Node);
        }
    }

    fn last_told(&self, step: &StepName) -> (u32, StepState) {
        self.steps.get(step).copied().unwrap_or((0, StepState::Pending))
    }

    fn write(&mut self, output: &Output, on: Side) {
        if output.attempt > self.last_told(&output.step).0 {
            self.begin(&output.step, output.attempt, on);
        }
        let lines = self.lines.push(&output.data);
        self.told.extend((!lines.is_empty()).then_some(Told::Output(lines)));
    }

    fn flush(&mut self) {
        let line = self.lines.flush();
        self.told.extend((!line.is_empty()).then_some(Told::Output(line)));
    }

    fn begin(&mut self, step: &StepName, attempt: u32, on: Side) {
        self.flush();
        let place = if on == Side::Controller { " on the controller" } else { "" };
        let again = if attempt > 1 { format!(" (attempt {attempt})") } else { String::new() };
        self.status(Tone::Busy, step, &format!("started{place}{again}"));
        self.steps.insert(step.clone(), (attempt, StepState::Running));
    }

    fn end(&mut self, step: &RunStep) {
        let tone = match step.state {
            StepState::Succeeded => Tone::Good,
            StepState::Assumed | StepState::Skipped | StepState::Tolerated | StepState::Unrecognized(_) => {
                Tone::Doubtful
            }
            StepState::Failed | StepState::Cancelled | StepState::Unknown => Tone::Bad,
            StepState::Pending | StepState::Running => return,
        };
        let what = step.detail.as_deref().map_or(step.state.as_str().into(), printable);
        let ran = matches!(step.state, StepState::Succeeded | StepState::Failed | StepState::Cancelled);
        let took = words::time_taken(step).filter(|_| ran).map(|time| format!(" ({time})"));
        self.status(tone, &step.name, &format!("{what}{}", took.unwrap_or_default()));
    }

    fn tell_waiting(&mut self, run: &Run) {
        if self.waiting_for != run.waiting_for {
            self.waiting_for.clone_from(&run.waiting_for);
            let waiting = run.waiting_for.as_deref().map(|what| format!("waiting for {}", printable(what)));
            self.told.extend(waiting.map(|line| Told::Status(Tone::Busy, line)));
        }
    }

    fn status(&mut self, tone: Tone, step: &StepName, what: &str) {
        self.told.push(Told::Status(tone, format!("{} {} {what}", self.noun, printable(step.as_str()))));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RUN: &str = "run-0000000000000001";

    /// Each step is its name, its state and how many attempts it has had.
    fn run(exit_code: Option<u8>, steps: &[(&str, &str, u32)]) -> Run {
        let step =
            |(name, state, attempts): &_| json!({ "name": name, "on": "node", "state": state, "attempts": attempts });
        let run = json!({
            "id": RUN, "kind": "teardown", "node_id": "node-0000000000000001", "node_name": "web-1", "runbook": "web",
            "runbook_version": 1, "reason": "unknown", "state": "running", "exit_code": exit_code,
            "steps": steps.iter().map(step).collect::<Vec<_>>(), "requested_by": "admin",
            "created_at": "2030-01-01T00:00:00Z",
        });
        serde_json::from_value(run).unwrap()
    }

    fn output(step: &str, attempt: u32, text: &str) -> Output {
        Output { run_id: RUN.parse().unwrap(), seq: 1, step: step.parse().unwrap(), attempt, data: text.into() }
    }

    fn begun(steps: &[(&str, &str, u32)]) -> Story {
        let mut story = Story::new(Lines::default());
        story.accepted(&run(None, steps));
        story
    }

    fn told(story: &mut Story) -> Vec<String> {
        story.take().into_iter().map(|(Told::Status(_, text) | Told::Output(text))| text).collect()
    }

    #[test]
    fn output_that_outruns_the_state_is_told_in_its_place() {
        let mut story = begun(&[("a", "pending", 0), ("b", "pending", 0)]);
        story.output(&output("a", 1, "no newline"));
        story.output(&output("b", 1, "second\n"));
        story.changed(&run(None, &[("a", "running", 1), ("b", "pending", 0)]));
        story.changed(&run(Some(1), &[("a", "succeeded", 1), ("b", "failed", 1)]));
        let expected =
            ["step a started", "no newline\n", "step a succeeded", "step b started", "second\n", "step b failed"];
        assert_eq!(told(&mut story), expected);
    }

    #[test]
    fn a_running_step_s_output_is_told_at_once_and_a_repeated_state_not_at_all() {
        let mut story = begun(&[("a", "running", 1)]);
        story.output(&output("a", 1, "live\n"));
        assert_eq!(told(&mut story), ["step a started", "live\n"]);
        story.changed(&run(None, &[("a", "running", 1)]));
        assert!(told(&mut story).is_empty());
    }

    #[test]
    fn an_old_failure_is_not_told_as_new_but_the_next_attempt_is() {
        let mut story = begun(&[("a", "succeeded", 1), ("b", "failed", 1)]);
        story.changed(&run(None, &[("a", "succeeded", 1), ("b", "failed", 1)]));
        story.changed(&run(None, &[("a", "succeeded", 1), ("b", "running", 2)]));
        assert_eq!(told(&mut story), ["step a was done before", "step b started (attempt 2)"]);
    }

    #[test]
    fn what_was_not_really_done_is_told_also_of_a_run_that_was_over_before() {
        let mut story = Story::new(Lines::default());
        story.accepted(&run(
            Some(0),
            &[("a", "succeeded", 1), ("b", "skipped", 0), ("c", "tolerated", 1), ("d", "assumed", 1)],
        ));
        assert_eq!(told(&mut story), ["step b skipped", "step c tolerated", "step d assumed"]);
    }

    #[test]
    fn output_is_not_held_without_bound() {
        let mut story = begun(&[("a", "pending", 0)]);
        story.output(&output("a", 1, &"\n".repeat(HELD_LIMIT + 1)));
        assert_eq!(told(&mut story).len(), 2);
    }
}
