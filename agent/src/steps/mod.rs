//! Carries out the controller's orders on one link.
//!
//! Each attempt runs under a supervisor, a process that outlives the agent. The agent only ever
//! follows an attempt through its folder, so following one that an earlier agent started is the
//! same code as following its own.

mod fifo;
mod follow;
mod launch;
mod supervisor;

use std::collections::HashMap;
use std::path::Path;

use lastrites_protocol::message::{Finished, StartRequest, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

use self::fifo::Fifo;
pub(crate) use self::follow::await_end;
pub use self::supervisor::{SUPERVISE, supervise};
use crate::host;
use crate::journal::{Admission, Answer, Attempt, Journal};
use crate::link::Outbox;

/// What the node itself lays down for each step, whatever the order says.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// Where its script finds programs first.
    pub(crate) first_on_path: Option<&'a Path>,
    pub(crate) trusted_signers: Option<&'a Path>,
}

/// Dropping it stops the following, and leaves the steps running.
pub(crate) struct Steps<'a> {
    journal: &'a mut Journal,
    outbox: Outbox,
    terms: Terms<'a>,
    tasks: JoinSet<()>,
    followed: HashMap<AttemptId, AbortHandle>,
}

impl<'a> Steps<'a> {
    /// Sends the report, and then all that is known of each open attempt.
    pub(crate) fn begin(journal: &'a mut Journal, outbox: Outbox, terms: Terms<'a>) -> Self {
        let report = journal.report(host::uptime(), host::details());
        let open = report.entries.iter().filter(|entry| entry.outcome.is_none());
        let open: Vec<_> = open.map(|entry| entry.attempt.clone()).collect();
        outbox.send_first(&ToController::Report(report));
        let mut steps = Self { journal, outbox, terms, tasks: JoinSet::new(), followed: HashMap::new() };
        for id in open {
            steps.tell(steps.journal.answer(&id), id);
        }
        steps
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.journal
    }

    /// The attempts that the controller has yet to record.
    pub(crate) fn open(&self) -> Vec<AttemptId> {
        self.followed.keys().cloned().collect()
    }

    pub(crate) fn note_generation(&mut self, generation: u32) {
        self.journal.note_generation(generation);
    }

    pub(crate) fn start(&mut self, order: StartRequest) {
        let id = order.attempt.clone();
        let answer = start(self.journal, order, self.terms);
        self.tell(answer, id);
    }

    pub(crate) fn proceed(&self, id: &AttemptId) {
        if let Answer::Follow(attempt) = self.journal.answer(id) {
            Fifo::Proceed.poke(&attempt);
        }
    }

    pub(crate) fn cancel(&mut self, id: AttemptId) {
        let answer = self.journal.answer(&id);
        if let Answer::Follow(attempt) = &answer {
            cancel(attempt);
        }
        self.tell(answer, id);
    }

    pub(crate) fn cancel_all(&mut self) {
        self.followed.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|id| self.cancel(id));
    }

    /// For an order that is not to be started. One that has been is answered as ever.
    pub(crate) fn decline(&mut self, id: AttemptId, why: &str) {
        let answer = match self.journal.has(&id) {
            true => self.journal.answer(&id),
            false => Answer::Finished(Outcome::NotStarted(why.to_owned())),
        };
        self.tell(answer, id);
    }

    pub(crate) fn recorded(&mut self, id: &AttemptId) {
        if matches!(self.journal.answer(id), Answer::Follow(it) if is_running(&it)) {
            return warn!("the controller has recorded {id}, which still runs: keeping it open");
        }
        // A follower that found the files gone would call the attempt lost.
        if let Some(follower) = self.followed.remove(id) {
            follower.abort();
        }
        self.journal.recorded(id);
    }

    fn tell(&mut self, answer: Answer, id: AttemptId) {
        while self.tasks.try_join_next().is_some() {}
        self.followed.retain(|_, follower| !follower.is_finished());
        match answer {
            Answer::Finished(outcome) => self.outbox.send_first(&finished(id, outcome)),
            Answer::Follow(attempt) => {
                self.followed
                    .entry(id.clone())
                    .or_insert_with(|| self.tasks.spawn(follow::follow(id, attempt, self.outbox.clone())));
            }
        }
    }
}

/// Starts the attempt if the journal admits it.
pub(crate) fn start(journal: &mut Journal, order: StartRequest, terms: Terms<'_>) -> Answer {
    let id = order.attempt.clone();
    match journal.admit(&order, host::uptime()) {
        Admission::Answer(answer) => answer,
        Admission::Start(attempt) => {
            info!("starting {id}");
            if let Err(error) = launch::launch(&attempt, order, terms) {
                journal.abandon(&id, format!("cannot start its supervisor: {error}"));
            }
            journal.answer(&id)
        }
    }
}

pub(crate) fn cancel(attempt: &Attempt) {
    Fifo::Cancel.poke(attempt);
}

pub(crate) fn is_running(attempt: &Attempt) -> bool {
    Fifo::Cancel.is_held(attempt)
}

/// Whether it is running, and has said that it may cut the link.
pub(crate) fn expects_disconnect(attempt: &Attempt) -> bool {
    Fifo::Proceed.is_held(attempt)
}

fn finished(attempt: AttemptId, outcome: Outcome) -> ToController {
    info!("{attempt} {outcome}");
    ToController::Finished(Finished { attempt, outcome })
}
