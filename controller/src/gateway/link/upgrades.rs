//! The controller's side of an agent's upgrade. `lastrites_protocol::upgrade` lists the messages.

use std::os::unix::fs::FileExt;

use lastrites_model::excerpt;
use lastrites_model::machine::{NodeEvent, Upgrade, UpgradePhase};
use lastrites_protocol::message::ToAgent;
use lastrites_protocol::upgrade::{AgentChunk, FetchAgent, Staged, UpgradeId, UpgradeOutcome};
use tokio::task::spawn_blocking;

use super::{Disconnect, Link, REASON_CHARS, Wire, launch};
use crate::config::AgentBinary;
use crate::error::Error;
use crate::service::install;
use crate::store::node_runtime::{self, StoredRuntime};

/// Small enough that a step's start request does not wait long behind it.
const CHUNK: u64 = 256 << 10;

impl Link<'_> {
    /// Orders the node's upgrade, or asks for its result, once on each link.
    pub(super) async fn send_upgrade(&mut self, stored: &StoredRuntime, wire: &mut Wire) -> Result<(), Disconnect> {
        let Some(Upgrade { id, phase, .. }) = stored.runtime.upgrade() else { return Ok(()) };
        if self.sent.upgrade.replace(id.clone()).as_ref() == Some(id) {
            return Ok(());
        }
        match phase {
            UpgradePhase::Ended(_) => Ok(()),
            _ if !self.can.upgrade => {
                let why = "its agent is too old to replace itself, and needs `lastrites adopt` once";
                self.end_upgrade(id.clone(), UpgradeOutcome::Failed(why.to_owned()), wire).await
            }
            UpgradePhase::Preparing { order, .. } => wire.send(&ToAgent::Upgrade(order.clone())).await,
            UpgradePhase::Installing(staged) => wire.send(&ToAgent::CheckUpgrade(staged.clone())).await,
        }
    }

    /// If the file is replaced between two chunks, the node finds that its signature is wrong.
    pub(super) async fn send_agent_chunk(&self, request: FetchAgent, wire: &mut Wire) -> Result<(), Disconnect> {
        let FetchAgent { id, arch, offset } = request;
        let read = async {
            let AgentBinary { offer, file } =
                install::agent_binary(self.context, &arch).await.map_err(|error| match error {
                    Error::Refused(problem) => problem.message,
                    other => other.to_string(),
                })?;
            let mut bytes = vec![0; offer.bytes.saturating_sub(offset).min(CHUNK) as usize];
            let read = spawn_blocking(move || file.read_exact_at(&mut bytes, offset).map(|()| bytes)).await;
            let read = read.unwrap_or_else(|error| Err(error.into()));
            read.map_err(|error| format!("the controller cannot read its agent: {error}"))
        };
        match read.await {
            Ok(bytes) => wire.send(&ToAgent::AgentChunk(AgentChunk { id, bytes })).await,
            Err(why) => {
                wire.send(&ToAgent::UpgradeDecided((id.clone(), false))).await?;
                self.end_upgrade(id, UpgradeOutcome::Failed(why), wire).await
            }
        }
    }

    pub(super) async fn decide_upgrade(&self, staged: Staged, wire: &mut Wire) -> Result<(), Disconnect> {
        let (id, (tx, stored)) = (staged.id.clone(), self.begin(None).await?);
        launch(wire, self.commit(tx, stored, NodeEvent::UpgradeReady(staged)).await?).await?;
        let stored = node_runtime::load(&mut self.context.store.read().await?, &self.node).await?;
        match stored.runtime.upgrade().filter(|upgrade| upgrade.id == id).map(|upgrade| &upgrade.phase) {
            Some(UpgradePhase::Preparing { .. }) => Ok(()),
            Some(UpgradePhase::Installing(_)) if stored.link().is_none() => {
                wire.send(&ToAgent::UpgradeDecided((id, true))).await.and(Err(Disconnect::Upgrading))
            }
            _ => wire.send(&ToAgent::UpgradeDecided((id, false))).await,
        }
    }

    pub(super) async fn end_upgrade(
        &self,
        id: UpgradeId,
        mut outcome: UpgradeOutcome,
        wire: &mut Wire,
    ) -> Result<(), Disconnect> {
        let (mut tx, stored) = self.begin(None).await?;
        let result = match &mut outcome {
            UpgradeOutcome::Upgraded => "has succeeded".to_owned(),
            UpgradeOutcome::Unchanged => "was not needed".to_owned(),
            UpgradeOutcome::Packaged => "was left to its package manager".to_owned(),
            UpgradeOutcome::Failed(why) => {
                *why = excerpt(why, REASON_CHARS);
                format!("has failed: {why}")
            }
        };
        let is_open = |upgrade: &Upgrade| upgrade.id == id && !matches!(upgrade.phase, UpgradePhase::Ended(_));
        if stored.runtime.upgrade().is_some_and(is_open) {
            tx.audit(&stored.namespace, Some(&self.node), format!("the upgrade of {} {result}", stored.node_ref()));
        }
        launch(wire, self.commit(tx, stored, NodeEvent::UpgradeEnded(id, outcome)).await?).await
    }
}
