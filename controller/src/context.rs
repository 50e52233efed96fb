//! The little that a controller's parts share.

use std::sync::Arc;

use lastrites_model::api::FleetId;
use lastrites_model::machine::ControllerId;
use lastrites_protocol::{Address, PublicKey};

use crate::agents::Agents;
use crate::config::Config;
use crate::error::Error;
use crate::metrics::Metrics;
use crate::refusals::Refusals;
use crate::store::Store;

/// The store, and facts about this controller that never change.
pub(crate) struct Context {
    pub(crate) id: ControllerId,
    pub(crate) fleet: FleetId,
    pub(crate) store: Store,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) refusals: Refusals,
    pub(crate) config: Config,
    pub(crate) addresses: Vec<Address>,
    /// Its own, then those that it announces.
    pub(crate) host_keys: Vec<PublicKey>,
    pub(crate) ca_pem: String,
    pub(crate) agents: Agents,
}

impl Context {
    /// For a failure that no caller can mend.
    pub(crate) fn report(&self, error: &Error) {
        self.metrics.store_errors.inc();
        tracing::error!("{error}");
    }

    /// For one that has cost a node its link. A record that cannot be read is that node's alone.
    pub(crate) fn report_turning_away(&self, error: &Error) {
        if matches!(error, Error::Store(_)) {
            self.store.note_trouble();
        }
        self.report(error);
    }
}
