//! Nodes, and the requests that find and change them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::NamespaceName;
use crate::enums::open_enum;
use crate::runbook::RunbookName;
use crate::{Labels, NodeId, RunId, Time, TokenId, Vars, printable, uuid};

open_enum! {
    /// Where a node is in its lifecycle.
    NodeState {
        /// No teardown is in progress, and no teardown step has run since the node joined or was revived.
        InService = "in-service",
        /// The node's teardown is in progress, or has started and stopped before finishing.
        TearingDown = "tearing-down",
        /// The node's teardown has succeeded.
        TornDown = "torn-down",
        /// The node claims the instance id of another node. Nothing runs on it.
        Conflict = "conflict",
    }
}

open_enum! {
    /// How far a node is from doing its work again after a drain.
    DrainState {
        /// The drain is in progress, or has started and stopped before finishing.
        Draining = "draining",
        /// The drain has succeeded, so the host can be stopped.
        Drained = "drained",
        /// The resume is in progress, or has started and stopped before finishing.
        Resuming = "resuming",
    }
}

/// The drain of a node. It lasts until a resume has succeeded. Until then, a poweroff starts no teardown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Drain {
    pub state: DrainState,
    /// The drain's run, or the resume's run if the state is `resuming`.
    #[schema(value_type = String)]
    pub run_id: RunId,
    /// Whether the drain is the gate's. The gate resumes only such nodes. A request by hand takes the drain over,
    /// unless it continues one that has failed.
    pub by_gate: bool,
}

/// One host's registration with the controller. The host reports these fields itself, so treat them as
/// untrusted text: `name`, `instance_id`, `cloud`, `hostname`, `machine_id`, `addresses`, `macs` and
/// `agent_release`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    #[schema(value_type = String)]
    pub id: NodeId,
    /// The namespace of the token that the node joined with.
    #[serde(default)]
    #[schema(value_type = String)]
    pub namespace: NamespaceName,
    /// Fixed when the node joins, and not necessarily unique. At most 255 bytes.
    pub name: String,
    /// The cloud's id for the host, or else its machine id, unless the agent was given another. Fixed when the
    /// node joins. At most 255 bytes.
    pub instance_id: String,
    /// cloud-init's name for the host's cloud, such as `aws`. Null if unknown.
    pub cloud: Option<String>,
    /// Whether the agent is connected to a controller now.
    pub connected: bool,
    pub state: NodeState,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// The node's own vars, without the defaults from its runbook.
    #[schema(value_type = BTreeMap<String, String>)]
    pub vars: Vars,
    /// The runbook that the node's teardown runs.
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// The run id of the node's teardown. Null if none has been requested since the node joined or was revived.
    #[schema(value_type = Option<String>)]
    pub teardown_id: Option<RunId>,
    /// Null unless the node is fully or partly drained, and not torn down. A drain does not change `state`.
    pub drain: Option<Drain>,
    /// For a node in conflict, the id of the node that had the instance id first. Otherwise null.
    #[schema(value_type = Option<String>)]
    pub conflicts_with: Option<NodeId>,
    /// The `id` of the host's Terraform resource, if a guard or a hook has recorded it.
    pub host_resource_id: Option<String>,
    /// Until this time the host is expected to stop and start again, so a poweroff does not start a teardown.
    pub stop_expected_until: Option<Time>,
    /// The cloud's id for the GCP managed instance group or the Azure scale set that the host's own metadata places
    /// it in. Null unless the agent reads notices.
    pub cloud_group: Option<String>,
    pub hostname: String,
    /// The contents of the host's `/etc/machine-id`, if it has one.
    pub machine_id: Option<String>,
    /// The host's IP addresses.
    pub addresses: Vec<String>,
    /// The host's MAC addresses.
    pub macs: Vec<String>,
    /// The agent's version.
    pub agent_release: String,
    /// The join token that the node joined with.
    #[schema(value_type = String)]
    pub token_id: TokenId,
    pub joined_at: Time,
    /// When the agent last connected or disconnected.
    pub link_changed_at: Time,
}

