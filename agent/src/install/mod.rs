//! Puts the agent on a systemd host, and takes it off again.
//!
//! Installing twice changes only what differs, so it is also how an agent is upgraded. The state
//! folder, and with it the node's identity, is left alone.

mod files;
mod settings;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lastrites_protocol::Token;
use lastrites_protocol::message::Introduce;
use nix::unistd::Uid;
use serde::Serialize;

use self::files::{put, remove};
pub use self::settings::{INSTANCE_ID_VARIABLE, NAME_VARIABLE, SIGNERS_VARIABLE};
use crate::signers::Signers;
use crate::state::{self, Location};
use crate::systemd::{self, AGENT_UNIT, SHUTDOWN_UNIT, systemctl};
use crate::{Error, host};

/// The units are written for this one.
pub const STATE_DIR: &str = "/var/lib/lastrites";
const SPARE_DIR: &str = "/run/lastrites";
const UNDER_WAY: &str = "/run/lastrites/installing";
/// What user-data leaves while the controller is away. It would install the agent again.
const PENDING_UNIT: &str = "lastrites-install.service";
const PENDING_DIR: &str = "/var/lib/lastrites-install";
const TOKEN_FILE: &str = "/etc/lastrites/token";
const SETTINGS_FILE: &str = "/etc/lastrites/agent.env";
const SIGNERS_FILE: &str = "/etc/lastrites/trusted_signers";
const UNIT_DIR: &str = "/etc/systemd/system";
/// The second is for hosts whose `/usr` is read-only.
const BINARIES: [&str; 2] = ["/usr/local/bin/lastrites-agent", "/opt/bin/lastrites-agent"];
/// Where the package has it, and so what the units' text says.
const PACKAGED_BINARY: &str = "/usr/bin/lastrites-agent";
const PACKAGED_UNIT_DIRS: [&str; 2] = ["/usr/lib/systemd/system", "/lib/systemd/system"];

const ORDERING: &str = include_str!("../../../packaging/systemd/lastrites-shutdown.conf");
const UNIT_FILES: [(&str, &str); 5] = [
    (AGENT_UNIT, include_str!("../../../packaging/systemd/lastrites-agent.service")),
    (SHUTDOWN_UNIT, include_str!("../../../packaging/systemd/lastrites-shutdown.service")),
    ("service.d/lastrites-shutdown.conf", ORDERING),
    ("mount.d/lastrites-shutdown.conf", ORDERING),
    ("lastrites-shutdown.service.d/lastrites-shutdown.conf", "# Hides the file of this name in service.d.\n"),
];

/// What is left out stays as an earlier install set it.
pub struct Request {
    pub token: Option<Token>,
    pub name: Option<String>,
    pub instance_id: Option<String>,
    /// Its keys are copied.
    pub trusted_signers: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Installed {
    pub binary: PathBuf,
    /// The binary and the units belong to a package, and were left alone.
    pub packaged: bool,
    pub changed: bool,
}

pub fn install(request: Request) -> Result<Installed, Error> {
    check_host("install")?;
    if request.token.is_none() && !Path::new(TOKEN_FILE).exists() {
        return Err(Error::NoToken);
    }
    let settings = settings::updated(&files::read(SETTINGS_FILE)?, &request, &|name| std::env::var(name).ok())?;
    let here = state::Here::read(request.instance_id.clone().or_else(|| settings::instance_id(&settings)))?;
    let instance_id = here.instance()?.id;
    // A mere upgrade must not make another node of it.
    if request.token.is_none()
        && request.instance_id.is_none()
        && let Some(joined) = state::would_abandon(&Location::from_env(STATE_DIR.into()), &here)
    {
        return Err(Error::OtherInstance { joined, now: instance_id });
    }
    Introduce { name: request.name.unwrap_or_else(host::name), instance_id, cloud: None }
        .check()
        .map_err(Error::Introduction)?;

    let signers = request.trusted_signers.as_deref().map(Signers::read).transpose().map_err(Error::Signers)?;

    // An install that was cut short may have changed files and restarted nothing.
    let unfinished = !put(UNDER_WAY.as_ref(), b"", 0o600)?;
    let packaged = is_packaged();
    let (binary, mut changed) = if packaged { (PACKAGED_BINARY, false) } else { place_binary()? };
    changed |= unfinished;
    for (name, text) in UNIT_FILES.into_iter().filter(|_| !packaged) {
        changed |= put(&Path::new(UNIT_DIR).join(name), text.replace(PACKAGED_BINARY, binary).as_bytes(), 0o644)?;
    }
    // Now, since the disk may be read-only by the time that the agent first needs it.
    files::make_private_folder(STATE_DIR)?;
    if let Some(signers) = signers {
        changed |= put(SIGNERS_FILE.as_ref(), signers.to_text().as_bytes(), 0o644)?;
    }
    changed |= put(SETTINGS_FILE.as_ref(), settings.as_bytes(), 0o600)?;
    if let Some(token) = request.token {
        changed |= put(TOKEN_FILE.as_ref(), format!("{}\n", token.encode().expose()).as_bytes(), 0o600)?;
    }
    // This has systemd read the units anew, too.
    systemctl(&["enable", AGENT_UNIT])?;
    systemctl(&[if changed { "restart" } else { "start" }, AGENT_UNIT])?;
    remove(UNDER_WAY.as_ref(), |file| fs::remove_file(file))?;
    Ok(Installed { binary: binary.into(), packaged, changed })
}

/// Removes the token and the node's identity too. Returns whether a package still holds the rest.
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
        // Only a folder that nothing else uses goes.
        let own = file.parent().filter(|folder| folder.extension().is_some() || folder.ends_with("lastrites"));
        let _ = own.map(fs::remove_dir);
    }
    for folder in [STATE_DIR, SPARE_DIR, PENDING_DIR] {
        remove(folder.as_ref(), |folder| fs::remove_dir_all(folder))?;
    }
    systemctl(&["daemon-reload"])?;
    Ok(packaged)
}

fn check_host(verb: &'static str) -> Result<(), Error> {
    match (Uid::effective().is_root(), systemd::is_running()) {
        (false, _) => Err(Error::Unfit { verb, why: "that takes root" }),
        (_, false) => Err(Error::Unfit { verb, why: "this host is not running systemd" }),
        (true, true) => Ok(()),
    }
}

fn is_packaged() -> bool {
    Path::new(PACKAGED_BINARY).exists() && PACKAGED_UNIT_DIRS.iter().any(|dir| Path::new(dir).join(AGENT_UNIT).exists())
}

/// Returns where it is, and whether that is news.
fn place_binary() -> Result<(&'static str, bool), Error> {
    let ours = fs::read("/proc/self/exe").map_err(Error::io("read this program"))?;
    let [usual, fallback] = BINARIES;
    match put(usual.as_ref(), &ours, 0o755) {
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::ReadOnlyFilesystem => {
            Ok((fallback, put(fallback.as_ref(), &ours, 0o755)?))
        }
        placed => Ok((usual, placed?)),
    }
}
