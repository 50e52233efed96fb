//! Background jobs that keep the fleet's records in order. Each job is a file with a `run` loop.

mod alerts;
mod deliveries;
mod lease_expiry;
mod notices;
mod pruning;
mod rehearsals;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::context::Context;

/// Never returns.
pub(crate) async fn run(context: Arc<Context>) {
    // A scan blocks everything else in its task, and pruning scans for long.
    let mut tasks = JoinSet::new();
    let shared = context.clone();
    tasks.spawn(async move { notices::run(&shared).await });
    let shared = context.clone();
    tasks.spawn(async move { rehearsals::run(&shared).await });
    let shared = context.clone();
    tasks.spawn(async move { _ = tokio::join!(alerts::run(&shared), deliveries::run(&shared)) });
    tasks.spawn(async move { _ = tokio::join!(pruning::run(&context), lease_expiry::run(&context)) });
    tasks.join_all().await;
}
