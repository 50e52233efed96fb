//! Chooses the next step of a run from the attempts so far.
//!
//! The controller uses it for every run. The agent uses it during a poweroff, if it cannot reach the controller.

use std::time::Duration;

use crate::{Outcome, StepName};

/// How many times a `repeatable` step with an unknown outcome is repeated automatically. There is a limit
/// because the step itself may be crashing the host.
pub const REPEAT_LIMIT: usize = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// A step's settings that decide when it runs again.
#[derive(Debug, Clone)]
pub struct Step {
    pub name: StepName,
    pub retries: u32,
    pub repeatable: bool,
    /// The run continues if the step fails.
    pub may_fail: bool,
}

/// An attempt that has ended.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub step: StepName,
    pub outcome: Outcome,
    /// The attempt ended after the run was last requested. Only such attempts count against retries and
    /// repeats.
    pub in_current_pass: bool,
    /// An operator has allowed the step to run again although this outcome is unknown.
    pub repeat_allowed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Steps with an unknown outcome that may be repeated, but are no longer in the runbook.
    pub dropped: Vec<StepName>,
    /// Steps that have no retries left, and that are allowed to fail.
    pub tolerated: Vec<StepName>,
    pub next: Next,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Start the step at this index, `delay` after its last attempt ended.
    Start {
        index: usize,
        delay: Duration,
    },
    Done,
    Failed(StepName, Outcome),
    /// The step may have run, and must not be repeated.
    Unknown(StepName),
}

/// `steps` are in runbook order, and `attempts` are oldest first. The caller leaves skipped steps out of both.
pub fn schedule(steps: &[Step], attempts: &[Attempt]) -> Schedule {
    let mut schedule = Schedule { dropped: Vec::new(), tolerated: Vec::new(), next: Next::Done };
    let count = |name: &StepName, wanted: fn(&Outcome) -> bool| {
        attempts.iter().filter(|it| it.step == *name && it.in_current_pass && wanted(&it.outcome)).count()
    };

    // This includes steps that the runbook no longer has, so that renaming a step does not repeat it.
    for (index, attempt) in attempts.iter().enumerate().filter(|(_, attempt)| is_lost(&attempt.outcome)) {
        if attempts[index + 1..].iter().any(|later| later.step == attempt.step) {
            continue;
        }
        let step = steps.iter().find(|step| step.name == attempt.step);
        let repeatable = step.is_some_and(|step| step.repeatable);
        if !attempt.repeat_allowed && !repeats_automatically(repeatable, count(&attempt.step, is_lost)) {
            return Schedule { next: Next::Unknown(attempt.step.clone()), ..schedule };
        }
        schedule.dropped.extend(step.is_none().then(|| attempt.step.clone()));
    }

    for (index, step) in steps.iter().enumerate() {
        let next = match attempts.iter().rfind(|attempt| attempt.step == step.name) {
            Some(last) if last.outcome == Outcome::SUCCESS => continue,
            Some(last) if last.in_current_pass && is_failure(&last.outcome) => match count(&step.name, is_failure) {
                failures if failures <= step.retries as usize => Next::Start { index, delay: retry_delay(failures) },
                _ if step.may_fail => {
                    schedule.tolerated.push(step.name.clone());
                    continue;
                }
                _ => Next::Failed(step.name.clone(), last.outcome.clone()),
            },
            _ => Next::Start { index, delay: Duration::ZERO },
        };
        return Schedule { next, ..schedule };
    }
    schedule
}

/// Whether a step runs again without `--resume`, when `lost` of its results were lost in the current pass.
pub fn repeats_automatically(repeatable: bool, lost: usize) -> bool {
    repeatable && lost <= REPEAT_LIMIT
}

fn retry_delay(failures: usize) -> Duration {
    (FIRST_RETRY_DELAY * (1 << (failures - 1).min(8))).min(MAX_RETRY_DELAY)
}

fn is_lost(outcome: &Outcome) -> bool {
    *outcome == Outcome::Lost
}

fn is_failure(outcome: &Outcome) -> bool {
    !matches!(*outcome, Outcome::SUCCESS | Outcome::Lost)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILED: Outcome = Outcome::Exited(1);

    fn name(name: &str) -> StepName {
        name.parse().unwrap()
    }

    fn step(text: &str) -> Step {
        Step { name: name(text), retries: 0, repeatable: false, may_fail: false }
    }

    fn earlier(step: &str, outcome: Outcome) -> Attempt {
        Attempt { step: name(step), outcome, in_current_pass: false, repeat_allowed: false }
    }

    fn now(step: &str, outcome: Outcome) -> Attempt {
        Attempt { in_current_pass: true, ..earlier(step, outcome) }
    }

    fn start(index: usize, seconds: u64) -> Next {
        Next::Start { index, delay: Duration::from_secs(seconds) }
    }

    #[test]
    fn a_step_that_succeeded_is_not_run_again() {
        let (steps, done) = ([step("a"), step("b")], [earlier("a", Outcome::SUCCESS), now("b", Outcome::SUCCESS)]);
        assert_eq!(schedule(&steps, &done[..1]).next, start(1, 0));
        assert_eq!(schedule(&steps, &done).next, Next::Done);
    }

    #[test]
    fn only_a_failure_in_the_current_pass_stops_the_run() {
        assert_eq!(schedule(&[step("a")], &[earlier("a", FAILED)]).next, start(0, 0));
        assert_eq!(schedule(&[step("a"), step("b")], &[now("a", FAILED)]).next, Next::Failed(name("a"), FAILED));
    }

    #[test]
    fn the_delay_between_retries_doubles_up_to_30_seconds() {
        let steps = [Step { retries: 7, may_fail: true, ..step("a") }, step("b")];
        let after = |failures| schedule(&steps, &vec![now("a", FAILED); failures]);
        assert_eq!([1, 2, 3, 4, 5, 6, 7].map(|n| after(n).next), [1, 2, 4, 8, 16, 30, 30].map(|s| start(0, s)));
        assert_eq!(after(8), Schedule { dropped: vec![], tolerated: vec![name("a")], next: start(1, 0) });
    }

    #[test]
    fn a_step_with_an_unknown_outcome_is_repeated_only_if_that_is_allowed() {
        let lost = [earlier("a", Outcome::Lost)];
        assert_eq!(schedule(&[step("a")], &lost).next, Next::Unknown(name("a")));
        assert_eq!(schedule(&[step("renamed")], &lost).next, Next::Unknown(name("a")));

        let resumed = [Attempt { repeat_allowed: true, ..lost[0].clone() }];
        assert_eq!(schedule(&[step("a")], &resumed).next, start(0, 0));
        assert_eq!(schedule(&[step("renamed")], &resumed).dropped, [name("a")]);

        let repeatable = [Step { repeatable: true, ..step("a") }];
        assert_eq!(schedule(&repeatable, &vec![now("a", Outcome::Lost); REPEAT_LIMIT]).next, start(0, 0));
        let too_many = vec![now("a", Outcome::Lost); REPEAT_LIMIT + 1];
        assert_eq!(schedule(&repeatable, &too_many).next, Next::Unknown(name("a")));
    }
}
