//! Starts, cancels and follows the steps that the controller requests on one link.
//!
//! Each attempt runs under a supervisor, a process that outlives the agent. The agent follows an attempt only through
//! the attempt's directory, so the same code handles attempts that an earlier agent process started.

mod fifo;
mod follow;
mod launch;
mod signers;
mod supervisor;

use std::collections::HashMap;
use std::path::Path;

use lastrites_protocol::message::{Finished, StartRequest, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::task::{AbortHandle, JoinSet};
use tracing::{Instrument, Span, info, info_span, warn};

use self::fifo::Fifo;
pub(crate) use self::follow::wait_for_end;
pub(crate) use self::signers::Signers;
pub use self::supervisor::{SUPERVISE, supervise};
use crate::host;
use crate::journal::{Admission, AttemptDir, AttemptStatus, Journal};
use crate::link::Outbox;

/// The node's own settings for every step. A start request cannot override them.
#[derive(Clone, Copy)]
pub(crate) struct StepSettings<'a> {
    /// A directory to put first on the script's `PATH`.
    pub(crate) first_on_path: Option<&'a Path>,
    pub(crate) trusted_signers: Option<&'a Path>,
}

/// The attempts that one link follows. Dropping this stops following them, and the steps keep running.
pub(crate) struct StepRunner<'a> {
    journal: &'a mut Journal,
    outbox: Outbox,
    settings: StepSettings<'a>,
    tasks: JoinSet<()>,
    followed: HashMap<AttemptId, AbortHandle>,
}

impl<'a> StepRunner<'a> {
    /// Sends the journal's report, and then the progress of each open attempt.
    pub(crate) fn new(journal: &'a mut Journal, outbox: Outbox, settings: StepSettings<'a>) -> Self {
        let report = journal.report(host::uptime(), host::details());
        let open = report.entries.iter().filter(|entry| entry.outcome.is_none());
        let open: Vec<_> = open.map(|entry| entry.attempt.clone()).collect();
        outbox.send_first(&ToController::Report(report));
        let mut steps = Self { journal, outbox, settings, tasks: JoinSet::new(), followed: HashMap::new() };
        for id in open {
            steps.send_status(steps.journal.status(&id), id);
        }
        steps
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.journal
    }

    /// The attempts that the controller has not recorded yet.
    pub(crate) fn open_attempts(&self) -> Vec<AttemptId> {
        self.followed.keys().cloned().collect()
    }

    pub(crate) fn advance_generation(&mut self, generation: u32) {
        self.journal.advance_generation(generation);
    }

    pub(crate) fn start(&mut self, request: StartRequest) {
        let id = request.attempt.clone();
        let status = start(self.journal, request, self.settings);
        self.send_status(status, id);
    }

    pub(crate) fn proceed(&self, id: &AttemptId) {
        if let AttemptStatus::Open(attempt) = self.journal.status(id) {
            Fifo::Proceed.notify(&attempt);
        }
    }

    pub(crate) fn cancel(&mut self, id: AttemptId) {
        let status = self.journal.status(&id);
        if let AttemptStatus::Open(attempt) = &status {
            cancel(attempt);
        }
        self.send_status(status, id);
    }

    pub(crate) fn cancel_all(&mut self) {
        self.followed.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|id| self.cancel(id));
    }

    /// Refuses a start request. If the journal already has the attempt, reports its status as usual.
    pub(crate) fn decline(&mut self, id: AttemptId, reason: &str) {
        let status = match self.journal.contains(&id) {
            true => self.journal.status(&id),
            false => AttemptStatus::Finished(Outcome::NotStarted(reason.to_owned())),
        };
        self.send_status(status, id);
    }

    pub(crate) fn mark_recorded(&mut self, id: &AttemptId) {
        if matches!(self.journal.status(id), AttemptStatus::Open(it) if is_running(&it)) {
            return span(id).in_scope(|| {
                warn!("the controller has recorded the attempt, but it is still running: keeping it open")
            });
        }
        // Stop the follower first. It would report the attempt as lost when it found the files removed.
        if let Some(follower) = self.followed.remove(id) {
            follower.abort();
        }
        self.journal.mark_recorded(id);
    }

    fn send_status(&mut self, status: AttemptStatus, id: AttemptId) {
        while self.tasks.try_join_next().is_some() {}
        self.followed.retain(|_, follower| !follower.is_finished());
        let span = span(&id);
        match status {
            AttemptStatus::Finished(outcome) => self.outbox.send_first(&span.in_scope(|| finished(id, outcome))),
            AttemptStatus::Open(attempt) => {
                self.followed.entry(id.clone()).or_insert_with(|| {
                    self.tasks.spawn(follow::follow(id, attempt, self.outbox.clone()).instrument(span))
                });
            }
        }
    }
}

/// Starts the attempt if the journal admits it.
pub(crate) fn start(journal: &mut Journal, request: StartRequest, settings: StepSettings<'_>) -> AttemptStatus {
    let id = request.attempt.clone();
    match journal.admit(&request, host::uptime()) {
        Admission::Denied(status) => status,
        Admission::Start(attempt) => {
            span(&id).in_scope(|| info!("starting the step"));
            if let Err(error) = launch::launch(&attempt, request, settings) {
                journal.abandon(&id, format!("cannot start the step's supervisor: {error}"));
            }
            journal.status(&id)
        }
    }
}

pub(crate) fn cancel(attempt: &AttemptDir) {
    Fifo::Cancel.notify(attempt);
}

pub(crate) fn is_running(attempt: &AttemptDir) -> bool {
    Fifo::Cancel.has_reader(attempt)
}

/// Whether the attempt is running and has `expect_disconnect` set.
pub(crate) fn expects_disconnect(attempt: &AttemptDir) -> bool {
    Fifo::Proceed.has_reader(attempt)
}

/// Adds the run, the step and the attempt number to log lines.
pub(crate) fn span(id: &AttemptId) -> Span {
    info_span!("attempt", run = %id.run, step = %id.step, number = id.number)
}

/// Logs the outcome, and builds the message that reports it. Call this inside the attempt's [`span`].
fn finished(attempt: AttemptId, outcome: Outcome) -> ToController {
    info!("the step {outcome}");
    ToController::Finished(Finished { attempt, outcome })
}
