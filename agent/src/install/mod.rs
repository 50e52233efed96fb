//! Installs and uninstalls the agent on a systemd host.
//!
//! A second install changes only what differs, so it is also the way to upgrade the agent. It keeps the state
//! directory, and therefore the node's identity.

mod files;
mod settings;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lastrites_protocol::Token;
use lastrites_protocol::message::Introduce;
use lastrites_protocol::metadata::{MetadataUrl, NoticesFrom};
use lastrites_protocol::upgrade::ReleaseKeys;
use nix::unistd::Uid;
use serde::Serialize;

use self::files::{ensure_file, remove};
pub use self::settings::{INSTANCE_ID_VARIABLE, NAME_VARIABLE, SIGNERS_VARIABLE};
use crate::host::systemd::{self, AGENT_UNIT, PACKAGED_BINARY, SHUTDOWN_UNIT, systemctl};
use crate::state::{self, Location};
use crate::steps::Signers;
use crate::{Error, host};

/// The default state directory. The systemd units always use it.
pub const STATE_DIR: &str = "/var/lib/lastrites";
const SPARE_DIR: &str = "/run/lastrites";
/// Exists while an install is in progress.
const IN_PROGRESS_FILE: &str = "/run/lastrites/installing";
/// User data leaves this unit if the controller is unreachable. It would install the agent again after an uninstall.
const PENDING_UNIT: &str = "lastrites-install.service";
const PENDING_DIR: &str = "/var/lib/lastrites-install";
const TOKEN_FILE: &str = "/etc/lastrites/token";
const SETTINGS_FILE: &str = "/etc/lastrites/agent.env";
const SIGNERS_FILE: &str = "/etc/lastrites/trusted_signers";
const UNIT_DIR: &str = "/etc/systemd/system";
/// The second path is for hosts whose `/usr` is read-only.
const BINARIES: [&str; 2] = ["/usr/local/bin/lastrites-agent", "/opt/bin/lastrites-agent"];
const PACKAGED_UNIT_DIRS: [&str; 2] = ["/usr/lib/systemd/system", "/lib/systemd/system"];

const ORDERING_DROP_IN: &str = include_str!("../../../packaging/systemd/lastrites-shutdown.conf");
const UNIT_FILES: [(&str, &str); 5] = [
    (AGENT_UNIT, include_str!("../../../packaging/systemd/lastrites-agent.service")),
    (SHUTDOWN_UNIT, include_str!("../../../packaging/systemd/lastrites-shutdown.service")),
    ("service.d/lastrites-shutdown.conf", ORDERING_DROP_IN),
    ("mount.d/lastrites-shutdown.conf", ORDERING_DROP_IN),
    ("lastrites-shutdown.service.d/lastrites-shutdown.conf", "# Hides the file of this name in service.d.\n"),
];

/// The settings of `lastrites-agent install`. A setting that is `None` keeps its value from an earlier install.
#[derive(Default)]
pub struct InstallOptions {
    pub token: Option<Token>,
    pub name: Option<String>,
    pub instance_id: Option<String>,
    /// The keys in this file are copied to the host's configuration.
    pub trusted_signers: Option<PathBuf>,
    pub release_keys: Option<ReleaseKeys>,
    pub notices: Option<NoticesFrom>,
    pub metadata_url: Option<MetadataUrl>,
}

/// The `--json` output of `lastrites-agent install`.
#[derive(Serialize)]
pub struct Installed {
    pub binary: PathBuf,
    /// The binary and the units belong to a package, and were not changed.
    pub packaged: bool,
    pub changed: bool,
}

