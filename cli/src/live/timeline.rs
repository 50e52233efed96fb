//! Puts the status lines and the output of one run in order. The input is snapshots of the run and pieces of its
//! output. A snapshot may skip several steps, and output may arrive before the snapshot that shows its step as
//! started.

use std::collections::HashMap;

use lastrites_model::api::{Output, Run, RunKind, RunStep, StepState};
use lastrites_model::runbook::Side;
use lastrites_model::{StepName, printable};

use super::Lines;
use crate::format;

/// If more output than this is waiting for its snapshot, it is printed without the snapshot.
const BUFFER_LIMIT: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Progress,
    Success,
    /// The run continues, but a step did not simply succeed.
    Warning,
    Failure,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Status(Severity, String),
    /// Whole lines.
    Output(String),
}

pub(super) struct Timeline {
    lines: Lines,
    /// What messages call a step of this run.
    noun: &'static str,
    /// For each step, the last attempt that was reported and its state at that time.
    steps: HashMap<StepName, (u32, StepState)>,
    waiting_for: Option<String>,
    buffered: Vec<Output>,
    entries: Vec<Entry>,
}

impl Timeline {
    pub(super) fn new(lines: Lines) -> Self {
        Self {
            lines,
            noun: "step",
            steps: HashMap::new(),
            waiting_for: None,
            buffered: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// Returns the entries that were added since the last call.
    pub(super) fn take(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    /// Handles the first snapshot. Steps that have already ended were not run for this caller.
    pub(super) fn accepted(&mut self, run: &Run) {
        if run.kind == RunKind::Rehearsal {
            self.noun = "rehearsal of step";
        }
        for step in &run.steps {
            match step.state {
                StepState::Running => self.step_started(&step.name, step.attempts, step.on),
                // A run that has already succeeded gets only its final line.
                StepState::Succeeded if run.exit_code != Some(0) => {
                    self.status(Severity::Success, &step.name, "was done before");
                }
                StepState::Assumed
                | StepState::Skipped
                | StepState::Missed
                | StepState::Tolerated
                | StepState::Unrecognized(_) => {
                    self.step_ended(step);
                }
                _ => {}
            }
            self.steps.insert(step.name.clone(), (step.attempts, step.state));
        }
        self.report_waiting(run);
    }

    pub(super) fn changed(&mut self, run: &Run) {
        for step in &run.steps {
            let shown = |output: &mut Output| output.step == step.name && step.state != StepState::Pending;
            for output in self.buffered.extract_if(.., shown).collect::<Vec<_>>() {
                self.write(&output, step.on);
            }
            let (attempt, state) = self.last_reported(&step.name);
            if step.attempts < attempt && state == StepState::Running && run.exit_code.is_none() {
                // This snapshot is older than the attempt whose output has already arrived.
                continue;
            }
            if step.state == StepState::Running {
                if step.attempts > attempt || state != StepState::Running {
                    self.step_started(&step.name, step.attempts, step.on);
                }
            } else if (step.attempts, step.state) != (attempt, state) {
                if state == StepState::Running {
                    self.flush();
                }
                self.step_ended(step);
                self.steps.insert(step.name.clone(), (step.attempts, step.state));
            }
        }
        self.report_waiting(run);
    }

    pub(super) fn output(&mut self, output: &Output) {
        let (attempt, state) = self.last_reported(&output.step);
        if self.buffered.is_empty() && (output.attempt <= attempt || state == StepState::Running) {
            return self.write(output, Side::Node);
        }
        self.buffered.push(output.clone());
        if self.buffered.iter().map(|output| output.data.len()).sum::<usize>() > BUFFER_LIMIT {
            self.write_buffered();
        }
    }

    /// Prints all remaining output. Call this when no more input will arrive.
    pub(super) fn close(&mut self) {
        self.write_buffered();
        self.flush();
    }

    fn write_buffered(&mut self) {
        for output in std::mem::take(&mut self.buffered) {
            self.write(&output, Side::Node);
        }
    }

    fn last_reported(&self, step: &StepName) -> (u32, StepState) {
        self.steps.get(step).copied().unwrap_or((0, StepState::Pending))
    }

    fn write(&mut self, output: &Output, on: Side) {
        if output.attempt > self.last_reported(&output.step).0 {
            self.step_started(&output.step, output.attempt, on);
        }
        let lines = self.lines.push(&output.data);
        self.entries.extend((!lines.is_empty()).then_some(Entry::Output(lines)));
    }

    fn flush(&mut self) {
        let line = self.lines.flush();
        self.entries.extend((!line.is_empty()).then_some(Entry::Output(line)));
    }

    fn step_started(&mut self, step: &StepName, attempt: u32, on: Side) {
        self.flush();
        let location = if on == Side::Controller { " on the controller" } else { "" };
        let again = if attempt > 1 { format!(" (attempt {attempt})") } else { String::new() };
        self.status(Severity::Progress, step, &format!("started{location}{again}"));
        self.steps.insert(step.clone(), (attempt, StepState::Running));
    }

    fn step_ended(&mut self, step: &RunStep) {
        let severity = match step.state {
            StepState::Succeeded => Severity::Success,
            StepState::Assumed
            | StepState::Skipped
            | StepState::Missed
            | StepState::Tolerated
            | StepState::Unrecognized(_) => Severity::Warning,
            StepState::Failed | StepState::Cancelled | StepState::Unknown => Severity::Failure,
            StepState::Pending | StepState::Running => return,
        };
        let what = match (step.state, step.detail.as_deref().map(printable)) {
            (StepState::Unrecognized(_), Some(detail)) => format!("{}: {detail}", step.state),
            (_, Some(detail)) => detail.into_owned(),
            (state, None) => state.to_string(),
        };
        let ran = matches!(step.state, StepState::Succeeded | StepState::Failed | StepState::Cancelled);
        let took = format::time_taken(step).filter(|_| ran).map(|time| format!(" ({time})"));
        self.status(severity, &step.name, &format!("{what}{}", took.unwrap_or_default()));
    }

    fn report_waiting(&mut self, run: &Run) {
        if self.waiting_for != run.waiting_for {
            self.waiting_for.clone_from(&run.waiting_for);
            let waiting = run.waiting_for.as_deref().map(|what| format!("waiting for {}", printable(what)));
            self.entries.extend(waiting.map(|line| Entry::Status(Severity::Progress, line)));
        }
    }

    fn status(&mut self, severity: Severity, step: &StepName, what: &str) {
        self.entries.push(Entry::Status(severity, format!("{} {} {what}", self.noun, printable(step.as_str()))));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RUN: &str = "run-0000000000000001";

    /// Each step is a name, a state and a number of attempts.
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

    fn accepted_timeline(steps: &[(&str, &str, u32)]) -> Timeline {
        let mut timeline = Timeline::new(Lines::default());
        timeline.accepted(&run(None, steps));
        timeline
    }

    fn texts(timeline: &mut Timeline) -> Vec<String> {
        timeline.take().into_iter().map(|(Entry::Status(_, text) | Entry::Output(text))| text).collect()
    }

    #[test]
    fn output_that_arrives_before_its_snapshot_is_printed_in_order() {
        let mut timeline = accepted_timeline(&[("a", "pending", 0), ("b", "pending", 0)]);
        timeline.output(&output("a", 1, "no newline"));
        timeline.output(&output("b", 1, "second\n"));
        timeline.changed(&run(None, &[("a", "running", 1), ("b", "pending", 0)]));
        timeline.changed(&run(Some(1), &[("a", "succeeded", 1), ("b", "failed", 1)]));
        let expected =
            ["step a started", "no newline\n", "step a succeeded", "step b started", "second\n", "step b failed"];
        assert_eq!(texts(&mut timeline), expected);
    }

    #[test]
    fn output_of_a_running_step_is_printed_at_once_and_a_repeated_state_is_not_printed() {
        let mut timeline = accepted_timeline(&[("a", "running", 1)]);
        timeline.output(&output("a", 1, "live\n"));
        assert_eq!(texts(&mut timeline), ["step a started", "live\n"]);
        timeline.changed(&run(None, &[("a", "running", 1)]));
        assert!(texts(&mut timeline).is_empty());
    }

    #[test]
    fn an_earlier_failure_is_not_printed_but_the_next_attempt_is() {
        let mut timeline = accepted_timeline(&[("a", "succeeded", 1), ("b", "failed", 1)]);
        timeline.changed(&run(None, &[("a", "succeeded", 1), ("b", "failed", 1)]));
        timeline.changed(&run(None, &[("a", "succeeded", 1), ("b", "running", 2)]));
        assert_eq!(texts(&mut timeline), ["step a was done before", "step b started (attempt 2)"]);
    }

    #[test]
    fn steps_that_did_not_succeed_are_printed_even_if_the_run_ended_earlier() {
        let mut timeline = Timeline::new(Lines::default());
        timeline.accepted(&run(
            Some(0),
            &[("a", "succeeded", 1), ("b", "skipped", 0), ("c", "tolerated", 1), ("d", "assumed", 1)],
        ));
        assert_eq!(texts(&mut timeline), ["step b skipped", "step c tolerated", "step d assumed"]);
    }

    #[test]
    fn an_unrecognized_step_state_is_printed_as_received_and_as_a_warning() {
        let warning = |text: &str| [Entry::Status(Severity::Warning, text.to_owned())];
        let mut timeline = accepted_timeline(&[("a", "deferred", 0), ("b", "pending", 0)]);
        assert_eq!(timeline.take(), warning("step a deferred"));
        let mut next = run(None, &[("a", "deferred", 0), ("b", "paused", 1)]);
        next.steps[1].detail = Some("needs approval".to_owned());
        timeline.changed(&next);
        assert_eq!(timeline.take(), warning("step b paused: needs approval"));
    }

    #[test]
    fn a_change_of_what_a_step_waits_for_prints_nothing() {
        let mut snapshot = run(None, &[("a", "failed", 1), ("b", "pending", 0)]);
        let mut timeline = Timeline::new(Lines::default());
        timeline.accepted(&snapshot);
        for waiting in [json!({ "kind": "slot" }), json!({ "kind": "retry", "until": "2030-01-01T00:00:09Z" })] {
            for step in &mut snapshot.steps {
                step.waiting = serde_json::from_value(waiting.clone()).unwrap();
            }
            timeline.changed(&snapshot);
        }
        assert!(texts(&mut timeline).is_empty());
    }

    #[test]
    fn the_buffer_for_early_output_is_bounded() {
        let mut timeline = accepted_timeline(&[("a", "pending", 0)]);
        timeline.output(&output("a", 1, &"\n".repeat(BUFFER_LIMIT + 1)));
        assert_eq!(texts(&mut timeline).len(), 2);
    }
}
