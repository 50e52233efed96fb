//! Information about the controller itself.

use lastrites_protocol::{checked_string, random_id};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ApiKey, NamespaceName, Role};
use crate::{Endpoint, Labels, Time};

checked_string!(
    /// Identifies one database, regardless of which controllers serve it and where they run.
    FleetId,
    "fleet id",
    "expected fleet- and letters or digits",
    |text| text.strip_prefix("fleet-").is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_alphanumeric()))
);

impl FleetId {
    pub fn random() -> Self {
        Self(random_id("fleet"))
    }
}

/// Information about the controller, and about the API key that made the request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ControllerInfo {
    /// Identifies the database. It is the same for every controller of one database, and for a restored copy.
    #[schema(value_type = String)]
    pub fleet_id: FleetId,
    /// The namespace of the request.
    #[serde(default)]
    #[schema(value_type = String)]
    pub namespace: NamespaceName,
    /// Whether a host could be a node in another namespace. `POST /v1/locate` tells which hosts are.
    #[serde(default)]
    pub has_other_namespaces: bool,
    /// The API key that made the request.
    pub key: Option<ApiKey>,
    /// The role of the API key that made the request.
    pub role: Option<Role>,
    /// The selector of the API key that made the request. Lists omit nodes that lack any of these labels.
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// When the database was restored from a backup. Null unless a restore is waiting to be confirmed. Nodes
    /// that joined after the backup may be unknown.
    pub restored_at: Option<Time>,
    /// The controller's version.
    pub release: String,
    /// The addresses that nodes are told to connect to, as `HOST:PORT`, or as `https://HOST[:PORT]` for one that
    /// has a certificate from a public CA.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<Endpoint>,
    /// The CA certificate that signed the controller's HTTPS certificate, in PEM format.
    pub ca_pem: String,
    /// The agent binaries that `/v1/agents/{arch}` serves, at most one for each architecture.
    pub agents: Vec<AgentOffer>,
}

/// An agent binary that can be downloaded from the controller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentOffer {
    /// `x86_64` or `aarch64`. Later releases may add more.
    pub arch: String,
    /// Whether the binary is statically linked. If not, it runs only on hosts with the C library that it was
    /// built against.
    #[serde(rename = "static")]
    pub is_static: bool,
    /// The size of the binary.
    pub bytes: u64,
}

/// The result of confirming a restore.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Confirmed {
    /// When the database was restored. Null if no restore was waiting to be confirmed.
    pub restored_at: Option<Time>,
}
