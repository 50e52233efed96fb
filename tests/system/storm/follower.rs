//! Follows the audit trail as a log shipper would: each request asks for what is new since the last entry.

use std::collections::BTreeSet;

use lastrites_tests::{Cli, Process, text};

#[derive(Default)]
pub(super) struct Follower {
    seen: BTreeSet<String>,
    last_at: Option<String>,
    request: Option<Process>,
}

impl Follower {
    /// Never waits. A request that fails is made again.
    pub(super) fn advance(&mut self, cli: &Cli) {
        if self.request.as_mut().is_some_and(Process::is_running) {
            return;
        }
        let response = self.request.take().map(|mut request| request.wait()).filter(|ended| ended.status.success());
        for entry in response.iter().flat_map(|ended| ended.json().as_array().unwrap().clone()) {
            self.seen.insert(text(&entry["id"]));
            self.last_at = Some(text(&entry["at"]));
        }
        let since = self.last_at.as_ref().map(|at| format!("--since {at}")).unwrap_or_default();
        self.request = Some(cli.spawn(&format!("audit --json {since}")));
    }

    /// Asserts that it has seen every entry before its last, and returns how many it has seen.
    pub(super) fn check(&self, whole_trail: &serde_json::Value) -> usize {
        let last_at = self.last_at.clone().unwrap();
        let earlier = whole_trail.as_array().unwrap().iter().take_while(|entry| entry["at"] != last_at);
        let skipped: Vec<_> = earlier.filter(|entry| !self.seen.contains(&text(&entry["id"]))).collect();
        assert!(skipped.is_empty(), "the follower has skipped {skipped:?}");
        self.seen.len()
    }
}
