//! The journal records every attempt, and is the only code that decides whether an attempt may start.
//!
//! ```text
//! stamp                  created once and never changed: see `id`
//! round                  the highest generation that the agent has received
//! HASH-NUMBER/           one attempt, named by the hash of its run and step: see `attempt`
//! ```
//!
//! An attempt's directory is its record. Once the directory exists, the attempt is never started again, whatever
//! happens to the files in it.

mod attempt;
mod checksummed;
mod id;
mod output;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_protocol::message::{Entry, HostDetails, Report, StartRequest};
use lastrites_protocol::{AttemptId, BootId, JournalId, Outcome};
use tracing::warn;

pub(crate) use self::attempt::AttemptDir;
use self::attempt::{AttemptKey, Intent};
pub(crate) use self::id::invalidate;
use crate::storage::DualDir;

const GENERATION: &str = "round";
const TOMBSTONES_KEPT: usize = 1000;
/// The maximum number of entries in a report. This many entries of the largest size still fit in one frame.
const REPORT_LIMIT: usize = 2300;
const REASON_CHARS: usize = 16;

pub(crate) struct Journal {
    dir: DualDir,
    boot: BootId,
    id: JournalId,
    generation: u32,
    records: BTreeMap<AttemptKey, Record>,
}

struct Record {
    /// `None` if the intent is damaged.
    intent: Option<Intent>,
    state: RecordState,
}

enum RecordState {
    /// The controller has not recorded the result. The attempt's directory shows its progress.
    Open,
    /// Like `Open`, but no supervisor was started. The outcome is kept here because writing it may have failed.
    Abandoned(Outcome),
    /// The controller has recorded the result.
    Tombstone(Outcome),
}

/// The journal's decision about a start request.
pub(crate) enum Admission {
    /// The intent is written, and the supervisor must sync it. This is returned at most once for each attempt.
    Start(AttemptDir),
    /// The attempt must not start. Report this status instead.
    Denied(AttemptStatus),
}

/// What to report to the controller about an attempt.
pub(crate) enum AttemptStatus {
    /// Follow the attempt's directory for its output and result.
    Open(AttemptDir),
    Finished(Outcome),
}

impl Journal {
    /// Never fails. A journal that cannot be read gets a new id, so the controller concludes nothing from it.
    pub(crate) fn open(dir: DualDir, boot: BootId) -> Self {
        let _ = dir.create();
        let names = dir.list().inspect_err(|error| warn!("cannot read the journal: {error}"));
        let records: BTreeMap<_, _> = (names.iter().flatten())
            .filter_map(|name| AttemptKey::parse(name))
            .map(|key| (key.clone(), Record::read(&AttemptDir::at(&dir, &key))))
            .collect();
        let damaged = records.iter().filter(|(_, record)| record.intent.is_none());
        let id = match names {
            Ok(_) => id::compute(&dir, damaged.map(|(key, _)| key.to_string())),
            Err(_) => id::random(),
        };
        let generations = records.values().filter_map(|record| record.intent.as_ref()?.generation);
        let generation = generations.chain(dir.read(GENERATION).ok().flatten()).max().unwrap_or(0);
        Self { dir, boot, id, generation, records }
    }

    /// Decides whether the attempt may start, and if so writes its intent. `uptime` is the time since boot.
    pub(crate) fn admit(&mut self, request: &StartRequest, uptime: Duration) -> Admission {
        self.advance_generation(request.generation.unwrap_or(0));
        let key = AttemptKey::of(&request.attempt);
        let attempt = AttemptDir::at(&self.dir, &key);
        // A directory that could not be removed from a read-only disk still counts as a record.
        if !self.records.contains_key(&key) && attempt.exists() {
            self.records.insert(key.clone(), Record::read(&attempt));
        }
        let exists_or_superseded = self.records.range(&key..).next().is_some_and(|(at, _)| at.same_step(&key));
        if exists_or_superseded || request.boot != self.boot || request.journal != self.id {
            return Admission::Denied(self.status(&request.attempt));
        }
        let intent = Intent {
            attempt: request.attempt.clone(),
            generation: request.generation,
            reason: request.context.reason.chars().take(REASON_CHARS).collect(),
            rehearsal: request.rehearse,
            boot: self.boot.clone(),
            uptime_secs: uptime.as_secs(),
            sequence: self.intents().map(|(_, _, intent)| intent.sequence + 1).max().unwrap_or(0),
        };
        let written = attempt.write_intent(&intent);
        self.records.insert(key, Record { intent: Some(intent), state: RecordState::Open });
        match written {
            Ok(()) => Admission::Start(attempt),
            Err(error) => {
                let reason = format!(
                    "cannot write the journal {}: {error}; check that the disk has free space and is writable",
                    self.dir.main.display()
                );
                self.abandon(&request.attempt, reason);
                Admission::Denied(self.status(&request.attempt))
            }
        }
    }

    pub(crate) fn id(&self) -> &JournalId {
        &self.id
    }

    pub(crate) fn contains(&self, attempt: &AttemptId) -> bool {
        self.records.contains_key(&AttemptKey::of(attempt))
    }