pub fn install(options: InstallOptions) -> Result<Installed, Error> {
    check_host("install")?;
    if options.token.is_none() && !Path::new(TOKEN_FILE).exists() {
        return Err(Error::NoToken);
    }
    let settings = settings::updated(&files::read(SETTINGS_FILE)?, &options, &|name| std::env::var(name).ok())?;
    let current_host =
        state::CurrentHost::read(options.instance_id.clone().or_else(|| settings::instance_id(&settings)))?;
    let instance_id = current_host.instance()?.id;
    // An upgrade must not turn the host into a different node.
    if options.token.is_none()
        && options.instance_id.is_none()
        && let Some(joined) = state::instance_id_to_be_replaced(&Location::from_env(STATE_DIR.into()), &current_host)
    {
        return Err(Error::OtherInstance { joined, now: instance_id });
    }
    Introduce { name: options.name.unwrap_or_else(host::name), instance_id, cloud: None }
        .check()
        .map_err(Error::InvalidSetting)?;

    let signers = options.trusted_signers.as_deref().map(Signers::read).transpose().map_err(Error::Signers)?;

    // An interrupted install may have changed files without restarting the agent.
    let was_interrupted = !ensure_file(IN_PROGRESS_FILE.as_ref(), b"", 0o600)?;
    let packaged = is_packaged();
    let (binary, mut changed) = if packaged { (PACKAGED_BINARY, false) } else { install_binary()? };
    changed |= was_interrupted;
    for (name, text) in UNIT_FILES.into_iter().filter(|_| !packaged) {
        changed |=
            ensure_file(&Path::new(UNIT_DIR).join(name), text.replace(PACKAGED_BINARY, binary).as_bytes(), 0o644)?;
    }
    // Create it now, because the disk may be read-only when the agent first needs it.
    files::create_private_dir(STATE_DIR)?;
    if let Some(signers) = signers {
        changed |= ensure_file(SIGNERS_FILE.as_ref(), signers.to_text().as_bytes(), 0o644)?;
    }
    changed |= ensure_file(SETTINGS_FILE.as_ref(), settings.as_bytes(), 0o600)?;
    if let Some(token) = options.token {
        changed |= ensure_file(TOKEN_FILE.as_ref(), format!("{}\n", token.encode().expose()).as_bytes(), 0o600)?;
    }
    // `enable` also makes systemd reload the unit files.
    systemctl(&["enable", AGENT_UNIT])?;
    systemctl(&[if changed { "restart" } else { "start" }, AGENT_UNIT])?;
    remove(IN_PROGRESS_FILE.as_ref(), |file| fs::remove_file(file))?;
    Ok(Installed { binary: binary.into(), packaged, changed })
}

/// Also removes the token and the node's identity. Returns whether a package still provides the binary and the units.
pub fn uninstall() -> Result<bool, Error> {
    check_host("uninstall")?;
    let packaged = is_packaged();
    for unit in [PENDING_UNIT, AGENT_UNIT, SHUTDOWN_UNIT] {
        if Path::new(UNIT_DIR).join(unit).exists() || (packaged && unit != PENDING_UNIT) {
            systemctl(&["stop", unit])?;
            systemctl(&["disable", unit])?;
        }
    }
    let units =
        UNIT_FILES.into_iter().map(|(name, _)| name).chain([PENDING_UNIT]).map(|name| Path::new(UNIT_DIR).join(name));
    for file in units.chain([TOKEN_FILE, SIGNERS_FILE, SETTINGS_FILE].into_iter().chain(BINARIES).map(PathBuf::from)) {
        remove(&file, |file| fs::remove_file(file))?;
        // Remove the parent only if it is empty, and is a drop-in directory or lastrites' own.
        let removable_parent = file.parent().filter(|dir| dir.extension().is_some() || dir.ends_with("lastrites"));
        let _ = removable_parent.map(fs::remove_dir);
    }
    for dir in [STATE_DIR, SPARE_DIR, PENDING_DIR] {
        remove(dir.as_ref(), |dir| fs::remove_dir_all(dir))?;
    }
    systemctl(&["daemon-reload"])?;
    Ok(packaged)
}

fn check_host(verb: &'static str) -> Result<(), Error> {
    match (Uid::effective().is_root(), systemd::is_running()) {
        (false, _) => Err(Error::UnsupportedHost { verb, reason: "this requires root, so run it with sudo" }),
        (_, false) => Err(Error::UnsupportedHost {
            verb,
            reason: "this host is not running systemd, which the agent's service requires",
        }),
        (true, true) => Ok(()),
    }
}

fn is_packaged() -> bool {
    Path::new(PACKAGED_BINARY).exists() && PACKAGED_UNIT_DIRS.iter().any(|dir| Path::new(dir).join(AGENT_UNIT).exists())
}

/// Copies this program into place. Returns its path, and whether the file changed.
fn install_binary() -> Result<(&'static str, bool), Error> {
    let program = fs::read("/proc/self/exe").map_err(Error::io("read this program"))?;
    let [usual, fallback] = BINARIES;
    match ensure_file(usual.as_ref(), &program, 0o755) {
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::ReadOnlyFilesystem => {
            Ok((fallback, ensure_file(fallback.as_ref(), &program, 0o755)?))
        }
        changed => Ok((usual, changed?)),
    }
}
