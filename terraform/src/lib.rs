//! Reads Terraform's plans and states, and judges them against the fleet: all of the gate but its
//! words. The provider, in `provider/`, is this package's binary.

pub mod gate;
mod hosts;
mod input;
pub mod install;
mod object;
pub mod plan;
pub mod records;
mod state;
pub mod verdict;
pub mod verdicts;

pub use hosts::HostType;
