//! The output of `packaging/build` and `cargo install`. Packages are inspected and unpacked here, never installed.

mod agents;
mod contents;
mod demo;
mod dist;
