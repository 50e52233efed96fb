//! Terraform starts a provider anew to plan and to apply, and once for each of its blocks. They share what
//! they learn in a private folder, which lasts as long as that Terraform does.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::unistd::geteuid;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Parent;

/// The argument that makes this program [`clean_up`].
pub(crate) const CLEAN_UP: &str = "clean-up-after";
const POLL: Duration = Duration::from_millis(100);
const PREFIX: &str = "lastrites-plan-";

/// While it lives, no other process has the folder.
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub(crate) async fn of(parent: &Parent) -> io::Result<Self> {
        let path = path_of(parent.pid).ok_or_else(|| io::Error::other("Terraform has ended"))?;
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => start_cleaner(parent.pid, &path).inspect_err(|_| drop(fs::remove_dir(&path)))?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        let found = path.symlink_metadata()?;
        if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{} is not private", path.display())));
        }
        let lock = File::open(&path)?;
        let lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        Ok(Self { path, _lock: lock })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// Whole, or not at all.
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, String> {
        let (draft, path) = (self.path("draft"), self.path(name));
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        match file.and_then(|mut file| file.write_all(bytes)).and_then(|()| fs::rename(draft, &path)) {
            Ok(()) => Ok(path),
            Err(error) => Err(format!("{} cannot be written: {error}", path.display())),
        }
    }
}

/// None once that process has ended. Process ids come round again, and repeat across containers.
fn path_of(pid: u32) -> Option<PathBuf> {
    let (id, mut system) = (Pid::from_u32(pid), System::new());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let process =
        system.process(id).filter(|it| !matches!(it.status(), ProcessStatus::Zombie | ProcessStatus::Dead))?;
    // On Linux, sysinfo's time of a start moves when the clock is set.
    let start = super::changes::start_ticks(Path::new(&format!("/proc/{pid}"))).unwrap_or(process.start_time());
    let space = Path::new("/proc/self/ns/pid").metadata().map_or(0, |space| space.ino());
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    path::absolute(env::temp_dir().join(format!("{PREFIX}{pid}-{start}-{space}-{}", boot.trim()))).ok()
}

/// No provider outlives the question whether to apply, and none can tell that it is the last.
fn start_cleaner(pid: u32, folder: &Path) -> io::Result<()> {
    let mut cleaner = Command::new(env::current_exe()?);
    cleaner.arg(CLEAN_UP).arg(pid.to_string()).arg(folder).process_group(0);
    cleaner.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// Removes the folder of a Terraform once that has ended, however it ends.
pub(crate) fn clean_up(pid: u32, folder: &Path) -> io::Result<()> {
    if !folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{PREFIX}{pid}-"))) {
        return Err(io::Error::other("that is not the folder of a plan"));
    }
    while path_of(pid).is_some_and(|path| path.file_name() == folder.file_name()) {
        thread::sleep(POLL);
    }
    fs::remove_dir_all(folder)
}
