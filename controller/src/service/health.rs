//! The controller's health and metrics.

use lastrites_model::api::{Code, Problem};

use crate::context::Context;
use crate::error::Result;
use crate::store::{alerts, deliveries, groups, health, nodes, runs};
use crate::telemetry::metrics::FleetGauges;

/// Succeeds if the store could record a teardown now.
pub(crate) async fn check_health(context: &Context) -> Result<()> {
    if context.is_stopping() {
        return Err(Problem::new(Code::Internal, "the controller is stopping").into());
    }
    health::check(&context.store, &context.id).await
}

/// Returns the metrics in the OpenMetrics text format.
pub(crate) async fn metrics(context: &Context) -> Result<String> {
    let (gauges, mut conn) = (FleetGauges::default(), context.store.read().await?);
    nodes::count(&mut conn, &gauges).await?;
    runs::count_open(&mut conn, &gauges).await?;
    alerts::count(&mut conn, &gauges).await?;
    gauges.broken_groups.set(groups::count_broken(&mut conn).await?.try_into().unwrap_or(i64::MAX));
    for name in context.config.notifications.keys() {
        gauges.pending_notifications.inc_by(deliveries::count(&mut conn, name).await?.cast_signed());
    }
    Ok(context.metrics.render(gauges))
}
