//! The metrics of `/metrics`. They contain only counts, because the route needs no API key.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Counters since this controller started.
#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) runs_ended: Family<Labels<2>, Counter>,
    pub(crate) notices_ended: Family<Labels<2>, Counter>,
    pub(crate) links_opened: Counter,
    pub(crate) links_refused: Counter,
    pub(crate) keys_refused: Counter,
    pub(crate) store_errors: Counter,
    pub(crate) output_dropped: Counter,
}

/// Gauges for the whole fleet, read from the store at each request.
#[derive(Default)]
pub(crate) struct FleetGauges {
    pub(crate) nodes: Family<Labels<2>, Gauge>,
    pub(crate) open_runs: Family<Labels<1>, Gauge>,
    pub(crate) alerts: Family<Labels<1>, Gauge>,
    pub(crate) broken_groups: Gauge,
    pub(crate) pending_notifications: Gauge,
}

impl Metrics {
    /// Renders the metrics in the OpenMetrics text format.
    pub(crate) fn render(&self, gauges: FleetGauges) -> String {
        let mut registry = Registry::with_prefix("lastrites");
        registry.register("nodes", "Nodes, by state and link", gauges.nodes);
        registry.register(
            "open_runs",
            "Runs that are in progress, or have a step that is still running",
            gauges.open_runs,
        );
        registry.register("alerts", "Alerts that are not resolved", gauges.alerts);
        registry.register(
            "broken_groups",
            "Groups whose instances may be removed with no teardown",
            gauges.broken_groups,
        );
        registry.register(
            "pending_notifications",
            "Notifications that wait for their delivery",
            gauges.pending_notifications,
        );
        registry.register("runs_ended", "Times that a run ended", self.runs_ended.clone());
        registry.register("notices_ended", "Removal notices that ended", self.notices_ended.clone());
        registry.register("links_opened", "Links that agents have opened", self.links_opened.clone());
        registry.register("links_refused", "Agents that were refused", self.links_refused.clone());
        registry.register("keys_refused", "API requests with a missing or wrong key", self.keys_refused.clone());
        registry.register("store_errors", "Requests and events that failed in the store", self.store_errors.clone());
        registry.register(
            "output_dropped_bytes",
            "Output that was dropped because the disk was full",
            self.output_dropped.clone(),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}
