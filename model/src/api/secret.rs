//! Secrets for steps. A value goes in, and no route gives it back.

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Secret, Time};

checked_string!(SecretName, "secret name", "use 1 to 100 letters, digits, dashes or underscores", |text| {
    (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
});

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    #[schema(value_type = String)]
    pub value: Secret<String>,
}

impl SecretRequest {
    /// With the most secrets that a step may list, its order still fits a frame.
    pub const LIMIT: usize = 16 << 10;

    pub fn check(&self) -> Result<(), String> {
        match self.value.expose() {
            value if value.is_empty() => Err("the secret is empty".to_owned()),
            value if value.len() > Self::LIMIT => {
                Err(format!("the secret is past the limit of {} KiB", Self::LIMIT >> 10))
            }
            value if value.contains('\0') => {
                Err("the secret holds a NUL byte, which no environment variable can".to_owned())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SecretSummary {
    #[schema(value_type = String)]
    pub name: SecretName,
    pub set_at: Time,
    pub set_by: String,
}
