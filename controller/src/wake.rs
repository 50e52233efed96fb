//! The wake-up signal. It says only that something in the store may have changed, so a signal that
//! is repeated or merged with another does no harm. Subscribe first, then read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, RunId};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::lock::lock;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// Some node's timer has been set.
    Due,
    /// Some node has connected, or come into service.
    Arrival,
    /// Some API key has been revoked.
    Keys,
    /// Some controller has renewed its lease, or handed it back.
    Leases,
    /// There is something to do for whoever has this node's link or runs one of its steps.
    PendingActions(NodeId),
    /// This node's link has come, gone or answered a challenge.
    Link(NodeId),
    /// This node's runbook, vars or round.
    Assignment(NodeId),
    Runbook(RunbookName),
    /// This run's state or output.
    Run(RunId),
}

#[derive(Default)]
pub(crate) struct Wakeups {
    inboxes: Mutex<BTreeMap<(Topic, u64), Arc<Inbox>>>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct Inbox {
    topics: Mutex<BTreeSet<Topic>>,
    notify: Notify,
}

pub(crate) struct Subscription {
    wakeups: Arc<Wakeups>,
    id: u64,
    topics: Vec<Topic>,
    inbox: Arc<Inbox>,
}

impl Inbox {
    fn post(&self, topic: &Topic) {
        lock(&self.topics).insert(topic.clone());
        self.notify.notify_one();
    }
}

impl Wakeups {
    pub(crate) fn wake(&self, topic: &Topic) {
        for (_, inbox) in lock(&self.inboxes).range((topic.clone(), 0)..=(topic.clone(), u64::MAX)) {
            inbox.post(topic);
        }
    }

    pub(crate) fn wake_all(&self) {
        lock(&self.inboxes).iter().for_each(|((topic, _), inbox)| inbox.post(topic));
    }

    pub(crate) fn subscribe(self: &Arc<Self>, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (topics, inbox) = (Vec::from_iter(topics), Arc::<Inbox>::default());
        lock(&self.inboxes).extend(topics.iter().map(|topic| ((topic.clone(), id), inbox.clone())));
        Subscription { wakeups: self.clone(), id, topics, inbox }
    }
}

impl Subscription {
    /// The topics woken since the last call, once there are any. Safe to use in `select!`.
    pub(crate) async fn next(&mut self) -> BTreeSet<Topic> {
        loop {
            let topics = std::mem::take(&mut *lock(&self.inbox.topics));
            if !topics.is_empty() {
                return topics;
            }
            self.inbox.notify.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut inboxes = lock(&self.wakeups.inboxes);
        for topic in self.topics.drain(..) {
            inboxes.remove(&(topic, self.id));
        }
    }
}
