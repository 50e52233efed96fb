//! Limits the connections that have not finished their handshake.
//!
//! At the limit, new connections wait in order, and the oldest handshake is evicted. So a client cannot block
//! others by holding connections open. A flood of new connections still can.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use crate::lock::lock;

/// Younger handshakes are never evicted. Otherwise, agents that connect at once would keep evicting each other.
const MIN_AGE: Duration = Duration::from_secs(5);

/// From when a handshake's age counts, or `None` while it does not. Dropping the sender evicts the handshake.
type Entry = (Option<Instant>, watch::Sender<()>);

pub(crate) struct PendingHandshakes {
    size: usize,
    permits: Mutex<BTreeMap<u64, Entry>>,
    freed: Notify,
    /// Held by the first waiter, so that waiters are served in order. Contains the number of the last permit.
    queue: tokio::sync::Mutex<u64>,
}

/// Permission for one handshake. Drop it when the handshake is done.
pub(crate) struct HandshakePermit {
    handshakes: Arc<PendingHandshakes>,
    number: u64,
    eviction: watch::Receiver<()>,
}

impl PendingHandshakes {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        let (permits, freed, queue) = Default::default();
        Arc::new(Self { size, permits, freed, queue })
    }

    pub(crate) async fn acquire(self: &Arc<Self>) -> HandshakePermit {
        let mut last = self.queue.lock().await;
        *last += 1;
        let number = *last;
        loop {
            let deadline = {
                let (mut permits, now) = (lock(&self.permits), Instant::now());
                let ages = permits.iter().filter_map(|(number, (since, _))| Some(((*since)? + MIN_AGE, *number)));
                match (permits.len() >= self.size).then(|| ages.min().unwrap_or((now + MIN_AGE, 0))) {
                    Some((until, _)) if until > now => until,
                    overdue => {
                        overdue.and_then(|(_, oldest)| permits.remove(&oldest));
                        let (sender, eviction) = watch::channel(());
                        permits.insert(number, (Some(now), sender));
                        return HandshakePermit { handshakes: self.clone(), number, eviction };
                    }
                }
            };
            let _ = timeout_at(deadline, self.freed.notified()).await;
        }
    }
}

impl HandshakePermit {
    /// Runs work that waits for the store or for another link, and not for the peer. Evicting such a handshake would
    /// only make room for another that waits as long.
    pub(crate) async fn without_aging<T>(&self, work: impl Future<Output = T>) -> T {
        let swap = |new| lock(&self.handshakes.permits).get_mut(&self.number).and_then(|it| replace(&mut it.0, new));
        let (since, paused) = (swap(None), Instant::now());
        let done = work.await;
        swap(since.map(|since| since + paused.elapsed()));
        done
    }

    /// Runs `work`. Returns `None` if the handshake is evicted or `limit` passes first.
    pub(crate) async fn within<T>(&mut self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = tokio::time::timeout(limit, work) => done.ok(),
            _ = self.eviction.changed() => None,
        }
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        lock(&self.handshakes.permits).remove(&self.number);
        self.handshakes.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const LIMIT: usize = 3;
    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn at_the_limit_a_new_handshake_starts_when_another_ends_or_is_too_slow() {
        let (handshakes, start, mut permits) = (PendingHandshakes::new(LIMIT), Instant::now(), Vec::new());
        for _ in 0..LIMIT {
            permits.push(handshakes.acquire().await);
        }
        let leave = async { drop(permits.pop()) };
        let (mut next, ()) = tokio::join!(handshakes.acquire(), leave);
        assert_eq!(start.elapsed(), Duration::ZERO);

        let _last = handshakes.acquire().await;
        assert_eq!(permits[0].within(LONG, pending::<()>()).await, None);
        assert_eq!(start.elapsed(), MIN_AGE);
        assert_eq!(next.within(LONG, tokio::time::sleep(MIN_AGE)).await, Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_handshake_that_waits_for_the_store_keeps_its_place() {
        let (handshakes, start) = (PendingHandshakes::new(1), Instant::now());
        let first = handshakes.acquire().await;
        tokio::join!(first.without_aging(tokio::time::sleep(LONG)), handshakes.acquire());
        assert_eq!(start.elapsed(), LONG + MIN_AGE);
    }
}
