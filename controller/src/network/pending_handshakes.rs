//! Limits the connections that have not finished their handshake.
//!
//! At the limit, new connections wait in order, and the oldest handshake is evicted. So a client cannot block
//! others by holding connections open. A flood of new connections still can.

use std::collections::BTreeMap;
use std::mem::replace;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::congestion_window::CongestionWindow;
use crate::lock::lock;

/// Younger handshakes are never evicted. Otherwise, agents that connect at once would keep evicting each other.
const MIN_AGE: Duration = Duration::from_secs(5);

/// From when a handshake's age counts, or `None` while it does not. Dropping the sender evicts the handshake.
type Entry = (Option<Instant>, watch::Sender<()>);

pub(crate) struct PendingHandshakes {
    state: Mutex<State>,
    freed: Notify,
    /// Held by the first waiter, so that waiters are served in order. Contains the number of the last permit.
    queue: tokio::sync::Mutex<u64>,
}

struct State {
    permits: BTreeMap<u64, Entry>,
    window: CongestionWindow,
}

impl State {
    /// Evicts handshakes until there is room for another. Otherwise returns when the next may be evicted.
    fn make_room(&mut self, now: Instant) -> Result<(), Instant> {
        while self.permits.len() >= self.window.size() {
            let ages = self.permits.iter().filter_map(|(number, (since, _))| Some(((*since)? + MIN_AGE, *number)));
            let (due, oldest) = ages.min().ok_or(now + MIN_AGE)?;
            if due > now {
                return Err(due);
            }
            self.permits.remove(&oldest);
            self.window.note_eviction();
        }
        Ok(())
    }
}

/// Permission for one handshake. Drop it when the handshake is done.
pub(crate) struct HandshakePermit {
    handshakes: Arc<PendingHandshakes>,
    number: u64,
    eviction: watch::Receiver<()>,
}

impl PendingHandshakes {
    pub(crate) fn fixed(size: usize) -> Arc<Self> {
        Self::adaptive(size..=size)
    }

    /// The limit falls within this range while the network is congested.
    pub(crate) fn adaptive(sizes: RangeInclusive<usize>) -> Arc<Self> {
        let (permits, freed, queue) = Default::default();
        Arc::new(Self { state: State { permits, window: CongestionWindow::new(sizes) }.into(), freed, queue })
    }

    pub(crate) async fn acquire(self: &Arc<Self>) -> HandshakePermit {
        let mut last = self.queue.lock().await;
        *last += 1;
        let number = *last;
        loop {
            let deadline = {
                let (mut state, now) = (lock(&self.state), Instant::now());
                let Err(due) = state.make_room(now) else {
                    let (sender, eviction) = watch::channel(());
                    state.permits.insert(number, (Some(now), sender));
                    return HandshakePermit { handshakes: self.clone(), number, eviction };
                };
                due
            };
            let _ = timeout_at(deadline, self.freed.notified()).await;
        }
    }
}

impl HandshakePermit {
    /// Call this only for an authenticated peer. Any other could keep the limit low by being slow on purpose.
    pub(crate) fn note_success(self) {
        let State { permits, window } = &mut *lock(&self.handshakes.state);
        if let Some((Some(since), _)) = permits.get(&self.number) {
            window.note_success(since.elapsed() > MIN_AGE / 2);
        }
    }

    /// Call this when the peer has left, or has not replied in time.
    pub(crate) fn note_failure(&self) {
        let State { permits, window } = &mut *lock(&self.handshakes.state);
        if permits.get(&self.number).and_then(|(since, _)| *since).is_some_and(|since| since.elapsed() > MIN_AGE) {
            window.note_timeout(permits.len());
        }
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.eviction.has_changed().is_err()
    }

