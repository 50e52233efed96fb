//! Follows the notices that have not ended.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::error::Result;
use crate::service;
use crate::store::notices;
use crate::store::wakeup::Topic;

/// A notice's teardown is requested when the notice is recorded. This delays only what happens afterwards.
const INTERVAL: Duration = Duration::from_millis(100);
/// Limits the delay if a wake-up is lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// Changes that are made together share a commit.
const CONCURRENCY: usize = 32;

/// Never returns.
pub(super) async fn run(context: &Context) {
    let mut changes = context.store.subscribe([Topic::Notices]);
    loop {
        let started = Instant::now();
        match advance_all(context).await {
            Ok(0) => _ = timeout(LONGEST_SLEEP, changes.next()).await,
            // However many notices there are, this job takes at most a fifth of the time.
            Ok(_) => sleep(INTERVAL.max(started.elapsed() * 4).min(LONGEST_SLEEP)).await,
            Err(error) => {
                context.report(&error);
                sleep(INTERVAL * 10).await;
            }
        }
    }
}

/// Returns how many notices had not ended. An error for one notice does not stop the others.
async fn advance_all(context: &Context) -> Result<usize> {
    let open = notices::open(&mut context.store.read().await?).await?;
    let all: Vec<_> =
        open.iter().map(|(namespace, notice)| service::notices::advance(context, namespace, notice)).collect();
    let results: Vec<_> = stream::iter(all).buffer_unordered(CONCURRENCY).collect().await;
    results.into_iter().collect::<Result<()>>().map(|()| open.len())
}
