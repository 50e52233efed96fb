//! The JSON types of the HTTPS API. The command line prints the same types with `--json`. Their doc comments
//! become the API reference, so write them for users.
//!
//! A request refuses unknown fields and values, so that an older controller never ignores a setting such
//! as `dry_run`. A new field of a request is therefore left out while it is unset.
//!
//! A response allows unknown fields, and a new field needs a default. Its states, kinds, reasons and
//! roles may gain values: see `open_enum!`.

mod access;
mod controller;
mod group;
mod namespace;
mod node;
mod notice;
mod notification;
mod problem;
mod roll;
mod run;
mod runbook;
mod secret;
mod status;
mod token;
mod upgrade;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use access::*;
pub use controller::*;
pub use group::*;
pub use namespace::*;
pub use node::*;
pub use notice::*;
pub use notification::*;
pub use problem::*;
pub use roll::*;
pub use run::*;
pub use runbook::*;
pub use secret::*;
pub use status::*;
pub use token::*;
pub use upgrade::*;

pub use crate::enums::UnrecognizedValue;
pub use crate::runbook::SecretName;

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    /// At most 500 items.
    pub items: Vec<T>,
    /// Pass this value as `after` to get the next page. Null on the last page.
    pub next: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_newer_value_in_a_response_is_kept_unchanged() {
        let state: NodeState = from_value(json!("stopped")).unwrap();
        assert!(!NodeState::ALL.contains(&state));
        assert_eq!(to_value(state).unwrap(), "stopped");
        assert!(from_value::<NodeState>(json!("\u{1b}[2J")).is_err());
    }

    #[test]
    fn a_newer_value_in_a_request_is_refused() {
        assert!(from_value::<RunOptions>(json!({ "reason": "taint" })).is_ok());
        assert!(from_value::<RunOptions>(json!({ "reason": "eviction" })).is_err());
        assert!(from_value::<KeyRequest>(json!({ "name": "ci", "role": "viewer" })).is_ok());
        assert!(from_value::<KeyRequest>(json!({ "name": "ci", "role": "root" })).is_err());
    }

    #[test]
    fn an_unrecognized_role_grants_nothing() {
        assert!(from_value::<Role>(json!("root")).unwrap() < Role::Viewer);
    }
}
