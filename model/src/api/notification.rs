//! Notifications: what the controller tells webhooks, Slack and PagerDuty.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Code, NamespaceName, NoticeId, RunKind};
use crate::enums::open_enum;
use crate::runbook::RunbookName;
use crate::{NodeId, RunId, StepName, Time};

open_enum! {
    /// What an alert is about.
    AlertKind derives PartialOrd, Ord {
        /// A teardown, a task, a drain or a resume has failed, or could not reach its node.
        RunFailed = "run-failed",
        /// Such a run has stopped, and a person must decide how it continues.
        NeedsDecision = "needs-decision",
        /// A host was removed without its whole teardown. It is never resolved.
        Missed = "missed",
        /// A node claims the instance id of another.
        Conflict = "conflict",
        /// A node's rehearsal has begun to fail.
        RehearsalFailed = "rehearsal-failed",
        /// An operator has sent a test.
        Test = "test",
    }
}

/// Something that needs a person. It has no step output, and no error message that could quote any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub kind: AlertKind,
    #[schema(value_type = String)]
    pub namespace: NamespaceName,
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// The node's name, or else the host's instance id. The host chooses both, so treat it as untrusted text.
    pub host: String,
    #[schema(value_type = Option<String>)]
    pub runbook: Option<RunbookName>,
    #[schema(value_type = Option<String>)]
    pub run_id: Option<RunId>,
    pub run_kind: Option<RunKind>,
    /// The step that has failed, or whose outcome is unknown.
    #[schema(value_type = Option<String>)]
    pub step: Option<StepName>,
    #[schema(value_type = Option<String>)]
    pub notice_id: Option<NoticeId>,
    pub code: Option<Code>,
    pub at: Time,
}

/// A receiver of notifications, from the controller's configuration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Receiver {
    pub name: String,
    /// `webhook`, `slack` or `pagerduty`.
    pub format: String,
    /// How many notifications wait for their delivery.
    pub pending: u64,
    /// Why the oldest of them has not been delivered. Null if it has not been tried yet.
    pub error: Option<String>,
}

impl Alert {
    pub fn new(kind: AlertKind, namespace: NamespaceName, host: String, at: Time) -> Self {
        let (node_id, runbook, run_id, run_kind, step, notice_id, code) = Default::default();
        Self { kind, namespace, node_id, host, runbook, run_id, run_kind, step, notice_id, code, at }
    }
}
