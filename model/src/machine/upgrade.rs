//! Decides when a node may replace its agent: only while nothing runs on it.

use std::time::Duration;

use lastrites_protocol::upgrade::{Order, Staged, UpgradeId, UpgradeOutcome};
use serde::{Deserialize, Serialize};

use super::{Context, NodeRuntime};
use crate::Time;
use crate::api::{self, NodeState, UpgradeState};

const LINK_LOST: &str = "its link was lost before it could install";

/// A node's last upgrade.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgrade {
    pub id: UpgradeId,
    from: String,
    pub phase: UpgradePhase,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradePhase {
    /// It lasts only as long as the link on which it was requested.
    Preparing {
        order: Order,
        deadline: Time,
    },
    Installing(Staged),
    Ended(UpgradeOutcome),
}

#[derive(Debug, Clone)]
pub struct UpgradeRequest {
    pub order: Order,
    /// The agent's version.
    pub from: String,
    pub wait: Duration,
}

impl NodeRuntime {
    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.upgrade.as_deref()
    }

    /// `release` is the agent's version on its last link.
    pub fn upgrade_view(&self, release: &str) -> Option<api::Upgrade> {
        let Upgrade { id, from, phase } = self.upgrade()?.clone();
        let (state, failure) = match phase {
            UpgradePhase::Preparing { .. } if self.link.is_none() => (UpgradeState::Failed, Some(LINK_LOST.to_owned())),
            UpgradePhase::Preparing { .. } => (UpgradeState::Preparing, None),
            UpgradePhase::Installing(_) => (UpgradeState::Installing, None),
            UpgradePhase::Ended(UpgradeOutcome::Upgraded) => (UpgradeState::Upgraded, None),
            UpgradePhase::Ended(UpgradeOutcome::Unchanged) => (UpgradeState::Unchanged, None),
            UpgradePhase::Ended(UpgradeOutcome::Packaged) => (UpgradeState::Packaged, None),
            UpgradePhase::Ended(UpgradeOutcome::Failed(why)) => (UpgradeState::Failed, Some(why)),
        };
        Some(api::Upgrade { id, state, from, release: release.to_owned(), failure })
    }

    fn upgrade_phase(&mut self, id: &UpgradeId) -> Option<&mut UpgradePhase> {
        self.upgrade.as_mut().filter(|upgrade| upgrade.id == *id).map(|upgrade| &mut upgrade.phase)
    }
}

pub(super) fn request(runtime: &mut NodeRuntime, UpgradeRequest { order, from, wait }: UpgradeRequest, now: Time) {
    let (id, phase) = (order.id.clone(), UpgradePhase::Preparing { order, deadline: now + wait });
    runtime.upgrade = Some(Box::new(Upgrade { id, from, phase }));
}

/// Leaves the upgrade as it is while the node has a run. The agent then asks again.
pub(super) fn ready(runtime: &mut NodeRuntime, staged: Staged, Context { facts, now }: &Context<'_>) {
    let is_busy = runtime.runs.iter().any(|run| run.is_active() || run.in_flight().next().is_some());
    let is_in_service = runtime.state() == NodeState::InService;
    let Some(phase) = runtime.upgrade_phase(&staged.id) else { return };
    let UpgradePhase::Preparing { deadline, .. } = phase else { return };
    let failed = |why: &str| UpgradePhase::Ended(UpgradeOutcome::Failed(why.to_owned()));
    if !is_in_service {
        *phase = failed("its teardown has started");
    } else if *deadline < *now {
        *phase = failed(if is_busy { "it still had a run at the timeout" } else { "it was not ready at the timeout" });
    } else if !is_busy {
        *phase = UpgradePhase::Installing(staged);
        // Without a link, no step is dispatched. A run waits for the trial and for the reconnect, whatever its `--wait`,
        // so that it never skips the steps of a node that is only restarting.
        runtime.link = None;
        runtime.reconnect_by = Some(facts.clocks.monotonic + facts.listening.reconnect_period * 2);
    }
}

pub(super) fn ended(runtime: &mut NodeRuntime, id: &UpgradeId, outcome: UpgradeOutcome) {
    if let Some(phase @ (UpgradePhase::Preparing { .. } | UpgradePhase::Installing(_))) = runtime.upgrade_phase(id) {
        *phase = UpgradePhase::Ended(outcome);
    }
}

pub(super) fn connected(runtime: &mut NodeRuntime) {
    if let Some(Upgrade { phase: phase @ UpgradePhase::Preparing { .. }, .. }) = runtime.upgrade.as_deref_mut() {
        *phase = UpgradePhase::Ended(UpgradeOutcome::Failed(LINK_LOST.to_owned()));
    }
}
