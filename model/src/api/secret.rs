//! Secrets for steps. The API accepts a secret's value, and never returns it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::runbook::SecretName;
use crate::{Secret, Time};

/// A request to set a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    /// The value: 1 byte to 16 KiB, with no NUL byte. The API never returns it.
    #[schema(value_type = String)]
    pub value: Secret<String>,
}

impl SecretRequest {
    /// Small enough that a start request with the maximum number of secrets fits in one frame.
    pub const LIMIT: usize = 16 << 10;

    pub fn check(&self) -> Result<(), String> {
        match self.value.expose() {
            value if value.is_empty() => Err("the secret is empty".to_owned()),
            value if value.len() > Self::LIMIT => {
                Err(format!("the secret is over the limit of {} KiB", Self::LIMIT >> 10))
            }
            value if value.contains('\0') => {
                Err("the secret contains a NUL byte, which is not allowed in an environment variable".to_owned())
            }
            _ => Ok(()),
        }
    }
}

/// A secret, without its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SecretSummary {
    #[schema(value_type = String)]
    pub name: SecretName,
    /// When the value was last set.
    pub set_at: Time,
    /// Who last set the value, such as `key:NAME` for an API key.
    pub set_by: String,
}
