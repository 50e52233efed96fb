//! Shares the process's file descriptors out among connections. When they run short, the oldest connection that
//! is not an agent's is closed for the newcomer: an idle one, unless most are busy.
//!
//! Age counts from the connection's start, so no trickle of bytes or of requests keeps one young.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::lock::lock;

/// None is closed sooner, or a crowd that dials all at once would keep closing its own.
const LEAST_AGE_IF_IDLE: Duration = Duration::from_secs(1);
const LEAST_AGE_IF_BUSY: Duration = Duration::from_secs(5);
/// For the store, and with a sixteenth of the limit for the controller's own steps.
const NOT_FOR_CONNECTIONS: usize = 64;
/// So that a fleet that has outgrown the limit can still be looked at.
const NOT_FOR_AGENTS: usize = 16;
/// However high the limit, each costs memory.
const MOST_FOR_OTHERS: usize = 16_384;

pub(crate) struct Descriptors {
    for_all: usize,
    /// For connections that are not, or not yet, agents'.
    for_others: usize,
    state: Mutex<State>,
    freed: Notify,
    /// Held by the first in line.
    line: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    /// With those of connections that are about to be closed.
    used: usize,
    agents: usize,
    /// Oldest first.
    idle: BTreeMap<u64, Holder>,
    busy: BTreeMap<u64, Holder>,
}

struct Holder {
    since: Instant,
    close: Arc<Notify>,
}

/// One connection's. It is idle at first. Drop it once the connection is closed.
pub(crate) struct Share {
    descriptors: Arc<Descriptors>,
    number: u64,
    close: Arc<Notify>,
    holds: Mutex<Holds>,
}

#[derive(PartialEq)]
enum Holds {
    Socket,
    SocketAndFile,
    AgentsSocket,
}

impl Descriptors {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let for_all = limit.saturating_sub(NOT_FOR_CONNECTIONS + limit / 16).max(limit / 2);
        let (state, freed, line) = Default::default();
        Arc::new(Self { for_all, for_others: MOST_FOR_OTHERS.min(limit / 2), state, freed, line })
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Share {
        self.take_one().await;
        let (mut state, close) = (lock(&self.state), Arc::<Notify>::default());
        state.last_number += 1;
        let number = state.last_number;
        state.idle.insert(number, Holder { since: Instant::now(), close: close.clone() });
        Share { descriptors: self.clone(), number, close, holds: Holds::Socket.into() }
    }

    async fn take_one(&self) {
        let _first = self.line.lock().await;
        loop {
            let look_again = {
                let mut state = lock(&self.state);
                if state.used < self.for_all && state.used - state.agents < self.for_others {
                    state.used += 1;
                    return;
                }
                state.close_oldest()
            };
            let _ = timeout_at(look_again, self.freed.notified()).await;
        }
    }
}

impl State {
    /// If one is old enough. Returns when to look again.
    fn close_oldest(&mut self) -> Instant {
        let (now, most_are_busy) = (Instant::now(), self.busy.len() > self.idle.len());
        let idle = self.idle.first_entry().map(|it| (it.get().since + LEAST_AGE_IF_IDLE, it));
        let busy = self.busy.first_entry().filter(|_| most_are_busy).map(|it| (it.get().since + LEAST_AGE_IF_BUSY, it));
        let mut look_again = now + LEAST_AGE_IF_IDLE;
        for (due, holder) in idle.into_iter().chain(busy) {
            if due <= now {
                holder.remove().close.notify_one();
                break;
            }
            look_again = look_again.min(due);
        }
        look_again
    }
}

impl Share {
    /// Returns when the connection must be closed.
    pub(crate) async fn is_needed(&self) {
        self.close.notified().await;
    }

    /// While it has a request to answer, or waits for its turn.
    pub(crate) fn set_busy(&self, is_busy: bool) {
        let State { idle, busy, .. } = &mut *lock(&self.descriptors.state);
        let (from, to) = if is_busy { (idle, busy) } else { (busy, idle) };
        to.extend(from.remove_entry(&self.number));
    }

    /// Takes a second descriptor, for a file that it is to send.
    pub(crate) async fn add_file(&self) {
        if *lock(&self.holds) == Holds::Socket {
            self.descriptors.take_one().await;
            *lock(&self.holds) = Holds::SocketAndFile;
        }
    }

    /// From now on it is never closed for another. False if it already must be, or agents have all that they may.
    pub(crate) fn give_to_agent(&self) -> bool {
        let mut state = lock(&self.descriptors.state);
        if state.agents + NOT_FOR_AGENTS >= self.descriptors.for_all {
            tracing::warn!("an agent was turned away: raise the limit on open files");
            return false;
        }
        if state.idle.remove(&self.number).or_else(|| state.busy.remove(&self.number)).is_none() {
            return false;
        }
        state.agents += 1;
        *lock(&self.holds) = Holds::AgentsSocket;
        self.descriptors.freed.notify_one();
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.descriptors.state);
        state.idle.remove(&self.number);
        state.busy.remove(&self.number);
        match *lock(&self.holds) {
            Holds::Socket => state.used -= 1,
            Holds::SocketAndFile => state.used -= 2,
            Holds::AgentsSocket => (state.used, state.agents) = (state.used - 1, state.agents - 1),
        }
        self.descriptors.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::select_all;

    use super::*;

    const LIMIT: usize = 1024;

    async fn take(descriptors: &Arc<Descriptors>, count: usize) -> Vec<Share> {
        let mut shares = Vec::new();
        for _ in 0..count {
            shares.push(descriptors.take().await);
        }
        shares
    }

    /// Lets one more in, and returns the place of the one that was closed for it.
    async fn displace(descriptors: &Arc<Descriptors>, shares: &mut Vec<Share>) -> usize {
        let close = async {
            let at = select_all(shares.iter().map(|share| Box::pin(share.is_needed()))).await.1;
            shares.remove(at);
            at
        };
        let (new, at) = tokio::join!(descriptors.take(), close);
        shares.push(new);
        at
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_idle_connection_makes_room_and_a_busy_one_only_if_most_are() {
        let (descriptors, began) = (Descriptors::new(LIMIT), Instant::now());
        let mut shares = take(&descriptors, LIMIT / 2).await;
        shares[0].set_busy(true);
        shares[1].set_busy(true);
        shares[1].set_busy(false);
        assert_eq!((displace(&descriptors, &mut shares).await, began.elapsed()), (1, LEAST_AGE_IF_IDLE));
        shares.iter().for_each(|share| share.set_busy(true));
        assert_eq!((displace(&descriptors, &mut shares).await, began.elapsed()), (0, LEAST_AGE_IF_BUSY));
    }

    #[tokio::test(start_paused = true)]
    async fn agents_are_never_closed_and_leave_some_for_callers() {
        let (descriptors, mut shares) = (Descriptors::new(LIMIT), Vec::new());
        loop {
            let share = descriptors.take().await;
            if !share.give_to_agent() {
                break;
            }
            shares.push(share);
        }
        let agents = shares.len();
        assert_eq!(agents, 880);
        shares.extend(take(&descriptors, NOT_FOR_AGENTS - 1).await);
        shares[agents].add_file().await;
        assert_eq!(displace(&descriptors, &mut shares).await, agents);
    }
}
