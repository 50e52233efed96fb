//! Records refused requests in the audit trail, at a limited rate. Only failures are limited, so a flood of them
//! cannot block a valid API key or join token.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lastrites_model::api::NamespaceName;
use lastrites_model::{NodeId, excerpt};

use super::{Actor, Lock, Store, audit};
use crate::error::Result;
use crate::lock::lock;

const WINDOW: Duration = Duration::from_secs(60);
const LIMIT_PER_ADDRESS: u32 = 50;
const TOTAL_LIMIT: u32 = 200;
/// How long the response to a refused request is delayed when the rate is over the limit.
const PENALTY: Duration = Duration::from_millis(500);
const TEXT_LIMIT: usize = 500;

/// Anonymous callers have a separate limit, so that their refusals cannot hide what someone does with a stolen
/// key.
#[derive(Default)]
pub(super) struct RefusalLimiter {
    of_keys: Mutex<Window>,
    of_anonymous: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    /// Has at most [`TOTAL_LIMIT`] entries.
    by_address: HashMap<IpAddr, u32>,
    recorded: u32,
    skipped: u64,
}

impl Window {
    /// Returns `None` if this refusal must not be recorded. Otherwise returns how many were skipped since the
    /// last recorded one.
    fn admit(&mut self, from: IpAddr, now: Instant) -> Option<u64> {
        if self.start.is_none_or(|start| now - start >= WINDOW) {
            *self = Self { start: Some(now), skipped: self.skipped, ..Self::default() };
        }
        if self.recorded >= TOTAL_LIMIT || self.by_address.get(&from).is_some_and(|count| *count >= LIMIT_PER_ADDRESS) {
            self.skipped += 1;
            return None;
        }
        self.recorded += 1;
        *self.by_address.entry(from).or_default() += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

impl Store {
    /// Over the rate limit, this waits for [`PENALTY`] and records nothing.
    pub(crate) async fn record_refusal(
        &self,
        actor: Actor,
        from: IpAddr,
        namespace: NamespaceName,
        node: Option<NodeId>,
        what: &str,
    ) -> Result<()> {
        let window = if matches!(actor, Actor::Key(_)) { &self.refusals.of_keys } else { &self.refusals.of_anonymous };
        let admitted = lock(window).admit(from, Instant::now());
        let Some(skipped) = admitted else {
            tokio::time::sleep(PENALTY).await;
            return Ok(());
        };
        let mut what = excerpt(what, TEXT_LIMIT);
        if skipped > 0 {
            what += &format!(" ({skipped} earlier refusals were over the rate limit, and have no entry)");
        }
        let mut tx = self.begin_unverified(Lock::Shared, actor).await?;
        tx.entries.push(audit::Entry { namespace, node, refused: true, what });
        tx.commit().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_use_the_whole_limit_and_skipped_refusals_are_counted() {
        let (mut window, now) = (Window::default(), Instant::now());
        let [noisy, other] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        assert_eq!((0..5000).filter_map(|_| window.admit(noisy, now)).count(), LIMIT_PER_ADDRESS as usize);
        assert_eq!(window.admit(other, now), Some(4950));
        assert_eq!(window.admit(noisy, now), None);
        assert_eq!(window.admit(noisy, now + WINDOW), Some(1));
    }

    #[test]
    fn many_addresses_cannot_grow_the_store_or_the_table_without_bound() {
        let (mut window, now) = (Window::default(), Instant::now());
        let recorded =
            (0..5000).filter_map(|number| window.admit(std::net::Ipv4Addr::from(number).into(), now)).count();
        assert_eq!([recorded, window.by_address.len()], [TOTAL_LIMIT as usize; 2]);
    }
}
