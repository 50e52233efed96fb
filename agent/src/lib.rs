//! The agent keeps a link to a controller, and runs the steps that the controller requests.
//!
//! Each module uses only modules that are listed below it.
//!
//! | module | job |
//! |---|---|
//! | [`install`] | Installs and uninstalls the binary, its systemd units and its token. |
//! | `shutdown` | Replaces the main loop while the host powers off, and runs the teardown. |
//! | `daemon` | The main loop: connects, and handles each message from the controller. |
//! | `upgrade` | Verifies, tries and installs a new program from the controller. |
//! | `offline` | Runs the node's steps while the controller is unreachable. |
//! | `metadata` | Reads removal notices from the cloud's metadata service. |
//! | `steps` | Starts each attempt under a supervisor process that outlives the agent, and follows it. |
//! | `built_ins` | The built-in steps that run on a node. |
//! | `state` | The state directory: the node's identity, its assignment and its status. |
//! | `journal` | Records each attempt, and is the only code that decides whether an attempt may start. |
//! | `host` | Identifies the host, detects copies of it, and runs `systemctl`. |
//! | `storage` | Atomic writes, and the fallback to tmpfs when the disk is full or read-only. |
//! | `error` | The errors of all commands, with their exit codes. |
//! | [`link`] | The SSH connection, the handshake and the frames. It knows nothing about disks or steps. |
//!
//! `main.rs` and `arguments.rs` are the command line.

mod built_ins;
mod daemon;
mod error;
mod host;
pub mod install;
mod journal;
pub mod link;
mod metadata;
mod offline;
mod shutdown;
mod state;
mod steps;
mod storage;
mod upgrade;

pub use daemon::{RunOptions, run};
pub use error::Error;
pub use shutdown::{SHIM, run_shim, shut_down};
pub use state::{Location, Status, read_vars};
pub use steps::{SUPERVISE, supervise};
