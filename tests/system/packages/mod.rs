//! What `packaging/build` and `cargo install` make. Packages are read and unpacked here, never
//! installed.

mod agents;
mod contents;
mod demo;
mod dist;
