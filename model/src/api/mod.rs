//! The JSON of the HTTPS API, which is also what the command line prints with `--json`.
//!
//! Requests refuse unknown fields, so that an older controller never passes over a setting such as
//! `dry_run`. Responses allow them. So a new field of a request is left out while it is unset, and a new
//! field of a response has a default. Only [`Code`] and [`WatchEvent`] may gain variants: an older client
//! could not read another state, and must not guess at it.

mod access;
mod controller;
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

/// Gives an enum its names in JSON, in flags and in messages, from one list.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|known| known.as_str() == text);
                found.ok_or_else(|| format!("{text:?} is not one of {}", [$($text),*].join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use named;
