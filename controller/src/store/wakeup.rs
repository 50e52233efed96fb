//! Wake-ups: signals that something in the store may have changed.
//!
//! A wake-up carries only a topic, so it is harmless to repeat or merge wake-ups. To miss no change, subscribe
//! first and then read the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use lastrites_model::api::{NamespaceName, NoticeId};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, RunId};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::lock::lock;

/// What has changed. Controllers that share a PostgreSQL database send topics to each other as JSON.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// Wakes every subscriber, because wake-ups may have been lost.
    All,
    /// A node's timer was set.
    Due,
    /// A node connected, or entered service.
    Arrival,
    /// An API key was revoked.
    Keys,
    /// A controller renewed or released its lease.
    Leases,
    /// Another controller has refused or dropped a connection that may have been a node's.
    Outage,
    /// A group was added or removed.
    Groups,
    /// A notice was recorded, or has ended.
    Notices,
    /// An alert was fired or resolved.
    Alerts,
    /// A notification waits for its delivery.
    Deliveries,
    /// This notice changed.
    Notice(NoticeId),
    /// There is work for the task that has this node's link, or that runs one of its steps.
    PendingActions(NodeId),
    /// This node's link opened, closed or answered a challenge.
    Link(NodeId),
    /// This node's runbook, vars, generation or drain changed.
    Assignment(NodeId),
    /// This runbook has a new version, or its nodes were moved to another runbook.
    Runbook(NamespaceName, RunbookName),
    /// This run's state or output changed.
    Run(RunId),
}

#[derive(Default)]
pub(super) struct Wakeups {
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
    pub(super) fn wake(&self, topic: &Topic) {
        let inboxes = lock(&self.inboxes);
        let woken = match topic {
            Topic::All => inboxes.range(..),
            _ => inboxes.range((topic.clone(), 0)..=(topic.clone(), u64::MAX)),
        };
        woken.for_each(|((topic, _), inbox)| inbox.post(topic));
    }

    pub(super) fn subscribe(self: &Arc<Self>, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (topics, inbox) = (Vec::from_iter(topics), Arc::<Inbox>::default());
        lock(&self.inboxes).extend(topics.iter().map(|topic| ((topic.clone(), id), inbox.clone())));
        Subscription { wakeups: self.clone(), id, topics, inbox }
    }
}

impl Subscription {
    /// Waits for a wake-up, and returns the topics that were woken since the last call. Cancel safe.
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
