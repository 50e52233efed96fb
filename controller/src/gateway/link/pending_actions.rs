//! What the store says is owed to the node: its checkpoint, cancels, probes and syntax checks.

use std::collections::BTreeSet;

use lastrites_model::machine::{Action, NodeRuntime, PassId};
use lastrites_protocol::AttemptId;
use lastrites_protocol::message::{CheckSyntax, Checkpoint, ToAgent};

use super::{End, Link, Wire};
use crate::store::{node_runtime, runbooks};

/// What has been asked on this link, so that nothing is sent twice and each answer finds its question.
#[derive(Default)]
pub(super) struct Sent {
    numbers: u64,
    /// The last `Ping`, and the challenge that was open then.
    pub(super) ping: Option<(u64, Option<u64>)>,
    pub(super) syntax_checks: Vec<(u64, PassId)>,
    cancels: BTreeSet<AttemptId>,
    /// The one that the node has.
    pub(super) checkpoint: Option<Checkpoint>,
}

impl Sent {
    fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }
}

impl Link<'_> {
    pub(super) async fn run_pending_actions(&mut self, wire: &mut Wire) -> Result<(), End> {
        let stored = node_runtime::load(&mut self.context.store.read().await?, &self.node).await?;
        if stored.link() != Some(&self.id) {
            return Err(End::Replaced);
        }
        // First, so that the node has it by the time that it answers.
        let checkpoint = self.joined_at.and_then(|joined_at| stored.runtime.checkpoint(joined_at));
        if let Some(checkpoint) = checkpoint.filter(|it| self.sent.checkpoint.replace(it.clone()).as_ref() != Some(it))
        {
            wire.send(&ToAgent::Checkpoint(checkpoint)).await?;
        }

        let challenge = Some(stored.challenges).filter(|last| *last > stored.answered);
        let (mut probe, mut cancels, mut checks) = (challenge.is_some(), BTreeSet::new(), Vec::new());
        for errand in stored.runtime.pending_actions() {
            match errand {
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
            self.check_syntax(&stored.runtime, pass, wire).await?;
        }
        Ok(())
    }

    async fn check_syntax(&mut self, runtime: &NodeRuntime, pass: PassId, wire: &mut Wire) -> Result<(), End> {
        let is_asked = self.sent.syntax_checks.iter().any(|(_, asked)| *asked == pass);
        let Some(run) = runtime.run(&pass.run).filter(|_| !is_asked) else { return Ok(()) };
        let mut bodies = Vec::new();
        for step in run.remaining_on_node().collect::<Vec<_>>() {
            bodies.push(runbooks::body(&mut self.context.store.read().await?, run.definition(), step).await?.into());
        }
        let number = self.sent.next_number();
        self.sent.syntax_checks.push((number, pass));
        wire.send(&ToAgent::CheckSyntax(CheckSyntax { number, bodies })).await
    }
}
