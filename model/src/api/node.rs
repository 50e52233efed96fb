//! Nodes, and how they are found and changed.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Problem, open_enum};
use crate::machine::{NodeRef, StopReason};
use crate::runbook::RunbookName;
use crate::{Labels, NodeId, RunId, Time, TokenId, Vars, uuid};

open_enum! {
    NodeState {
        InService = "in-service",
        /// Its teardown is under way, or has begun and stopped short.
        TearingDown = "tearing-down",
        TornDown = "torn-down",
        /// It claims the instance id of another node. Nothing runs on it.
        Conflict = "conflict",
    }
}

/// One life of one host. What it said of itself is untrusted text: `name`, `instance_id`, `cloud`,
/// `hostname`, `machine_id`, `addresses`, `macs` and `agent_release`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    #[schema(value_type = String)]
    pub id: NodeId,
    pub name: String,
    pub instance_id: String,
    pub cloud: Option<String>,
    pub connected: bool,
    pub state: NodeState,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// The node's own, without its runbook's defaults.
    #[schema(value_type = BTreeMap<String, String>)]
    pub vars: Vars,
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// Its teardown, if one has been asked for since it joined or was revived.
    #[schema(value_type = Option<String>)]
    pub teardown_id: Option<RunId>,
    /// For a node in conflict, the one that had the instance id first.
    #[schema(value_type = Option<String>)]
    pub conflicts_with: Option<NodeId>,
    /// The `id` of the Terraform resource that is its host, if a guard or a hook has said.
    pub host_resource_id: Option<String>,
    /// Until then its host is expected to stop and start again, so a poweroff starts no teardown.
    pub stop_expected_until: Option<Time>,
    pub hostname: String,
    pub machine_id: Option<String>,
    pub addresses: Vec<String>,
    pub macs: Vec<String>,
    pub agent_release: String,
    /// The token that it joined with.
    #[schema(value_type = String)]
    pub token_id: TokenId,
    pub joined_at: Time,
    /// When its link last came up or went down.
    pub link_changed_at: Time,
}

impl Node {
    /// Its name and id, as messages put them.
    pub fn node_ref(&self) -> NodeRef<'_> {
        NodeRef { id: &self.id, name: &self.name }
    }

    /// Azure's own spelling of an id may be another than the one that the host reads from its firmware.
    pub fn has_instance_id(&self, word: &str) -> bool {
        let is_azure = self.cloud.as_deref().is_some_and(|cloud| cloud.starts_with("azure"));
        self.instance_id == word || (is_azure && uuid::same(&self.instance_id, word))
    }

    /// How much longer a poweroff of its host is no removal.
    pub fn stop_expected_for(&self, now: Time) -> Option<Duration> {
        Some(self.stop_expected_until?.since(now)).filter(|left| !left.is_zero())
    }

    /// Why nothing can run on it, if it is in conflict.
    pub fn conflict(&self) -> Option<Problem> {
        Some(StopReason::Candidate { current: self.conflicts_with.clone()? }.explain(self.node_ref(), None))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NodeQuery {
    /// Labels that a node must all have: `K=V`, one a line.
    pub selector: Option<String>,
    /// Only those that joined with this token.
    #[param(value_type = Option<String>)]
    pub token_id: Option<TokenId>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResolveQuery {
    /// A node id, an instance id or a name.
    pub node: String,
    /// Wait this long, at most 30 s, for the node to have joined and be connected. If it is not by
    /// then, the error is `unknown-node`, `node-unreachable` or `conflict`.
    pub wait_ms: Option<u64>,
}

/// The one node that a word means.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resolved {
    pub node: Node,
    /// Other hosts, torn down or forgotten, that the word fitted too. If there are any, a teardown
    /// by this word may be a retry that is about to hit their successor.
    #[schema(value_type = Vec<String>)]
    pub predecessors: Vec<NodeId>,
    /// Other nodes that the word fitted too, and that were forgotten. If there are any, forgetting
    /// the node by this word may be a retry.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub forgotten: Vec<NodeId>,
}

/// Asks for the node of a host that Terraform has just made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BindRequest {
    /// A node id, an instance id or a name.
    pub node: String,
    /// Pass over nodes that are not on this cloud.
    pub cloud: Option<String>,
    /// Pass over nodes that have another, and give this one to the node that is found.
    pub host_resource_id: Option<String>,
    /// Wait this long, at most 30 s, for the node to have joined and be connected.
    pub wait_ms: Option<u64>,
}

impl BindRequest {
    /// Azure's ids are paths of some hundred bytes.
    const FIELD_LIMIT: usize = 2048;

    pub fn check(&self) -> Result<(), String> {
        let fields = [
            ("node", Some(&self.node)),
            ("cloud", self.cloud.as_ref()),
            ("host_resource_id", self.host_resource_id.as_ref()),
        ];
        let unfit = |text: &String| text.trim().is_empty() || text.len() > Self::FIELD_LIMIT || text.contains('\0');
        match fields.into_iter().find(|(_, text)| text.is_some_and(unfit)) {
            Some((name, _)) => Err(format!("`{name}` must be 1 to {} bytes of text", Self::FIELD_LIMIT)),
            None => Ok(()),
        }
    }
}

/// What has become of a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Heir)]
pub struct EffectiveNode {
    /// The node itself, or the claimant that was promoted in its place. Null if it was forgotten
    /// with none.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub node: Option<Node>,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NodeChange {
    #[schema(value_type = Option<String>)]
    pub runbook: Option<RunbookName>,
    /// Null removes a label.
    pub labels: BTreeMap<String, Option<String>>,
    /// Null removes a var.
    pub vars: BTreeMap<String, Option<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Forgotten {
    #[schema(value_type = String)]
    pub id: NodeId,
    /// The claimant that took its place.
    pub promoted: Option<Node>,
}
