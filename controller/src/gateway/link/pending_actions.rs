//! Sends the node what the store has pending for it: its checkpoint, cancellations, probes, syntax checks
//! and upgrades.

use std::collections::BTreeSet;

use lastrites_model::machine::{Action, PassId};
use lastrites_protocol::AttemptId;
use lastrites_protocol::message::{CheckSyntax, Checkpoint, ToAgent};
use lastrites_protocol::upgrade::UpgradeId;

use super::{Disconnect, Link, Wire};
use crate::store::node_runtime::{self, StoredRuntime};
use crate::store::runbooks;

/// The requests that were sent on this link, so that none is sent twice and each reply can be matched to its
/// request.
#[derive(Default)]
pub(super) struct Sent {
    last_sequence_number: u64,
    /// The number of the last `Ping`, and the challenge that was open when it was sent.
    pub(super) ping: Option<(u64, Option<u64>)>,
    pub(super) syntax_checks: Vec<(u64, PassId)>,
    cancels: BTreeSet<AttemptId>,
    pub(super) upgrade: Option<UpgradeId>,
    /// The checkpoint that the node has.
    pub(super) checkpoint: Option<Checkpoint>,
}

impl Sent {
    fn next_number(&mut self) -> u64 {
        self.last_sequence_number += 1;
        self.last_sequence_number
    }
}

impl Link<'_> {
    pub(super) async fn run_pending_actions(&mut self, wire: &mut Wire) -> Result<(), Disconnect> {
        let stored = node_runtime::load(&mut self.context.store.look_up().await?, &self.node).await?;
        if stored.link() != Some(&self.id) {
            return Err(Disconnect::Replaced);
        }
        // Send the checkpoint first, so that the node has stored it when it replies to a probe.
        let checkpoint = self.joined_at.and_then(|joined_at| stored.runtime.checkpoint(joined_at));
        if let Some(checkpoint) = checkpoint.filter(|it| self.sent.checkpoint.replace(it.clone()).as_ref() != Some(it))
        {
            wire.send(&ToAgent::Checkpoint(checkpoint)).await?;
        }

        let challenge = Some(stored.challenges).filter(|last| *last > stored.answered);
        let (mut probe, mut cancels, mut checks) = (challenge.is_some(), BTreeSet::new(), Vec::new());
        for action in stored.runtime.pending_actions() {
            match action {
                Action::Probe => probe = true,
                Action::CheckSyntax(pass) => checks.push(pass),
                Action::Cancel(id) if stored.runtime.attempt(&id).is_some_and(|(_, attempt)| attempt.is_on_node()) => {
                    cancels.insert(id);
                }
                Action::Cancel(_) | Action::Start(_) | Action::WakeAt(_) => {}
            }
        }
        for id in cancels.difference(&self.sent.cancels) {
            wire.send(&ToAgent::Cancel(id.clone())).await?;
        }
        self.sent.cancels = cancels;
        if probe {
            let number = self.sent.next_number();
            self.sent.ping = Some((number, challenge));
            wire.send(&ToAgent::Ping(number)).await?;
        }
        self.sent.syntax_checks.retain(|(_, pass)| checks.contains(pass));
        for pass in checks {
            self.check_syntax(&stored, pass, wire).await?;
        }
        self.send_upgrade(&stored, wire).await
    }

    async fn check_syntax(&mut self, stored: &StoredRuntime, pass: PassId, wire: &mut Wire) -> Result<(), Disconnect> {
        let is_requested = self.sent.syntax_checks.iter().any(|(_, requested)| *requested == pass);
        let Some(run) = stored.runtime.run(&pass.run).filter(|_| !is_requested) else { return Ok(()) };
        let (mut conn, mut bodies) = (self.context.store.look_up().await?, Vec::new());
        for step in run.remaining_on_node().collect::<Vec<_>>() {
            bodies.push(runbooks::body(&mut conn, &stored.namespace, run.definition(), step).await?.into());
        }
        // Do not keep a connection from the pool while waiting for the node.
        drop(conn);
        let number = self.sent.next_number();
        self.sent.syntax_checks.push((number, pass));
        wire.send(&ToAgent::CheckSyntax(CheckSyntax { number, bodies })).await
    }
}
