//! Verifies a new program, keeps it beside the running one, and puts it in that one's place.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use lastrites_protocol::PublicKey;
use lastrites_protocol::upgrade::{Order, SIGNATURE_NAMESPACE, Staged};
use nix::sys::prctl::set_name;
use ring::digest::{SHA256, digest};
use russh::keys::ssh_key::{self, SshSig};
use semver::Version;
use tempfile::TempPath;
use tokio::process::Command;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::host::systemd::PACKAGED_BINARY;
use crate::storage::{temporary_path, write_atomically};

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

/// A signed program that runs on this host. Dropping this removes it.
pub(crate) struct NewProgram {
    staged: TempPath,
}

impl NewProgram {
    /// Nothing is written or run before the signature is verified.
    pub(super) async fn stage(bytes: &[u8], order: &Order, keys: &[PublicKey]) -> Result<Self, String> {
        verify(bytes, &order.signatures, keys)?;
        let installed = env::current_exe().ok().filter(|path| path.exists());
        let installed = installed.ok_or("its program was replaced or removed after it started: restart the agent")?;
        let path = staged_path(&installed);
        let staged = write_atomically(&path, bytes, 0o755).and_then(|()| TempPath::try_from_path(&path));
        let staged = staged.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        let (new, own) = (version_of(&staged).await?, env!("CARGO_PKG_VERSION"));
        if !order.allow_downgrade && Version::parse(own).is_ok_and(|own| new.cmp_precedence(&own).is_lt()) {
            return Err(format!(
                "the controller's agent {new} is older than its own {own}, which needs --allow-downgrade"
            ));
        }
        Ok(Self { staged })
    }

    pub(super) fn path(&self) -> &Path {
        &self.staged
    }

    /// The process keeps its id, so its service is never stopped. Returns only the reason for a failure.
    pub(super) fn replace_this_process(self) -> String {
        info!("the new agent has connected: restarting as that");
        format!("the new agent cannot run: {}", exec(&self.staged))
    }
}

/// If this process is a new program that is not in place yet, puts it there. If that fails, becomes the old one again.
pub(crate) fn install_if_staged() {
    let Some((staged, installed)) = own_paths_while_staged() else { return };
    if let Err(error) = fs::rename(staged, &installed) {
        warn!("cannot replace {}: {error}", installed.display());
        return warn!("cannot restart as the old agent: {}", exec(&installed));
    }
    // If this fails, a power cut may bring the old program back, which also works.
    let _ = installed.parent().map(|directory| File::open(directory)?.sync_all());
    // The kernel has named the process after the staged file.
    let _ = CString::new(installed.file_name().unwrap_or_default().as_encoded_bytes()).map(|name| set_name(&name));
}

fn exec(program: &Path) -> io::Error {
    let mut arguments = env::args_os();
    std::process::Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
}

pub(super) fn is_packaged() -> bool {
    // After the package has replaced the file, the kernel appends " (deleted)".
    env::current_exe().is_ok_and(|path| path.to_string_lossy().trim_end_matches(" (deleted)") == PACKAGED_BINARY)
}

pub(super) fn is_running(staged: &Staged) -> bool {
    own_paths_while_staged().is_none() && fs::read("/proc/self/exe").is_ok_and(|bytes| sha256(&bytes) == staged.sha256)
}

pub(super) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let digest = digest(&SHA256, bytes);
    std::array::from_fn(|at| digest.as_ref()[at])
}

pub(super) fn remove_staged() {
    let Ok(staged) = env::current_exe().map(|installed| staged_path(&installed)) else { return };
    for path in [temporary_path(&staged), staged] {
        let _ = fs::remove_file(path);
    }
}

/// This program's path, and the one that it is to replace.
fn own_paths_while_staged() -> Option<(PathBuf, PathBuf)> {
    let staged = env::current_exe().ok()?;
    let installed = staged.with_file_name(staged.file_name()?.to_str()?.strip_prefix('.')?.strip_suffix(".new")?);
    Some((staged, installed))
}

/// In the same directory, which is not noexec, and from which a rename is atomic. Another release reads this name.
fn staged_path(installed: &Path) -> PathBuf {
    installed.with_file_name(OsString::from_iter([
        ".".as_ref(),
        installed.file_name().unwrap_or_default(),
        ".new".as_ref(),
    ]))
}

fn verify(bytes: &[u8], signatures: &[String], keys: &[PublicKey]) -> Result<(), String> {
    let is_trusted = |it: &SshSig| it.public_key().ed25519().is_some_and(|key| keys.contains(&PublicKey(key.0)));
    let trusted: Vec<_> = signatures.iter().filter_map(|text| SshSig::from_pem(text).ok()).filter(is_trusted).collect();
    let is_valid =
        |it: &SshSig| ssh_key::PublicKey::from(it.public_key().clone()).verify(SIGNATURE_NAMESPACE, bytes, it).is_ok();
    match trusted.iter().any(is_valid) {
        true => Ok(()),
        false if trusted.is_empty() => Err("no signature is from its --release-key".to_owned()),
        false => Err(format!(
            "no signature is for the controller's {} agent: another file was signed, or the agent was altered",
            env::consts::ARCH
        )),
    }
}

/// The version is inside the signed bytes, so the controller cannot lie about it.
async fn version_of(program: &Path) -> Result<Version, String> {
    let mut command = Command::new(program);
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let output = async { timeout(VERSION_TIMEOUT, command.output()).await? }.await;
    let output = output.map_err(|error: io::Error| format!("the new agent cannot run: {error}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.trim().strip_prefix("lastrites-agent ").and_then(|version| version.parse().ok());
    version.ok_or_else(|| format!("the new agent does not print its version ({})", output.status))
}
