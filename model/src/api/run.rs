//! Runs: asking for them, their state, and watching them.

use lastrites_protocol::{checked_string, random_id};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Problem, open_enum};
use crate::runbook::{IfUnreachable, RunbookName, Side};
use crate::{NodeId, RunId, StepName, Time, Vars};

checked_string!(
    /// Chosen by the caller, so that asking twice is known for what it is.
    Key,
    "key",
    "use 1 to 200 bytes of printable text",
    |text| (1..=200).contains(&text.len()) && !text.contains(char::is_control)
);

impl Key {
    pub fn random() -> Self {
        Self(random_id("key"))
    }
}

open_enum! {
    /// Why the host goes. A script sees it as `LASTRITES_REASON`.
    Reason {
        Destroy = "destroy",
        Replace = "replace",
        Taint = "taint",
        Remove = "remove",
        Shutdown = "shutdown",
        Unknown = "unknown",
    }
}

open_enum! {
    RunKind {
        /// Ends the node's service.
        Teardown = "teardown",
        /// Leaves the node in service.
        Task = "task",
        /// Runs only checks.
        Rehearsal = "rehearsal",
    }
}

open_enum! {
    RunState {
        /// Behind another run of its node, or waiting for a place under `max_parallel`.
        Queued = "queued",
        /// Waiting for the node.
        Waiting = "waiting",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        Unreachable = "unreachable",
        /// Part done, with nobody asking for the rest.
        Interrupted = "interrupted",
        /// A person must choose how to go on.
        Unknown = "unknown",
    }
}

open_enum! {
    StepState {
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        /// It cut the link, as `expect_disconnect` said that it would.
        Assumed = "assumed",
        /// Passed over, by `--skip` or since the node was out of reach.
        Skipped = "skipped",
        /// It failed, and `on_failure = "continue"` let the run go on.
        Tolerated = "tolerated",
        Failed = "failed",
        Cancelled = "cancelled",
        Unknown = "unknown",
    }
}

open_enum! {
    /// What a step is waiting for.
    WaitKind {
        /// Another run on the same node has not ended.
        EarlierRun = "earlier-run",
        /// All slots under the runbook's `max_parallel` are in use.
        Slot = "slot",
        /// The node is offline, or has not answered yet.
        Node = "node",
        /// The step failed, and will be retried after a delay.
        Retry = "retry",
    }
}

/// Why a step cannot start or finish yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    pub kind: WaitKind,
    /// When the retry starts, or when the run stops waiting for an offline node. Otherwise null.
    pub until: Option<Time>,
}

/// How to go about a run, or how to go on with one that exists.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RunOptions {
    /// Set it to something new for each request that you mean. A request that is sent again with
    /// the same id, because its answer was lost, then changes nothing.
    #[schema(value_type = Option<String>)]
    pub request_id: Option<Key>,
    #[serde(deserialize_with = "super::enums::known_or_null")]
    pub reason: Option<Reason>,
    /// How long to wait for the node. Two minutes unless given.
    pub wait_ms: Option<u64>,
    /// The runbook's setting unless given.
    pub if_unreachable: Option<IfUnreachable>,
    /// Run a step whose outcome is unknown again, and keep progress that is no longer trusted.
    pub resume: bool,
    /// Steps to pass over.
    #[schema(value_type = Vec<String>)]
    pub skip: Vec<StepName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TeardownRequest {
    pub options: RunOptions,
    /// Begin from the top, whatever was done before.
    pub restart: bool,
    /// Answer as if it were asked, and change nothing.
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRequest {
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// On one node, the same key means the same run.
    #[schema(value_type = String)]
    pub key: Key,
    /// These win over the node's vars and the runbook's.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub vars: Vars,
    #[serde(default)]
    pub options: RunOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RehearsalRequest {
    /// How long to wait for a node that is not connected. Not at all unless given.
    pub wait_ms: Option<u64>,
}

/// The answer to a request for a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// It may be over already: look at its `exit_code`.
    pub run: Run,
    /// Output up to this `seq` is from before the run last stopped. Watch after it.
    pub output_after: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    #[schema(value_type = String)]
    pub id: RunId,
    pub kind: RunKind,
    /// A task's key.
    #[schema(value_type = Option<String>)]
    pub key: Option<Key>,
    #[schema(value_type = String)]
    pub node_id: NodeId,
    pub node_name: String,
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    pub runbook_version: u32,
    pub reason: Reason,
    pub state: RunState,
    /// Null while it goes on. 0 only if it succeeded.
    pub exit_code: Option<u8>,
    /// What holds it up, in words, if that is worth telling.
    pub waiting_for: Option<String>,
    /// Why it stopped short.
    pub error: Option<Problem>,
    pub steps: Vec<RunStep>,
    pub requested_by: String,
    pub created_at: Time,
    pub ended_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunStep {
    #[schema(value_type = String)]
    pub name: StepName,
    pub on: Side,
    pub state: StepState,
    /// For a step that did not simply succeed, what happened, in words that follow its name.
    pub detail: Option<String>,
    /// Set for the run's next step while it waits. Otherwise null.
    pub waiting: Option<Wait>,
    /// How many times it has been ordered.
    pub attempts: u32,
    /// The script's own exit status. This and the times are of the last attempt.
    pub exit_status: Option<i32>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

/// Runs come newest first. Rehearsals that are over are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    /// Only this node's, by id.
    #[param(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    pub runs: Vec<Cursor>,
    /// Go on until every run is over. Otherwise send what there is, and end.
    pub follow: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    #[schema(value_type = String)]
    pub run_id: RunId,
    /// The `seq` of the last output that you have. 0 for all of it.
    pub after: u64,
}

/// One line of a watch. Each run's state comes at least once, and again when it changes. A run
/// with an `exit_code` comes after all of its output, and is the last word on that run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum WatchEvent {
    Run(Box<Run>),
    Output(Output),
    /// Sent after 15 s of quiet. Treat a type that you do not know the same way.
    #[serde(other)]
    Heartbeat,
}

/// A piece of what a step wrote to stdout and stderr. It may end in the middle of a line, or of a
/// character.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Output {
    #[schema(value_type = String)]
    pub run_id: RunId,
    /// Counts from 1 through the whole run.
    pub seq: u64,
    #[schema(value_type = String)]
    pub step: StepName,
    pub attempt: u32,
    /// Untrusted bytes, in base64.
    #[serde(with = "base64_bytes")]
    #[schema(value_type = String, format = Byte)]
    pub data: Vec<u8>,
}

mod base64_bytes {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
