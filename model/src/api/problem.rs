//! Errors: why a request was refused or a run stopped, and the matching exit code.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request was refused or a run stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub code: Code,
    /// The exit code of the command line for this error. Never 0.
    pub exit_code: u8,
    /// What happened, and to which node and step. For people to read: the wording may change.
    pub message: String,
    /// What to do next, if there is a suggestion.
    pub hint: Option<String>,
}

/// The body of every error response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Problem,
}

/// The kind of error. Later releases may add codes: use `exit_code` to handle a code that you do not know.
///
/// - `step-failed`: A step failed, timed out or could not start.
/// - `cancelled`: The run was cancelled or superseded, or its node was forgotten.
/// - `blocked`: Another node's teardown stopped before finishing, and still holds its slot under `max_parallel`.
/// - `invalid`: The usage, configuration or input is invalid.
/// - `not-found`: The namespace, runbook, token, key, secret, group, notice or run does not exist.
/// - `unsupported`: The controller has no such route.
/// - `ambiguous`: The identifier matches more than one node.
/// - `unknown-node`: No node matches the identifier.
/// - `node-unreachable`: The node did not respond in time.
/// - `missed`: The host was removed without its whole teardown.
/// - `cloud-failed`: A call to the cloud's API failed.
/// - `not-ready`: A rolling replacement has stopped, because a host did not become ready in time.
/// - `delivery-failed`: A receiver of notifications did not accept a test.
/// - `controller-unreachable`: The client could not reach the controller.
/// - `unauthorized`: The API key is missing, wrong, expired or revoked.
/// - `forbidden`: The API key's role, namespaces or selector do not allow the request, or a grant is missing.
/// - `internal`: The controller had an internal error.
/// - `outcome-unknown`: A step may have started, and its result is not known.
/// - `stale`: Earlier progress may no longer be valid, for example after a reboot or after 24 hours.
/// - `conflict`: Two nodes may be the same host, or a runbook has a different owner.
/// - `interrupted`: The run is partly done, and no caller has requested the rest.
/// - `terraform-failed`: Terraform failed under the gate. Only the command line reports this code.
/// - `other`: A code that this release does not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ProblemCode)]
pub enum Code {
    StepFailed,
    Cancelled,
    Blocked,
    Invalid,
    NotFound,
    Unsupported,
    Ambiguous,
    UnknownNode,
    NodeUnreachable,
    Missed,
    CloudFailed,
    NotReady,
    DeliveryFailed,
    /// A node has refused a new agent, or has gone back to its earlier one.
    UpgradeFailed,
    ControllerUnreachable,
    Unauthorized,
    Forbidden,
    Internal,
    OutcomeUnknown,
    Stale,
    Conflict,
    Interrupted,
    TerraformFailed,
    #[serde(other)]
    Other,
}

impl Code {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::StepFailed
            | Self::Cancelled
            | Self::Blocked
            | Self::CloudFailed
            | Self::NotReady
            | Self::DeliveryFailed
            | Self::UpgradeFailed => 1,
            Self::Invalid | Self::NotFound | Self::Unsupported | Self::Ambiguous => 2,
            Self::UnknownNode | Self::NodeUnreachable | Self::Missed => 3,
            Self::ControllerUnreachable | Self::Unauthorized | Self::Forbidden | Self::Internal => 4,
            Self::OutcomeUnknown | Self::Stale | Self::Conflict | Self::Interrupted | Self::Other => 5,
            Self::TerraformFailed => 6,
        }
    }
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, exit_code: code.exit_code(), message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::Invalid, message)
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Problem {}
