//! One run of `packaging/build` for the whole suite.
//!
//! The agents are real release builds. `lastrites` is the build that all other tests use, because a release build would
//! take longer than the rest of the suite.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use lastrites_tests::{Finished, Site, cli_binary, workspace};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

static DIST: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
    let _ = fs::remove_dir_all(&out);
    let mut build = build_command(workspace().join("packaging/build"));
    run_to_end(build.arg("--binaries").arg(built_programs()).arg("--out").arg(&out)).map(|()| out)
});

pub(super) fn dist() -> &'static Path {
    DIST.as_ref().unwrap_or_else(|why| panic!("packaging/build failed:\n{why}"))
}

pub(super) fn built_programs() -> PathBuf {
    cli_binary().parent().expect("it is in a directory").to_owned()
}

/// A command that compiles. It inherits the user's Cargo settings, and has no deadline.
pub(crate) fn build_command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    // Some build scripts run again if they see the variables that Cargo has set for this test.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn run_to_end(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

/// Runs a script in the site's directory, with `$DIST`, `$VERSION` and `$WORKSPACE` set.
#[track_caller]
pub(super) fn bash(site: &Site, script: &str) -> Finished {
    let host = site.host().env("DIST", dist()).env("VERSION", VERSION).env("WORKSPACE", workspace());
    host.spawn("bash", ["-euo", "pipefail", "-c", script]).wait()
}
