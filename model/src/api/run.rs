//! Runs: the requests that start them, their state, and their output.

use lastrites_protocol::{checked_string, random_id};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use crate::enums::open_enum;
use crate::runbook::{IfUnreachable, RunbookName, Side};
use crate::{NodeId, RunId, StepName, Time, Vars};

checked_string!(
    /// An idempotency key: a request id or a task's key. The caller chooses it, so that a repeated request is
    /// recognized.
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
    /// Why the host is being destroyed. A script receives this as `LASTRITES_REASON`.
    Reason {
        /// The host is being destroyed.
        Destroy = "destroy",
        /// The host is being replaced or rebuilt.
        Replace = "replace",
        /// The host is being replaced because it is tainted.
        Taint = "taint",
        /// The host has been removed from the Terraform configuration.
        Remove = "remove",
        /// The host is powering off.
        Shutdown = "shutdown",
        /// The host is being stopped or started again, and stays. Only a drain and a resume have this reason.
        Stop = "stop",
        /// The host's scaling group is removing it.
        ScaleIn = "scale-in",
        /// The cloud is taking back a spot instance.
        Preempt = "preempt",
        /// The host no longer exists.
        Terminated = "terminated",
        /// No reason was given.
        Unknown = "unknown",
    }
}

open_enum! {
    /// The purpose of a run.
    RunKind {
        /// Takes the node out of service before its host is destroyed.
        Teardown = "teardown",
        /// Runs a runbook and leaves the node in service.
        Task = "task",
        /// Runs only the checks of the node's runbook.
        Rehearsal = "rehearsal",
        /// Prepares the node for a stop of its host, and leaves it in service.
        Drain = "drain",
        /// Ends a drain, once the host is back.
        Resume = "resume",
        /// Tests once whether the node is ready, for a rolling replacement.
        ReadinessCheck = "readiness-check",
    }
}

open_enum! {
    /// The state of a run. A run in `queued`, `waiting` or `running` has not ended.
    RunState {
        /// Waiting for an earlier run on the same node, or for a slot under `max_parallel`.
        Queued = "queued",
        /// Waiting for the node to connect or respond.
        Waiting = "waiting",
        /// A step is running, about to start, or waiting for a retry.
        Running = "running",
        /// Every step succeeded, was assumed done, was skipped or was allowed to fail.
        Succeeded = "succeeded",
        /// A step failed, or another node's unfinished teardown blocks this run.
        Failed = "failed",
        /// The run was cancelled or superseded, or its node was forgotten.
        Cancelled = "cancelled",
        /// The node did not respond in time.
        Unreachable = "unreachable",
        /// The run is partly done, and no caller has requested the rest.
        Interrupted = "interrupted",
        /// The host was gone before its own steps had run. The controller's steps are done, and the node is torn down.
        Missed = "missed",
        /// A step's outcome is unknown, progress is stale, or nodes conflict. An operator must decide how to
        /// continue.
        Unknown = "unknown",
    }
}

open_enum! {
    /// The state of one step of a run.
    StepState {
        /// The step has not started.
        Pending = "pending",
        /// The step is running.
        Running = "running",
        /// The step succeeded.
        Succeeded = "succeeded",
        /// The step has `expect_disconnect` and disconnected the node, so it is assumed to have succeeded.
        Assumed = "assumed",
        /// The step was skipped on request, because the node was unreachable, or because it is no longer in the
        /// runbook.
        Skipped = "skipped",
        /// The host was gone before the step had succeeded.
        Missed = "missed",
        /// The step failed, and the run continued because of `on_failure = "continue"`.
        Tolerated = "tolerated",
        /// The last attempt failed, timed out or could not start.
        Failed = "failed",
        /// The step was stopped by a cancellation.
        Cancelled = "cancelled",
        /// The step may have started, and its result is not known.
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
        /// The node is offline, or has not responded yet.
        Node = "node",
        /// The step failed, and will be retried after a delay.
        Retry = "retry",
    }
}

/// Why a step cannot start or finish yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    pub kind: WaitKind,
    /// When the retry starts, or when the run stops waiting for an offline node or a slot. Otherwise null.
    pub until: Option<Time>,
}

/// Options for starting a run, or for continuing an existing run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RunOptions {
    /// A unique id for this request, of 1 to 200 bytes. If the response is lost, send the request again with
    /// the same id: the repeat changes nothing. Default: none.
    #[schema(value_type = Option<String>)]
    pub request_id: Option<Key>,
    /// Why the host is being destroyed. Default: the reason that the run already has, or `unknown`.
    #[serde(deserialize_with = "crate::enums::known_or_null")]
    pub reason: Option<Reason>,
    /// How long to wait for the node, in milliseconds. Default: 2 minutes.
    pub wait_ms: Option<u64>,
    /// What to do if the node does not respond in time. Default: the runbook's setting.
    pub if_unreachable: Option<IfUnreachable>,
    /// Run a step with an unknown outcome again, and accept progress that is stale. Default: false.
    pub resume: bool,
    /// The names of steps to skip. Default: none.
    #[schema(value_type = Vec<String>)]
    pub skip: Vec<StepName>,
}

/// A request to start, join or continue a node's teardown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TeardownRequest {
    pub options: RunOptions,
    /// Start from the first step, even if steps were done before. Default: false.
    pub restart: bool,
    /// Return the response that the request would get, but change nothing. Default: false.
    pub dry_run: bool,
}

