//! The JSON of the HTTPS API, which is also what the command line prints with `--json`.
//!
//! A request refuses unknown fields and values, so that an older controller never ignores a setting such
//! as `dry_run`. A new field of a request is therefore left out while it is unset.
//!
//! A response allows unknown fields, and a new field needs a default. Its states, kinds, reasons and
//! roles may gain values: see `enums.rs`.

mod access;
mod controller;
pub(crate) mod enums;
mod node;
mod problem;
mod run;
mod runbook;
mod secret;
mod token;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use access::*;
pub use controller::*;
pub use enums::UnrecognizedValue;
pub(crate) use enums::{closed_enum, open_enum};
pub use node::*;
pub use problem::*;
pub use run::*;
pub use runbook::*;
pub use secret::*;
pub use token::*;

/// Part of a long list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `after` for the rest. Null on the last page.
    pub next: Option<String>,
}
