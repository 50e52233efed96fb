//! A data folder while a backup is restored into it. Until that is finished it has a subfolder by which a
//! controller refuses it, and by which the next restore knows that all else in it is this one's to clear away.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use lastrites_model::Time;

use super::{DATABASE, DataDir, FILES, private};
use crate::StartError;

pub(super) const UNFINISHED: &str = "unfinished-restore";
const DRAFT: &str = "draft.db";

/// Dropping it unfinished leaves the folder empty, but for a receipt.
pub(crate) struct Restoration {
    pub(crate) dir: DataDir,
    is_finished: bool,
}

/// Says that a restore was about to commit to PostgreSQL, where it may have taken effect.
pub(crate) struct Receipt<'a> {
    pub(crate) backup_digest: &'a [u8],
    pub(crate) restored_at: Time,
}

impl Restoration {
    pub(crate) async fn begin(path: &Path) -> Result<Self, StartError> {
        let dir = DataDir::lock_at(path).await?;
        let cannot = || StartError::cannot("restore into", &dir.path);
        if dir.has(UNFINISHED) {
            clear(&dir).map_err(cannot())?;
        }
        let mut entries = fs::read_dir(&dir.path).map_err(cannot())?.flatten();
        if entries.any(|entry| entry.file_name() != "lost+found" && entry.file_name() != UNFINISHED) {
            return Err(cannot()(io::Error::other("it is not empty")));
        }
        fs::create_dir_all(dir.path.join(UNFINISHED)).and_then(|()| dir.folder.sync_all()).map_err(cannot())?;
        Ok(Self { dir, is_finished: false })
    }

    /// For a copy of the backup.
    pub(crate) fn draft(&self) -> PathBuf {
        self.own_folder().join(DRAFT)
    }

    pub(crate) fn keep(&self, receipt: &Receipt<'_>) -> Result<(), StartError> {
        let file = self.file_of(receipt);
        let made = private().create(true).open(&file).and_then(|_| File::open(self.own_folder())?.sync_all());
        made.map_err(StartError::cannot("write", &file))
    }

    pub(crate) fn has(&self, receipt: &Receipt<'_>) -> bool {
        self.file_of(receipt).exists()
    }

    /// Those that [`super::files`] gave.
    pub(crate) fn put_files(&self, files: &[(String, String)]) -> Result<(), StartError> {
        let known = FILES.iter().filter_map(|known| files.iter().find(|(name, _)| name == known));
        known.into_iter().try_for_each(|(name, text)| self.dir.write(name, text))
    }

    pub(crate) fn finish(mut self) -> Result<(), StartError> {
        let own = self.own_folder();
        // The draft first: it takes long to delete, and a retry would still need the receipt.
        let removed = remove_database(&self.draft()).and_then(|()| fs::remove_dir_all(&own));
        removed.map_err(StartError::cannot("remove", &own))?;
        self.is_finished = true;
        self.dir.folder.sync_all().map_err(StartError::cannot("write", &self.dir.path))
    }

    fn own_folder(&self) -> PathBuf {
        self.dir.path.join(UNFINISHED)
    }

    fn file_of(&self, Receipt { backup_digest, restored_at }: &Receipt<'_>) -> PathBuf {
        let digest: String = backup_digest.iter().map(|byte| format!("{byte:02x}")).collect();
        self.own_folder().join(format!("{digest}-{}", restored_at.as_millis()))
    }
}

impl Drop for Restoration {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = clear(&self.dir).and_then(|()| fs::remove_dir(self.own_folder()));
        }
    }
}

/// Only what a restore writes, by name.
fn clear(dir: &DataDir) -> io::Result<()> {
    for name in FILES {
        remove(&dir.path.join(name))?;
        remove(&dir.draft_of(name))?;
    }
    remove_database(&dir.path.join(DATABASE))?;
    remove_database(&dir.path.join(UNFINISHED).join(DRAFT))?;
    dir.folder.sync_all()
}

fn remove_database(file: &Path) -> io::Result<()> {
    ["db-wal", "db-shm", "db-journal", "db"].into_iter().try_for_each(|ending| remove(&file.with_extension(ending)))
}

fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