impl Node {
    /// The node's name and id, for a message.
    pub fn node_ref(&self) -> NodeRef<'_> {
        NodeRef { id: &self.id, name: &self.name }
    }

    /// On Azure, the API and the host's firmware may give the same UUID in different byte orders.
    pub fn has_instance_id(&self, id: &str) -> bool {
        let is_azure = self.cloud.as_deref().is_some_and(|cloud| cloud.starts_with("azure"));
        self.instance_id == id || (is_azure && uuid::same(&self.instance_id, id))
    }

    /// Whether a poweroff now is a planned stop, which must not start a teardown.
    pub fn expects_stop(&self, now: Time) -> bool {
        self.drain.is_some() || self.stop_expected_for(now).is_some()
    }

    /// For how much longer a poweroff is an expected stop, and does not start a teardown.
    pub fn stop_expected_for(&self, now: Time) -> Option<Duration> {
        Some(self.stop_expected_until?.since(now)).filter(|left| !left.is_zero())
    }
}

/// Identifies a node in a message, as `name (id)`.
#[derive(Debug, Clone, Copy)]
pub struct NodeRef<'a> {
    pub id: &'a NodeId,
    pub name: &'a str,
}

impl fmt::Display for NodeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(self.name), self.id)
    }
}

/// Filters for the list of nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NodeQuery {
    /// Return only nodes that have all of these labels, given as one `KEY=VALUE` on each line.
    pub selector: Option<String>,
    /// Return only nodes that joined with this join token.
    #[param(value_type = Option<String>)]
    pub token_id: Option<TokenId>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
}

/// Finds the node that an identifier refers to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResolveQuery {
    /// A node id, an instance id or a name.
    pub node: String,
    /// How long to wait for the node to join and connect, in milliseconds. Maximum: 30 s. If the node is not
    /// connected by then, the error is `unknown-node`, `node-unreachable` or `conflict`. Default: do not wait,
    /// and return the node even if it is offline.
    pub wait_ms: Option<u64>,
    /// If only torn-down nodes have the name, return the newest of them. Default: false, which gives
    /// `unknown-node`.
    pub torn_down: Option<bool>,
}

/// The one node that an identifier refers to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resolved {
    pub node: Node,
    /// Nodes of other hosts that also match the identifier, and that are torn down or forgotten. If there are
    /// any, a teardown by this identifier may be a retry that would hit their successor.
    #[schema(value_type = Vec<String>)]
    pub predecessors: Vec<NodeId>,
    /// Forgotten nodes that also match the identifier. If there are any, a request to forget a node by this
    /// identifier may be a retry.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub forgotten: Vec<NodeId>,
}

/// A request for the node of a host that Terraform has just created. Each string must be 1 to 2,048 bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BindRequest {
    /// A node id, an instance id or a name.
    pub node: String,
    /// Ignore nodes that are not on this cloud. Default: any cloud.
    pub cloud: Option<String>,
    /// The `id` of the host's Terraform resource. Nodes with a different resource id are ignored, and this id
    /// is recorded on the node that is found.
    pub host_resource_id: Option<String>,
    /// How long to wait for the node to join and connect, in milliseconds. Default: 0. Maximum: 30 s.
    pub wait_ms: Option<u64>,
}

impl BindRequest {
    /// Azure's resource ids are paths of several hundred bytes.
    const FIELD_LIMIT: usize = 2048;

    pub fn check(&self) -> Result<(), String> {
        let fields = [
            ("node", Some(&self.node)),
            ("cloud", self.cloud.as_ref()),
            ("host_resource_id", self.host_resource_id.as_ref()),
        ];
        let is_invalid =
            |text: &String| text.trim().is_empty() || text.len() > Self::FIELD_LIMIT || text.contains('\0');
        match fields.into_iter().find(|(_, text)| text.is_some_and(is_invalid)) {
            Some((name, _)) => Err(format!("`{name}` must be 1 to {} bytes of text", Self::FIELD_LIMIT)),
            None => Ok(()),
        }
    }
}

/// The node that now stands for a given node id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Heir)]
pub struct EffectiveNode {
    /// The node itself or, if it was forgotten, the candidate node that was promoted in its place. Null if the
    /// node was forgotten and no candidate was promoted.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub node: Option<Node>,
}

/// Changes to a node. Anything that is omitted stays unchanged. A node can have 256 labels and 256 vars, and
/// 256 KiB of both in total.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NodeChange {
    /// The name of the runbook to assign to the node.
    #[schema(value_type = Option<String>)]
    pub runbook: Option<RunbookName>,
    /// Labels to set. A null value removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// Vars to set, each at most 127 KiB. A null value removes the var.
    pub vars: BTreeMap<String, Option<String>>,
}

/// The result of forgetting a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Forgotten {
    /// The id of the node that was forgotten.
    #[schema(value_type = String)]
    pub id: NodeId,
    /// The candidate node that was promoted in its place, if any.
    pub promoted: Option<Node>,
}
