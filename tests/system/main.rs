//! Tests that need root or other programs, with a module for each suite. They are meant for a
//! disposable machine: start them with `tests/system/run`, which installs what they need.

mod lab;
mod machine;
mod neighbours;
mod recipe;
mod run_checks;
mod signs;
mod slots;

mod aws;
mod chef;
mod consul;
mod dns;
mod examples;
mod formats;
mod gate;
mod host;
mod kubernetes;
mod manual;
mod matrix;
mod network;
mod oci;
mod packages;
mod postgres;
mod provider;
mod recipes;
mod reconcile;
mod route53;
mod storm;
mod terraform;
mod unmount;
mod vm;
mod vm_slow;
