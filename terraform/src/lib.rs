//! Reads Terraform's plans and states, and compares them with the fleet. The `lastrites terraform` commands and the
//! provider (`provider/`) are built on this crate.
//!
//! Use cases, one for each command:
//! - [`gate`]: `apply`, `destroy` and `check`. It runs Terraform, and tears nodes down.
//! - [`reconcile`]: compares the hosts of a state with the nodes.
//! - [`install`]: installs the provider.
//! - [`group_teardown`]: empties an Auto Scaling group before its deletion, for the gate and the provider.
//!
//! Decisions:
//! - [`evaluation`]: a pure function from a plan and the fleet to the teardowns, refusals and warnings.
//! - `hosts`: which resource types are hosts, and how a host is matched with a node. **To add a host type or a scaling
//!   group type, add a table to `hosts/types.toml`.** Only `reconcile`'s imports need code.
//!
//! Inputs:
//! - [`plan`] and `state` parse Terraform's files, and `document` has what both need.
//! - [`command_line`] parses Terraform's flags.
//! - [`fleet`] fetches the nodes from the controller.
//! - [`provider_contract`] has the formats that the gate and the provider share.

pub mod command_line;
mod document;
pub mod evaluation;
pub mod fleet;
pub mod gate;
mod group_by;
pub mod group_teardown;
mod hosts;
pub mod install;
pub mod plan;
pub mod private_file;
pub mod provider_contract;
pub mod reconcile;
mod state;
#[cfg(test)]
mod test_nodes;

pub use hosts::{Evidence, HostType};
pub use state::State;
