//! The directory of one attempt, which the agent and the attempt's supervisor share.
//!
//! | file | written by | means |
//! |---|---|---|
//! | `intent` | agent | The attempt was requested, and may start. |
//! | `ready` | supervisor | The attempt has passed its checks, and waits for `Proceed`. |
//! | `output` | supervisor | The script was started. The file contains its retained output. |
//! | `result` | supervisor | The attempt has ended with this outcome. |
//! | `recorded` | agent | The controller has stored the result. The directory is now a tombstone. |

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{fmt, fs, io};

use lastrites_protocol::{AttemptId, BootId, Outcome};
use serde::{Deserialize, Serialize};

use super::checksummed;
use crate::storage::{DualDir, create_dir_durably, create_private_file, hash, is_hash};

const INTENT: &str = "intent";
const READY: &str = "ready";
const RESULT: &str = "result";
const RECORDED: &str = "recorded";
/// The limit in bytes on an outcome's message. Every report includes these messages, and must fit in one frame.
const MESSAGE_LIMIT: usize = 512;

/// The name of an attempt's directory. The attempts of one step of one run sort together, by number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AttemptKey {
    /// A hash, because a step's name is free text.
    run_and_step: String,
    number: u32,
}

impl AttemptKey {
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

impl fmt::Display for AttemptKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.run_and_step, self.number)
    }
}

/// The content of the `intent` file.
#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    pub(super) attempt: AttemptId,
    #[serde(rename = "round")]
    pub(super) generation: Option<u32>,
    pub(super) reason: String,
    pub(super) rehearsal: bool,
    pub(super) boot: BootId,
    pub(super) uptime_secs: u64,
    /// Sorts the journal's records without relying on a clock.
    pub(super) sequence: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct AttemptDir(DualDir);

impl From<DualDir> for AttemptDir {
    fn from(dir: DualDir) -> Self {
        Self(dir)
    }
}

impl AttemptDir {
    pub(super) fn at(journal: &DualDir, key: &AttemptKey) -> Self {
        Self(journal.join(&key.to_string()))
    }

    /// The directory on tmpfs that contains the spare journal. It outlives the attempt, but not a reboot.
    pub(crate) fn runtime_dir(&self) -> Option<&Path> {
        self.0.spare.as_deref()?.ancestors().nth(2)
    }

    pub(crate) fn dir(&self) -> &DualDir {
        &self.0
    }

    pub(super) fn exists(&self) -> bool {
        self.0.paths().any(|dir| dir.exists())
    }

    /// Writes the intent to both directories. The spare copy still proves the attempt if the state directory is
    /// rolled back in place, which does not change the journal's stamp.
    pub(super) fn write_intent(&self, intent: &Intent) -> io::Result<()> {
        self.0.on_both(|dir| {
            dir.parent().map_or(Ok(()), create_dir_durably)?;
            fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            checksummed::write(dir, INTENT, intent)
        })
    }

    /// The supervisor calls this before it starts the script. If the agent did the sync and were killed while waiting
    /// for the disk, there would be an intent without a supervisor, and so an unknown outcome.
    pub(crate) fn sync_intent(&self) -> io::Result<()> {
        self.0.on_both(|dir| {
            checksummed::sync(dir, INTENT)?;
            dir.parent().map_or(Ok(()), |journal| fs::File::open(journal)?.sync_all())
        })
    }

    pub(super) fn intent(&self) -> Option<Intent> {
        self.0.paths().find_map(|dir| checksummed::read(dir, INTENT))
    }

    pub(crate) fn mark_ready(&self) {
        self.create_marker(READY);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.0.contains(READY)
    }

    pub(crate) fn write_result(&self, outcome: Outcome) -> io::Result<()> {
        let outcome = truncate_message(outcome);
        self.0.with_fallback(|dir| {
            checksummed::write(dir, RESULT, &outcome).and_then(|()| checksummed::sync(dir, RESULT))
        })
    }

    /// The outcome of an attempt that has ended. A missing or damaged result is `Lost`.
    pub(crate) fn outcome(&self) -> Outcome {
        self.0.paths().find_map(|dir| checksummed::read(dir, RESULT)).unwrap_or(Outcome::Lost)
    }

    /// Removes everything but the tombstone. There is no fsync: if the marker is lost, the result is only sent again.
    pub(super) fn make_tombstone(&self) {
        self.create_marker(RECORDED);
        for name in self.0.list().unwrap_or_default() {
            if ![INTENT, RESULT, RECORDED].contains(&name.as_str()) {
                let _ = self.0.on_both(|dir| fs::remove_file(dir.join(&name)));
            }
        }
    }

    pub(super) fn is_tombstone(&self) -> bool {
        self.0.contains(RECORDED)
    }

    /// Errors are ignored, because a missing marker only makes the agent report less progress.
    fn create_marker(&self, name: &str) {
        let _ = self.0.with_fallback(|dir| create_private_file(&dir.join(name)));
    }
}

pub(super) fn truncate_message(mut outcome: Outcome) -> Outcome {
    if let Outcome::NotStarted(message) | Outcome::Failed(message) = &mut outcome {
        message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
    }
    outcome
}
