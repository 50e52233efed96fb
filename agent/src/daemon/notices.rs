//! Acts on the host's notice: reports it on a link, or runs the node's steps if there is no controller.

use std::time::Duration;

use lastrites_protocol::message::{HostAction, HostNotice, Report, ToController};
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::Daemon;
use crate::link::Outbox;
use crate::metadata::{Metadata, Watcher};
use crate::offline::{self, Occasion, journal_report};
use crate::state::State;
use crate::steps::StepSettings;

/// How long a preempted node tries to reach the controller. GCP and Azure give only 30 s.
const PREEMPTION_TIMEOUT: Duration = Duration::from_secs(5);
/// A scaling group usually holds its host, so the node outwaits a restart of the controller.
const SCALE_IN_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Notices {
    pub(super) watcher: Watcher,
    /// Since when the host has had a notice of its termination, and no link.
    alone_since: Option<Instant>,
    /// The node has run its own steps, or the controller has ended the notice.
    is_handled: bool,
}

impl Notices {
    pub(super) fn new(watcher: Watcher) -> Self {
        Self { watcher, alone_since: None, is_handled: false }
    }

    /// Sends what differs from `sent`, which is what this link has carried so far.
    pub(super) fn report(&mut self, outbox: &Outbox, state: &State, sent: &mut Metadata) {
        let current = self.watcher.current();
        if current.group != sent.group {
            outbox.send_first(&ToController::CloudGroup(current.group.clone()));
        }
        if let Some(notice) = current.notice.filter(|notice| sent.notice != Some(*notice)) {
            outbox.send_first(&ToController::Notice(notice));
        }
        self.expect_stop(state);
        (*sent, self.alone_since) = (current, None);
    }

    /// The poweroff may come before the controller's next assignment does.
    pub(super) fn expect_stop(&self, state: &State) {
        if self.watcher.current().notice.is_some_and(|notice| notice.action == HostAction::Stop) {
            state.suspend_on_shutdown();
        }
    }

    pub(super) fn ended(&mut self, has_succeeded: bool) {
        self.is_handled = true;
        if has_succeeded {
            self.watcher.approve();
        }
    }

    /// Resolves once the node should stop trying to connect, and act alone. Cancel safe.
    pub(super) async fn left_alone(&mut self, state: &State) -> HostNotice {
        loop {
            self.expect_stop(state);
            let is_due = |notice: &HostNotice| notice.action == HostAction::Terminate && !self.is_handled;
            let Some(notice) = self.watcher.current().notice.filter(is_due) else {
                self.alone_since = None;
                self.watcher.changed().await;
                continue;
            };
            let timeout = if notice.is_preemption { PREEMPTION_TIMEOUT } else { SCALE_IN_TIMEOUT };
            tokio::select! {
                () = sleep_until(*self.alone_since.get_or_insert_with(Instant::now) + timeout) => return notice,
                () = self.watcher.changed() => {}
            }
        }
    }
}

impl Daemon {
    /// The node does not connect meanwhile, so no start request can race with a step that it starts itself.
    pub(super) async fn tear_down_alone(&mut self, notice: HostNotice) {
        self.notices.is_handled = true;
        let Ok(stored) = self.state.assignment() else { return };
        // Every attempt of this boot counts, so that a restart of the agent does not repeat a step that has failed.
        let Report { boot, entries, .. } = journal_report(&self.journal);
        let earlier: Vec<_> =
            entries.into_iter().filter(|entry| entry.boot != boot).map(|entry| entry.attempt).collect();
        let (assigned, deadline) = (stored.on_notice.clone(), notice.deadline_ms.map(|ms| ms / 1000));
        let occasion = Occasion { assigned, reason: notice.reason(), deadline, earlier: &earlier };
        let settings = StepSettings { first_on_path: None, trusted_signers: self.trusted_signers.as_deref() };
        info!("the host is about to be removed, and the controller is unreachable");
        info!("{}", offline::run(self.state.identity(), &mut self.journal, settings, stored, occasion).await);
    }
}
