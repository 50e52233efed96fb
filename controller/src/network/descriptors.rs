//! Limits the file descriptors that connections use. When none is free, the oldest connection that is not an
//! agent's is closed to admit a new one. An idle connection is chosen, unless most are busy.
//!
//! Age counts from the start of the connection, so a client cannot protect a connection by sending a few bytes or
//! requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::lock::lock;

/// Younger connections are never closed. Otherwise, many clients that connect at once would keep closing each
/// other's connections.
const MIN_AGE_IF_IDLE: Duration = Duration::from_secs(1);
const MIN_AGE_IF_BUSY: Duration = Duration::from_secs(5);
/// Reserved for the store. A sixteenth of the limit is also reserved, for steps that run on the controller.
const RESERVED_FOR_STORE: usize = 64;
/// Reserved for API callers, so that an operator can still inspect a fleet that has outgrown the limit.
const RESERVED_FOR_CALLERS: usize = 16;
/// Applies however high the limit on open files is, because each connection uses memory.
const MAX_NON_AGENTS: usize = 16_384;

pub(crate) struct DescriptorPool {
    limit_for_all: usize,
    /// The limit for connections that are not, or not yet, identified as agents'.
    limit_for_non_agents: usize,
    state: Mutex<State>,
    freed: Notify,
    /// Held by the first waiter, so that waiters are served in order.
    queue: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    /// Includes connections that are about to be closed.
    used: usize,
    agents: usize,
    /// Oldest first.
    idle: BTreeMap<u64, Entry>,
    busy: BTreeMap<u64, Entry>,
}

struct Entry {
    since: Instant,
    close: Arc<Notify>,
}

/// The descriptors of one connection, which starts as idle. Drop this after the connection is closed.
pub(crate) struct DescriptorPermit {
    descriptors: Arc<DescriptorPool>,
    number: u64,
    close: Arc<Notify>,
    usage: Mutex<Usage>,
}

#[derive(PartialEq)]
enum Usage {
    Socket,
    SocketAndFile,
    AgentsSocket,
}

impl DescriptorPool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let limit_for_all = limit.saturating_sub(RESERVED_FOR_STORE + limit / 16).max(limit / 2);
        let (state, freed, queue) = Default::default();
        Arc::new(Self { limit_for_all, limit_for_non_agents: MAX_NON_AGENTS.min(limit / 2), state, freed, queue })
    }

    pub(crate) async fn take(self: &Arc<Self>) -> DescriptorPermit {
        self.take_one().await;
        let (mut state, close) = (lock(&self.state), Arc::<Notify>::default());
        state.last_number += 1;
        let number = state.last_number;
        state.idle.insert(number, Entry { since: Instant::now(), close: close.clone() });
        DescriptorPermit { descriptors: self.clone(), number, close, usage: Usage::Socket.into() }
    }

    async fn take_one(&self) {
        let _first = self.queue.lock().await;
        loop {
            let check_again = {
                let mut state = lock(&self.state);
                if state.used < self.limit_for_all && state.used - state.agents < self.limit_for_non_agents {
                    state.used += 1;
                    return;
                }
                state.close_oldest()
            };
            let _ = timeout_at(check_again, self.freed.notified()).await;
        }
    }
}

impl State {
    /// Closes the oldest connection, if it is old enough. Returns when to check again.
    fn close_oldest(&mut self) -> Instant {
        let (now, most_are_busy) = (Instant::now(), self.busy.len() > self.idle.len());
        let idle = self.idle.first_entry().map(|it| (it.get().since + MIN_AGE_IF_IDLE, it));
        let busy = self.busy.first_entry().filter(|_| most_are_busy).map(|it| (it.get().since + MIN_AGE_IF_BUSY, it));
        let mut check_again = now + MIN_AGE_IF_IDLE;
        for (due, entry) in idle.into_iter().chain(busy) {
            if due <= now {
                entry.remove().close.notify_one();
                break;
            }
            check_again = check_again.min(due);
        }
        check_again
    }
}

impl DescriptorPermit {
    /// Resolves when the connection must be closed to admit another.
    pub(crate) async fn evicted(&self) {
        self.close.notified().await;
    }

