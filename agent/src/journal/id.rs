//! The journal's id, which changes whenever records may have been lost.
//!
//! The main and the spare directory each have a `stamp` file that is created once and never changed. A copy of a
//! stamp has a different inode and ctime, and a new stamp has different content. So a directory that was copied,
//! restored or wiped gets a different id.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use lastrites_protocol::{JournalId, random_bytes};

use crate::storage::{DualDir, hash, if_present};

const STAMP: &str = "stamp";

/// `damaged` names the records that a report cannot list. They change the id, so that the controller does not take
/// their absence from the report as proof that they never started.
pub(super) fn compute(journal: &DualDir, damaged: impl Iterator<Item = String>) -> JournalId {
    match journal.paths().map(stamp).collect::<io::Result<Vec<_>>>() {
        Ok(stamps) => from_hash(hash(stamps.into_iter().chain(damaged))),
        Err(_) => random(),
    }
}

/// A random id, for a journal that cannot prove that its history is complete. It lasts until the agent exits.
pub(super) fn random() -> JournalId {
    from_hash(hash([random_bytes::<16>()]))
}

/// Invalidates a journal's id permanently. This must succeed before any of the journal's records is deleted.
pub(crate) fn invalidate(journal: &DualDir) -> io::Result<()> {
    journal.paths().try_for_each(|dir| match if_present(fs::remove_file(dir.join(STAMP)))? {
        Some(()) => File::open(dir)?.sync_all(),
        None => Ok(()),
    })
}

fn stamp(dir: &Path) -> io::Result<String> {
    let path = dir.join(STAMP);
    if !path.try_exists()? {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(&random_bytes::<16>())?;
        file.sync_all()?;
    }
    let metadata = path.metadata()?;
    let file_identity = format!("{} {} {}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
    Ok(hash([fs::read(&path)?, file_identity.into_bytes()]))
}

fn from_hash(hash: String) -> JournalId {
    hash.try_into().expect("hex digits make a journal id")
}
