//! Namespaces, which keep the teams of one controller apart.

use std::collections::BTreeSet;

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT: &str = "default";

checked_string!(
    NamespaceName,
    "namespace",
    "use 1 to 63 lower-case letters, digits or dashes, starting with a letter or digit",
    |text| {
        let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
        (1..=63).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(is_allowed)
    }
);

impl Default for NamespaceName {
    fn default() -> Self {
        Self(DEFAULT.to_owned())
    }
}

impl NamespaceName {
    pub fn is_default(&self) -> bool {
        self.0 == DEFAULT
    }
}

/// A namespace. Runbooks, tokens, secrets, nodes, runs and keys each belong to one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Namespace {
    #[schema(value_type = String)]
    pub name: NamespaceName,
    /// Whether its runbooks may run scripts on the controller. The controller's configuration must allow that too.
    pub allow_scripts: bool,
    /// The controller's connections that its built-in steps may use. `*` means all.
    pub connections: BTreeSet<String>,
}

impl Namespace {
    pub const ALL_CONNECTIONS: &str = "*";

    /// A new namespace has no grants, except that `default` has all of them.
    pub fn new(name: NamespaceName) -> Self {
        let allow_scripts = name.is_default();
        let connections = name.is_default().then(|| Self::ALL_CONNECTIONS.to_owned()).into_iter().collect();
        Self { name, allow_scripts, connections }
    }

    pub fn allows_connection(&self, name: &str) -> bool {
        self.connections.contains(name) || self.connections.contains(Self::ALL_CONNECTIONS)
    }
}

/// A request to create a namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamespaceRequest {
    /// 1 to 63 lower-case letters, digits or dashes, starting with a letter or digit.
    #[schema(value_type = String)]
    pub name: NamespaceName,
    /// Default: no grants.
    #[serde(default)]
    pub grants: GrantChange,
}

/// Changes to what a namespace's steps may do on the controller. Anything that is omitted stays unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GrantChange {
    /// Whether its runbooks may run scripts on the controller. Such a script can do all that an admin can.
    pub allow_scripts: Option<bool>,
    /// The names of connections in the controller's configuration to grant. `*` means all.
    pub grant_connections: BTreeSet<String>,
    /// The names of connections to revoke.
    pub revoke_connections: BTreeSet<String>,
}

/// Hosts to look for among the live nodes of the other namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LocateRequest {
    /// At most 1,000.
    pub hosts: Vec<HostIdentifiers>,
}

impl LocateRequest {
    pub const LIMIT: usize = 1000;
}

/// What is known about a host. One match is enough.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HostIdentifiers {
    /// Node ids, instance ids, the `id`s of hosts' Terraform resources, or the ids of join tokens.
    pub ids: Vec<String>,
    pub macs: Vec<String>,
    pub addresses: Vec<String>,
    pub names: Vec<String>,
    /// Whether `ids` has the cloud's id for the host. MACs, addresses and names then match only nodes that report
    /// no cloud.
    pub has_instance_id: bool,
}

/// The hosts that are live nodes in another namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Located {
    pub hosts: Vec<LocatedHost>,
}

/// A host that is a live node in another namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LocatedHost {
    /// The host's position in the request, starting at 0.
    pub index: usize,
    /// Null unless the API key may use that namespace.
    #[schema(value_type = Option<String>)]
    pub namespace: Option<NamespaceName>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_contain_what_the_store_or_a_path_uses_as_a_separator() {
        for name in ["", "-a", "a/b", "a b", "Team", "a%", "a_b", "a\"", "*", "..", &"a".repeat(64)] {
            assert!(name.parse::<NamespaceName>().is_err(), "{name}");
        }
        assert!("team-1".parse::<NamespaceName>().is_ok());
    }
}
