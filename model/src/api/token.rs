//! Join tokens, which new hosts use to register as nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NamespaceName;
use crate::enums::open_enum;
use crate::runbook::RunbookName;
use crate::{Labels, Secret, Time, TokenId};

open_enum! {
    /// Whether hosts can join with a token.
    TokenState {
        /// Hosts can join with the token.
        Active = "active",
        /// The token's time to live has passed.
        Expired = "expired",
        /// As many nodes have joined as `uses` allows.
        UsedUp = "used-up",
        /// The token has been revoked.
        Revoked = "revoked",
    }
}

/// The settings of a join token.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// The runbook of each node that joins with the token.
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// The labels of each node that joins with the token. At most 256. Default: none.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// The time to live in milliseconds from the token's creation, above 0. Required: pass null for a token
    /// that never expires.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub ttl_ms: Option<u64>,
    /// How many nodes can join with the token, at least 1. Default: no limit.
    pub uses: Option<u32>,
    /// Only hosts whose name matches this pattern can join. `*` and `?` are wildcards. At most 255 bytes.
    /// Default: any name.
    pub name_pattern: Option<String>,
}

/// A join token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    #[schema(value_type = String)]
    pub id: TokenId,
    /// The namespace of the token, and of each node that joins with it.
    #[serde(default)]
    #[schema(value_type = String)]
    pub namespace: NamespaceName,
    pub state: TokenState,
    /// The runbook of each node that joins with the token.
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// The labels of each node that joins with the token.
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// How many nodes can join with the token in total. Null means no limit.
    pub uses: Option<u32>,
    /// How many nodes have joined with the token.
    pub used: u32,
    /// Only hosts whose name matches this pattern can join. `*` and `?` are wildcards. Null means any name.
    pub name_pattern: Option<String>,
    /// Null if the token never expires.
    pub expires_at: Option<Time>,
    pub created_at: Time,
    /// Who created the token, such as `key:NAME` for an API key.
    pub created_by: String,
}

/// A new join token, with its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    /// The token to give to hosts. It is returned only once, because the controller stores only a hash.
    #[schema(value_type = String)]
    pub token: Secret<String>,
    #[serde(flatten)]
    pub details: Token,
}
