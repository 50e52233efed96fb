//! Removal notices: what a cloud or another system is about to do with a host.

use lastrites_protocol::{checked_string, random_id};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{GroupName, Key, Problem, Reason};
use crate::enums::open_enum;
use crate::{NodeId, RunId, Time};

checked_string!(NoticeId, "notice id", "expected notice- and 16 hex digits", |text| {
    text.strip_prefix("notice-").is_some_and(|rest| rest.len() == 16 && rest.bytes().all(|b| b.is_ascii_hexdigit()))
});

impl NoticeId {
    pub fn random() -> Self {
        Self(random_id("notice"))
    }
}

open_enum! {
    /// What happens to the host.
    NoticeAction {
        /// The host is about to be removed. This starts its teardown.
        Terminate = "terminate",
        /// The host no longer exists. Only the controller's steps run, and the node's own are recorded as missed.
        Terminated = "terminated",
        /// The host is about to be stopped or hibernated, and may start again. No step runs, and `on_shutdown` is
        /// suspended for 24 hours.
        Stop = "stop",
        /// The host may be removed soon. Nothing runs.
        AtRisk = "at-risk",
    }
}

open_enum! {
    /// Where a notice came from.
    NoticeSource {
        /// A caller of the API.
        Api = "api",
        /// The node's agent, which read it from the host's metadata service.
        Host = "host",
        /// The lifecycle hook of an Auto Scaling group, which holds the instance until the notice has ended.
        LifecycleHook = "lifecycle-hook",
        /// The EC2 API.
        Ec2 = "ec2",
    }
}

open_enum! {
    /// The state of a notice. A notice in `waiting`, `tearing-down` or `held` has not ended.
    NoticeState {
        /// Its teardown has not been requested yet, usually because no node has joined with its instance id.
        Waiting = "waiting",
        /// Its teardown is in progress.
        TearingDown = "tearing-down",
        /// Its teardown has stopped before finishing. An operator can continue it until `held_until`.
        Held = "held",
        /// Its teardown has succeeded, and no step was left out because the node was unreachable.
        Succeeded = "succeeded",
        /// The host was released without its whole teardown.
        Missed = "missed",
        /// It calls for no teardown.
        Ignored = "ignored",
    }
}

/// A record that a host is about to be removed or stopped, or has been removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    #[schema(value_type = String)]
    pub id: NoticeId,
    pub source: NoticeSource,
    pub action: NoticeAction,
    pub reason: Reason,
    pub state: NoticeState,
    pub instance_id: String,
    /// cloud-init's name for the cloud. Null means any cloud.
    pub cloud: Option<String>,
    /// The group whose lifecycle hook holds the instance. Null for other sources.
    #[schema(value_type = Option<String>)]
    pub group: Option<GroupName>,
    /// Null until a node is found.
    #[schema(value_type = Option<String>)]
    pub node_id: Option<NodeId>,
    pub node_name: Option<String>,
    /// The node's teardown. Null until it has been requested.
    #[schema(value_type = Option<String>)]
    pub run_id: Option<RunId>,
    /// When the host is removed, whether or not the notice has ended. Null if there is no such time.
    pub deadline: Option<Time>,
    /// Until when the notice may be `waiting`.
    pub wait_until: Time,
    /// For how long the notice is `held` after its teardown has stopped, in milliseconds.
    pub hold_ms: u64,
    /// Null unless the notice is `held`.
    pub held_until: Option<Time>,
    /// Why the notice is `held` or `missed`, or why a removal is `ignored`. Otherwise null.
    pub error: Option<Problem>,
    /// Who gave the notice, such as `key:NAME` for an API key.
    pub created_by: String,
    pub created_at: Time,
    /// Null until the notice has ended.
    pub ended_at: Option<Time>,
}

/// A request to record a notice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NoticeRequest {
    /// An instance id, or a node id. A name is not accepted, because names are reused.
    pub host: String,
    #[serde(deserialize_with = "crate::enums::known")]
    pub action: NoticeAction,
    /// Identifies the event, in 1 to 200 bytes. A request with the same key, action and host returns the same notice.
    /// Default: none.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub key: Option<Key>,
    /// cloud-init's name for the cloud, if several clouds may have this instance id. Default: any cloud.
    #[serde(default)]
    pub cloud: Option<String>,
    /// The teardown's reason. Default: `unknown`.
    #[serde(default, deserialize_with = "crate::enums::known_or_null")]
    pub reason: Option<Reason>,
    /// When the host is removed in any case. Default: none.
    #[serde(default)]
    pub deadline: Option<Time>,
    /// How long to wait for a node to join with the instance id, in milliseconds. Default: 2 minutes.
    #[serde(default)]
    pub wait_ms: Option<u64>,
    /// How long to wait for an operator after the teardown has stopped, in milliseconds. Default: 0.
    #[serde(default)]
    pub hold_ms: u64,
    /// Accept an instance id that an earlier node also had, and mean the newest node. Default: false.
    #[serde(default)]
    pub allow_successor: bool,
}

/// Filters for the list of notices. Notices are returned newest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NoticeQuery {
    /// Return only notices in this state.
    #[serde(default, deserialize_with = "crate::enums::known_or_null")]
    #[param(value_type = Option<String>)]
    pub state: Option<NoticeState>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
}

/// How long to wait for a notice to end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NoticeWait {
    /// Respond once the notice's state changes, or after this many milliseconds: at most 30,000. Default: 0.
    pub wait_ms: Option<u64>,
}
