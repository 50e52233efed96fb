//! The lastrites controller.
//!
//! Three parts serve a fleet: the [`api`] for callers, the [`gateway`] for agents, and the
//! [`driver`] for timers and the controller's own steps. They never call each other. Each changes
//! the [`store`] through [`fleet`], and hears of the others' changes by a [`wake`]-up that carries
//! nothing but a topic, so any of them could be in another process.

mod agents;
mod api;
mod built_ins;
mod config;
mod context;
mod controller;
mod data_dir;
mod descriptors;
mod driver;
mod enrolment;
mod error;
mod fleet;
mod gateway;
mod listener;
mod lobby;
mod lock;
mod metrics;
mod offline;
mod refusals;
mod store;
mod tls;
mod wake;

pub use built_ins::signatures;
pub use controller::{Controller, Settings};
pub use error::StartError;
pub use offline::Home;
