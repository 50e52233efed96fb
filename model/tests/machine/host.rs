//! A simulated agent, as the protocol describes it: a journal, a boot, and steps that run until a test ends
//! them.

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
    /// The steps that the host's shell cannot parse.
    pub(crate) syntax_errors: Vec<StepName>,
}

struct Record {
    request: StartRequest,
    at: Time,
    outcome: Option<Outcome>,
    is_recorded: bool,
}

impl Record {
    fn events(&self) -> Vec<NodeEvent> {
        let id = &self.request.attempt;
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

    pub(crate) fn observe_generation(&mut self, generation: u32) {
        self.generation = self.generation.max(generation);
    }

    /// The report for a new link, and the events that follow the report.
    pub(crate) fn report(&self, now: Time) -> (Report, Vec<NodeEvent>) {
        let entries = self.records.iter().map(|record| Entry {
            attempt: record.request.attempt.clone(),
            generation: record.request.generation,
            reason: record.request.context.reason.clone(),
            boot: record.request.boot.clone(),
            age_secs: now.since(record.at).as_secs(),
            outcome: record.outcome.clone().filter(|_| record.is_recorded),
        });
        let (boot, journal, host) = (self.boot(), self.journal(), HostDetails::default());
        let report = Report { boot, journal, generation: self.generation, entries: entries.collect(), host };
        (report, self.records.iter().filter(|record| !record.is_recorded).flat_map(Record::events).collect())
    }

    /// Handles a start request. Returns whether the step starts, and the reply.
    pub(crate) fn start(&mut self, request: StartRequest, now: Time) -> (bool, Vec<NodeEvent>) {
        if self.has(&request.attempt) || request.boot != self.boot() || request.journal != self.journal() {
            return (false, self.reply(&request.attempt));
        }
        self.observe_generation(request.generation.unwrap_or(0));
        let id = request.attempt.clone();
        self.records.push(Record { request, at: now, outcome: None, is_recorded: false });
        (true, self.reply(&id))
    }

    pub(crate) fn reply(&self, id: &AttemptId) -> Vec<NodeEvent> {
        let record = self.records.iter().find(|record| record.request.attempt == *id);
        record.map_or_else(|| vec![NodeEvent::Finished(id.clone(), Outcome::Lost)], Record::events)
    }

    pub(crate) fn has(&self, id: &AttemptId) -> bool {
        self.records.iter().any(|record| record.request.attempt == *id)
    }

    pub(crate) fn running(&self) -> Vec<AttemptId> {
        self.records.iter().filter(|record| record.outcome.is_none()).map(|r| r.request.attempt.clone()).collect()
    }

    pub(crate) fn end(&mut self, id: &AttemptId, outcome: Outcome) {
        self.records.iter_mut().find(|record| record.request.attempt == *id).unwrap().outcome = Some(outcome);
    }

    pub(crate) fn mark_recorded(&mut self, id: &AttemptId) {
        for record in self.records.iter_mut().filter(|record| record.request.attempt == *id) {
            record.is_recorded = record.outcome.is_some();
        }
    }

    /// With `lose_last`, the newest record is lost, as in a crash.
    pub(crate) fn reboot(&mut self, lose_last: bool) {
        self.boots += 1;
        self.records.truncate(self.records.len().saturating_sub(lose_last.into()));
    }

    /// Loses the newest `records` records, as restoring a disk snapshot would.
    pub(crate) fn roll_back(&mut self, records: usize) {
        self.journals += 1;
        self.records.truncate(self.records.len().saturating_sub(records));
    }
}
