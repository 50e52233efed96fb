//! Builds and locates the binaries under test. Cargo builds a package's binaries only for that package's tests, so
//! this crate has to build them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Names a directory of prebuilt binaries to test instead, such as `target/release`.
const PREBUILT_DIR_VARIABLE: &str = "LASTRITES_TEST_BIN";

static BINARY_DIR: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| match env::var_os(PREBUILT_DIR_VARIABLE) {
    // A test runs in its package's directory, but the user most likely gave a path relative to the workspace.
    Some(dir) => Ok(workspace().join(dir)),
    None => build(),
});

pub fn cli_binary() -> PathBuf {
    binary("lastrites")
}

pub fn agent_binary() -> PathBuf {
    binary("lastrites-agent")
}

pub fn provider_binary() -> PathBuf {
    binary("terraform-provider-lastrites")
}

fn binary(name: &str) -> PathBuf {
    let path = BINARY_DIR.as_ref().unwrap_or_else(|error| panic!("cannot build the binaries:\n{error}")).join(name);
    assert!(path.is_file(), "{} is missing", path.display());
    path
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is inside the workspace")
}

fn build() -> Result<PathBuf, String> {
    let test = env::current_exe().map_err(|error| error.to_string())?;
    let mut ancestors = test.ancestors().skip(2);
    let (dir, target) = ancestors.next().zip(ancestors.next()).ok_or("this test is not in a target directory")?;
    let profile = dir.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());

    let mut cargo = Command::new(env!("CARGO"));
    // `--examples` makes Cargo enable the features of dev-dependencies, as `cargo test` does. The dependencies are
    // then reused, not rebuilt.
    cargo.args(["build", "--workspace", "--bins", "--examples", "--profile"]).arg(profile);
    cargo.arg("--target-dir").arg(target).current_dir(workspace());
    // Some build scripts run again if they see the variables that Cargo set for this test.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(dir.to_owned()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
