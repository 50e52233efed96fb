//! The journal's id, which changes whenever records may have gone missing.
//!
//! Each side of the journal has a stamp that is made once and never changed. A copy of a stamp has
//! another inode and ctime, and a new one has other contents, so a folder that was copied, restored
//! or wiped gives another id.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use lastrites_protocol::{JournalId, random_bytes};

use crate::folder::Folder;
use crate::hash::hash;

const STAMP: &str = "stamp";

/// `damaged` names the records that a report cannot list, whose absence from it must prove nothing.
pub(super) fn of(journal: &Folder, damaged: impl Iterator<Item = String>) -> JournalId {
    match journal.sides().map(stamp).collect::<io::Result<Vec<_>>>() {
        Ok(stamps) => from_hash(hash(stamps.into_iter().chain(damaged))),
        Err(_) => unique(),
    }
}

/// For a journal that cannot show its history to be unbroken. It holds until the agent exits.
pub(super) fn unique() -> JournalId {
    from_hash(hash([random_bytes::<16>()]))
}

/// Ends a journal's id for good. This must succeed before any of its records is thrown away.
pub(crate) fn void(journal: &Folder) -> io::Result<()> {
    journal.sides().try_for_each(|side| match Folder::if_present(fs::remove_file(side.join(STAMP)))? {
        Some(()) => File::open(side)?.sync_all(),
        None => Ok(()),
    })
}

fn stamp(side: &Path) -> io::Result<String> {
    let path = side.join(STAMP);
    if !path.try_exists()? {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(&random_bytes::<16>())?;
        file.sync_all()?;
    }
    let metadata = path.metadata()?;
    let birth = format!("{} {} {}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
    Ok(hash([fs::read(&path)?, birth.into_bytes()]))
}

fn from_hash(hash: String) -> JournalId {
    hash.try_into().expect("hex digits make a journal id")
}
