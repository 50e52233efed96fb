//! A file to which moto's mutating API calls and the runbook steps are appended, in the order in which they happen.
//!
//! A line for a call has the action and the ids in the request. A line for a step has the step's name, the instance id
//! and the reason.

use lastrites_tests::{Site, Step, step};

const FILE: &str = "timeline";

/// A step that appends its line as it ends. It sleeps first, so that a call that does not wait for it is recorded
/// earlier.
pub(super) fn recording_step(name: &str) -> Step {
    step(name, &format!(r#"sleep 1; echo "$LASTRITES_STEP $LASTRITES_INSTANCE_ID $LASTRITES_REASON" >>"$SITE/{FILE}""#))
}

#[derive(Debug)]
pub(super) struct Timeline(Vec<String>);

impl Timeline {
    /// Returns the lines that were appended while `action` ran, and its result.
    pub(super) fn of<T>(site: &Site, action: impl FnOnce() -> T) -> (Self, T) {
        let before = site.read(FILE).len();
        let result = action();
        (Self(site.read(FILE)[before..].lines().map(str::to_owned).collect()), result)
    }

    /// Asserts that each event occurs once, in this order. An event is a line's first word and one of its ids.
    #[track_caller]
    pub(super) fn assert_order(&self, events: &[(&str, &str)]) {
        let mut positions = Vec::new();
        for (what, id) in events {
            let is_event =
                |line: &str| line.starts_with(&format!("{what} ")) && line.split(' ').any(|word| word == *id);
            let found: Vec<_> = (0..self.0.len()).filter(|index| is_event(&self.0[*index])).collect();
            assert_eq!(found.len(), 1, "how often {what} {id} is in {self:#?}");
            positions.extend(found);
        }
        assert!(positions.is_sorted(), "the order is not {events:?} in {self:#?}");
    }

    /// The instance id and the reason of each run of this step, sorted.
    pub(super) fn records(&self, step: &str) -> Vec<(&str, &str)> {
        let records = self.0.iter().filter_map(|line| line.strip_prefix(step)?.strip_prefix(' ')?.split_once(' '));
        let mut records: Vec<_> = records.collect();
        records.sort_unstable();
        records
    }

    /// The instances on which this step ran, sorted.
    pub(super) fn instances_that_ran(&self, step: &str) -> Vec<&str> {
        self.records(step).into_iter().map(|(instance, _)| instance).collect()
    }

    /// Asserts that something was deleted, and that nothing was before this step had run for the last time.
    #[track_caller]
    pub(super) fn assert_deletions_follow(&self, step: &str) {
        let verbs = ["Delete", "Detach", "Disassociate", "Release", "Revoke", "Terminate", "UpdateAutoScalingGroup"];
        let first = self.0.iter().position(|line| verbs.iter().any(|verb| line.starts_with(verb)));
        let last = self.0.iter().rposition(|line| line.starts_with(&format!("{step} ")));
        assert!(last.is_some() && last < first, "{self:#?}");
    }

    #[track_caller]
    pub(super) fn assert_empty(&self) {
        assert!(self.0.is_empty(), "{self:#?}");
    }
}
