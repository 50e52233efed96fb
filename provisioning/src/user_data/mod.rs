//! User-data that makes a new host a node: our script, alone or joined with the user's own.

mod contents;
mod merge;
mod mime;
mod modules;
mod proxy;
mod script;
mod tokens;

pub use contents::OWN_LIMIT;
pub use merge::OwnUserData;
pub use proxy::{NoProxy, ProxyUrl};
pub use script::Script;
pub use tokens::tokens_in;
