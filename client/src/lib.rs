//! The client of a controller's HTTPS API. It loads the configuration, makes each call, resolves the nodes that
//! a caller names, and follows runs to their end through a controller restart.
//!
//! Every error is a [`Problem`](lastrites_model::api::Problem), whose exit code is never 0.

mod batch;
mod batch_request;
mod calls;
mod config;
mod diagnosis;
mod id_token;
mod naming;
mod notices;
mod oidc;
mod outcome;
mod readiness;
mod retry;
mod short_list;
mod successors;
mod targets;
mod transport;
mod upgrades;
mod wait;
mod watch;

pub use batch::{Batch, Event};
pub use batch_request::BatchRequest;
pub use config::{Config, ConfigOverrides};
pub use naming::{NodeIdentifier, Selector};
pub use outcome::Outcome;
pub use readiness::READINESS_INTERVAL;
pub use short_list::{LIST_LIMIT, short_list};
pub use successors::Confirmation;
pub use targets::{Purpose, Selection, Target};
pub use transport::{Client, ConnectionEvent};
pub use watch::Watch;
