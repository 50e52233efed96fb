//! API keys and the audit trail.

use std::collections::BTreeSet;

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{NamespaceName, Problem};
use crate::enums::open_enum;
use crate::{Labels, NodeId, Secret, Time, check_labels};

checked_string!(KeyName, "key name", "use 1 to 100 letters, digits, dots, dashes, underscores or @", |text| {
    // An API key that is passed here by accident must not be accepted and printed as a name.
    let is_name = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-@".contains(&b)) && !text.starts_with("lrk1_");
    is_name && text.len() <= 100 && text.starts_with(|c: char| c.is_ascii_alphanumeric())
});

open_enum! {
    /// What an API key is allowed to do. Each role includes the permissions of the role before it.
    Role derives PartialOrd, Ord {
        /// Can read nodes, runs and their output, runbooks and the audit trail.
        Viewer = "viewer",
        /// Can also tear down, rehearse, drain, resume, cancel and revive. Cannot choose the code that runs or a
        /// step's target.
        Operator = "operator",
        /// Can also manage runbooks, tokens, secrets and nodes, and so run any code on the namespace's nodes.
        Maintainer = "maintainer",
        /// Can do everything in every namespace, and manage namespaces and keys.
        Admin = "admin",
    }
}

open_enum! {
    /// Whether an API key can be used.
    KeyState {
        /// The key is accepted.
        Active = "active",
        /// The key's time to live has passed.
        Expired = "expired",
        /// An admin has revoked the key.
        Revoked = "revoked",
    }
}

/// A request to create an API key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// 1 to 100 letters, digits, dots, dashes, underscores or `@`, starting with a letter or digit. The name of
    /// an expired or revoked key can be reused.
    #[schema(value_type = String)]
    pub name: KeyName,
    #[serde(deserialize_with = "crate::enums::known")]
    pub role: Role,
    /// The time to live in milliseconds, above 0. Default: the key never expires.
    pub ttl_ms: Option<u64>,
    /// Restricts the key to nodes that have all of these labels. Only for a viewer or an operator. Default: all
    /// nodes.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// Namespaces in which the key has its role, in addition to the one that it is created in. Not for an admin
    /// key. Default: none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub other_namespaces: BTreeSet<NamespaceName>,
}

impl KeyRequest {
    /// For a key that is to belong to `namespace`.
    pub fn check(&self, namespace: &NamespaceName) -> Result<(), Problem> {
        let Self { role, ttl_ms, selector, other_namespaces, .. } = self;
        check_labels(selector).map_err(Problem::invalid)?;
        if *role >= Role::Maintainer && !selector.is_empty() {
            let message =
                format!("a selector cannot confine the role {role}, which can change what runs on every node");
            return Err(Problem::invalid(message).hint("Choose a lower role, or remove the selector."));
        }
        if *role == Role::Admin && !(namespace.is_default() && other_namespaces.is_empty()) {
            return Err(Problem::invalid("a namespace cannot confine an admin key, which has its role in all of them")
                .hint("Choose the role maintainer, or create the key with `--namespace default`."));
        }
        if *ttl_ms == Some(0) {
            return Err(Problem::invalid("a key's time to live must be more than 0"));
        }
        Ok(())
    }
}

/// A request to exchange a CI job's ID token for an API key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExchangeRequest {
    /// An OpenID Connect ID token.
    #[schema(value_type = String)]
    pub id_token: Secret<String>,
    /// The namespace in which the key must work. Default: that of the rule which admits the token.
    #[schema(value_type = Option<String>)]
    pub namespace: Option<NamespaceName>,
}

/// An API key, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ApiKey {
    #[schema(value_type = String)]
    pub name: KeyName,
    /// The namespace that the key belongs to. A request that selects no namespace is in this one.
    #[serde(default)]
    #[schema(value_type = String)]
    pub namespace: NamespaceName,
    /// The key also has its role in these namespaces. An admin key has its role in all namespaces.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub other_namespaces: BTreeSet<NamespaceName>,
    pub state: KeyState,
    pub role: Role,
    /// The key is restricted to nodes that have all of these labels. Empty means all nodes.
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// Null if the key never expires.
    pub expires_at: Option<Time>,
    pub created_at: Time,
    /// Who created the key, in the format of an audit entry's `actor`.
    pub created_by: String,
    /// Set for a key that was exchanged for an ID token: the job's repository and run. Its `name` is then that of the
    /// `[oidc.NAME]` table in the controller's config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
}

impl ApiKey {
    pub fn may_use(&self, namespace: &NamespaceName) -> bool {
        self.role == Role::Admin || self.namespace == *namespace || self.other_namespaces.contains(namespace)
    }
}

/// A new API key, with its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CreatedKey {
    /// The secret. It is returned only once, because the controller stores only a hash.
    #[schema(value_type = String)]
    pub api_key: Secret<String>,
    #[serde(flatten)]
    pub details: ApiKey,
}

/// One entry in the audit trail: a change, or a refused request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: String,
    pub at: Time,
    /// Who acted: `key:NAME` for an API key (`key:NAMESPACE/NAME` outside `default`), `oidc:NAME` and the
    /// repository and run for a CI job, a node id, `controller`,
    /// `data-folder` for a command that used the controller's data directory directly, or `anonymous`.
    pub actor: String,
    /// The client's address. Behind a load balancer that is not in the config's `[proxy]`, this is its address.
    pub from: Option<String>,
    /// The node that the entry is about, if any.
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// Whether the request was refused.
    pub refused: bool,
    /// A description for people to read. It may contain untrusted text from a node.
    pub what: String,
}

/// Filters for the audit trail. Entries are returned oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Return only entries about the node with this id.
    #[param(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// Return only entries from this time onward.
    pub since: Option<Time>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
}

/// A link that signs one browser in to the console, once, as the API key that requested it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// The console's `url` from the controller's config. If it is null, use the address of the API.
    pub console_url: Option<String>,
    /// What to append to that URL. It contains a secret.
    #[schema(value_type = String)]
    pub path: Secret<String>,
    pub expires_at: Time,
}