/// A request to run a runbook on a node that stays in service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRequest {
    #[schema(value_type = String)]
    pub runbook: RunbookName,
    /// Identifies the task: on one node, the same key means the same run. 1 to 200 bytes.
    #[schema(value_type = String)]
    pub key: Key,
    /// Vars for this run only. They override the node's vars and the runbook's defaults. Default: none.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub vars: Vars,
    #[serde(default)]
    pub options: RunOptions,
}

/// A request to start, join or continue a node's drain, or its resume.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DrainRequest {
    /// `reason` is ignored.
    pub options: RunOptions,
    /// Start from the first step, even if steps were done before. Default: false.
    pub restart: bool,
    /// The gate sets this, so that a later apply resumes the node if this one does not. Default: false.
    pub by_gate: bool,
}

/// A request to run the checks of a node's runbook.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RehearsalRequest {
    /// How long to wait for an offline node, in milliseconds. Default: 0.
    pub wait_ms: Option<u64>,
}

/// The response to a request for a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// The run, which may have ended already: check its `exit_code`.
    pub run: Run,
    /// Output up to this `seq` is from before the run last stopped. Use it as `after` to watch only newer
    /// output.
    pub output_after: u64,
}

/// One runbook applied to one node: a teardown, a task, a rehearsal, a drain or a resume.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    #[schema(value_type = String)]
    pub id: RunId,
    pub kind: RunKind,
    /// The key of a task. Null for other kinds of run.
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
    /// The exit code of the command line for this run. Null while the run is in progress, and 0 only if it
    /// succeeded.
    pub exit_code: Option<u8>,
    /// What the run is waiting for, for people to read. Null if there is nothing to report. Programs should use
    /// a step's `waiting`.
    pub waiting_for: Option<String>,
    /// Why the run stopped before finishing. Null while it is in progress, and if it succeeded.
    pub error: Option<Problem>,
    /// The steps in runbook order, preceded by any attempted steps that are no longer in the runbook.
    pub steps: Vec<RunStep>,
    /// Who first requested the run, such as `key:NAME` for an API key.
    pub requested_by: String,
    pub created_at: Time,
    /// Null while the run is in progress.
    pub ended_at: Option<Time>,
    /// The run's page in the console.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// The progress of one step of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunStep {
    #[schema(value_type = String)]
    pub name: StepName,
    pub on: Side,
    pub state: StepState,
    /// What happened, for people to read, as a phrase that follows the step's name. Null if the step is
    /// pending, is running or simply succeeded.
    pub detail: Option<String>,
    /// What the step is waiting for. Set only for the run's next step, while it waits. Otherwise null.
    pub waiting: Option<Wait>,
    /// How many attempts have been made to run the step.
    pub attempts: u32,
    /// The script's exit status in the last attempt. Null if the script did not exit by itself.
    pub exit_status: Option<i32>,
    /// When the last attempt started.
    pub started_at: Option<Time>,
    /// When the last attempt ended.
    pub ended_at: Option<Time>,
}

/// Filters for the list of runs. Runs are returned newest first. Rehearsals that have ended are omitted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    /// Return only runs of the node with this id.
    #[param(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
}

/// A request to stream the state and output of runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    /// The runs to watch. At most 100,000.
    pub runs: Vec<Cursor>,
    /// If true, keep streaming until every run has ended. If false, send the current state and output, then end
    /// the stream.
    pub follow: bool,
}

/// A run to watch, and the position in its output to start from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    #[schema(value_type = String)]
    pub run_id: RunId,
    /// The `seq` of the last output that you received. Use 0 to get all output.
    pub after: u64,
}

/// One line of a watch stream. Each run's state is sent at least once, and again when it changes. A run with an
/// `exit_code` is sent after all of its output, and is the last event for that run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum WatchEvent {
    /// The current state of a run.
    Run(Box<Run>),
    /// Output from a step.
    Output(Output),
    /// Sent after 15 s with no other event. Ignore it, and also ignore any type that you do not know.
    #[serde(other)]
    Heartbeat,
}

/// A chunk of what a step wrote to stdout and stderr. It may end in the middle of a line or a character.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Output {
    #[schema(value_type = String)]
    pub run_id: RunId,
    /// The chunk's sequence number within the run, starting at 1.
    pub seq: u64,
    #[schema(value_type = String)]
    pub step: StepName,
    /// The number of the step's attempt, starting at 1.
    pub attempt: u32,
    /// Untrusted bytes, in base64.
    #[serde(with = "base64_bytes")]
    #[schema(value_type = String, format = Byte)]
    pub data: Vec<u8>,
}

impl Output {
    /// Standard base64, with vector instructions where the library has them.
    pub fn base64() -> impl base64::Engine {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        return base64::engine::Simd::standard(base64::engine::general_purpose::PAD);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        base64::engine::general_purpose::STANDARD
    }
}

mod base64_bytes {
    use std::borrow::Cow;

    use base64::Engine;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Output;

    /// Saves a copy of each chunk.
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Output::base64().encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        Output::base64().decode(&*Borrowed::deserialize(deserializer)?.0).map_err(serde::de::Error::custom)
    }
}
