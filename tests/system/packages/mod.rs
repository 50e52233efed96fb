//! The output of `packaging/build` and `cargo install`. Packages are inspected and unpacked here, never installed.

mod agents;
mod contents;
mod demo;
pub(crate) mod dist;
