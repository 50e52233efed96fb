//! Decides how many handshakes may be in progress, much as TCP does for packets.
//!
//! An eviction has two causes, which need opposite responses. If peers have stalled, the window must be large, so that
//! the queue moves past them. If the network or a proxy is congested, it must be small, or all handshakes share that
//! capacity and none finishes. The duration of a successful handshake shows which is the case. While neither the
//! largest nor the smallest window helps, it alternates between them.
//!
//! Handshakes that all fit in the window are never evicted, so it also shrinks when many of them time out.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

/// How much the window grows for a slow success. Such nodes may only be far away, so they keep it open unless more than
/// a third of the handshakes are evicted.
const SLOW_GROWTH: f64 = 0.5;
/// How many windows must be evicted at the largest or smallest size before the other is tried.
const ROUNDS: f64 = 2.0;
/// Timeouts shrink the window to no less than this share of its largest size. A few peers stall on any open port.
const SHARE_AFTER_TIMEOUTS: f64 = 0.125;
/// Timeouts count only for this long in each `TIMEOUTS_INTERVAL`. Otherwise, peers that always stall would be evicted
/// without end, and each eviction makes runs wait for their offline nodes.
const TIMEOUTS_COUNT_FOR: Duration = Duration::from_secs(30);
const TIMEOUTS_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct CongestionWindow {
    min: f64,
    max: f64,
    size: f64,
    is_congested: bool,
    evicted_at_bound: f64,
    first_timeout: Option<Instant>,
}

impl CongestionWindow {
    pub(super) fn new(sizes: RangeInclusive<usize>) -> Self {
        let (min, max) = (*sizes.start().min(sizes.end()) as f64, *sizes.end() as f64);
        Self { min, max, size: max, is_congested: false, evicted_at_bound: 0.0, first_timeout: None }
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    pub(super) fn note_success(&mut self, was_slow: bool) {
        if !(was_slow && self.is_congested) {
            (self.is_congested, self.evicted_at_bound) = (was_slow, 0.0);
        }
        self.grow(if was_slow { SLOW_GROWTH } else { 1.0 });
    }

    pub(super) fn note_timeout(&mut self, in_progress: usize) {
        let in_progress = in_progress as f64;
        if in_progress < self.min.max(self.max * SHARE_AFTER_TIMEOUTS) {
            return;
        }
        self.first_timeout.take_if(|first| first.elapsed() > TIMEOUTS_INTERVAL);
        if self.first_timeout.get_or_insert_with(Instant::now).elapsed() < TIMEOUTS_COUNT_FOR {
            (self.is_congested, self.size) = (true, self.size.min(in_progress));
        }
    }

    pub(super) fn note_eviction(&mut self) {
        let before = self.size;
        self.grow(if self.is_congested { -1.0 } else { 1.0 });
        if self.size == before {
            self.evicted_at_bound += 1.0;
        }
        if self.evicted_at_bound >= ROUNDS * self.size {
            // From the largest size, the window shrinks as the handshakes in progress are evicted.
            (self.is_congested, self.evicted_at_bound, self.size) = (!self.is_congested, 0.0, self.max);
        }
    }

    fn grow(&mut self, by: f64) {
        self.size = (self.size + by).clamp(self.min, self.max);
    }
}
