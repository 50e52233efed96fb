//! Finds a state folder and its spare, checks their format, and locks them.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, io, thread};

use nix::unistd::Uid;

use crate::Error;
use crate::folder::Folder;
use crate::hash::hash;

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
/// A killed agent may take a moment to let go, and `status` takes the lock to test it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(20);

/// Where an agent keeps its state.
#[derive(Debug, Clone)]
pub struct Location {
    pub state_dir: PathBuf,
    /// A folder on tmpfs, for what the state folder cannot take. Several agents may share it.
    pub runtime_dir: Option<PathBuf>,
}

impl Location {
    /// Takes the runtime folder from the environment.
    pub fn from_env(state_dir: PathBuf) -> Self {
        // systemd lists several folders with colons.
        let folder = |name| env::split_paths(&env::var_os(name)?).find(|path| path.is_absolute());
        let runtime_dir = folder("RUNTIME_DIRECTORY")
            .or_else(|| Uid::effective().is_root().then(|| "/run/lastrites".into()))
            .or_else(|| Some(folder("XDG_RUNTIME_DIR")?.join("lastrites")));
        Self { state_dir, runtime_dir }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.state_dir.try_exists(), Ok(false))
    }

    /// For reading. It changes nothing.
    pub(super) fn find(&self) -> Result<Folder, Error> {
        if self.is_absent() {
            return Err(Error::NoStateFolder(self.state_dir.clone()));
        }
        let main = self.state_dir.canonicalize().map_err(self.cannot("open"))?;
        let name = spare_name(&main).map_err(self.cannot("open"))?;
        let root = Folder { spare: self.runtime_dir.as_ref().map(|dir| dir.join(name)), main };
        match root.read(FORMAT_FILE)? {
            Some(found) if found > FORMAT => Err(Error::NewerFormat { path: root.main, found }),
            _ => Ok(root),
        }
    }

    /// For the one agent that may write, for as long as it keeps the file open.
    pub(super) fn claim(&self) -> Result<(Folder, File), Error> {
        std::path::absolute(&self.state_dir)
            .and_then(|path| Folder::make_side(&path))
            .map_err(self.cannot("create"))?;
        // The folder itself is locked, which works on a read-only disk. The descriptor closes on
        // exec, so no step keeps the next agent out.
        let lock = File::open(&self.state_dir).map_err(self.cannot("open"))?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok((self.find()?, lock)),
                Err(TryLockError::Error(error)) => return Err(self.cannot("lock")(error)),
                Err(TryLockError::WouldBlock) if start.elapsed() >= LOCK_PATIENCE => {
                    return Err(Error::InUse(self.state_dir.clone()));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
            }
        }
    }

    pub(crate) fn is_claimed(&self) -> Result<bool, Error> {
        match File::open(&self.state_dir).map_err(self.cannot("open"))?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(self.cannot("lock")(error)),
        }
    }

    fn cannot(&self, verb: &str) -> impl FnOnce(io::Error) -> Error {
        Error::io(format!("{verb} the state folder {}", self.state_dir.display()))
    }
}

/// Readies a claimed folder for writing.
pub(super) fn initialise(root: &Folder) -> Result<(), Error> {
    // One that holds other things is somebody else's to set. What goes into it is private anyway.
    if fs::read_dir(&root.main).is_ok_and(|mut entries| entries.next().is_none()) {
        let _ = fs::set_permissions(&root.main, Permissions::from_mode(0o700));
    }
    root.make().map_err(Error::io("create the spare folder"))?;
    root.write(FORMAT_FILE, &FORMAT)
}

/// A state folder that is removed and made again must not inherit its predecessor's spare.
fn spare_name(state_dir: &Path) -> io::Result<String> {
    let metadata = state_dir.metadata()?;
    let birth = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(hash([
        state_dir.as_os_str().as_encoded_bytes(),
        &metadata.ino().to_be_bytes(),
        &birth.unwrap_or_default().as_nanos().to_be_bytes(),
    ]))
}
