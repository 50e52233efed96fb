//! Runbooks as the controller keeps them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::runbook::{Outline, RunbookName, Source};
use crate::{Time, Vars};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunbookSummary {
    #[schema(value_type = String)]
    pub name: RunbookName,
    /// Counts from 1. Setting the same source again makes no new version.
    pub version: u32,
    #[serde(flatten)]
    pub outline: Outline,
    /// Nodes that have it and are not torn down. They keep it even if it is deleted.
    pub node_count: u64,
    pub set_at: Time,
    pub set_by: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Runbook {
    #[serde(flatten)]
    pub summary: RunbookSummary,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub vars: Vars,
    pub source: Source,
}
