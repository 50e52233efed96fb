//! Why a request was refused or a run stopped, and the exit code that says so.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub code: Code,
    /// What the command line exits with. Never 0.
    pub exit_code: u8,
    /// What happened, and to which node and step.
    pub message: String,
    /// What to try next.
    pub hint: Option<String>,
}

/// The body of every response that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Problem,
}

/// Later releases may add codes. Go by `exit_code` for one that you do not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ProblemCode)]
pub enum Code {
    StepFailed,
    Cancelled,
    /// Another node's failed teardown keeps its place under `max_parallel`.
    Blocked,
    /// Bad usage, configuration or input.
    Invalid,
    /// No such runbook, token, key, secret or run.
    NotFound,
    /// No such route.
    Unsupported,
    /// The word fits more than one node.
    Ambiguous,
    UnknownNode,
    NodeUnreachable,
    ControllerUnreachable,
    Unauthorized,
    /// The key's role or selector does not allow it.
    Forbidden,
    /// The controller failed.
    Internal,
    OutcomeUnknown,
    /// The node has rebooted since its steps were done, or they are over 24 hours old.
    Stale,
    /// Two nodes claim one instance id.
    Conflict,
    /// The run is part done, and nobody is asking for the rest.
    Interrupted,
    /// Under the gate. No controller sends it.
    TerraformFailed,
    #[serde(other)]
    Other,
}

impl Code {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::StepFailed | Self::Cancelled | Self::Blocked => 1,
            Self::Invalid | Self::NotFound | Self::Unsupported | Self::Ambiguous => 2,
            Self::UnknownNode | Self::NodeUnreachable => 3,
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
