//! Delivers each receiver's notifications in order, at least once. No request is sent inside a transaction.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::context::Context;
use crate::error::Result;
use crate::notifications::{Notification, ReceiverConfig, SEND_TIMEOUT, SendError};
use crate::store::deliveries::{self, Delivery};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Lock};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// Bounds the queue of a receiver that never returns.
const GIVE_UP_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Limits the delay if a wake-up is lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Returns only if there is no receiver.
pub(super) async fn run(context: &Context) {
    delete_abandoned(context).await.unwrap_or_else(|error| context.report(&error));
    join_all(context.config.notifications.iter().map(|(name, receiver)| serve(context, name, receiver))).await;
}

async fn delete_abandoned(context: &Context) -> Result<()> {
    let mut tx = context.store.begin(Lock::Fleet, Actor::Controller).await?;
    let before = tx.now().minus(GIVE_UP_AFTER);
    deliveries::delete_abandoned(&mut tx, before).await?;
    tx.commit().await
}

async fn serve(context: &Context, name: &str, receiver: &ReceiverConfig) {
    let mut changes = context.store.subscribe([Topic::Deliveries]);
    loop {
        let pause = deliver_oldest(context, name, receiver).await.inspect_err(|error| context.report(error));
        let _ = timeout(pause.unwrap_or(FIRST_PAUSE).min(LONGEST_SLEEP), changes.next()).await;
    }
}

/// Returns how long to wait before the next call.
async fn deliver_oldest(context: &Context, name: &str, receiver: &ReceiverConfig) -> Result<Duration> {
    let (store, now) = (&context.store, context.store.now());
    let oldest = deliveries::oldest::<Notification>(&mut store.read().await?, name).await?;
    let Some(Delivery { seq, attempts, due_at, notification, .. }) = oldest else { return Ok(LONGEST_SLEEP) };
    // A longer wait means that the clock was set back.
    if (now..=now + LONGEST_PAUSE).contains(&due_at) && due_at != now {
        return Ok(due_at.since(now));
    }
    let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
    let is_claimed = deliveries::claim(&mut tx, name, (seq, attempts), now + SEND_TIMEOUT * 2).await?;
    tx.commit().await?;
    if !is_claimed {
        return Ok(Duration::ZERO);
    }
    let sent = receiver.send(&notification, &context.console_url, now).await;
    let mut tx = store.begin(Lock::Fleet, Actor::Controller).await?;
    match sent {
        Err(SendError { why, is_permanent: false }) if now.since(notification.at) < GIVE_UP_AFTER => {
            tracing::warn!(receiver = name, "cannot deliver {}: {why}", notification.id);
            let until = tx.now() + LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.pow(attempts.min(10)));
            deliveries::postpone(&mut tx, name, seq, until, &why).await?;
        }
        sent => {
            sent.unwrap_or_else(|error| {
                tracing::error!(receiver = name, "gave up on {}: {}", notification.id, error.why)
            });
            deliveries::delete(&mut tx, name, seq).await?;
        }
    }
    tx.commit().await.map(|()| Duration::ZERO)
}