    /// A connection is busy while it handles a request or waits for a handshake permit.
    pub(crate) fn set_busy(&self, is_busy: bool) {
        let State { idle, busy, .. } = &mut *lock(&self.descriptors.state);
        let (from, to) = if is_busy { (idle, busy) } else { (busy, idle) };
        to.extend(from.remove_entry(&self.number));
    }

    /// Takes a second descriptor, for a file that the connection will send.
    pub(crate) async fn add_file(&self) {
        if *lock(&self.usage) == Usage::Socket {
            self.descriptors.take_one().await;
            *lock(&self.usage) = Usage::SocketAndFile;
        }
    }

    /// Marks the connection as an agent's, which is never closed to admit another. Returns false if the
    /// connection is already being closed, or if agents are at their limit.
    pub(crate) fn assign_to_agent(&self) -> bool {
        let mut state = lock(&self.descriptors.state);
        if state.agents + RESERVED_FOR_CALLERS >= self.descriptors.limit_for_all {
            tracing::warn!("an agent was refused because file descriptors ran out: raise the limit on open files");
            return false;
        }
        if state.idle.remove(&self.number).or_else(|| state.busy.remove(&self.number)).is_none() {
            return false;
        }
        state.agents += 1;
        // A proxy may reuse the connection of a download for a WebSocket.
        if std::mem::replace(&mut *lock(&self.usage), Usage::AgentsSocket) == Usage::SocketAndFile {
            state.used -= 1;
        }
        self.descriptors.freed.notify_one();
        true
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        let mut state = lock(&self.descriptors.state);
        state.idle.remove(&self.number);
        state.busy.remove(&self.number);
        match *lock(&self.usage) {
            Usage::Socket => state.used -= 1,
            Usage::SocketAndFile => state.used -= 2,
            Usage::AgentsSocket => (state.used, state.agents) = (state.used - 1, state.agents - 1),
        }
        self.descriptors.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::select_all;

    use super::*;

    const LIMIT: usize = 1024;

    async fn take(descriptors: &Arc<DescriptorPool>, count: usize) -> Vec<DescriptorPermit> {
        let mut permits = Vec::new();
        for _ in 0..count {
            permits.push(descriptors.take().await);
        }
        permits
    }

    /// Admits one more connection, and returns the index of the connection that was closed for it.
    async fn displace(descriptors: &Arc<DescriptorPool>, permits: &mut Vec<DescriptorPermit>) -> usize {
        let close = async {
            let at = select_all(permits.iter().map(|permit| Box::pin(permit.evicted()))).await.1;
            permits.remove(at);
            at
        };
        let (new, at) = tokio::join!(descriptors.take(), close);
        permits.push(new);
        at
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_idle_connection_is_closed_and_a_busy_one_only_if_most_are_busy() {
        let (descriptors, start) = (DescriptorPool::new(LIMIT), Instant::now());
        let mut permits = take(&descriptors, LIMIT / 2).await;
        permits[0].set_busy(true);
        permits[1].set_busy(true);
        permits[1].set_busy(false);
        assert_eq!((displace(&descriptors, &mut permits).await, start.elapsed()), (1, MIN_AGE_IF_IDLE));
        permits.iter().for_each(|permit| permit.set_busy(true));
        assert_eq!((displace(&descriptors, &mut permits).await, start.elapsed()), (0, MIN_AGE_IF_BUSY));
    }

    #[tokio::test(start_paused = true)]
    async fn agents_are_never_closed_and_leave_some_descriptors_for_callers() {
        let (descriptors, mut permits) = (DescriptorPool::new(LIMIT), Vec::new());
        loop {
            let permit = descriptors.take().await;
            if !permit.assign_to_agent() {
                break;
            }
            permits.push(permit);
        }
        let agents = permits.len();
        assert_eq!(agents, 880);
        permits.extend(take(&descriptors, RESERVED_FOR_CALLERS - 1).await);
        permits[agents].add_file().await;
        assert_eq!(displace(&descriptors, &mut permits).await, agents);
    }
}
