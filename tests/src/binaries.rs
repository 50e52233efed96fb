//! Finds the binaries, and builds them first: Cargo builds a package's binaries only for that
//! package's own tests.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Names a folder that holds other builds to test, such as `target/release`.
const OTHER_BUILDS: &str = "LASTRITES_TEST_BIN";

static FOLDER: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| match env::var_os(OTHER_BUILDS) {
    // A test starts in its package's folder, and the user most likely stood in the workspace's.
    Some(folder) => Ok(workspace().join(folder)),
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
    let path = FOLDER.as_ref().unwrap_or_else(|why| panic!("cannot build the binaries:\n{why}")).join(name);
    assert!(path.is_file(), "{} is missing", path.display());
    path
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is inside the workspace")
}

fn build() -> Result<PathBuf, String> {
    let test = env::current_exe().map_err(|error| error.to_string())?;
    let mut above = test.ancestors().skip(2);
    let (folder, target) = above.next().zip(above.next()).ok_or("this test is not in a target folder")?;
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());

    let mut cargo = Command::new(env!("CARGO"));
    // `--examples` makes Cargo count the features of dev-dependencies, as `cargo test` does. The
    // dependencies are then the very ones that it has just built.
    cargo.args(["build", "--workspace", "--bins", "--examples", "--profile"]).arg(profile);
    cargo.arg("--target-dir").arg(target).current_dir(workspace());
    // Some build scripts run again if they see what Cargo has set for this test.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(folder.to_owned()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
