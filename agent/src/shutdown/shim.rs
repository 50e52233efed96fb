//! A `systemctl` wrapper that lets a step run `systemctl stop app` while the host powers off.
//!
//! During a poweroff, the app's stop job is queued behind the teardown, so `systemctl stop` would wait until the step
//! timed out. Steps therefore find this binary first on their `PATH`, under the name `systemctl`. It runs the real
//! `systemctl` with an option that ignores job ordering.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::Location;

/// When the binary is started under this name, it must call [`run_shim`].
pub const SHIM: &str = "systemctl";
const IGNORE_ORDERING: &str = "--job-mode=ignore-dependencies";
const STOP_PROPAGATION_PROPERTIES: &str = "--property=ConsistsOf,BoundBy,RequiredBy,RequisiteOf,PropagatesStopTo";

/// Replaces this process with the real `systemctl`. Returns only on failure.
pub fn run_shim() -> io::Error {
    let ours = env::current_exe().ok();
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut found = env::split_paths(&search_path).filter_map(|dir| dir.join(SHIM).canonicalize().ok());
    let Some(real) = found.find(|program| Some(program) != ours.as_ref()) else {
        return io::ErrorKind::NotFound.into();
    };
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    if let Err(error) = stop_dependents(&real, &arguments) {
        return error;
    }
    Command::new(real).arg0(SHIM).arg(IGNORE_ORDERING).args(arguments).exec()
}

/// Ignoring job ordering also stops a stop job from propagating, so `systemctl stop postgresql` would succeed while
/// every database is still running. This function stops the units that the job would have propagated to.
fn stop_dependents(real: &Path, arguments: &[OsString]) -> io::Result<()> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let stops = |verb: &&str| *verb == "stop" || (["disable", "mask"].contains(verb) && words.contains(&"--now"));
    let Some(verb) = words.iter().position(stops).filter(|_| !words.contains(&"--user")) else { return Ok(()) };
    let mut units: Vec<_> =
        words[verb + 1..].iter().filter(|word| !word.starts_with('-')).map(|word| word.to_string()).collect();
    let (named, mut visited) = (units.len(), 0);
    while let Some(unit) = units.get(visited).cloned() {
        visited += 1;
        let output = Command::new(real).args(["show", "--value", STOP_PROPAGATION_PROPERTIES, "--", &unit]).output()?;
        for dependent in String::from_utf8_lossy(&output.stdout).split_whitespace() {
            if !units.iter().any(|unit| unit == dependent) && !dependent.starts_with("lastrites-") {
                units.push(dependent.to_owned());
            }
        }
    }
    for unit in units[named..].iter().rev() {
        if !Command::new(real).args([IGNORE_ORDERING, "stop", "--", unit]).status()?.success() {
            return Err(io::Error::other(format!("{unit} did not stop")));
        }
    }
    Ok(())
}

/// Returns the directory to put first on a step's `PATH`. It contains a symlink, which works even on a `noexec`
/// mount.
pub(super) fn install(location: &Location) -> io::Result<PathBuf> {
    let dir = location.runtime_dir.as_ref().unwrap_or(&location.state_dir).join("shutdown-bin");
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir)?;
    // A step may run as another user. Everything else in the runtime directory is in private subdirectories.
    for public in location.runtime_dir.iter().chain([&dir]) {
        fs::set_permissions(public, Permissions::from_mode(0o755))?;
    }
    symlink(env::current_exe()?, dir.join(SHIM))?;
    dir.canonicalize()
}
