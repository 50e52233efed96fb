//! The state that all parts of a running controller share.

use std::net::IpAddr;
use std::sync::Arc;

use lastrites_model::NodeId;
use lastrites_model::api::{FleetId, NamespaceName, Run};
use lastrites_model::machine::ControllerId;
use lastrites_protocol::{Endpoint, PublicKey};
use tokio::sync::watch;

use crate::config::{AgentBinaries, Config, ProviderArchives};
use crate::error::Error;
use crate::store::{Actor, Store};
use crate::telemetry::metrics::Metrics;

/// The store, and the settings that are fixed when the controller starts.
pub(crate) struct Context {
    pub(crate) id: ControllerId,
    pub(crate) fleet: FleetId,
    pub(crate) store: Arc<Store>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) config: Config,
    /// The addresses that agents and clients are told to connect to.
    pub(crate) addresses: Vec<Endpoint>,
    /// This controller's SSH host key, followed by the config's `next_host_keys`.
    pub(crate) host_keys: Vec<PublicKey>,
    pub(crate) ca_pem: String,
    /// Where people reach the console, without a path.
    pub(crate) console_url: String,
    pub(crate) agents: AgentBinaries,
    pub(crate) providers: ProviderArchives,
    /// True once the controller has been told to stop. It then starts no step of its own.
    pub(crate) stopping: watch::Sender<bool>,
}

impl Context {
    pub(crate) fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub(crate) fn with_url(&self, run: Run) -> Run {
        Run { url: Some(format!("{}/ui/runs/{}", self.console_url, run.id)), ..run }
    }

    /// Logs and counts an internal error that no caller can fix.
    pub(crate) fn report(&self, error: &Error) {
        self.metrics.store_errors.inc();
        tracing::error!("{error}");
    }

    /// Like [`Self::report`], for an error that made the controller drop or refuse a node's link. A store failure
    /// counts as a controller outage. An unreadable record does not, because it affects only one node.
    pub(crate) fn report_link_error(&self, error: &Error) {
        if matches!(error, Error::Store(_)) {
            self.store.announce_outage();
        }
        self.report(error);
    }

    /// Records a refused request in the audit trail. Call this before responding, because it delays the response
    /// when there are too many refusals. `what` may contain the caller's text.
    pub(crate) async fn record_refusal(
        &self,
        actor: Actor,
        from: IpAddr,
        namespace: NamespaceName,
        node: Option<NodeId>,
        what: &str,
    ) {
        if let Err(error) = self.store.record_refusal(actor, from, namespace, node, what).await {
            self.report(&error);
        }
    }
}
