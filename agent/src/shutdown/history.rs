//! Builds the scheduler's input during a poweroff, from the journal and the controller's last assignment.

use lastrites_protocol::Outcome;
use lastrites_protocol::message::ShutdownAssignment;
use lastrites_protocol::scheduler::Attempt;

/// `journal` has the attempts of the current teardown, oldest first. The current pass is this poweroff.
pub(super) fn merge(journal: Vec<Attempt>, assigned: &ShutdownAssignment) -> Vec<Attempt> {
    let (current, mut attempts): (Vec<_>, Vec<_>) = journal.into_iter().partition(|it| it.in_current_pass);
    // The controller may know of a later attempt that the journal has lost.
    attempts.extend(assigned.unknown.iter().map(|step| Attempt {
        step: step.clone(),
        outcome: Outcome::Lost,
        in_current_pass: false,
        repeat_allowed: false,
    }));
    attempts.extend(current);
    attempts.retain(|attempt| !assigned.completed.contains(&attempt.step));
    attempts
}

#[cfg(test)]
mod tests {
    use lastrites_protocol::scheduler::{Next, Step, schedule};

    use super::*;

    fn next(completed: &[&str], unknown: &[&str], journal: &[(Outcome, bool)]) -> Next {
        let names = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect();
        let assigned = ShutdownAssignment {
            node_name: "web".into(),
            successor: None,
            completed: names(completed),
            unknown: names(unknown),
        };
        let journal = journal.iter().cloned().map(|(outcome, in_current_pass)| Attempt {
            step: "a".parse().unwrap(),
            outcome,
            in_current_pass,
            repeat_allowed: false,
        });
        let step = Step { name: "a".parse().unwrap(), retries: 0, repeatable: false, may_fail: false };
        let steps = if completed.is_empty() { vec![step] } else { vec![] };
        schedule(&steps, &merge(journal.collect(), &assigned)).next
    }

    #[test]
    fn an_outcome_that_is_unknown_to_the_controller_overrides_an_earlier_failure() {
        assert_eq!(next(&[], &["a"], &[(Outcome::Exited(1), false)]), Next::Unknown("a".parse().unwrap()));
    }

    #[test]
    fn a_result_from_this_poweroff_overrides_the_controller() {
        assert_eq!(next(&[], &["a"], &[(Outcome::SUCCESS, true)]), Next::Done);
    }

    #[test]
    fn a_lost_result_does_not_stop_the_run_if_an_operator_skipped_the_step() {
        assert_eq!(next(&["a"], &[], &[(Outcome::Lost, false)]), Next::Done);
    }
}
