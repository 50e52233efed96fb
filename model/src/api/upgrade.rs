//! The upgrade of a node's agent.

pub use lastrites_protocol::upgrade::UpgradeId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::enums::open_enum;

open_enum! {
    /// How far an upgrade has come.
    UpgradeState {
        /// The node downloads and verifies the new agent, or waits for its runs to end.
        Preparing = "preparing",
        /// The node tries the new agent, and has not reported the result.
        Installing = "installing",
        /// The node runs the new agent, and is connected with it.
        Upgraded = "upgraded",
        /// The node already had this agent.
        Unchanged = "unchanged",
        /// The agent belongs to a package, and is left to the host's package manager.
        Packaged = "packaged",
        /// The node still has its earlier agent.
        Failed = "failed",
    }
}

/// A request to replace a node's agent with the one that the controller offers for its architecture.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeRequest {
    /// 1 to 64 letters, digits or dashes of your choice. A request with the id of the node's last upgrade changes
    /// nothing.
    #[schema(value_type = String)]
    pub id: UpgradeId,
    /// 1 to 8 outputs of `ssh-keygen -Y sign -n lastrites-agent`. One must be for that agent, and from the node's
    /// release key.
    pub signatures: Vec<String>,
    /// Whether the new agent may have a lower version. Default: false.
    #[serde(default)]
    pub allow_downgrade: bool,
    /// The upgrade fails if the node has not begun to install within this many milliseconds.
    pub wait_ms: u64,
}

/// A node's last upgrade.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Upgrade {
    #[schema(value_type = String)]
    pub id: UpgradeId,
    pub state: UpgradeState,
    /// The agent's version when the upgrade was requested.
    pub from: String,
    /// The agent's version on its last link.
    pub release: String,
    /// Why it has failed. It may contain untrusted text from the node.
    pub failure: Option<String>,
}
