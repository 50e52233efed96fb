//! The harness for tests of the built binaries.
//!
//! Each test has one [`Site`]: a temporary directory and private loopback addresses. The test starts commands there
//! through a [`Host`]. A [`Fleet`] adds a running controller, which is enough for most tests. When the last of these
//! values is dropped, all processes of the site are killed. If the test failed, their logs are printed.
//!
//! Assert exit codes, error codes, JSON and effects, not sentences. The wording of the key messages is kept in the
//! snapshots of `e2e/messages.rs`.

mod agent;
mod auto_scaling;
mod binaries;
mod cli;
mod console;
mod controller;
mod fleet;
mod host;
mod issuer;
mod manual;
mod metadata;
mod mock_server;
mod postgres;
mod process;
mod procfs;
mod relay;
mod release;
mod sample;
mod site;
mod steps;
mod store;
mod swarm;
mod terminal;
mod terraform;
mod vm;
mod wait;
mod wall_clock;

pub use agent::Agent;
pub use auto_scaling::with_auto_scaling;
pub use binaries::{agent_binary, cli_binary, provider_binary, workspace};
pub use cli::{Cli, text};
pub use console::{Console, Form, Page};
pub use controller::Controller;
pub use fleet::Fleet;
pub use host::Host;
pub use issuer::{Issuer, IssuerKey};
pub use manual::{Block, blocks, example, pages, project_files};
pub use metadata::MetadataService;
pub use mock_server::{MockServer, Reply, Request, status};
pub use postgres::Postgres;
pub use process::{Finished, Process};
pub use procfs::{are_idle, is_alive};
pub use relay::Relay;
pub use release::{ReleaseKey, crashing_agent, with_version};
pub use sample::Sample;
pub use site::Site;
pub use steps::{Gate, Step, runbook, step};
pub use store::{Store, execute_on_file};
pub use swarm::Swarm;
pub use terminal::Session;
pub use terraform::{Program, REQUIRED_PROVIDERS, Workspace};
pub use vm::{Booted, Vm, vm};
pub use wait::{eventually, until};
pub use wall_clock::{WallClock, libfaketime};
