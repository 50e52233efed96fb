//! Runbooks as the controller stores them.

use std::collections::BTreeMap;

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::runbook::{Format, Outline, RunbookName, Source};
use crate::{Time, Vars};

checked_string!(
    /// Identifies the Terraform resource that manages a runbook.
    Owner,
    "owner",
    "use 1 to 100 letters, digits or dashes",
    |text| (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
);

/// A stored runbook, without its source and vars.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunbookSummary {
    #[schema(value_type = String)]
    pub name: RunbookName,
    /// Starts at 1 and increases with each change. Setting the same source again does not create a version.
    pub version: u32,
    #[serde(flatten)]
    pub outline: Outline,
    /// The number of nodes that use the runbook and are not torn down. They keep the runbook even if it is
    /// deleted.
    pub node_count: u64,
    /// When this version was stored.
    pub set_at: Time,
    /// Who stored this version, such as `key:NAME` for an API key.
    pub set_by: String,
    /// Identifies the Terraform resource that manages the runbook. Null if there is none.
    #[schema(value_type = Option<String>)]
    pub owner: Option<Owner>,
}

/// Makes a change to a runbook conditional on its owner. Without these parameters, the runbook keeps its owner.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Claim {
    /// The runbook's owner from now on: 1 to 100 letters, digits or dashes. The request fails with `conflict`
    /// if the runbook has an owner other than this value or `previous_owner`.
    #[param(value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// An earlier owner that `owner` may replace.
    #[param(value_type = Option<String>)]
    pub previous_owner: Option<Owner>,
    /// The runbook's name until now. The runbook with that name is deleted, and its tokens and nodes move to
    /// this runbook, except for nodes whose teardown has started.
    #[param(value_type = Option<String>)]
    pub previous_name: Option<RunbookName>,
}

/// A stored runbook, with its source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Runbook {
    #[serde(flatten)]
    pub summary: RunbookSummary,
    /// Default values for vars. A node's own vars override them.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub vars: Vars,
    #[serde(deserialize_with = "SourceInResponse::deserialize")]
    pub source: Source,
}

/// One entry in a runbook's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HistoryEntry {
    pub version: u32,
    /// When this version was stored.
    pub set_at: Time,
    /// Who stored this version, such as `key:NAME` for an API key.
    pub set_by: String,
    /// The earlier version that this one restored. Null unless a rollback stored it.
    pub rollback_to: Option<u32>,
}

/// Selects two versions of a runbook.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// Default: the version before `to`.
    pub from: Option<u32>,
    /// Default: the newest version.
    pub to: Option<u32>,
}

/// The differences between two versions of a runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunbookDiff {
    pub from: HistoryEntry,
    pub to: HistoryEntry,
    /// A unified diff of the text, the files and the signatures. Empty if the versions are the same.
    pub diff: String,
}

/// A request to restore an earlier version of a runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    pub version: u32,
}

/// `Source` refuses unknown fields because it is a request. In a response, they must be ignored.
#[derive(Deserialize)]
#[serde(remote = "Source")]
struct SourceInResponse {
    format: Format,
    text: String,
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    signatures: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_unknown_field_of_a_source_is_ignored_in_a_response_and_refused_in_a_request() {
        let source = json!({ "format": "script", "text": "true", "newer": 1 });
        let response = json!({
            "name": "web", "version": 1, "node_count": 0, "set_at": "2030-01-01T00:00:00Z", "set_by": "admin",
            "if_unreachable": "fail", "on_shutdown": "off", "steps": [], "vars": {}, "source": source,
        });
        assert_eq!(from_value::<Runbook>(response).unwrap().source.text, "true");
        assert!(from_value::<Source>(source).is_err());
    }
}