    /// A missing record does not prove that the attempt never ran, so its outcome is `Lost`.
    pub(crate) fn status(&self, attempt: &AttemptId) -> AttemptStatus {
        let key = AttemptKey::of(attempt);
        match self.records.get(&key).map(|record| &record.state) {
            Some(RecordState::Open) => AttemptStatus::Open(AttemptDir::at(&self.dir, &key)),
            Some(RecordState::Abandoned(outcome) | RecordState::Tombstone(outcome)) => {
                AttemptStatus::Finished(outcome.clone())
            }
            None => AttemptStatus::Finished(Outcome::Lost),
        }
    }

    /// Ends an admitted attempt for which no supervisor was started.
    pub(crate) fn abandon(&mut self, attempt: &AttemptId, reason: String) {
        let key = AttemptKey::of(attempt);
        let outcome = attempt::truncate_message(Outcome::NotStarted(reason));
        let _ = AttemptDir::at(&self.dir, &key).write_result(outcome.clone());
        if let Some(record) = self.records.get_mut(&key) {
            record.state = RecordState::Abandoned(outcome);
        }
    }

    /// Call this when the controller has stored the result of an attempt that has ended.
    pub(crate) fn mark_recorded(&mut self, attempt: &AttemptId) {
        let key = AttemptKey::of(attempt);
        let Some(record) = self.records.get_mut(&key) else { return };
        let attempt = AttemptDir::at(&self.dir, &key);
        if record.intent.as_ref().is_some_and(|intent| intent.rehearsal) {
            return self.remove(&key);
        }
        record.state = RecordState::Tombstone(match &record.state {
            RecordState::Open => attempt.outcome(),
            RecordState::Abandoned(outcome) | RecordState::Tombstone(outcome) => outcome.clone(),
        });
        attempt.make_tombstone();
        self.prune();
    }

    pub(crate) fn advance_generation(&mut self, generation: u32) {
        if generation > self.generation {
            self.generation = generation;
            if let Err(error) = self.dir.write(GENERATION, &generation) {
                warn!("{error}");
            }
        }
    }

    pub(crate) fn report(&self, uptime: Duration, host: HostDetails) -> Report {
        let pinned = self.pinned();
        let mut listed: Vec<_> = self.intents().collect();
        listed.sort_by_key(|(key, state, intent)| {
            Reverse((state.tombstone().is_none(), pinned.contains(key), intent.sequence))
        });
        listed.truncate(REPORT_LIMIT);
        listed.sort_by_key(|(_, _, intent)| intent.sequence);
        let entries = listed.into_iter().map(|(_, state, intent)| Entry {
            attempt: intent.attempt.clone(),
            generation: intent.generation,
            reason: intent.reason.clone(),
            boot: intent.boot.clone(),
            age_secs: if intent.boot == self.boot { uptime.as_secs().saturating_sub(intent.uptime_secs) } else { 0 },
            outcome: state.tombstone().cloned(),
        });
        let (boot, journal) = (self.boot.clone(), self.id.clone());
        Report { boot, journal, generation: self.generation, entries: entries.collect(), host }
    }

    /// Whether a report lists every record.
    pub(crate) fn is_complete(&self) -> bool {
        self.records.len() <= REPORT_LIMIT && self.records.values().all(|record| record.intent.is_some())
    }

    /// The records that are not damaged.
    fn intents(&self) -> impl Iterator<Item = (&AttemptKey, &RecordState, &Intent)> {
        (self.records.iter()).filter_map(|(key, record)| Some((key, &record.state, record.intent.as_ref()?)))
    }

    /// The latest attempt of each step in this generation. These are never pruned, because a controller that was
    /// restored from a backup has no other record of them.
    fn pinned(&self) -> BTreeSet<&AttemptKey> {
        let mut latest = BTreeMap::new();
        for (key, _, intent) in self.intents().filter(|(.., it)| it.generation == Some(self.generation)) {
            let best = latest.entry(&intent.attempt.step).or_insert((intent.sequence, key));
            *best = (intent.sequence, key).max(*best);
        }
        latest.into_values().map(|(_, key)| key).collect()
    }

    fn prune(&mut self) {
        let pinned = self.pinned();
        let mut tombstones: Vec<_> = self.intents().filter(|(_, state, _)| state.tombstone().is_some()).collect();
        tombstones.sort_by_key(|(_, _, intent)| Reverse(intent.sequence));
        let old = tombstones.into_iter().skip(TOMBSTONES_KEPT).map(|(key, ..)| key);
        for key in old.filter(|key| !pinned.contains(key)).cloned().collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &AttemptKey) {
        self.records.remove(key);
        AttemptDir::at(&self.dir, key).dir().remove();
    }
}

impl Record {
    fn read(attempt: &AttemptDir) -> Self {
        let state = if attempt.is_tombstone() { RecordState::Tombstone(attempt.outcome()) } else { RecordState::Open };
        Self { intent: attempt.intent(), state }
    }
}

impl RecordState {
    fn tombstone(&self) -> Option<&Outcome> {
        match self {
            Self::Tombstone(outcome) => Some(outcome),
            Self::Open | Self::Abandoned(_) => None,
        }
    }
}

#[cfg(test)]
mod tests;
