//! The lastrites controller.
//!
//! The modules, lowest layer first. Each uses only modules that are listed before it.
//!
//! | module | job |
//! |---|---|
//! | [`error`], [`lock`] | Error types, and locking a mutex. |
//! | [`telemetry`] | Metrics, and the `tracing` spans for a node, a run and a step. |
//! | [`network`] | TLS certificates, SSH keys, and limits on connections. |
//! | [`store`] | SQLite or PostgreSQL: tables, transactions, the audit trail and wake-ups. |
//! | [`aws`] | The client of the AWS APIs. |
//! | [`built_ins`] | The built-in steps. |
//! | [`notifications`] | The formats and the receivers of notifications. |
//! | [`oidc`] | Verifies the ID tokens of CI jobs, and matches them with trust rules. |
//! | [`config`] | What is read from disk: the `--config` file, the data directory, the agents and the provider. |
//! | [`context`] | The state that all later modules share. |
//! | [`engine`] | Applies an event to a node's state machine, inside a transaction. |
//! | [`service`] | The use cases, such as "request a teardown" and "forget a node". |
//! | [`api`] | The HTTPS routes. They translate requests into calls of [`service`]. |
//! | [`console`] | The web console. Its pages also call [`service`], and it shares the extractors of [`api`]. |
//! | [`gateway`] | The agents' SSH links. |
//! | [`executor`] | The timers of runs, and the steps that run on the controller. |
//! | [`jobs`] | Background jobs: notices, scheduled rehearsals, notifications, pruning, and cleaning up after dead controllers. |
//! | [`sources`] | Polls clouds for removal notices, and releases the hosts. |
//! | [`admin`] | Commands that use the data directory directly: backup, restore, and the move to PostgreSQL. |
//! | [`server`] | Start-up, and the listening port. |
//!
//! The API, the gateway, the executor, the jobs and the sources never call each other. Each changes the store, and learns of
//! the others' changes from a [wake-up](store::wakeup) that carries only a topic. So any of them can be in
//! another controller's process.

#![allow(rustdoc::private_intra_doc_links, reason = "the crate is internal, and is read with its private items")]

mod admin;
mod api;
mod aws;
mod built_ins;
mod config;
mod console;
mod context;
mod engine;
mod error;
mod executor;
mod gateway;
mod jobs;
mod lock;
mod network;
mod notifications;
mod oidc;
mod server;
mod service;
mod sources;
mod store;
mod telemetry;

pub use admin::Storage;
pub use built_ins::signatures;
pub use error::StartError;
pub use server::{Controller, Settings};
