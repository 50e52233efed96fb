//! A private directory in which provider processes share what they have fetched. Terraform starts the provider again
//! for the plan and for the apply, and once for each `provider` block. The directory exists as long as that Terraform
//! process does.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use lastrites_terraform_core::private_file;
use nix::unistd::geteuid;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Parent;

/// The argument that makes this program run [`clean_up`].
pub(crate) const CLEAN_UP: &str = "clean-up-after";
const POLL: Duration = Duration::from_millis(100);
const PREFIX: &str = "lastrites-plan-";

/// Locks the directory against other processes until it is dropped.
pub(super) struct PlanCache {
    path: PathBuf,
    _lock: File,
}

impl PlanCache {
    pub(super) async fn open(parent: &Parent) -> io::Result<Self> {
        let path = path_of(parent.pid).ok_or_else(|| io::Error::other("Terraform has exited"))?;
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

    pub(super) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// Writes the file atomically.
    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, String> {
        let path = self.path(name);
        private_file::write(&path, bytes).map_err(|error| cannot_write(&path, &error))?;
        Ok(path)
    }
}

pub(super) fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("{} cannot be written: {error}", path.display())
}

/// None once that process has exited. The name has more than the process id, because ids are reused, and repeat across
/// containers.
fn path_of(pid: u32) -> Option<PathBuf> {
    let (id, mut system) = (Pid::from_u32(pid), System::new());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let process =
        system.process(id).filter(|it| !matches!(it.status(), ProcessStatus::Zombie | ProcessStatus::Dead))?;
    // On Linux, the start time that sysinfo reports changes when the clock is set.
    let start = super::start_time::start_ticks(Path::new(&format!("/proc/{pid}"))).unwrap_or(process.start_time());
    let space = Path::new("/proc/self/ns/pid").metadata().map_or(0, |space| space.ino());
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    path::absolute(env::temp_dir().join(format!("{PREFIX}{pid}-{start}-{space}-{}", boot.trim()))).ok()
}

/// A separate process must remove the directory, because no provider process outlives Terraform's confirmation prompt,
/// and none can tell that it is the last.
fn start_cleaner(pid: u32, directory: &Path) -> io::Result<()> {
    let mut cleaner = Command::new(env::current_exe()?);
    cleaner.arg(CLEAN_UP).arg(pid.to_string()).arg(directory).process_group(0);
    cleaner.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// Removes the directory after its Terraform process has exited, even if that process was killed.
pub(crate) fn clean_up(pid: u32, directory: &Path) -> io::Result<()> {
    if !directory.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{PREFIX}{pid}-"))) {
        return Err(io::Error::other("that is not the directory of a plan"));
    }
    while path_of(pid).is_some_and(|path| path.file_name() == directory.file_name()) {
        thread::sleep(POLL);
    }
    fs::remove_dir_all(directory)
}
