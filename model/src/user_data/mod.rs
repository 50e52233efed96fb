//! User-data that makes a new host a node.

mod proxy;
mod script;

pub use proxy::{NoProxy, ProxyUrl};
pub use script::{SCRIPT_LIMIT, Script};
