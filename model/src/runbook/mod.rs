//! Runbooks: parses and validates the files that a user wrote, and produces a list of steps.

mod built_in;
mod depth;
mod fields;
mod lookalike;
mod max_unavailable;
mod parse;
mod shell;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use lastrites_protocol::{StepBody, StepName, Vars, Work, checked_string, scheduler};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::enums::closed_enum;

pub use built_in::{Setting, Shape, Signature, With};
pub use max_unavailable::MaxUnavailable;
pub use source::{Format, RunbookError, RunbookErrors, Source};

/// The maximum size of a runbook in bytes, including the files that it references.
pub const SIZE_LIMIT: usize = 1 << 20;
const STEP_LIMIT: usize = 200;
const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(10 * 60);

checked_string!(
    RunbookName,
    "runbook name",
    "use 1 to 100 letters, digits, dots, dashes or underscores, starting with a letter or digit",
    |text| {
        text.len() <= 100
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    }
);

checked_string!(SecretName, "secret name", "use 1 to 100 letters, digits, dashes or underscores", |text| {
    (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
});

/// A parsed and validated runbook.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runbook {
    pub outline: Outline,
    /// Default values. A node's own vars override them.
    pub vars: Vars,
    /// One for each step, in the order of the file.
    pub bodies: Vec<StepBody>,
}

/// A runbook's settings and steps, without the scripts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Outline {
    /// The most teardowns of this runbook that run at the same time, across all callers: 1 to 1,000,000. Null
    /// means no limit.
    pub max_parallel: Option<u32>,
    pub if_unreachable: IfUnreachable,
    pub on_shutdown: OnShutdown,
    /// What runs when the host's own metadata says that it is about to be removed. Omitted if it is `off`.
    #[serde(default, skip_serializing_if = "OnShutdown::is_off")]
    pub on_notice: OnShutdown,
    /// How many of the runbook's hosts may be unavailable while Terraform replaces them: a number, or a percentage
    /// such as `25%`. Omitted if there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub max_unavailable: Option<MaxUnavailable>,
    /// How long a rolling replacement waits for a host to become ready, in milliseconds. Omitted for the default of
    /// 10 minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_timeout_ms: Option<u64>,
    /// How often the controller rehearses each node, in milliseconds. Omitted if it does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearse_every_ms: Option<u64>,
    /// The steps of a teardown or a task, in the order in which they run. A runbook has at most 200 steps.
    pub steps: Vec<Step>,
    /// The steps that run before the host is stopped. Omitted if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drain_steps: Vec<Step>,
    /// The steps that run once the host is back. Omitted if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resume_steps: Vec<Step>,
    /// The steps of the readiness check. Omitted if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ready_steps: Vec<Step>,
}

/// The settings of one step of a runbook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = RunbookStep)]
pub struct Step {
    /// Unique within the runbook. Progress is tracked by this name across versions of the runbook.
    #[schema(value_type = String)]
    pub name: StepName,
    pub on: Side,
    /// The time limit for one attempt, in milliseconds. Default: 10 minutes. Maximum: 30 days.
    pub timeout_ms: u64,
    /// How many times the step is retried after a failure. Default: 0. Maximum: 100.
    pub retries: u32,
    /// Whether the step is safe to run again when its outcome is unknown. Default: false for a script. Each
    /// built-in has its own default.
    pub repeatable: bool,
    pub on_failure: OnFailure,
    /// Whether the step is expected to disconnect the node, as a poweroff does. Only the last node step can set
    /// this. Default: false.
    pub expect_disconnect: bool,
    /// The names of the secrets that the script receives as environment variables. At most 10.
    #[schema(value_type = Vec<String>)]
    pub secrets: Vec<SecretName>,
}

closed_enum! {
    /// Where a step runs: `node` (on the host; the default) or `controller`.
    #[derive(Default)]
    Side {
        #[default]
        Node = "node",
        Controller = "controller",
    }
}

closed_enum! {
    /// What a run does if the node does not respond in time: `fail` (the default) stops the run, and `skip`
    /// skips the node's steps and still runs the controller's steps.
    #[derive(Default)]
    IfUnreachable {
        #[default]
        Fail = "fail",
        Skip = "skip",
    }
}

/// What a run does when a step has failed and has no retries left: `stop` (the default), or `continue` with the
/// next step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

/// What runs when a node requests its own teardown: `off` (the default) runs nothing, `node-steps` runs the
/// node's steps and leaves the controller's steps for a later teardown, and `all` runs every step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnShutdown {
    #[default]
    Off,
    NodeSteps,
    All,
}

impl OnShutdown {
    pub fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

impl Runbook {
    /// Each step's settings and body, in the order of the file.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, &StepBody)> {
        let settings = |body: &StepBody| self.outline.all_steps().find(|step| step.name == body.name);
        self.bodies.iter().filter_map(move |body| Some((settings(body)?, body)))
    }

    /// Each step's script, followed by its check script if it has one.
    pub fn scripts(&self) -> impl Iterator<Item = StepScript<'_>> {
        self.steps().flat_map(|(step, body)| {
            let Work::Script { script, check, user } = &body.work else { return Vec::new() };
            let found = |text, is_check| StepScript { step, is_check, text, user: user.as_deref() };
            [found(script, false)].into_iter().chain(check.as_deref().map(|check| found(check, true))).collect()
        })
    }
}

/// A script or a check in a runbook. `Display` prints its location, such as "the check of step stop".
pub struct StepScript<'a> {
    pub step: &'a Step,
    pub is_check: bool,
    pub text: &'a str,
    pub user: Option<&'a str>,
}

impl fmt::Display for StepScript<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} of step {}", if self.is_check { "check" } else { "script" }, self.step.name)
    }
}

impl Step {
    pub(crate) fn for_scheduler(&self) -> scheduler::Step {
        let Self { retries, repeatable, .. } = *self;
        scheduler::Step {
            name: self.name.clone(),
            retries,
            repeatable,
            may_fail: self.on_failure == OnFailure::Continue,
        }
    }
}

impl Outline {
    pub fn step(&self, name: &StepName) -> Option<&Step> {
        self.steps.iter().find(|step| step.name == *name)
    }

    /// The steps of the teardown, the drain, the resume and the readiness check. A step that is in several of them
    /// appears once.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let mut seen = BTreeSet::new();
        let all = self.steps.iter().chain(&self.drain_steps).chain(&self.resume_steps).chain(&self.ready_steps);
        all.filter(move |step| seen.insert(&step.name))
    }

    pub fn ready_timeout(&self) -> Duration {
        self.ready_timeout_ms.map_or(DEFAULT_READY_TIMEOUT, Duration::from_millis)
    }

    /// Whether anything runs around a stop of the host.
    pub fn has_drain(&self) -> bool {
        !self.drain_steps.is_empty() || !self.resume_steps.is_empty()
    }
}
