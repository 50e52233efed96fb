//! A data directory that a backup is being restored into.
//!
//! Until the restore finishes, the directory contains a marker subdirectory. A controller refuses to start while
//! the marker exists, and the next restore knows from the marker that it may delete the other files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use lastrites_model::Time;

use super::{BACKUP_FILES, DATABASE, DataDir, private_file};
use crate::error::StartError;

pub(super) const RESTORE_MARKER: &str = "unfinished-restore";
const WORKING_COPY: &str = "draft.db";

/// Dropping this before [`Self::finish`] empties the directory, except for any receipt.
pub(crate) struct RestoreTarget {
    pub(crate) dir: DataDir,
    is_finished: bool,
}

/// Records that a restore was about to commit to PostgreSQL, so that a retry can recognize that commit.
pub(crate) struct Receipt<'a> {
    pub(crate) backup_digest: &'a [u8],
    pub(crate) restored_at: Time,
}

impl RestoreTarget {
    pub(crate) async fn begin(path: &Path) -> Result<Self, StartError> {
        let dir = DataDir::lock_at(path).await?;
        let cannot = || StartError::cannot("restore into", &dir.path);
        if dir.has(RESTORE_MARKER) {
            clear(&dir).map_err(cannot())?;
        }
        let mut entries = fs::read_dir(&dir.path).map_err(cannot())?.flatten();
        if entries.any(|entry| entry.file_name() != "lost+found" && entry.file_name() != RESTORE_MARKER) {
            return Err(cannot()(io::Error::other("it is not empty: give a new or empty directory")));
        }
        fs::create_dir_all(dir.path.join(RESTORE_MARKER)).and_then(|()| dir.handle.sync_all()).map_err(cannot())?;
        Ok(Self { dir, is_finished: false })
    }

    /// Where the working copy of the backup goes.
    pub(crate) fn working_copy(&self) -> PathBuf {
        self.marker_directory().join(WORKING_COPY)
    }

    pub(crate) fn write_receipt(&self, receipt: &Receipt<'_>) -> Result<(), StartError> {
        let file = self.receipt_path(receipt);
        let made =
            private_file().create(true).open(&file).and_then(|_| File::open(self.marker_directory())?.sync_all());
        made.map_err(StartError::cannot("write", &file))
    }

    pub(crate) fn has_receipt(&self, receipt: &Receipt<'_>) -> bool {
        self.receipt_path(receipt).exists()
    }

    /// Writes the files that [`super::read_backup_files`] put into the backup.
    pub(crate) fn put_files(&self, files: &[(String, String)]) -> Result<(), StartError> {
        let known = BACKUP_FILES.iter().filter_map(|known| files.iter().find(|(name, _)| name == known));
        known.into_iter().try_for_each(|(name, text)| self.dir.write(name, text))
    }

    pub(crate) fn finish(mut self) -> Result<(), StartError> {
        let marker = self.marker_directory();
        // Delete the working copy first. That is slow, and a retry after an interruption still needs the receipt.
        let removed = remove_database(&self.working_copy()).and_then(|()| fs::remove_dir_all(&marker));
        removed.map_err(StartError::cannot("remove", &marker))?;
        self.is_finished = true;
        self.dir.handle.sync_all().map_err(StartError::cannot("write", &self.dir.path))
    }

    fn marker_directory(&self) -> PathBuf {
        self.dir.path.join(RESTORE_MARKER)
    }

    fn receipt_path(&self, Receipt { backup_digest, restored_at }: &Receipt<'_>) -> PathBuf {
        let digest: String = backup_digest.iter().map(|byte| format!("{byte:02x}")).collect();
        self.marker_directory().join(format!("{digest}-{}", restored_at.as_millis()))
    }
}

impl Drop for RestoreTarget {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = clear(&self.dir).and_then(|()| fs::remove_dir(self.marker_directory()));
        }
    }
}

/// Deletes only the files that a restore writes.
fn clear(dir: &DataDir) -> io::Result<()> {
    for name in BACKUP_FILES {
        remove(&dir.path.join(name))?;
        remove(&dir.temporary_path(name))?;
    }
    remove_database(&dir.path.join(DATABASE))?;
    remove_database(&dir.path.join(RESTORE_MARKER).join(WORKING_COPY))?;
    dir.handle.sync_all()
}

fn remove_database(file: &Path) -> io::Result<()> {
    ["db-wal", "db-shm", "db-journal", "db"].into_iter().try_for_each(|ending| remove(&file.with_extension(ending)))
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
