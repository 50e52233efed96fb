//! What the gate reads from the state of a guard or a hook. The provider writes it under these names.

use lastrites_model::NodeId;
use lastrites_model::Vars;
use lastrites_model::api::{FleetId, Key};
use lastrites_model::runbook::RunbookName;
use serde::Deserialize;

pub const GUARD: &str = "lastrites_guard";
pub const HOOK: &str = "lastrites_hook";

/// Also the part of a hook that says which node it is on.
#[derive(Debug, Clone, Deserialize)]
pub struct Guard {
    /// The key of its verdict, and of a hook's run.
    pub id: Key,
    pub fleet: FleetId,
    pub node_id: NodeId,
    pub instance_id: String,
    pub host_resource_id: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Hook {
    pub before: String,
    pub runbook: RunbookName,
    pub vars: Option<Vars>,
}
