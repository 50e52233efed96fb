//! The request for a run: a teardown, a task, a rehearsal, a drain or a resume.

use std::time::Duration;

use lastrites_model::Vars;
use lastrites_model::api::{DrainRequest, Key, Problem, RehearsalRequest, RunOptions, TaskRequest, TeardownRequest};
use lastrites_model::check_vars;
use lastrites_model::runbook::RunbookName;

/// The run that is requested on each node of a batch.
#[derive(Debug, Clone)]
pub enum BatchRequest {
    Teardown(TeardownRequest),
    Task(TaskRequest),
    Rehearsal(RehearsalRequest),
    Drain(DrainRequest),
    Resume(DrainRequest),
}

impl BatchRequest {
    /// Builds the request for a task. With no `key`, the task is a new run.
    pub fn task(runbook: RunbookName, key: Option<Key>, vars: Vars, options: RunOptions) -> Result<Self, Problem> {
        check_vars(&vars).map_err(Problem::invalid)?;
        if options.resume && key.is_none() {
            return Err(Problem::invalid("--resume needs the --key of the run to resume")
                .hint("Without the key, every step would run again. `lastrites run show RUN` shows a run's key."));
        }
        Ok(Self::Task(TaskRequest { runbook, key: key.unwrap_or_else(Key::random), vars, options }))
    }

    pub(crate) fn wait(&self) -> Option<Duration> {
        let wait_ms = match self {
            Self::Teardown(TeardownRequest { options, .. })
            | Self::Task(TaskRequest { options, .. })
            | Self::Drain(DrainRequest { options, .. })
            | Self::Resume(DrainRequest { options, .. }) => options.wait_ms,
            Self::Rehearsal(request) => request.wait_ms,
        };
        wait_ms.map(Duration::from_millis)
    }

    /// Returns a copy with a new request id, by which the controller recognizes a repeat. Returns None for a
    /// rehearsal, which has no request id.
    pub(crate) fn with_request_id(&self) -> Option<Self> {
        let mut request = self.clone();
        match &mut request {
            Self::Teardown(TeardownRequest { options, .. })
            | Self::Task(TaskRequest { options, .. })
            | Self::Drain(DrainRequest { options, .. })
            | Self::Resume(DrainRequest { options, .. }) => {
                options.request_id = Some(Key::random());
            }
            Self::Rehearsal(_) => return None,
        }
        Some(request)
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Teardown(TeardownRequest { dry_run: true, .. }))
    }
}
