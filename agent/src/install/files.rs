//! Writes and removes a host's files, so that doing it twice is the same as doing it once.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::Error;
use crate::folder::{Folder, write_whole};

/// Empty if there is no such file.
pub(super) fn read(path: &str) -> Result<String, Error> {
    let text = Folder::if_present(fs::read_to_string(path)).map_err(Error::io(format!("read {path}")))?;
    Ok(text.unwrap_or_default())
}

/// Returns whether the file had to change.
pub(super) fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<bool, Error> {
    let has_mode = || path.metadata().is_ok_and(|found| found.permissions().mode() & 0o7777 == mode);
    if has_mode() && fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(false);
    }
    let written = make_open_folder(path.parent().unwrap_or(path)).and_then(|()| write_whole(path, bytes, mode));
    written.map_err(Error::io(format!("write {}", path.display())))?;
    Ok(true)
}

pub(super) fn make_private_folder(path: &str) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io(format!("create {path}")))
}

/// Whatever the umask: user-data sets a strict one for the token's sake.
fn make_open_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    make_open_folder(parent)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// On a read-only disk, removing what is not there is an error too, so this looks first.
pub(super) fn remove(path: &Path, how: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(_) => how(path).map_err(Error::io(format!("remove {}", path.display()))),
        Err(_) => Ok(()),
    }
}
