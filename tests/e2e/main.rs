//! The whole product, through its two binaries. These tests need only Rust and a POSIX shell.

mod first_use;
