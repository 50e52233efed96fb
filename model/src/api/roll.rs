//! The record of a rolling replacement, from which the gate continues after a failure or a kill.

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;
use crate::runbook::RunbookName;

checked_string!(Lineage, "lineage", "use 1 to 100 letters, digits or dashes", |text| {
    (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
});

/// A rolling replacement that has started and not finished. A Terraform state has at most one, and so does a
/// runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Roll {
    /// The `lineage` of the Terraform state.
    #[schema(value_type = String)]
    pub lineage: Lineage,
    /// In the order in which they are replaced.
    pub hosts: Vec<RollHost>,
    pub forced_replacements: Vec<ForcedReplacement>,
}

/// A resource that is replaced although none of its attributes require it. A later plan cannot tell from the
/// configuration whether that has been done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForcedReplacement {
    pub address: String,
    /// The `id` that the resource had before.
    pub resource_id: Option<String>,
    /// True for `replace_triggered_by`, and false for `-replace`.
    pub is_triggered: bool,
}

/// A host that a roll replaces, as it was before.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RollHost {
    /// The address of the host's Terraform resource.
    pub address: String,
    /// The `id` of that resource.
    pub resource_id: Option<String>,
    /// Null if the host had no node.
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// The number of its batch, starting at 1. It is 0 if an earlier command has replaced the host.
    pub batch: usize,
    /// The addresses of the guards, hooks and attachments that are applied with it.
    pub companions: Vec<String>,
}
