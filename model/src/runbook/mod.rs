//! Runbooks: from the files that a user wrote to a checked list of steps.

mod built_in;
mod depth;
mod fields;
mod lookalike;
mod parse;
mod shell;
mod source;
#[cfg(test)]
mod tests;

use std::fmt;

use lastrites_protocol::{StepBody, StepName, Vars, Work, checked_string, scheduler};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::{SecretName, closed_enum};

pub use built_in::{Setting, Shape, Signature, With};
pub use source::{Format, RunbookError, RunbookErrors, Source};

/// The most bytes in a runbook, with the files that it names.
pub const SIZE_LIMIT: usize = 1 << 20;
const STEP_LIMIT: usize = 200;

checked_string!(
    RunbookName,
    "runbook name",
    "use 1 to 100 letters, digits, dots, dashes or underscores, beginning with a letter or digit",
    |text| {
        text.len() <= 100
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    }
);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runbook {
    pub outline: Outline,
    /// Defaults. A node's own vars win.
    pub vars: Vars,
    /// One for each step of the outline, in the same order.
    pub bodies: Vec<StepBody>,
}

/// All that it takes to decide what runs when: a runbook without its scripts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Outline {
    /// Teardowns of this runbook at once, over all callers.
    pub max_parallel: Option<u32>,
    pub if_unreachable: IfUnreachable,
    pub on_shutdown: OnShutdown,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = RunbookStep)]
pub struct Step {
    #[schema(value_type = String)]
    pub name: StepName,
    pub on: Side,
    pub timeout_ms: u64,
    pub retries: u32,
    /// Safe to run again when its outcome is unknown.
    pub repeatable: bool,
    pub on_failure: OnFailure,
    pub expect_disconnect: bool,
    #[schema(value_type = Vec<String>)]
    pub secrets: Vec<SecretName>,
}

closed_enum! {
    /// Where a step runs.
    #[derive(Default)]
    Side {
        #[default]
        Node = "node",
        Controller = "controller",
    }
}

closed_enum! {
    #[derive(Default)]
    IfUnreachable {
        #[default]
        Fail = "fail",
        /// Pass over the node's steps, and still run the controller's.
        Skip = "skip",
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

/// What a node does by itself when it powers off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnShutdown {
    #[default]
    Off,
    /// The controller's steps are left for a later teardown.
    NodeSteps,
    All,
}

impl Runbook {
    /// Each step's script, and then its check.
    pub fn scripts(&self) -> impl Iterator<Item = StepScript<'_>> {
        self.bodies.iter().flat_map(|body| {
            let (Work::Script { script, check, user }, Some(step)) = (&body.work, self.outline.step(&body.name)) else {
                return Vec::new();
            };
            let found = |text, is_check| StepScript { step, is_check, text, user: user.as_deref() };
            [found(script, false)].into_iter().chain(check.as_deref().map(|check| found(check, true))).collect()
        })
    }
}

/// It is displayed as the place where the runbook has it.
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
}
