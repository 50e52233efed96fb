//! Metrics and log spans.

pub(crate) mod metrics;
pub(crate) mod spans;
