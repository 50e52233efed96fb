//! Creates private files and directories, and replaces files atomically.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const TEMP_SUFFIX: &str = ".lastrites-new";

/// Creates a private directory and its missing parents, and syncs each new entry to the disk.
pub(crate) fn create_dir_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_dir_durably(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(parent)?.sync_all()
}

/// Creates or truncates a file. Only this user can read a new file.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Turns the error for a file that certainly does not exist into `None`, and keeps all other errors.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// What an interrupted [`write_atomically`] may leave behind.
pub(crate) fn temporary_path(path: &Path) -> PathBuf {
    OsString::from_iter([path.as_os_str(), TEMP_SUFFIX.as_ref()]).into()
}

/// Writes and syncs a temporary file, and renames it to `path`. A reader never sees a partial file, and a running
/// program keeps its old binary.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    // The name is fixed and an existing file is overwritten, so crashes leave at most one temporary file.
    let mut temp =
        tempfile::Builder::new().prefix(name).rand_bytes(0).suffix(TEMP_SUFFIX).make_in(dir, create_private_file)?;
    let file = temp.as_file_mut();
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    // Close the file before the rename, because a program cannot be executed while it is open for writing.
    temp.into_temp_path().persist(path)?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_atomic_write_reuses_the_temporary_file_that_a_crash_left() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("status.json");
        fs::write(dir.path().join("status.json.lastrites-new"), "a longer, partial write").unwrap();
        write_atomically(&path, b"new", 0o640).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn a_failed_atomic_write_leaves_no_temporary_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("status.json");
        fs::create_dir(&path).unwrap();
        assert_eq!(write_atomically(&path, b"new", 0o600).unwrap_err().kind(), ErrorKind::IsADirectory);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}
