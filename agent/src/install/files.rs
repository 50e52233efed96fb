//! Writes and removes the installed files. Every operation is idempotent.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::Error;
use crate::storage::{if_present, write_atomically};

/// Returns an empty string if the file does not exist.
pub(super) fn read(path: &str) -> Result<String, Error> {
    let text = if_present(fs::read_to_string(path)).map_err(Error::io(format!("read {path}")))?;
    Ok(text.unwrap_or_default())
}

/// Gives the file this content and mode. Returns whether the file had to change.
pub(super) fn ensure_file(path: &Path, bytes: &[u8], mode: u32) -> Result<bool, Error> {
    let has_mode = || path.metadata().is_ok_and(|existing| existing.permissions().mode() & 0o7777 == mode);
    if has_mode() && fs::read(path).is_ok_and(|existing| existing == bytes) {
        return Ok(false);
    }
    let written = create_public_dir(path.parent().unwrap_or(path)).and_then(|()| write_atomically(path, bytes, mode));
    written.map_err(Error::io(format!("write {}", path.display())))?;
    Ok(true)
}

pub(super) fn create_private_dir(path: &str) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io(format!("create {path}")))
}

/// Creates world-readable directories regardless of the umask, which user data makes strict to protect the token.
fn create_public_dir(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_public_dir(parent)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Checks first whether the path exists, because on a read-only disk removing a missing file fails too.
pub(super) fn remove(path: &Path, remove_path: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(_) => remove_path(path).map_err(Error::io(format!("remove {}", path.display()))),
        Err(_) => Ok(()),
    }
}
