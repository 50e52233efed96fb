//! The flags that `teardown` and `run start` share.

use std::time::Duration;

use clap::Args;
use lastrites_model::api::{Reason, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::{StepName, millis, parse_duration};

use crate::values;

#[derive(Args, Default)]
pub(super) struct RunFlags {
    /// Why the host is being removed. Scripts get this as LASTRITES_REASON [default: unknown]
    #[arg(long, value_parser = values::reason())]
    reason: Option<Reason>,
    /// How long to wait for a node that is offline [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) wait: Option<Duration>,
    /// What to do if the node is still offline after --wait: fail, or skip its steps and run only the
    /// controller's steps [default: the runbook's setting]
    #[arg(long, value_name = "ACTION", value_parser = values::if_unreachable())]
    if_unreachable: Option<IfUnreachable>,
    /// Run a step again if its outcome is unknown, and keep progress that is stale.
    ///
    /// This can run a step twice, so check the host first.
    #[arg(long)]
    pub(super) resume: bool,
    /// Skip this step. Can be repeated
    #[arg(long, value_name = "STEP")]
    skip: Vec<StepName>,
    /// Print the run's id when it is accepted, and do not wait. Exit 0 then does not mean done
    #[arg(long)]
    pub(super) detach: bool,
}

impl RunFlags {
    pub(super) fn options(&self) -> RunOptions {
        let &Self { reason, wait, if_unreachable, resume, ref skip, detach: _ } = self;
        RunOptions { request_id: None, reason, wait_ms: wait.map(millis), if_unreachable, resume, skip: skip.clone() }
    }
}
