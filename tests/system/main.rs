//! Tests that need root or other programs, with one module for each suite. Run them on a disposable machine with
//! `tests/system/run`, which installs what they need.

mod cpu_permit;
mod host_identity;
mod machine;
mod recipe_files;
mod routed_testbed;
mod run_checks;
mod testbed;

mod aws;
mod chef;
mod console;
mod consul;
mod dns;
mod examples;
mod formats;
mod gate;
mod groups;
mod host;
mod https_proxy;
mod kubernetes;
mod manual;
mod matrix;
mod monitoring;
mod network;
mod oci;
mod packages;
mod postgres;
mod provider;
mod recipes;
mod reconcile;
mod release;
mod rolling;
mod route53;
mod storm;
mod terraform;
mod unmount;
mod vm;
mod vm_slow;
