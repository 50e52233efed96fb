//! API keys, and the record of what was done with them.

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::open_enum;
use crate::{Labels, NodeId, Secret, Time};

checked_string!(KeyName, "key name", "use 1 to 100 letters, digits, dots, dashes, underscores or @", |text| {
    // A key given by mistake must not be echoed as a name.
    let is_name = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-@".contains(&b)) && !text.starts_with("lrk1_");
    is_name && text.len() <= 100 && text.starts_with(|c: char| c.is_ascii_alphanumeric())
});

open_enum! {
    /// Each may do all that the one before it may.
    Role derives PartialOrd, Ord {
        Viewer = "viewer",
        /// Tears down and rehearses, but chooses neither code nor a step's target.
        Operator = "operator",
        Admin = "admin",
    }
}

open_enum! {
    KeyState {
        Active = "active",
        Expired = "expired",
        Revoked = "revoked",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// That of a key which is no longer active may be used again.
    #[schema(value_type = String)]
    pub name: KeyName,
    #[serde(deserialize_with = "super::enums::known")]
    pub role: Role,
    /// It never expires unless given.
    pub ttl_ms: Option<u64>,
    /// Confines it to the nodes that have all of these labels. Not for an admin.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ApiKey {
    #[schema(value_type = String)]
    pub name: KeyName,
    pub state: KeyState,
    pub role: Role,
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    pub expires_at: Option<Time>,
    pub created_at: Time,
    pub created_by: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CreatedKey {
    /// Shown this once: the controller keeps only a hash.
    #[schema(value_type = String)]
    pub api_key: Secret<String>,
    #[serde(flatten)]
    pub details: ApiKey,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: String,
    pub at: Time,
    /// `key:` and a key's name, a node's id, `controller`, `data-folder` or `anonymous`.
    pub actor: String,
    /// The address that the controller saw. Behind a load balancer it is that one's.
    pub from: Option<String>,
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    pub refused: bool,
    /// For people to read. It may quote a node.
    pub what: String,
}

/// Entries come oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only this node's, by id.
    #[param(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// Only from this time on.
    pub since: Option<Time>,
    /// The `next` of the page before.
    pub after: Option<String>,
}
