//! The journal: a record of every attempt, and the one place that decides whether one may start.
//!
//! ```text
//! stamp                  made once and never changed: see `id`
//! round                  the highest round that the agent has been told of
//! HASH-NUMBER/           one attempt, by the hash of its run and step: see `attempt`
//! ```
//!
//! An attempt's folder is its record. Once that exists the attempt is never started again, whatever
//! has become of the files in it.

mod attempt;
mod id;
mod output;
mod sealed;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastrites_protocol::message::{Entry, HostDetails, Report, StartRequest};
use lastrites_protocol::{AttemptId, BootId, JournalId, Outcome};
use tracing::warn;

pub(crate) use self::attempt::Attempt;
use self::attempt::{Intent, Key};
pub(crate) use self::id::void;
use crate::folder::Folder;

const GENERATION: &str = "round";
const TOMBSTONES_KEPT: usize = 1000;
/// This many of the largest entries still fit a frame.
const REPORT_LIMIT: usize = 2300;
const REASON_CHARS: usize = 16;

pub(crate) struct Journal {
    folder: Folder,
    boot: BootId,
    id: JournalId,
    generation: u32,
    records: BTreeMap<Key, Record>,
}

struct Record {
    /// `None` if it is damaged.
    intent: Option<Intent>,
    stage: Stage,
}

enum Stage {
    /// Its folder says how far it has come.
    Open,
    /// Open as well, but no supervisor was started, and perhaps nothing could be written.
    Abandoned(Outcome),
    Tombstone(Outcome),
}

pub(crate) enum Admission {
    /// The intent is written, for the supervisor to sync. This is said at most once of any attempt.
    Start(Attempt),
    Answer(Answer),
}

/// What to tell the controller of an attempt.
pub(crate) enum Answer {
    Follow(Attempt),
    Finished(Outcome),
}

impl Journal {
    /// Never fails: a journal that cannot be read has a new id, and so vouches for nothing.
    pub(crate) fn open(folder: Folder, boot: BootId) -> Self {
        let _ = folder.make();
        let names = folder.list().inspect_err(|error| warn!("cannot read the journal: {error}"));
        let records: BTreeMap<_, _> = (names.iter().flatten())
            .filter_map(|name| Key::parse(name))
            .map(|key| (key.clone(), Record::read(&Attempt::at(&folder, &key))))
            .collect();
        let damaged = records.iter().filter(|(_, record)| record.intent.is_none());
        let id = match names {
            Ok(_) => id::of(&folder, damaged.map(|(key, _)| key.to_string())),
            Err(_) => id::unique(),
        };
        let rounds = records.values().filter_map(|record| record.intent.as_ref()?.generation);
        let generation = rounds.chain(folder.read(GENERATION).ok().flatten()).max().unwrap_or(0);
        Self { folder, boot, id, generation, records }
    }

    /// `uptime` is the time since the boot.
    pub(crate) fn admit(&mut self, order: &StartRequest, uptime: Duration) -> Admission {
        self.note_generation(order.generation.unwrap_or(0));
        let key = Key::of(&order.attempt);
        let attempt = Attempt::at(&self.folder, &key);
        // What a read-only disk would not let go of is still a record.
        if !self.records.contains_key(&key) && attempt.exists() {
            self.records.insert(key.clone(), Record::read(&attempt));
        }
        let overtaken = self.records.range(&key..).next().is_some_and(|(at, _)| at.same_step(&key));
        if overtaken || order.boot != self.boot || order.journal != self.id {
            return Admission::Answer(self.answer(&order.attempt));
        }
        let intent = Intent {
            attempt: order.attempt.clone(),
            generation: order.generation,
            reason: order.context.reason.chars().take(REASON_CHARS).collect(),
            rehearsal: order.rehearse,
            boot: self.boot.clone(),
            uptime_secs: uptime.as_secs(),
            sequence: self.intents().map(|(_, _, intent)| intent.sequence + 1).max().unwrap_or(0),
        };
        let written = attempt.write_intent(&intent);
        self.records.insert(key, Record { intent: Some(intent), stage: Stage::Open });
        match written {
            Ok(()) => Admission::Start(attempt),
            Err(error) => {
                let why = format!("cannot write the journal {}: {error}", self.folder.main.display());
                self.abandon(&order.attempt, why);
                Admission::Answer(self.answer(&order.attempt))
            }
        }
    }

    pub(crate) fn id(&self) -> &JournalId {
        &self.id
    }

    pub(crate) fn has(&self, attempt: &AttemptId) -> bool {
        self.records.contains_key(&Key::of(attempt))
    }

