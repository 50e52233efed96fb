//! Groups: Auto Scaling groups whose instances the controller tears down before the cloud removes them.

use lastrites_protocol::checked_string;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Key, Problem};
use crate::Time;

checked_string!(
    GroupName,
    "group name",
    "use 1 to 255 letters, digits, dots, dashes or underscores, starting with a letter or digit",
    |text| {
        text.len() <= 255
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    }
);

/// An Auto Scaling group on which the controller keeps a lifecycle hook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Group {
    #[schema(value_type = String)]
    pub name: GroupName,
    /// Unique to this group, even if its name is used again. It is also the name of the lifecycle hook.
    #[schema(value_type = String)]
    pub id: Key,
    /// The controller's connection of the kind `aws`.
    pub connection: String,
    /// The name of the Auto Scaling group.
    pub auto_scaling_group: String,
    /// The ARN of the Auto Scaling group.
    pub arn: String,
    /// How long an instance is held for an operator after its teardown has stopped, in milliseconds.
    pub hold_ms: u64,
    /// How long an instance that has no node is held for its agent to join, in milliseconds.
    pub wait_ms: u64,
    /// The hook's heartbeat timeout, in milliseconds. AWS releases an instance after this long without the controller.
    pub heartbeat_timeout_ms: u64,
    /// The controller has suspended the launch of instances, because the group is about to be deleted.
    pub is_suspended: bool,
    /// The removal of this group has started, so its hook is not restored.
    pub is_being_removed: bool,
    /// The instances, including those in a warm pool, as of `checked_at`.
    pub members: Vec<Member>,
    /// When AWS last described the group. While nothing changes, this is updated once a minute.
    pub checked_at: Time,
    /// Why instances may now be removed without a teardown. Null if the group works.
    pub error: Option<Problem>,
    /// Why the controller cannot find instances that are already terminated. Null if it can.
    pub dead_hosts_error: Option<Problem>,
    pub created_at: Time,
    /// Who added the group, such as `key:NAME` for an API key.
    pub created_by: String,
}

/// An instance of an Auto Scaling group.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub instance_id: String,
    /// AWS's lifecycle state, such as `InService` or `Terminating:Wait`.
    pub lifecycle_state: String,
}

/// A request to add a group, or to change its timeouts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupRequest {
    /// It cannot be changed.
    pub connection: String,
    /// It cannot be changed.
    pub auto_scaling_group: String,
    /// At most 48 hours. Default: 10 minutes.
    #[serde(default)]
    pub hold_ms: Option<u64>,
    /// At most 48 hours. Default: 2 minutes.
    #[serde(default)]
    pub wait_ms: Option<u64>,
    /// From 30 seconds to 2 hours. Default: 15 minutes.
    #[serde(default)]
    pub heartbeat_timeout_ms: Option<u64>,
    /// Fail if the group exists. Default: false.
    #[serde(default)]
    pub only_new: bool,
}

impl GroupRequest {
    pub const DEFAULT_HOLD_MS: u64 = 10 * 60_000;
    pub const DEFAULT_WAIT_MS: u64 = 2 * 60_000;
    pub const DEFAULT_HEARTBEAT_TIMEOUT_MS: u64 = 15 * 60_000;
    /// AWS releases an instance after this many heartbeat timeouts, in spite of its heartbeats.
    pub const TIMEOUTS_PER_HOLD: u64 = 100;
    /// No lifecycle hook holds an instance for longer.
    pub const HOOK_LIMIT_MS: u64 = 48 * 3_600_000;

    pub fn check(&self) -> Result<(), &'static str> {
        let is_heartbeat = |ms: u64| (30_000..=7_200_000).contains(&ms) && ms.is_multiple_of(1000);
        match self {
            _ if !(1..=255).contains(&self.auto_scaling_group.len()) => {
                Err("the name of an Auto Scaling group has 1 to 255 characters")
            }
            _ if self.auto_scaling_group.starts_with("arn:") => Err("give the Auto Scaling group's name, not its ARN"),
            _ if self.hold_ms.max(self.wait_ms) > Some(Self::HOOK_LIMIT_MS) => {
                Err("AWS holds an instance for at most 48h")
            }
            _ if !self.heartbeat_timeout_ms.is_none_or(is_heartbeat) => {
                Err("the heartbeat timeout must be whole seconds, from 30s to 2h")
            }
            _ if self.hold_ms.max(self.wait_ms)
                > Some(
                    self.heartbeat_timeout_ms.unwrap_or(Self::DEFAULT_HEARTBEAT_TIMEOUT_MS) * Self::TIMEOUTS_PER_HOLD,
                ) =>
            {
                Err("AWS holds an instance for at most 100 heartbeat timeouts, so raise the heartbeat timeout")
            }
            _ => Ok(()),
        }
    }
}

/// Options for removing a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct GroupRemoval {
    /// Remove the group even if that releases instances whose teardown has not ended, or if its hook cannot be
    /// deleted. Default: false.
    pub force: bool,
    /// Do not resume the launch of instances, because the Auto Scaling group is deleted next. Default: false.
    pub keep_suspended: bool,
}
