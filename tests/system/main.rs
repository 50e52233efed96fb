//! Tests that need root or other programs, with a module for each suite. They are meant for a
//! disposable machine: start them with `tests/system/run`, which installs what they need.

mod lab;
mod machine;

mod examples;
mod gate;
mod host;
mod matrix;
mod network;
mod packages;
mod provider;
mod terraform;
mod vm;
mod vm_slow;
