//! The whole product, through its two binaries. These tests need only Rust and bash.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

// What the tests below share, beside the crate's library.
mod certificates;
mod help;
mod https;
mod records;
mod stand_in;
mod web_service;

mod adopt;
mod api;
mod backups;
mod bad_input;
mod cloud_init;
mod commands;
mod conflicts;
mod connection_tls;
mod controller_trouble;
mod crashes;
mod crowds;
mod demo;
mod disconnects;
mod environment;
mod folders;
mod formats;
mod gateway;
mod http_step;
mod identity;
mod keys;
mod kubeconfigs;
mod limits;
mod lost_results;
mod manual;
mod naming;
mod network;
mod output;
mod plans;
mod promises;
mod provider_install;
mod pruning;
mod queueing;
mod recipes;
mod rehearsals;
mod restores;
mod retry_after;
mod runbook_files;
mod scripts;
mod secrets;
mod shutdown;
mod states;
mod step_settings;
mod surface;
mod syntax;
mod tasks;
mod terminal;
mod tokens;
