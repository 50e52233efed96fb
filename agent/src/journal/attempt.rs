//! One attempt's folder, which the agent and the attempt's supervisor share.
//!
//! | file | written by | means |
//! |---|---|---|
//! | `intent` | agent | It was ordered, and may start. |
//! | `ready` | supervisor | It has passed its checks, and is held back for `Proceed`. |
//! | `output` | supervisor | The script was let go. Holds what is kept of its output. |
//! | `result` | supervisor | How it ended. |
//! | `recorded` | agent | The controller has the result. This is now a tombstone. |

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{fmt, fs, io};

use lastrites_protocol::{AttemptId, BootId, Outcome};
use serde::{Deserialize, Serialize};

use super::sealed;
use crate::folder::Folder;
use crate::hash::{hash, is_hash};

const INTENT: &str = "intent";
const READY: &str = "ready";
const RESULT: &str = "result";
const RECORDED: &str = "recorded";
/// Reasons go into every report, which must fit a frame.
const REASON_LIMIT: usize = 512;

/// Names an attempt's folder. The attempts of one step of one run sort together, by number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    /// A hash, since a step's name is free text.
    run_and_step: String,
    number: u32,
}

impl Key {
    pub(super) fn of(attempt: &AttemptId) -> Self {
        let run_and_step = hash([attempt.run.as_str(), attempt.step.as_str()]);
        Self { run_and_step, number: attempt.number }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let (hash, number) = name.split_once('-').filter(|(hash, _)| is_hash(hash))?;
        Some(Self { run_and_step: hash.into(), number: number.parse().ok()? })
    }

    pub(super) fn same_step(&self, other: &Self) -> bool {
        self.run_and_step == other.run_and_step
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.run_and_step, self.number)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    pub(super) attempt: AttemptId,
    #[serde(rename = "round")]
    pub(super) generation: Option<u32>,
    pub(super) reason: String,
    pub(super) rehearsal: bool,
    pub(super) boot: BootId,
    pub(super) uptime_secs: u64,
    /// Orders the journal without a clock.
    pub(super) sequence: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Attempt(Folder);

impl From<Folder> for Attempt {
    fn from(folder: Folder) -> Self {
        Self(folder)
    }
}

impl Attempt {
    pub(super) fn at(journal: &Folder, key: &Key) -> Self {
        Self(journal.join(&key.to_string()))
    }

    /// The folder on tmpfs that holds its journal, which outlasts the attempt but not the boot.
    pub(crate) fn boot_folder(&self) -> Option<&Path> {
        self.0.spare.as_deref()?.ancestors().nth(2)
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.0
    }

    pub(super) fn exists(&self) -> bool {
        self.0.sides().any(|side| side.exists())
    }

    /// The intent goes to both sides. The spare copy is a witness against a state folder that is
    /// rolled back in place, which would leave its stamp as it was.
    pub(super) fn write_intent(&self, intent: &Intent) -> io::Result<()> {
        self.0.on_both(|side| {
            side.parent().map_or(Ok(()), Folder::make_side)?;
            fs::DirBuilder::new().recursive(true).mode(0o700).create(side)?;
            sealed::write(side, INTENT, intent)
        })
    }

    /// The supervisor does this before its script starts. If the agent did, being killed while it
    /// waited for the disk would leave an intent with no supervisor, and so an unknown outcome.
    pub(crate) fn sync_intent(&self) -> io::Result<()> {
        self.0.on_both(|side| {
            sealed::sync(side, INTENT)?;
            side.parent().map_or(Ok(()), |journal| fs::File::open(journal)?.sync_all())
        })
    }

    pub(super) fn intent(&self) -> Option<Intent> {
        self.0.sides().find_map(|side| sealed::read(side, INTENT))
    }

    pub(crate) fn mark_ready(&self) {
        self.mark(READY);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.0.has(READY)
    }

    pub(crate) fn write_result(&self, outcome: Outcome) -> io::Result<()> {
        let outcome = bounded(outcome);
        self.0.on_either(|side| sealed::write(side, RESULT, &outcome).and_then(|()| sealed::sync(side, RESULT)))
    }

    /// Of an attempt that is over.
    pub(crate) fn outcome(&self) -> Outcome {
        self.0.sides().find_map(|side| sealed::read(side, RESULT)).unwrap_or(Outcome::Lost)
    }

    /// Leaves only the tombstone. No fsync: if the mark is lost, the result is merely sent again.
    pub(super) fn bury(&self) {
        self.mark(RECORDED);
        for name in self.0.list().unwrap_or_default() {
            if ![INTENT, RESULT, RECORDED].contains(&name.as_str()) {
                let _ = self.0.on_both(|side| fs::remove_file(side.join(&name)));
            }
        }
    }

    pub(super) fn is_buried(&self) -> bool {
        self.0.has(RECORDED)
    }

    /// A missing mark only ever makes the agent claim less.
    fn mark(&self, name: &str) {
        let _ = self.0.on_either(|side| Folder::create_file(&side.join(name)));
    }
}

pub(super) fn bounded(mut outcome: Outcome) -> Outcome {
    if let Outcome::NotStarted(why) | Outcome::Failed(why) = &mut outcome {
        why.truncate(why.floor_char_boundary(REASON_LIMIT));
    }
    outcome
}
