//! The offline nodes that a run is waiting for. When a whole fleet connects at once, theirs are the first handshakes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use lastrites_protocol::link::identification;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::context::Context;
use crate::error::Result;
use crate::store::runs;

const INTERVAL: Duration = Duration::from_millis(200);
/// If more nodes are awaited, the others take their place as these connect.
const LIMIT: i64 = 1000;

#[derive(Default)]
pub(super) struct Awaited {
    /// The lines with which their agents open SSH.
    identifications: watch::Sender<HashSet<Vec<u8>>>,
    has_queue: Notify,
}

impl Awaited {
    /// Returns when a run is waiting for the node whose agent has sent these first bytes.
    pub(super) async fn includes(&self, first_bytes: &[u8]) {
        let line = first_bytes.split(|byte| *byte == b'\r').next().unwrap_or_default();
        let mut identifications = self.identifications.subscribe();
        self.has_queue.notify_one();
        let _ = identifications.wait_for(|awaited| awaited.contains(line)).await;
    }

    /// Reads the store only while a connection is in the queue, and for at most a tenth of that time. Never returns.
    pub(super) async fn track(&self, context: &Context) {
        loop {
            self.has_queue.notified().await;
            while !self.identifications.is_closed() {
                let started = Instant::now();
                self.refresh(context).await.unwrap_or_else(|error| context.report(&error));
                sleep(INTERVAL.max(started.elapsed() * 9).min(INTERVAL * 10)).await;
            }
        }
    }

    async fn refresh(&self, context: &Context) -> Result<()> {
        let keys = runs::awaited_keys(&mut context.store.read().await?, LIMIT).await?;
        let latest: HashSet<_> = keys.iter().map(|key| identification(key).into_bytes()).collect();
        self.identifications.send_if_modified(|known| !latest.is_subset(&std::mem::replace(known, latest.clone())));
        Ok(())
    }
}