    /// Runs work that waits for the store or for another link, and not for the peer. Evicting such a handshake would
    /// only make room for another that waits as long.
    pub(crate) async fn without_aging<T>(&self, work: impl Future<Output = T>) -> T {
        let swap =
            |new| lock(&self.handshakes.state).permits.get_mut(&self.number).and_then(|it| replace(&mut it.0, new));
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
        lock(&self.handshakes.state).permits.remove(&self.number);
        self.handshakes.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::future::pending;

    use futures_util::future::join_all;
    use tokio::sync::Semaphore;
    use tokio::task::JoinSet;
    use tokio::time::sleep;

    use super::*;

    const LIMIT: usize = 3;
    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn at_the_limit_a_new_handshake_starts_when_another_ends_or_is_too_slow() {
        let (handshakes, start, mut permits) = (PendingHandshakes::fixed(LIMIT), Instant::now(), Vec::new());
        for _ in 0..LIMIT {
            permits.push(handshakes.acquire().await);
        }
        let leave = async { drop(permits.pop()) };
        let (mut next, ()) = tokio::join!(handshakes.acquire(), leave);
        assert_eq!(start.elapsed(), Duration::ZERO);

        let _last = handshakes.acquire().await;
        assert_eq!(permits[0].within(LONG, pending::<()>()).await, None);
        assert_eq!(start.elapsed(), MIN_AGE);
        assert_eq!(next.within(LONG, sleep(MIN_AGE)).await, Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_handshake_that_waits_for_the_store_keeps_its_place() {
        let (handshakes, start) = (PendingHandshakes::fixed(1), Instant::now());
        let first = handshakes.acquire().await;
        tokio::join!(first.without_aging(sleep(LONG)), handshakes.acquire());
        assert_eq!(start.elapsed(), LONG + MIN_AGE);
    }

    const MAX: usize = 128;
    const ROUND_TRIPS: u32 = 8;
    const MINUTE: Duration = Duration::from_secs(60);
    /// How many are admitted in a minute at the largest limit, if all stall.
    const FULL_RATE: usize = MAX * 12;

    /// Admits peers from an endless queue for a minute. Returns how many were admitted and how many succeeded.
    async fn serve<F: Future<Output = ()> + Send + 'static>(
        handshakes: &Arc<PendingHandshakes>,
        peer: impl Fn(usize) -> F,
    ) -> (usize, usize) {
        let (end, mut admitted, mut succeeded) = (Instant::now() + MINUTE, JoinSet::new(), 0);
        while let Ok(mut permit) = timeout_at(end, handshakes.acquire()).await {
            let handshake = peer(admitted.len());
            admitted.spawn(async move { permit.within(LONG, handshake).await.map(|()| permit.note_success()) });
        }
        let count = admitted.len();
        while let Some(ended) = admitted.try_join_next() {
            succeeded += usize::from(ended.unwrap().is_some());
        }
        admitted.shutdown().await;
        (count, succeeded)
    }

    #[tokio::test(start_paused = true)]
    async fn a_congested_network_is_still_used_for_handshakes_that_finish() {
        for per_second in [1, 5, 20, 25, 60] {
            let (handshakes, network) = (PendingHandshakes::adaptive(2..=MAX), Arc::new(Semaphore::new(1)));
            let peer = |_| {
                let network = network.clone();
                async move {
                    for _ in 0..ROUND_TRIPS {
                        let _turn = network.acquire().await;
                        sleep(Duration::from_secs(1) / per_second / ROUND_TRIPS).await;
                    }
                }
            };
            let (first, second) = (serve(&handshakes, peer).await.1, serve(&handshakes, peer).await.1);
            let capacity = per_second as usize * 60;
            assert!(first > capacity / 3 && second > capacity / 2, "{first} and {second} of {capacity}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_falls_only_if_many_handshakes_fail_after_a_long_time() {
        for (count, age, limit) in [(MAX - 1, MINUTE, MAX / 8), (MAX - 1, MIN_AGE, MAX), (MAX / 8 - 1, MINUTE, MAX)] {
            let handshakes = PendingHandshakes::adaptive(2..=MAX);
            let permits = join_all((0..count).map(|_| handshakes.acquire())).await;
            sleep(age).await;
            permits.into_iter().for_each(|permit| permit.note_failure());
            assert_eq!(lock(&handshakes.state).window.size(), limit, "{count} after {age:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn peers_that_keep_stalling_within_the_largest_limit_are_seldom_evicted() {
        let (handshakes, start, mut peers) = (PendingHandshakes::adaptive(2..=MAX), Instant::now(), JoinSet::new());
        while start.elapsed() < 20 * MINUTE {
            let mut permit = handshakes.acquire().await;
            peers.spawn(async move {
                permit.within(MINUTE / 2, pending::<()>()).await;
                permit.note_failure();
                permit.is_evicted().then(|| start.elapsed().as_secs() / MINUTE.as_secs())
            });
            sleep(Duration::from_millis(if peers.len() % 3 == 0 { 2600 } else { 100 })).await;
        }
        let minutes_with_evictions: BTreeSet<_> = peers.join_all().await.into_iter().flatten().collect();
        assert!((2..=8).contains(&minutes_with_evictions.len()), "{minutes_with_evictions:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn quick_handshakes_raise_the_limit_again() {
        let handshakes = PendingHandshakes::adaptive(2..=MAX);
        lock(&handshakes.state).window.note_timeout(MAX / 8);
        serve(&handshakes, |_| sleep(Duration::from_secs(1))).await;
        assert_eq!(lock(&handshakes.state).window.size(), MAX);
    }

    #[tokio::test(start_paused = true)]
    async fn distant_nodes_keep_the_limit_high_even_if_some_are_too_slow() {
        let handshakes = PendingHandshakes::adaptive(2..=MAX);
        let distant = |number| sleep(if number % 4 == 0 { LONG } else { Duration::from_secs(4) });
        for _ in 0..5 {
            assert!(serve(&handshakes, distant).await.0 >= FULL_RATE * 3 / 4);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_largest_limit_is_tried_again_if_the_smallest_makes_nothing_quicker() {
        let handshakes = PendingHandshakes::adaptive(2..=MAX);
        let mostly_stalled = |number| sleep(if number % 4 == 0 { Duration::from_secs(4) } else { LONG });
        for _ in 0..5 {
            assert!(serve(&handshakes, mostly_stalled).await.0 >= MAX);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_peers_lower_the_limit_only_for_a_time_and_only_if_no_quick_node_is_among_them() {
        let handshakes = PendingHandshakes::adaptive(2..=MAX);
        let mostly_stalled = |number| sleep(if number % 100 == 0 { Duration::from_millis(100) } else { LONG });
        assert!(serve(&handshakes, mostly_stalled).await.0 >= FULL_RATE);
        assert!(serve(&handshakes, |_| pending()).await.0 >= FULL_RATE / 2);
    }
}
