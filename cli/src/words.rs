//! Counts, durations and nodes, as messages put them.

use std::collections::BTreeMap;
use std::time::Duration;

use lastrites_model::Time;
use lastrites_model::api::{Node, RunStep};

/// How many things a message names before it only counts them.
pub(crate) const NAMED_AT_MOST: usize = 10;

pub(crate) fn count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Names the first few, and counts the rest.
pub(crate) fn some_of(mut names: impl Iterator<Item = String>) -> String {
    let named = names.by_ref().take(NAMED_AT_MOST).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub(crate) fn node(node: &Node) -> String {
    node.node_ref().to_string()
}

pub(crate) fn pairs(pairs: &BTreeMap<String, String>) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// What follows "It".
pub(crate) fn expiry(at: Option<Time>) -> String {
    at.map_or("never expires".to_owned(), |at| format!("expires at {at}"))
}

/// No more exact than a person cares about.
pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ 1..10 => format!("{seconds}.{}s", duration.subsec_millis() / 100),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn time_taken(step: &RunStep) -> Option<String> {
    Some(duration(step.ended_at?.since(step.started_at?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_coarser_the_longer_it_is() {
        let shown = [7, 1_299, 59_999, 61_000, 7_380_000].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(shown, ["7ms", "1.2s", "59s", "1m01s", "2h03m"]);
    }

    #[test]
    fn a_long_list_is_cut_and_the_rest_counted() {
        assert_eq!(some_of((1..=10).map(|n| n.to_string())), "1, 2, 3, 4, 5, 6, 7, 8, 9, 10");
        assert!(some_of((1..=5000).map(|n| n.to_string())).ends_with("9, 10 and 4990 more"));
    }
}
