//! Background jobs that keep the fleet's records in order. Each job is a file with a `run` loop.

mod lease_expiry;
mod pruning;

use std::sync::Arc;

use crate::context::Context;

/// Never returns.
pub(crate) async fn run(context: Arc<Context>) {
    tokio::join!(pruning::run(&context), lease_expiry::run(&context));
}
