//! User-data that makes a new host a node: our script, alone or joined with the user's own.

mod merge;
mod mime;
mod proxy;
mod script;

pub use merge::{OWN_LIMIT, OwnUserData};
pub use proxy::{NoProxy, ProxyUrl};
pub use script::Script;
