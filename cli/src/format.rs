//! Formats counts, durations, labels and nodes for messages.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub(crate) use lastrites_client::{LIST_LIMIT, short_list};
use lastrites_model::Time;
use lastrites_model::api::{ApiKey, Node, Role, RunStep};

pub(crate) fn count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub(crate) fn node(node: &Node) -> String {
    node.node_ref().to_string()
}

pub(crate) fn pairs(pairs: &BTreeMap<String, String>) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The namespaces in which a key has its role, starting with its own.
pub(crate) fn namespaces(key: &ApiKey) -> String {
    let others = key.other_namespaces.iter().filter(|other| **other != key.namespace);
    let names: Vec<_> = [&key.namespace].into_iter().chain(others).map(|name| name.as_str()).collect();
    if key.role == Role::Admin { "all namespaces".to_owned() } else { names.join(", ") }
}

/// How long ago something happened, in one unit.
pub(crate) fn ago(at: Time) -> String {
    match Time::from(SystemTime::now()).since(at).as_secs() {
        seconds @ 0..120 => format!("{seconds}s ago"),
        seconds @ 120..7200 => format!("{}m ago", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

/// Completes a sentence that starts with "It".
pub(crate) fn expiry(at: Option<Time>) -> String {
    at.map_or("never expires".to_owned(), |at| format!("expires at {at}"))
}

/// Rounds down to a precision that is useful to a person.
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
    fn a_longer_duration_is_shown_with_less_precision() {
        let shown = [7, 1_299, 59_999, 61_000, 7_380_000].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(shown, ["7ms", "1.2s", "59s", "1m01s", "2h03m"]);
    }
}