    /// A missing record proves nothing, so it is `Lost`.
    pub(crate) fn answer(&self, attempt: &AttemptId) -> Answer {
        let key = Key::of(attempt);
        match self.records.get(&key).map(|record| &record.stage) {
            Some(Stage::Open) => Answer::Follow(Attempt::at(&self.folder, &key)),
            Some(Stage::Abandoned(outcome) | Stage::Tombstone(outcome)) => Answer::Finished(outcome.clone()),
            None => Answer::Finished(Outcome::Lost),
        }
    }

    /// Ends an admitted attempt for which no supervisor was started.
    pub(crate) fn abandon(&mut self, attempt: &AttemptId, why: String) {
        let key = Key::of(attempt);
        let outcome = attempt::bounded(Outcome::NotStarted(why));
        let _ = Attempt::at(&self.folder, &key).write_result(outcome.clone());
        if let Some(record) = self.records.get_mut(&key) {
            record.stage = Stage::Abandoned(outcome);
        }
    }

    /// The controller has stored the result of an attempt that is over.
    pub(crate) fn recorded(&mut self, attempt: &AttemptId) {
        let key = Key::of(attempt);
        let Some(record) = self.records.get_mut(&key) else { return };
        let attempt = Attempt::at(&self.folder, &key);
        if record.intent.as_ref().is_some_and(|intent| intent.rehearsal) {
            return self.remove(&key);
        }
        record.stage = Stage::Tombstone(match &record.stage {
            Stage::Open => attempt.outcome(),
            Stage::Abandoned(outcome) | Stage::Tombstone(outcome) => outcome.clone(),
        });
        attempt.bury();
        self.prune();
    }

    pub(crate) fn note_generation(&mut self, generation: u32) {
        if generation > self.generation {
            self.generation = generation;
            if let Err(error) = self.folder.write(GENERATION, &generation) {
                warn!("{error}");
            }
        }
    }

    pub(crate) fn report(&self, uptime: Duration, host: HostDetails) -> Report {
        let pinned = self.pinned();
        let mut listed: Vec<_> = self.intents().collect();
        listed.sort_by_key(|(key, stage, intent)| {
            Reverse((stage.tombstone().is_none(), pinned.contains(key), intent.sequence))
        });
        listed.truncate(REPORT_LIMIT);
        listed.sort_by_key(|(_, _, intent)| intent.sequence);
        let entries = listed.into_iter().map(|(_, stage, intent)| Entry {
            attempt: intent.attempt.clone(),
            generation: intent.generation,
            reason: intent.reason.clone(),
            boot: intent.boot.clone(),
            age_secs: if intent.boot == self.boot { uptime.as_secs().saturating_sub(intent.uptime_secs) } else { 0 },
            outcome: stage.tombstone().cloned(),
        });
        let (boot, journal) = (self.boot.clone(), self.id.clone());
        Report { boot, journal, generation: self.generation, entries: entries.collect(), host }
    }

    /// Whether a report lists every record.
    pub(crate) fn is_whole(&self) -> bool {
        self.records.len() <= REPORT_LIMIT && self.records.values().all(|record| record.intent.is_some())
    }

    /// The records that are not damaged.
    fn intents(&self) -> impl Iterator<Item = (&Key, &Stage, &Intent)> {
        (self.records.iter()).filter_map(|(key, record)| Some((key, &record.stage, record.intent.as_ref()?)))
    }

    /// Each step's latest attempt in this round: all that a restored controller has to go by.
    fn pinned(&self) -> BTreeSet<&Key> {
        let mut latest = BTreeMap::new();
        for (key, _, intent) in self.intents().filter(|(.., it)| it.generation == Some(self.generation)) {
            let best = latest.entry(&intent.attempt.step).or_insert((intent.sequence, key));
            *best = (intent.sequence, key).max(*best);
        }
        latest.into_values().map(|(_, key)| key).collect()
    }

    fn prune(&mut self) {
        let pinned = self.pinned();
        let mut tombstones: Vec<_> = self.intents().filter(|(_, stage, _)| stage.tombstone().is_some()).collect();
        tombstones.sort_by_key(|(_, _, intent)| Reverse(intent.sequence));
        let old = tombstones.into_iter().skip(TOMBSTONES_KEPT).map(|(key, ..)| key);
        for key in old.filter(|key| !pinned.contains(key)).cloned().collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &Key) {
        self.records.remove(key);
        Attempt::at(&self.folder, key).folder().remove();
    }
}

impl Record {
    fn read(attempt: &Attempt) -> Self {
        let stage = if attempt.is_buried() { Stage::Tombstone(attempt.outcome()) } else { Stage::Open };
        Self { intent: attempt.intent(), stage }
    }
}

impl Stage {
    fn tombstone(&self) -> Option<&Outcome> {
        match self {
            Self::Tombstone(outcome) => Some(outcome),
            Self::Open | Self::Abandoned(_) => None,
        }
    }
}

#[cfg(test)]
mod tests;
