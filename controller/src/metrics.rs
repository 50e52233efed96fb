//! What `/metrics` reports: counts only, since it needs no key.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Since this controller started.
#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) runs_ended: Family<Labels<2>, Counter>,
    pub(crate) links_opened: Counter,
    pub(crate) links_refused: Counter,
    pub(crate) keys_refused: Counter,
    pub(crate) store_errors: Counter,
    pub(crate) output_dropped: Counter,
}

/// The whole fleet as the store has it now.
#[derive(Default)]
pub(crate) struct Census {
    pub(crate) nodes: Family<Labels<2>, Gauge>,
    pub(crate) open_runs: Family<Labels<1>, Gauge>,
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub(crate) fn render(&self, census: Census) -> String {
        let mut registry = Registry::with_prefix("lastrites");
        registry.register("nodes", "Nodes, by state and link", census.nodes);
        registry.register("open_runs", "Runs that are going or have left a step under way", census.open_runs);
        registry.register("runs_ended", "Times that a run came to a stop", self.runs_ended.clone());
        registry.register("links_opened", "Links that agents have opened", self.links_opened.clone());
        registry.register("links_refused", "Agents that were turned away", self.links_refused.clone());
        registry.register("keys_refused", "API requests with a missing or wrong key", self.keys_refused.clone());
        registry.register("store_errors", "Requests and events that the store failed", self.store_errors.clone());
        registry.register(
            "output_dropped_bytes",
            "Output that a full disk had no room for",
            self.output_dropped.clone(),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}
