//! Replaces the agent's own program with one from the controller. `lastrites_protocol::upgrade` lists the messages.
//!
//! The old program keeps running until the new one has connected once in a [`trial`]. It then becomes the new one, which
//! renames itself into place once it has a real link. So after a crash or a power cut at any moment, the service starts
//! a program that is known to work.

mod program;
pub(crate) mod trial;

use std::env::consts::ARCH;
use std::time::Duration;

use lastrites_protocol::message::ToController;
use lastrites_protocol::upgrade::{AgentChunk, FetchAgent, Order, ReleaseKeys, Staged, UpgradeId, UpgradeOutcome};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

pub(crate) use self::program::{NewProgram, install_if_staged};
use crate::link::Outbox;
use crate::state::State;

/// Far more than an agent's size, even that of a debug build.
const SIZE_LIMIT: usize = 128 << 20;
const READY_INTERVAL: Duration = Duration::from_secs(1);

/// What outlives a link.
pub(crate) struct Upgrades {
    keys: Option<ReleaseKeys>,
    /// Why the last trial failed.
    failure: Option<(UpgradeId, String)>,
}

/// The upgrade that one link prepares. Dropping this discards it.
#[derive(Default)]
pub(crate) enum Preparation {
    #[default]
    None,
    Downloading(Order, Vec<u8>),
    /// With the time at which to ask the controller for its decision.
    Ready(Staged, NewProgram, Instant),
}

impl Upgrades {
    pub(crate) fn new(keys: Option<ReleaseKeys>) -> Self {
        Self { keys, failure: None }
    }

    pub(crate) fn begin(&self, order: Order, outbox: &Outbox) -> Preparation {
        if program::is_packaged() {
            return end(order.id, UpgradeOutcome::Packaged, outbox);
        }
        if self.keys.is_none() {
            let why = "it was installed without --release-key, so it trusts no new agent: `lastrites adopt` can give it a key";
            return end(order.id, UpgradeOutcome::Failed(why.to_owned()), outbox);
        }
        fetch(order, Vec::new(), outbox)
    }

    pub(crate) async fn receive(&self, preparation: Preparation, chunk: AgentChunk, outbox: &Outbox) -> Preparation {
        let (order, mut bytes) = match preparation {
            Preparation::Downloading(order, bytes) if order.id == chunk.id => (order, bytes),
            other => return other,
        };
        if bytes.len() + chunk.bytes.len() > SIZE_LIMIT {
            let why = format!("the new agent is over the limit of {} MiB", SIZE_LIMIT >> 20);
            return end(order.id, UpgradeOutcome::Failed(why), outbox);
        }
        if !chunk.bytes.is_empty() {
            bytes.extend(chunk.bytes);
            return fetch(order, bytes, outbox);
        }
        let staged = Staged { id: order.id.clone(), sha256: program::sha256(&bytes) };
        if program::is_running(&staged) {
            return end(order.id, UpgradeOutcome::Unchanged, outbox);
        }
        let keys = self.keys.as_ref().map_or(&[][..], |keys| &keys.0);
        match NewProgram::stage(&bytes, &order, keys).await {
            Ok(program) => Preparation::Ready(staged, program, Instant::now()),
            Err(why) => end(order.id, UpgradeOutcome::Failed(why), outbox),
        }
    }

    /// Tries the new program, and then becomes it. Returns only if that has failed. The link must be closed.
    pub(crate) async fn switch(&mut self, id: UpgradeId, program: NewProgram, state: &State) {
        info!("trying the new agent");
        let why = match trial::run(program.path(), state).await {
            Ok(()) => program.replace_this_process(),
            Err(why) => why,
        };
        warn!("the upgrade has failed: {why}");
        self.failure = Some((id, why));
    }

    pub(crate) fn report(&self, staged: Staged, outbox: &Outbox) {
        install_if_staged();
        let outcome = match &self.failure {
            _ if program::is_running(&staged) => UpgradeOutcome::Upgraded,
            Some((id, why)) if *id == staged.id => UpgradeOutcome::Failed(why.clone()),
            _ => UpgradeOutcome::Failed("the new agent was stopped, or crashed, before it was installed".to_owned()),
        };
        outbox.send_first(&ToController::UpgradeEnded((staged.id, outcome)));
    }
}

impl Preparation {
    /// Asks for the decision when that is due. Never returns otherwise. Cancel safe.
    pub(crate) async fn ask_when_due(&mut self, outbox: &Outbox) {
        let Self::Ready(staged, _, due) = self else { return std::future::pending().await };
        sleep_until(*due).await;
        *due = Instant::now() + READY_INTERVAL;
        outbox.send_first(&ToController::UpgradeReady(staged.clone()));
    }

    /// Ends the preparation if it is this upgrade's, and returns its program if that is ready.
    pub(crate) fn take(&mut self, id: &UpgradeId) -> Option<NewProgram> {
        match std::mem::take(self) {
            Self::Ready(staged, program, _) if staged.id == *id => return Some(program),
            Self::Downloading(order, _) if order.id == *id => {}
            other => *self = other,
        }
        None
    }
}

/// Removes the files of an upgrade that was interrupted.
pub(crate) fn clean_up(state: &State) {
    program::remove_staged();
    trial::remove_copy(state);
}

fn fetch(order: Order, bytes: Vec<u8>, outbox: &Outbox) -> Preparation {
    let request = FetchAgent { id: order.id.clone(), arch: ARCH.to_owned(), offset: bytes.len() as u64 };
    outbox.send_first(&ToController::FetchAgent(request));
    Preparation::Downloading(order, bytes)
}

fn end(id: UpgradeId, outcome: UpgradeOutcome, outbox: &Outbox) -> Preparation {
    if let UpgradeOutcome::Failed(why) = &outcome {
        warn!("refused an upgrade: {why}");
    }
    outbox.send_first(&ToController::UpgradeEnded((id, outcome)));
    Preparation::None
}
