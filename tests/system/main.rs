//! Tests that need root or other programs, with a module for each suite. They are meant for a
//! disposable machine: start them with `tests/system/run`, which installs what they need.

mod lab;
mod machine;

mod host;
mod network;
mod packages;
mod terraform;
mod vm;
mod vm_slow;
