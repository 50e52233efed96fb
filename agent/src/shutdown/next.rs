//! Decides which step a node with no controller runs next. It keeps a run's promises as far as a
//! node can see them, and stops wherever a person would have to choose.

use lastrites_protocol::message::OnItsOwn;
use lastrites_protocol::{Outcome, REPEAT_LIMIT, StepName};

pub(super) struct Step {
    pub(super) name: StepName,
    pub(super) retries: u32,
    pub(super) repeatable: bool,
    pub(super) may_fail: bool,
}

/// An attempt of this round's teardown, by the journal.
pub(super) struct Past {
    pub(super) step: StepName,
    pub(super) outcome: Outcome,
    /// It is from an earlier boot, or over a day old.
    pub(super) stale: bool,
    /// It was started in this shutdown.
    pub(super) just_now: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The step's index, and how often it has failed in this shutdown.
    Run(usize, usize),
    Stop(String),
}

/// `history` is oldest first.
pub(super) fn next(steps: &[Step], told: &OnItsOwn, history: &[Past]) -> Next {
    let last = |name: &StepName| history.iter().rfind(|past| past.step == *name);
    let count_now = |name: &StepName, wanted: fn(&Outcome) -> bool| {
        history.iter().filter(|past| past.step == *name && past.just_now && wanted(&past.outcome)).count()
    };
    let is_lost = |outcome: &Outcome| *outcome == Outcome::Lost;

    // Also of steps that the runbook no longer has: renaming one must not repeat it.
    for name in history.iter().map(|past| &past.step).chain(&told.unknown).filter(|name| !told.behind.contains(name)) {
        let journal_knows_better = last(name).is_some_and(|past| past.just_now || !told.unknown.contains(name));
        let unknown = if journal_knows_better { last(name).is_some_and(|past| is_lost(&past.outcome)) } else { true };
        let repeatable = steps.iter().any(|step| step.name == *name && step.repeatable);
        if unknown && !(repeatable && count_now(name, is_lost) <= REPEAT_LIMIT) {
            return Next::Stop(format!("the outcome of step {name} is unknown, so nothing more is run"));
        }
    }
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| !told.behind.contains(&step.name)) {
        let failures = count_now(&step.name, |outcome| ![Outcome::SUCCESS, Outcome::Lost].contains(outcome));
        match last(&step.name).map(|past| &past.outcome) {
            Some(&Outcome::SUCCESS) => continue,
            Some(_) if failures > step.retries as usize && step.may_fail => continue,
            Some(outcome) if failures > step.retries as usize => {
                return Next::Stop(format!("step {} {outcome}", step.name));
            }
            _ => {}
        }
        if let Some(old) = history.iter().find(|past| past.stale && past.outcome == Outcome::SUCCESS) {
            return Next::Stop(format!(
                "step {} was done before a reboot or over a day ago, so nothing more is run",
                old.step
            ));
        }
        return Next::Run(index, failures);
    }
    Next::Stop("the node's steps are done".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(name: &str) -> Step {
        Step { name: name.parse().unwrap(), retries: 0, repeatable: false, may_fail: false }
    }

    fn told(behind: &[&str], unknown: &[&str]) -> OnItsOwn {
        let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
        OnItsOwn { node_name: "web".into(), successor: None, behind: names(behind), unknown: names(unknown) }
    }

    fn earlier(step: &str, outcome: Outcome) -> Past {
        Past { step: step.parse().unwrap(), outcome, stale: false, just_now: false }
    }

    fn now(step: &str, outcome: Outcome) -> Past {
        Past { just_now: true, ..earlier(step, outcome) }
    }

    #[track_caller]
    fn assert_stops(next: Next, words: &str) {
        assert!(matches!(&next, Next::Stop(why) if why.contains(words)), "{next:?}");
    }

    #[test]
    fn what_the_journal_or_the_controller_has_as_done_is_not_run_again() {
        let steps = [step("a"), step("b"), step("c")];
        assert_eq!(next(&steps, &told(&["b"], &[]), &[earlier("a", Outcome::SUCCESS)]), Next::Run(2, 0));
        assert_stops(next(&steps, &told(&["a", "b"], &[]), &[now("c", Outcome::SUCCESS)]), "are done");
    }

    #[test]
    fn an_earlier_failure_is_tried_again_and_one_in_this_shutdown_only_as_a_retry() {
        let (nothing, failed) = (told(&[], &[]), || now("a", Outcome::Exited(1)));
        assert_eq!(next(&[step("a")], &nothing, &[earlier("a", Outcome::Exited(1))]), Next::Run(0, 0));
        assert_stops(next(&[step("a"), step("b")], &nothing, &[failed()]), "step a exited with status 1");
        let patient = [Step { retries: 1, may_fail: true, ..step("a") }, step("b")];
        assert_eq!(next(&patient, &nothing, &[failed()]), Next::Run(0, 1));
        assert_eq!(next(&patient, &nothing, &[failed(), failed()]), Next::Run(1, 0));
    }

    #[test]
    fn an_unknown_outcome_is_repeated_only_if_the_step_is_repeatable() {
        let lost = || [earlier("a", Outcome::Lost)];
        assert_stops(next(&[step("a")], &told(&[], &[]), &lost()), "unknown");
        assert_stops(next(&[step("renamed")], &told(&[], &[]), &lost()), "unknown");
        // The journal has lost the attempt that the controller knows of.
        assert_stops(next(&[step("a")], &told(&[], &["a"]), &[earlier("a", Outcome::Exited(1))]), "unknown");

        let repeatable = [Step { repeatable: true, ..step("a") }];
        assert_eq!(next(&repeatable, &told(&[], &["a"]), &lost()), Next::Run(0, 0));
        assert_stops(next(&repeatable, &told(&[], &[]), &[(); 4].map(|()| now("a", Outcome::Lost))), "unknown");
    }

    #[test]
    fn progress_from_an_earlier_boot_is_not_built_on() {
        let old = [Past { stale: true, ..earlier("a", Outcome::SUCCESS) }];
        assert_stops(next(&[step("a"), step("b")], &told(&["a"], &[]), &old), "before a reboot");
    }
}
