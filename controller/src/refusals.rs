//! Records what was refused, at a bounded rate. Only failures come here, so no flood of them can keep
//! a valid key or token out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lastrites_model::{NodeId, excerpt};

use crate::context::Context;
use crate::lock::lock;
use crate::store::Actor;

const WINDOW: Duration = Duration::from_secs(60);
const PER_ADDRESS: u32 = 50;
const IN_ALL: u32 = 200;
/// How long the answer is held back past the limit.
const PENALTY: Duration = Duration::from_millis(500);
const TEXT_LIMIT: usize = 500;

/// Strangers have a window of their own, so that they cannot hide what a stolen key tries.
#[derive(Default)]
pub(crate) struct Refusals {
    of_keys: Mutex<Window>,
    of_strangers: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    /// It has at most [`IN_ALL`] entries.
    by_address: HashMap<IpAddr, u32>,
    recorded: u32,
    passed_over: u64,
}

impl Window {
    /// If this one is to be recorded, how many were not since the last that was.
    fn admit(&mut self, from: IpAddr, now: Instant) -> Option<u64> {
        if self.began.is_none_or(|began| now - began >= WINDOW) {
            *self = Self { began: Some(now), passed_over: self.passed_over, ..Self::default() };
        }
        if self.recorded >= IN_ALL || self.by_address.get(&from).is_some_and(|count| *count >= PER_ADDRESS) {
            self.passed_over += 1;
            return None;
        }
        self.recorded += 1;
        *self.by_address.entry(from).or_default() += 1;
        Some(std::mem::take(&mut self.passed_over))
    }
}

impl Context {
    /// Call it before answering, since past the limit it waits. `what` may quote the caller.
    pub(crate) async fn record_refusal(&self, actor: Actor, from: IpAddr, node: Option<NodeId>, what: &str) {
        let window = if matches!(actor, Actor::Key(_)) { &self.refusals.of_keys } else { &self.refusals.of_strangers };
        let admitted = lock(window).admit(from, Instant::now());
        let Some(passed_over) = admitted else { return tokio::time::sleep(PENALTY).await };
        let mut what = excerpt(what, TEXT_LIMIT);
        if passed_over > 0 {
            what += &format!(" ({passed_over} refusals before it were past the limit, and have no entry)");
        }
        if let Err(error) = self.store.record_refusal(actor, node, what).await {
            self.report(&error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_use_up_the_record_and_what_it_left_out_is_counted() {
        let (mut window, now) = (Window::default(), Instant::now());
        let [noisy, other] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        assert_eq!((0..5000).filter_map(|_| window.admit(noisy, now)).count(), PER_ADDRESS as usize);
        assert_eq!(window.admit(other, now), Some(4950));
        assert_eq!(window.admit(noisy, now), None);
        assert_eq!(window.admit(noisy, now + WINDOW), Some(1));
    }

    #[test]
    fn many_addresses_cannot_grow_the_store_or_the_table_without_bound() {
        let (mut window, now) = (Window::default(), Instant::now());
        let recorded =
            (0..5000).filter_map(|number| window.admit(std::net::Ipv4Addr::from(number).into(), now)).count();
        assert_eq!([recorded, window.by_address.len()], [IN_ALL as usize; 2]);
    }
}
