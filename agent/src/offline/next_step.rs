//! Chooses the next step of an offline teardown. It combines the journal with the controller's last assignment, and
//! passes the result to the scheduler that the controller also uses.

use lastrites_protocol::message::ShutdownAssignment;
use lastrites_protocol::scheduler::{self, Next, Step};
use lastrites_protocol::{Outcome, RESULT_MAX_AGE, StepName};

/// An attempt of the current teardown, from the journal.
pub(super) struct EndedAttempt {
    pub(super) step: StepName,
    pub(super) outcome: Outcome,
    /// Only these attempts count against the step's retries.
    pub(super) on_this_occasion: bool,
    pub(super) in_this_boot: bool,
    pub(super) age_secs: u64,
}

/// A step that succeeded before a reboot or too long ago. Its effect may have been undone, so no more steps may start.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct StaleStep(pub(super) StepName);

/// `steps` must exclude the steps that `assigned` lists as completed. `journal` is oldest first.
pub(super) fn choose(
    steps: &[Step],
    assigned: &ShutdownAssignment,
    journal: &[EndedAttempt],
) -> Result<Next, StaleStep> {
    let next = scheduler::schedule(steps, &merge(steps, assigned, journal)).next;
    let is_stale = |attempt: &&EndedAttempt| {
        attempt.outcome == Outcome::SUCCESS && (!attempt.in_this_boot || attempt.age_secs > RESULT_MAX_AGE.as_secs())
    };
    match (next, journal.iter().find(is_stale)) {
        (Next::Start { .. }, Some(stale)) => Err(StaleStep(stale.step.clone())),
        (next, _) => Ok(next),
    }
}

/// The journal's attempts in their original order, followed by the lost attempts that only the controller knows.
fn merge(steps: &[Step], assigned: &ShutdownAssignment, journal: &[EndedAttempt]) -> Vec<scheduler::Attempt> {
    // The controller may know of a later attempt that the journal has lost. That attempt cannot be later than one
    // from this occasion, and it cannot undo the success of a repeatable step.
    let journal_decides = |name: &StepName| {
        let repeatable = steps.iter().any(|step| step.name == *name && step.repeatable);
        let last = journal.iter().rfind(|attempt| attempt.step == *name);
        last.is_some_and(|last| last.on_this_occasion || (repeatable && last.outcome == Outcome::SUCCESS))
    };
    let recorded = journal.iter().map(|attempt| (&attempt.step, attempt.outcome.clone(), attempt.on_this_occasion));
    let lost = assigned.unknown.iter().filter(|step| !journal_decides(step)).map(|step| (step, Outcome::Lost, false));
    recorded
        .chain(lost)
        .filter(|(step, ..)| !assigned.completed.contains(step))
        .map(|(step, outcome, in_current_pass)| scheduler::Attempt {
            step: step.clone(),
            outcome,
            in_current_pass,
            repeat_allowed: false,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const FAILED: Outcome = Outcome::Exited(1);
    const START_FIRST: Next = Next::Start { index: 0, delay: Duration::ZERO };

    fn name(name: &str) -> StepName {
        name.parse().unwrap()
    }

    fn step(text: &str) -> Step {
        Step { name: name(text), retries: 0, repeatable: false, may_fail: false }
    }

    fn assigned(completed: &[&str], unknown: &[&str]) -> ShutdownAssignment {
        let [completed, unknown] = [completed, unknown].map(|names| names.iter().copied().map(name).collect());
        ShutdownAssignment { node_name: "web".into(), successor: None, completed, unknown }
    }

    /// An attempt of step `a` from before this occasion.
    fn earlier(outcome: Outcome) -> EndedAttempt {
        EndedAttempt { step: name("a"), outcome, on_this_occasion: false, in_this_boot: true, age_secs: 0 }
    }

    fn now(outcome: Outcome) -> EndedAttempt {
        EndedAttempt { on_this_occasion: true, ..earlier(outcome) }
    }

    #[test]
    fn an_outcome_that_is_unknown_to_the_controller_overrides_an_earlier_result() {
        for outcome in [FAILED, Outcome::SUCCESS] {
            assert_eq!(choose(&[step("a")], &assigned(&[], &["a"]), &[earlier(outcome)]), Ok(Next::Unknown(name("a"))));
        }
    }

    #[test]
    fn a_repeatable_step_that_is_unknown_to_the_controller_runs_unless_the_journal_has_its_success() {
        let (steps, assigned) = ([Step { repeatable: true, ..step("a") }], assigned(&[], &["a"]));
        assert_eq!(choose(&steps, &assigned, &[earlier(FAILED)]), Ok(START_FIRST));
        assert_eq!(choose(&steps, &assigned, &[earlier(Outcome::SUCCESS)]), Ok(Next::Done));
    }

    #[test]
    fn a_result_from_this_occasion_overrides_the_controller() {
        assert_eq!(choose(&[step("a")], &assigned(&[], &["a"]), &[now(Outcome::SUCCESS)]), Ok(Next::Done));
    }

    #[test]
    fn a_lost_result_does_not_stop_the_run_if_an_operator_skipped_the_step() {
        assert_eq!(choose(&[], &assigned(&["a"], &[]), &[earlier(Outcome::Lost)]), Ok(Next::Done));
    }

    #[test]
    fn a_failure_that_is_not_marked_as_recorded_does_not_override_a_later_attempt() {
        let after =
            |later| choose(&[Step { retries: 1, ..step("a") }], &assigned(&[], &[]), &[now(FAILED), earlier(later)]);
        assert_eq!(after(Outcome::SUCCESS), Ok(Next::Done));
        assert_eq!(after(Outcome::Lost), Ok(Next::Unknown(name("a"))));
    }

    #[test]
    fn no_step_starts_after_a_success_from_an_earlier_boot_or_over_a_day_ago() {
        let day = 24 * 60 * 60;
        let after = |attempt| choose(&[step("b")], &assigned(&["a"], &[]), &[attempt]);
        assert_eq!(after(EndedAttempt { in_this_boot: false, ..earlier(Outcome::SUCCESS) }), Err(StaleStep(name("a"))));
        assert_eq!(after(EndedAttempt { age_secs: day + 1, ..earlier(Outcome::SUCCESS) }), Err(StaleStep(name("a"))));
        assert_eq!(after(EndedAttempt { age_secs: day, ..earlier(Outcome::SUCCESS) }), Ok(START_FIRST));
        assert_eq!(after(EndedAttempt { in_this_boot: false, ..earlier(FAILED) }), Ok(START_FIRST));
    }

    #[test]
    fn an_old_success_is_not_an_error_if_no_step_remains() {
        let old = EndedAttempt { in_this_boot: false, ..earlier(Outcome::SUCCESS) };
        assert_eq!(choose(&[step("a")], &assigned(&[], &[]), &[old]), Ok(Next::Done));
    }
}
