//! The result of adopting one host, which is also the JSON that `lastrites adopt` prints.

use lastrites_model::api::{Node, Problem};
use serde::Serialize;

use super::hosts::Host;

/// What the adoption did to a host. In a dry run, what it would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostChange {
    Adopted,
    Upgraded,
    Unchanged,
    /// The agent was installed from a package, so only the package manager upgrades it.
    Packaged,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct HostResult {
    pub host: Host,
    pub result: HostChange,
    pub exit_code: u8,
    /// The last known state of the host's node.
    pub node: Option<Node>,
    pub warnings: Vec<String>,
    pub error: Option<Problem>,
}

impl HostResult {
    pub(super) fn new(
        host: &Host,
        result: Result<HostChange, Problem>,
        node: Option<Node>,
        warnings: Vec<String>,
    ) -> Self {
        let (result, error) =
            result.map_or_else(|problem| (HostChange::Failed, Some(problem)), |change| (change, None));
        let exit_code = error.as_ref().map_or(0, |problem| problem.exit_code.max(1));
        Self { host: host.clone(), result, exit_code, node, warnings, error }
    }

    pub(super) fn failed(host: &Host, problem: Problem) -> Self {
        Self::new(host, Err(problem), None, Vec::new())
    }
}
