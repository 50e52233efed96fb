//! Tokens that new hosts join with.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::open_enum;
use crate::runbook::RunbookName;
use crate::{Labels, Secret, Time, TokenId};

open_enum! {
    TokenState {
        Active = "active",
        Expired = "expired",
        UsedUp = "used-up",
        Revoked = "revoked",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// Null for a token that never expires. It cannot be left out.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub ttl_ms: Option<u64>,
    /// How many nodes may join with it. Null for any number.
    pub uses: Option<u32>,
    /// Names that it admits, with `*` and `?` as wildcards.
    pub name_pattern: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    #[schema(value_type = String)]
    pub id: TokenId,
    pub state: TokenState,
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    pub uses: Option<u32>,
    /// How many nodes have joined with it.
    pub used: u32,
    pub name_pattern: Option<String>,
    pub expires_at: Option<Time>,
    pub created_at: Time,
    pub created_by: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    /// Shown this once: the controller keeps only a hash.
    #[schema(value_type = String)]
    pub token: Secret<String>,
    #[serde(flatten)]
    pub details: Token,
}
