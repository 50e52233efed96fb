//! Lets a step say `systemctl stop app` while the host powers off.
//!
//! By then the app's stop is queued behind the teardown, and `systemctl stop` would wait for it
//! until the step timed out. So steps find this binary first under that name, and it has the real
//! one ignore the order of jobs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use crate::Location;

/// The name under which the binary must call [`shim`].
pub const SHIM: &str = "systemctl";

/// Returns only if the real one cannot be run.
pub fn shim() -> io::Error {
    let ours = env::current_exe().ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut found = env::split_paths(&folders).filter_map(|folder| folder.join(SHIM).canonicalize().ok());
    match found.find(|program| Some(program) != ours.as_ref()) {
        Some(real) => {
            Command::new(real).arg0(SHIM).arg("--job-mode=ignore-dependencies").args(env::args_os().skip(1)).exec()
        }
        None => io::ErrorKind::NotFound.into(),
    }
}

/// Returns the folder to put first on a step's `PATH`. It holds a link, which works under `noexec`.
pub(super) fn install(location: &Location) -> io::Result<PathBuf> {
    let folder = location.runtime_dir.as_ref().unwrap_or(&location.state_dir).join("shutdown-bin");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    symlink(env::current_exe()?, folder.join(SHIM))?;
    folder.canonicalize()
}
