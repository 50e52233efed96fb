//! The flags that `teardown` and `run start` share.

use std::time::Duration;

use clap::Args;
use lastrites_model::api::{Reason, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{StepName, millis, parse_duration};

use crate::values;

#[derive(Args, Default)]
pub(super) struct RunFlags {
    /// Why the host goes. Scripts see it as LASTRITES_REASON [default: unknown]
    #[arg(long, value_parser = values::reason())]
    reason: Option<Reason>,
    /// How long to wait for a node that is not connected [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) wait: Option<Duration>,
    /// After that wait: fail, or skip its steps and run the controller's [default: the runbook's]
    #[arg(long, value_name = "ACTION", value_parser = values::if_unreachable())]
    if_unreachable: Option<IfUnreachable>,
    /// Run a step whose outcome is unknown again, and keep progress that is no longer trusted
    #[arg(long)]
    pub(super) resume: bool,
    /// Pass over this step. May repeat
    #[arg(long, value_name = "STEP")]
    skip: Vec<StepName>,
    /// Print the run's id once it is accepted, and do not wait. Exit 0 then does not mean done
    #[arg(long)]
    pub(super) detach: bool,
}

impl RunFlags {
    pub(super) fn options(&self) -> RunOptions {
        let &Self { reason, wait, if_unreachable, resume, ref skip, detach: _ } = self;
        RunOptions { request_id: None, reason, wait_ms: wait.map(millis), if_unreachable, resume, skip: skip.clone() }
    }
}
