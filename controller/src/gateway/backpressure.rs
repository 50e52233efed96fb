//! Admits handshakes no faster than the controller can serve them.
//!
//! Otherwise, when a whole fleet connects to a controller that is short of CPU or has a slow store, every handshake
//! would take so long that it is evicted or its agent gives up, and none would finish. Waiting for a peer does not
//! slow admission, so that slow or stalled peers cannot hold up others.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::yield_now;

/// How many handshakes are admitted in the time that it takes to do the work that is already waiting.
const ADMITTED_AT_ONCE: usize = 8;
/// Enough to fill the store's batches.
const STORE_SLOTS: usize = 128;

pub(super) struct Backpressure {
    admissions: Arc<Semaphore>,
    store_slots: Arc<Semaphore>,
    ssh_threads: Handle,
}

impl Backpressure {
    pub(super) fn new(ssh_threads: Handle) -> Self {
        let [admissions, store_slots] = [ADMITTED_AT_ONCE, STORE_SLOTS].map(Semaphore::new).map(Arc::new);
        Self { admissions, store_slots, ssh_threads }
    }

    /// Waits in order until the controller can serve another handshake, and then for `permit`.
    pub(super) async fn admit<T>(&self, permit: impl Future<Output = T>) -> T {
        let admission = self.admissions.clone().acquire_owned().await;
        let (permit, store_slots) = (permit.await, self.store_slots.clone());
        self.ssh_threads.spawn(async move {
            yield_now().await;
            drop(store_slots.acquire().await);
            drop(admission);
        });
        permit
    }

    /// Runs a new connection's work on the store.
    pub(super) async fn in_store<T>(&self, work: impl Future<Output = T>) -> T {
        let _slot = self.store_slots.acquire().await;
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn admission_stops_while_the_store_is_behind() {
        let (backpressure, start, slow) =
            (Backpressure::new(Handle::current()), Instant::now(), Duration::from_secs(60));
        let admit = async |count| {
            join_all((0..count).map(|_| backpressure.admit(ready(())))).await;
            start.elapsed()
        };
        let stalled = join_all((0..STORE_SLOTS).map(|_| backpressure.in_store(sleep(slow))));
        assert_eq!(admit(1000).await, Duration::ZERO);
        let (_, waited) = tokio::join!(stalled, admit(1000));
        assert_eq!(waited, slow);
    }
}
