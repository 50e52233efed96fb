//! An agent as the protocol describes it: a journal, a boot, and steps that run until told to end.

use lastrites_model::Time;
use lastrites_model::machine::NodeEvent;
use lastrites_protocol::message::{Checkpoint, Entry, HostDetails, Report, StartRequest};
use lastrites_protocol::{AttemptId, BootId, JournalId, Outcome, StepName};

#[derive(Default)]
pub(crate) struct Host {
    boots: u32,
    journals: u32,
    generation: u32,
    records: Vec<Record>,
    pub(crate) checkpoint: Option<Checkpoint>,
    /// Steps that its shell cannot read.
    pub(crate) malformed: Vec<StepName>,
}

struct Record {
    order: StartRequest,
    at: Time,
    outcome: Option<Outcome>,
    buried: bool,
}

impl Record {
    fn news(&self) -> Vec<NodeEvent> {
        let id = &self.order.attempt;
        let finished = self.outcome.clone().map(|outcome| NodeEvent::Finished(id.clone(), outcome));
        [NodeEvent::Started(id.clone())].into_iter().chain(finished).collect()
    }
}

impl Host {
    pub(crate) fn boot(&self) -> BootId {
        format!("boot-{}", self.boots).parse().unwrap()
    }

    fn journal(&self) -> JournalId {
        format!("journal-{}", self.journals).parse().unwrap()
    }

    pub(crate) fn note_generation(&mut self, generation: u32) {
        self.generation = self.generation.max(generation);
    }

    /// The report of a new link, and the news that follows it.
    pub(crate) fn report(&self, now: Time) -> (Report, Vec<NodeEvent>) {
        let entries = self.records.iter().map(|record| Entry {
            attempt: record.order.attempt.clone(),
            generation: record.order.generation,
            reason: record.order.context.reason.clone(),
            boot: record.order.boot.clone(),
            age_secs: now.since(record.at).as_secs(),
            outcome: record.outcome.clone().filter(|_| record.buried),
        });
        let (boot, journal, host) = (self.boot(), self.journal(), HostDetails::default());
        let report = Report { boot, journal, generation: self.generation, entries: entries.collect(), host };
        (report, self.records.iter().filter(|record| !record.buried).flat_map(Record::news).collect())
    }

    /// Whether the step starts, and the answer.
    pub(crate) fn admit(&mut self, order: StartRequest, now: Time) -> (bool, Vec<NodeEvent>) {
        if self.has(&order.attempt) || order.boot != self.boot() || order.journal != self.journal() {
            return (false, self.answer(&order.attempt));
        }
        self.note_generation(order.generation.unwrap_or(0));
        let id = order.attempt.clone();
        self.records.push(Record { order, at: now, outcome: None, buried: false });
        (true, self.answer(&id))
    }

    pub(crate) fn answer(&self, id: &AttemptId) -> Vec<NodeEvent> {
        let record = self.records.iter().find(|record| record.order.attempt == *id);
        record.map_or_else(|| vec![NodeEvent::Finished(id.clone(), Outcome::Lost)], Record::news)
    }

    pub(crate) fn has(&self, id: &AttemptId) -> bool {
        self.records.iter().any(|record| record.order.attempt == *id)
    }

    pub(crate) fn running(&self) -> Vec<AttemptId> {
        self.records.iter().filter(|record| record.outcome.is_none()).map(|r| r.order.attempt.clone()).collect()
    }

    pub(crate) fn end(&mut self, id: &AttemptId, outcome: Outcome) {
        self.records.iter_mut().find(|record| record.order.attempt == *id).unwrap().outcome = Some(outcome);
    }

    pub(crate) fn bury(&mut self, id: &AttemptId) {
        for record in self.records.iter_mut().filter(|record| record.order.attempt == *id) {
            record.buried = record.outcome.is_some();
        }
    }

    /// A crash may take the newest record with it.
    pub(crate) fn reboot(&mut self, lose_last: bool) {
        self.boots += 1;
        self.records.truncate(self.records.len().saturating_sub(lose_last.into()));
    }

    /// As restoring a snapshot would.
    pub(crate) fn roll_back(&mut self, records: usize) {
        self.journals += 1;
        self.records.truncate(self.records.len().saturating_sub(records));
    }
}
