//! Finds the state directory and its spare directory, checks their format version, and locks them.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, io, thread};

use nix::unistd::Uid;

use crate::Error;
use crate::storage::{DualDir, create_dir_durably, hash};

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
/// A killed agent may take a moment to release the lock, and `status` takes the lock briefly to test it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Where an agent keeps its state.
#[derive(Debug, Clone)]
pub struct Location {
    pub state_dir: PathBuf,
    /// A directory on tmpfs, for writes that fail in the state directory. Several agents may share it.
    pub runtime_dir: Option<PathBuf>,
}

impl Location {
    /// Takes the runtime directory from the environment.
    pub fn from_env(state_dir: PathBuf) -> Self {
        // systemd separates several directories with colons.
        let dir = |name| env::split_paths(&env::var_os(name)?).find(|path| path.is_absolute());
        let runtime_dir = dir("RUNTIME_DIRECTORY")
            .or_else(|| Uid::effective().is_root().then(|| "/run/lastrites".into()))
            .or_else(|| Some(dir("XDG_RUNTIME_DIR")?.join("lastrites")));
        Self { state_dir, runtime_dir }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.state_dir.try_exists(), Ok(false))
    }

    /// Finds the directories for reading. Changes nothing.
    pub(super) fn find(&self) -> Result<DualDir, Error> {
        if self.is_absent() {
            return Err(Error::NoStateDir(self.state_dir.clone()));
        }
        let main = self.state_dir.canonicalize().map_err(self.cannot("open"))?;
        let name = spare_name(&main).map_err(self.cannot("open"))?;
        let root = DualDir { spare: self.runtime_dir.as_ref().map(|dir| dir.join(name)), main };
        match root.read(FORMAT_FILE)? {
            Some(found) if found > FORMAT => Err(Error::NewerFormat { path: root.main, found }),
            _ => Ok(root),
        }
    }

    /// Creates and locks the state directory for writing. The lock lasts while the returned file is open.
    pub(super) fn lock(&self) -> Result<(DualDir, File), Error> {
        std::path::absolute(&self.state_dir)
            .and_then(|path| create_dir_durably(&path))
            .map_err(self.cannot("create"))?;
        // Lock the directory itself, which works on a read-only disk. The descriptor is closed on exec, so a running
        // step cannot block the next agent.
        let lock = File::open(&self.state_dir).map_err(self.cannot("open"))?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok((self.find()?, lock)),
                Err(TryLockError::Error(error)) => return Err(self.cannot("lock")(error)),
                Err(TryLockError::WouldBlock) if start.elapsed() >= LOCK_TIMEOUT => {
                    return Err(Error::InUse(self.state_dir.clone()));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY_INTERVAL),
            }
        }
    }

    pub(crate) fn is_locked(&self) -> Result<bool, Error> {
        match File::open(&self.state_dir).map_err(self.cannot("open"))?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(self.cannot("lock")(error)),
        }
    }

    fn cannot(&self, verb: &str) -> impl FnOnce(io::Error) -> Error {
        Error::io(format!("{verb} the state directory {}", self.state_dir.display()))
    }
}

/// Prepares a locked state directory for writing.
pub(super) fn initialise(root: &DualDir) -> Result<(), Error> {
    // Do not change the mode of a directory that already has content. The agent's own files are private anyway.
    if fs::read_dir(&root.main).is_ok_and(|mut entries| entries.next().is_none()) {
        let _ = fs::set_permissions(&root.main, Permissions::from_mode(0o700));
    }
    root.create().map_err(Error::io("create the spare directory"))?;
    root.write(FORMAT_FILE, &FORMAT)
}

/// The name includes the inode and the creation time, so that a recreated state directory does not inherit the spare
/// directory of the removed one.
fn spare_name(state_dir: &Path) -> io::Result<String> {
    let metadata = state_dir.metadata()?;
    let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(hash([
        state_dir.as_os_str().as_encoded_bytes(),
        &metadata.ino().to_be_bytes(),
        &created.unwrap_or_default().as_nanos().to_be_bytes(),
    ]))
}
