//! A folder with two sides: one in the state folder, and a spare one on tmpfs.
//!
//! A full or read-only disk is often why a host is being replaced, so the spare side takes every
//! write that the main side cannot, and reads see both.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

#[derive(Debug, Clone)]
pub(crate) struct Folder {
    pub(crate) main: PathBuf,
    pub(crate) spare: Option<PathBuf>,
}

impl Folder {
    pub(crate) fn join(&self, name: &str) -> Self {
        Self { main: self.main.join(name), spare: self.spare.as_ref().map(|side| side.join(name)) }
    }

    pub(crate) fn sides(&self) -> impl DoubleEndedIterator<Item = &Path> {
        std::iter::once(self.main.as_path()).chain(self.spare.as_deref())
    }

    /// Tries the main side, then the spare. The error is the main side's.
    pub(crate) fn on_either<T>(&self, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        act(&self.main).or_else(|error| self.spare.as_deref().and_then(|side| act(side).ok()).ok_or(error))
    }

    /// Acts on both sides, and succeeds if either does. The error is the main side's.
    pub(crate) fn on_both(&self, act: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let main = act(&self.main);
        if self.spare.as_deref().is_some_and(|side| act(side).is_ok()) { Ok(()) } else { main }
    }

    pub(crate) fn make(&self) -> io::Result<()> {
        self.on_both(Self::make_side)
    }

    /// Makes one folder and its parents, durably.
    pub(crate) fn make_side(path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
        Self::make_side(parent)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        File::open(parent)?.sync_all()
    }

    /// Removes as much as it can.
    pub(crate) fn remove(&self) {
        let _ = self.on_both(|side| fs::remove_dir_all(side));
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.sides().any(|side| side.join(name).exists())
    }

    /// The names on both sides.
    pub(crate) fn list(&self) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for side in self.sides() {
            for entry in Self::if_present(fs::read_dir(side))?.into_iter().flatten() {
                names.insert(entry?.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// Tells a file that is certainly absent from one that cannot be read.
    pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Opens an empty file that only this user can read.
    pub(crate) fn create_file(path: &Path) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
    }

    /// Reads a document. A copy on the spare side is the newer one.
    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        for path in self.sides().rev().map(|side| side.join(name)) {
            let bytes = Self::if_present(fs::read(&path)).map_err(Error::io(format!("read {}", path.display())))?;
            if let Some(bytes) = bytes {
                // The parser's own message may quote a secret.
                return serde_json::from_slice(&bytes).map(Some).map_err(|error| Error::Damaged {
                    path,
                    why: format!("at line {}, column {}", error.line(), error.column()),
                });
            }
        }
        Ok(None)
    }

    /// Replaces a document, atomically and durably. One that has not changed is left alone.
    pub(crate) fn write(&self, name: &str, document: &impl Serialize) -> Result<(), Error> {
        let write = || {
            let bytes = serde_json::to_vec(document)?;
            let written_to_main = self.on_either(|side| replace(side, name, &bytes).map(|()| side == self.main))?;
            match &self.spare {
                Some(spare) if written_to_main && spare.join(name).exists() => fs::remove_file(spare.join(name)),
                _ => Ok(()),
            }
        };
        write().map_err(Error::io(format!("write {}", self.main.join(name).display())))
    }
}

fn replace(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = folder.join(name);
    if fs::read(&path).is_ok_and(|present| present == bytes) { Ok(()) } else { write_whole(&path, bytes, 0o600) }
}

/// Durably. It is renamed into place, so a reader never sees half of it, and a program that is running
/// keeps its old self.
pub(crate) fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_added_extension("lastrites-new");
    let write = || {
        let mut file = Folder::create_file(&draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}
