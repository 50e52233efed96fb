//! Admits handshakes no faster than the controller can serve them.
//!
//! Otherwise, when a whole fleet connects to a controller that is short of CPU or has a slow store, every handshake
//! would take so long that it is evicted or its agent gives up, and none would finish. Waiting for a peer does not
//! slow admission, so that slow or stalled peers cannot hold up others.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::yield_now;

/// How many handshakes are admitted in the time that it takes to do the work that is already waiting.
const ADMITTED_AT_ONCE: usize = 8;
/// None is admitted while this many are waiting for the store. That is enough to fill its batches.
const STORE_BACKLOG: usize = 128;

pub(super) struct Backpressure {
    admissions: Arc<Semaphore>,
    waiting_for_store: watch::Sender<usize>,
    ssh_threads: Handle,
}

impl Backpressure {
    pub(super) fn new(ssh_threads: Handle) -> Self {
        Self {
            admissions: Semaphore::new(ADMITTED_AT_ONCE).into(),
            waiting_for_store: watch::Sender::new(0),
            ssh_threads,
        }
    }

    /// Waits in order until the controller can serve another handshake, and then for `permit`.
    pub(super) async fn admit<T>(&self, permit: impl Future<Output = T>) -> T {
        let admission = self.admissions.clone().acquire_owned().await;
        let (permit, mut waiting) = (permit.await, self.waiting_for_store.subscribe());
        self.ssh_threads.spawn(async move {
            yield_now().await;
            let _ = waiting.wait_for(|count| *count < STORE_BACKLOG).await;
            drop(admission);
        });
        permit
    }

    /// Runs a new connection's work on the store. That is only counted, so a handshake that has passed the queue does
    /// not wait here.
    pub(super) async fn in_store<T>(&self, work: impl Future<Output = T>) -> T {
        self.waiting_for_store.send_modify(|count| *count += 1);
        let _counted = Counted(&self.waiting_for_store);
        work.await
    }
}

struct Counted<'a>(&'a watch::Sender<usize>);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use futures_util::FutureExt;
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
        let stalled = join_all((0..STORE_BACKLOG).map(|_| backpressure.in_store(sleep(slow))));
        assert_eq!(admit(1000).await, Duration::ZERO);
        let (_, waited) = tokio::join!(stalled, admit(1000));
        assert_eq!(waited, slow);
    }

    #[tokio::test]
    async fn only_a_few_are_admitted_until_the_ssh_threads_have_had_a_turn() {
        let backpressure = Backpressure::new(Handle::current());
        let admitted = || (0..100).filter_map(|_| backpressure.admit(ready(())).now_or_never()).count();
        assert_eq!(admitted(), ADMITTED_AT_ONCE);
        backpressure.admit(ready(())).await;
    }
}
