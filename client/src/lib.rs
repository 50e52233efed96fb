//! The client of a controller's HTTPS API: where the controller is, each call, and asking for runs
//! and following them to their end through a restart of the controller.
//!
//! Every error is a [`Problem`](lastrites_model::api::Problem), whose exit code is never 0.

mod batch;
mod calls;
mod config;
mod diagnosis;
mod outcome;
mod patience;
mod targets;
mod transport;
mod wait;
mod watch;

pub use batch::{Batch, BatchRequest, Event};
pub use config::{Config, Explicit};
pub use outcome::Outcome;
pub use targets::{NodeIdentifier, Purpose, Selection, Selector, Target};
pub use transport::{Client, ConnectionEvent};
pub use watch::Watch;
