//! A directory that exists in two places: a main one in the state directory, and a spare one on tmpfs.
//!
//! A full or read-only disk is often the reason why a host is being replaced. So a write that fails in the main
//! directory goes to the spare directory, and reads look in both.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::{create_dir_durably, if_present, write_atomically};
use crate::Error;

#[derive(Debug, Clone)]
pub(crate) struct DualDir {
    pub(crate) main: PathBuf,
    pub(crate) spare: Option<PathBuf>,
}

impl DualDir {
    pub(crate) fn join(&self, name: &str) -> Self {
        Self { main: self.main.join(name), spare: self.spare.as_ref().map(|dir| dir.join(name)) }
    }

    /// The main path, then the spare path.
    pub(crate) fn paths(&self) -> impl DoubleEndedIterator<Item = &Path> {
        std::iter::once(self.main.as_path()).chain(self.spare.as_deref())
    }

    /// Tries the main directory, then the spare. If both fail, returns the main directory's error.
    pub(crate) fn with_fallback<T>(&self, action: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        action(&self.main).or_else(|error| self.spare.as_deref().and_then(|dir| action(dir).ok()).ok_or(error))
    }

    /// Acts on both directories, and succeeds if either succeeds. If both fail, returns the main directory's error.
    pub(crate) fn on_both(&self, action: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let main = action(&self.main);
        if self.spare.as_deref().is_some_and(|dir| action(dir).is_ok()) { Ok(()) } else { main }
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        self.on_both(create_dir_durably)
    }

    /// Removes both directories, and ignores errors.
    pub(crate) fn remove(&self) {
        let _ = self.on_both(|dir| fs::remove_dir_all(dir));
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.paths().any(|dir| dir.join(name).exists())
    }

    /// The names of the entries in both directories.
    pub(crate) fn list(&self) -> io::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for dir in self.paths() {
            for entry in if_present(fs::read_dir(dir))?.into_iter().flatten() {
                names.insert(entry?.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// Reads a JSON file. If both directories have the file, the spare copy is the newer one.
    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        for path in self.paths().rev().map(|dir| dir.join(name)) {
            let bytes = if_present(fs::read(&path)).map_err(Error::io(format!("read {}", path.display())))?;
            if let Some(bytes) = bytes {
                // The parser's own message may quote a secret.
                return serde_json::from_slice(&bytes).map(Some).map_err(|error| Error::Damaged {
                    path,
                    reason: format!("at line {}, column {}", error.line(), error.column()),
                });
            }
        }
        Ok(None)
    }

    /// Replaces a JSON file atomically and durably. A file whose content has not changed is not written.
    pub(crate) fn write(&self, name: &str, document: &impl Serialize) -> Result<(), Error> {
        let write = || {
            let bytes = serde_json::to_vec(document)?;
            let written_to_main =
                self.with_fallback(|dir| write_if_changed(dir, name, &bytes).map(|()| dir == self.main))?;
            match &self.spare {
                Some(spare) if written_to_main && spare.join(name).exists() => fs::remove_file(spare.join(name)),
                _ => Ok(()),
            }
        };
        write().map_err(Error::io(format!("write {}", self.main.join(name).display())))
    }
}

fn write_if_changed(dir: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = dir.join(name);
    if fs::read(&path).is_ok_and(|present| present == bytes) { Ok(()) } else { write_atomically(&path, bytes, 0o600) }
}
