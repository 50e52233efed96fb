//! One run of the manual's `packaging/build` lines for the whole suite, without optimization.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lastrites_tests::{Finished, Site, example, workspace};

use crate::packages::dist::{VERSION, build_command, run_to_end};

static DIST: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let key = r#"export GNUPGHOME=$(mktemp -d) GPG_KEY=release@example.com
        trap 'gpgconf --kill all; rm -r "$GNUPGHOME"' EXIT
        gpg --batch --passphrase '' --quick-generate-key $GPG_KEY rsa2048
        gpg --armor --export >"$OUT/key.asc""#;
    build(
        "release",
        &format!("{key}\n{}{}", example("distribution", "--gpg-key"), example("kubernetes", "packaging/build")),
    )
});

/// Runs a script with lines of `packaging/build`, and returns their output directory.
pub(super) fn build(name: &str, script: &str) -> Result<PathBuf, String> {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out).map_err(|error| error.to_string())?;
    let script = script.replace("packaging/build", r#"packaging/build --debug --out "$OUT""#);
    run_to_end(build_command("bash").args(["-ec", &script]).current_dir(workspace()).env("OUT", &out)).map(|()| out)
}

pub(super) fn dist() -> &'static Path {
    DIST.as_ref().unwrap_or_else(|why| panic!("packaging/build failed:\n{why}"))
}

/// Runs a script in the site's directory, with `$DIST`, `$VERSION` and `$IMAGE` set. It must succeed.
#[track_caller]
pub(super) fn bash(site: &Site, script: &str) -> Finished {
    let image = dist().join(format!("lastrites-image-{VERSION}.tar"));
    let host = site.host().env("DIST", dist()).env("VERSION", VERSION).env("IMAGE", image);
    host.spawn("bash", ["-euo", "pipefail", "-c", script]).wait().exits(0)
}
