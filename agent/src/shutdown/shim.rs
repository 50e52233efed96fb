//! Lets a step say `systemctl stop app` while the host powers off.
//!
//! By then the app's stop is queued behind the teardown, and `systemctl stop` would wait for it
//! until the step timed out. So steps find this binary first under that name, and it has the real
//! one ignore the order of jobs.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::Location;

/// The name under which the binary must call [`shim`].
pub const SHIM: &str = "systemctl";
const AT_ONCE: &str = "--job-mode=ignore-dependencies";
const SPREADS_TO: &str = "--property=ConsistsOf,BoundBy,RequiredBy,RequisiteOf,PropagatesStopTo";

/// Returns only if it fails.
pub fn shim() -> io::Error {
    let ours = env::current_exe().ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut found = env::split_paths(&folders).filter_map(|folder| folder.join(SHIM).canonicalize().ok());
    let Some(real) = found.find(|program| Some(program) != ours.as_ref()) else {
        return io::ErrorKind::NotFound.into();
    };
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    if let Err(error) = stop_dependents(&real, &arguments) {
        return error;
    }
    Command::new(real).arg0(SHIM).arg(AT_ONCE).args(arguments).exec()
}

/// Ignoring the order of jobs also keeps a stop from spreading, so `systemctl stop postgresql`
/// would succeed with every database still up. This stops what it would have spread to.
fn stop_dependents(real: &Path, arguments: &[OsString]) -> io::Result<()> {
    let words: Vec<_> = arguments.iter().filter_map(|word| word.to_str()).collect();
    let stops = |verb: &&str| *verb == "stop" || (["disable", "mask"].contains(verb) && words.contains(&"--now"));
    let Some(verb) = words.iter().position(stops).filter(|_| !words.contains(&"--user")) else { return Ok(()) };
    let mut units: Vec<_> =
        words[verb + 1..].iter().filter(|word| !word.starts_with('-')).map(|word| word.to_string()).collect();
    let (named, mut asked) = (units.len(), 0);
    while let Some(unit) = units.get(asked).cloned() {
        asked += 1;
        let shown = Command::new(real).args(["show", "--value", SPREADS_TO, "--", &unit]).output()?;
        for dependent in String::from_utf8_lossy(&shown.stdout).split_whitespace() {
            if !units.iter().any(|unit| unit == dependent) && !dependent.starts_with("lastrites-") {
                units.push(dependent.to_owned());
            }
        }
    }
    for unit in units[named..].iter().rev() {
        if !Command::new(real).args([AT_ONCE, "stop", "--", unit]).status()?.success() {
            return Err(io::Error::other(format!("{unit} did not stop")));
        }
    }
    Ok(())
}

/// Returns the folder to put first on a step's `PATH`. It holds a link, which works under `noexec`.
pub(super) fn install(location: &Location) -> io::Result<PathBuf> {
    let folder = location.runtime_dir.as_ref().unwrap_or(&location.state_dir).join("shutdown-bin");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    // A step may run as another user. All else in the runtime folder is in private folders.
    for open in location.runtime_dir.iter().chain([&folder]) {
        fs::set_permissions(open, Permissions::from_mode(0o755))?;
    }
    symlink(env::current_exe()?, folder.join(SHIM))?;
    folder.canonicalize()
}
