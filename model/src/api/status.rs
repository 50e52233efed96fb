//! The status of a namespace: which teardowns would not work now, and why.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::NodeId;
use crate::enums::open_enum;

open_enum! {
    /// What is wrong.
    FindingKind derives PartialOrd, Ord {
        /// A teardown, a drain or a resume has stopped partway, and waits for a person.
        NeedsDecision = "needs-decision",
        /// Another node's stopped teardown holds a slot of the runbook's `max_parallel`.
        Blocked = "blocked",
        /// Two nodes claim one instance id, or two hosts have one node's key.
        Conflict = "conflict",
        /// The node is not connected.
        Offline = "offline",
        /// The node's runbook has been deleted.
        NoRunbook = "no-runbook",
        /// A step of the node's runbook needs a secret that is not set.
        MissingSecret = "missing-secret",
        /// The node's last rehearsal has failed.
        RehearsalFailed = "rehearsal-failed",
        /// The node has not been rehearsed for twice its runbook's `rehearse_every`.
        RehearsalStale = "rehearsal-stale",
        /// Some nodes of a runbook have not rehearsed its current version.
        NotRehearsed = "not-rehearsed",
        /// A group's instances may be removed without a teardown.
        GroupBroken = "group-broken",
        /// A host was removed without its whole teardown in the last 24 hours.
        Missed = "missed",
        /// A rolling replacement is in progress, or has stopped.
        UnfinishedRoll = "unfinished-roll",
        /// Some nodes have an agent of another version than the controller's.
        VersionSkew = "version-skew",
        /// A join token or an API key that was issued for over 14 days expires within 7.
        TokenExpiring = "token-expiring",
        /// A connection's certificate expires within 14 days, or has expired.
        CertificateExpiring = "certificate-expiring",
    }
}

/// The readiness of a namespace's nodes for their teardowns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// How many nodes were considered: those that match the selector, and are not torn down.
    pub nodes: u64,
    /// How many of them have no finding.
    pub ready: u64,
    /// Sorted by kind, and then by subject. With a selector, only findings about nodes and their runbooks.
    pub findings: Vec<Finding>,
}

/// One reason why a teardown would not work, or will soon stop working.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// True if it keeps no teardown from working now.
    pub is_warning: bool,
    /// The name of the node, or the name or id of the runbook, group, notice, token, key, roll or connection, or the
    /// agents' version.
    pub subject: String,
    /// Null unless the subject is a node.
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// For people to read: the wording may change.
    pub message: String,
    /// What to do.
    pub hint: String,
}

/// Selects the nodes of a status.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatusQuery {
    /// Consider only nodes that have all of these labels, given as one `KEY=VALUE` on each line.
    pub selector: Option<String>,
}
