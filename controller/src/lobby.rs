//! A cap on connections that have yet to finish their handshake. When it is reached, newcomers wait in
//! line, and the one that has dawdled longest makes room: so merely holding connections open keeps nobody
//! out. A flood of new ones can.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use crate::lock::lock;

/// No seat is taken away sooner, or a fleet that dials all at once would keep evicting itself.
const LEAST_STAY: Duration = Duration::from_secs(5);

pub(crate) struct Lobby {
    size: usize,
    /// Oldest first. Dropping a sender evicts.
    seats: Mutex<BTreeMap<u64, (Instant, watch::Sender<()>)>>,
    freed: Notify,
    /// Held by the first in line. It has the number of the last seat given.
    line: tokio::sync::Mutex<u64>,
}

/// Drop it once the handshake is done.
pub(crate) struct Seat {
    lobby: Arc<Lobby>,
    number: u64,
    held: watch::Receiver<()>,
}

impl Lobby {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        let (seats, freed, line) = Default::default();
        Arc::new(Self { size, seats, freed, line })
    }

    pub(crate) async fn enter(self: &Arc<Self>) -> Seat {
        let mut last = self.line.lock().await;
        *last += 1;
        let number = *last;
        loop {
            let patience = {
                let mut seats = lock(&self.seats);
                match seats
                    .first_key_value()
                    .filter(|_| seats.len() >= self.size)
                    .map(|(_, (since, _))| *since + LEAST_STAY)
                {
                    Some(until) if until > Instant::now() => until,
                    overdue => {
                        overdue.and_then(|_| seats.pop_first());
                        let (sender, held) = watch::channel(());
                        seats.insert(number, (Instant::now(), sender));
                        return Seat { lobby: self.clone(), number, held };
                    }
                }
            };
            let _ = timeout_at(patience, self.freed.notified()).await;
        }
    }
}

impl Seat {
    /// None if the seat was taken away, or the time ran out.
    pub(crate) async fn within<T>(&mut self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = tokio::time::timeout(limit, work) => done.ok(),
            _ = self.held.changed() => None,
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.lobby.seats).remove(&self.number);
        self.lobby.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const SEATS: usize = 3;
    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn a_full_lobby_admits_the_next_as_soon_as_one_leaves_or_has_dawdled() {
        let (lobby, began, mut seats) = (Lobby::new(SEATS), Instant::now(), Vec::new());
        for _ in 0..SEATS {
            seats.push(lobby.enter().await);
        }
        let leave = async { drop(seats.pop()) };
        let (mut next, ()) = tokio::join!(lobby.enter(), leave);
        assert_eq!(began.elapsed(), Duration::ZERO);

        let _last = lobby.enter().await;
        assert_eq!(seats[0].within(LONG, pending::<()>()).await, None);
        assert_eq!(began.elapsed(), LEAST_STAY);
        assert_eq!(next.within(LONG, tokio::time::sleep(LEAST_STAY)).await, Some(()));
    }
}
