//! The controller's `--config` file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::KeyName;
use lastrites_model::{parse_duration, printable, read_text};
use lastrites_protocol::PublicKey;
use serde::{Deserialize, Deserializer};

use super::console::{ConsoleConfig, ConsoleTable};
use crate::built_ins::Connections;
use crate::error::StartError;
use crate::network::proxies::Proxies;
use crate::network::ssh_key;
use crate::notifications::ReceiverConfig;
use crate::oidc::{IssuerTable, Issuers};

const SIZE_LIMIT_MIB: usize = 1;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// Under the 30 s after which Kubernetes kills a pod by default.
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct Config {
    /// Whether a runbook may run scripts on the controller, as the controller's user.
    pub(crate) allow_scripts: bool,
    /// Host keys that agents must trust in addition to this controller's key, to prepare a key rotation.
    pub(crate) next_host_keys: Vec<HostKey>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) notifications: BTreeMap<String, ReceiverConfig>,
    pub(crate) console: ConsoleConfig,
    pub(crate) proxies: Proxies,
    pub(crate) oidc: Issuers,
    /// How long a controller that is stopping waits for the steps that run on it.
    pub(crate) shutdown_timeout: Duration,
    /// On PostgreSQL: how long after its last renewal the other controllers treat a controller as dead.
    pub(crate) lease: Duration,
    /// How long to keep the output of runs that have ended. `None` means forever.
    pub(crate) keep_output: Option<Duration>,
    /// How long to keep torn-down nodes. `None` means forever.
    pub(crate) keep_torn_down: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        let (allow_scripts, next_host_keys, connections, notifications) = Default::default();
        Self {
            allow_scripts,
            next_host_keys,
            connections,
            notifications,
            console: ConsoleConfig::default(),
            proxies: Proxies::default(),
            oidc: Issuers::default(),
            shutdown_timeout: DEFAULT_SHUTDOWN_TIMEOUT,
            lease: DEFAULT_LEASE,
            keep_output: None,
            keep_torn_down: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ConfigFile {
    allow_scripts: bool,
    next_host_keys: Vec<HostKey>,
    connections: BTreeMap<String, toml::Table>,
    notifications: BTreeMap<String, ReceiverConfig>,
    console: ConsoleTable,
    proxy: Proxies,
    oidc: BTreeMap<KeyName, IssuerTable>,
    #[serde(deserialize_with = "duration")]
    shutdown_timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    lease: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    keep_output: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    keep_torn_down: Option<Duration>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}

#[derive(Debug)]
pub(crate) struct HostKey(pub(crate) PublicKey);

impl<'de> Deserialize<'de> for HostKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = russh::keys::PublicKey::from_openssh(&String::deserialize(deserializer)?).ok();
        let key = parsed.as_ref().and_then(ssh_key::ed25519);
        key.map(Self).ok_or_else(|| serde::de::Error::custom("expected a public key like \"ssh-ed25519 AAAA…\""))
    }
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, StartError> {
        let text = std::fs::File::open(path).and_then(|file| read_text(file, SIZE_LIMIT_MIB));
        let text = text.map_err(StartError::cannot("read", path))?;
        let ConfigFile {
            allow_scripts,
            next_host_keys,
            connections,
            mut notifications,
            console,
            proxy,
            oidc,
            shutdown_timeout,
            lease,
            keep_output,
            keep_torn_down,
        } = toml::from_str(&text).map_err(|error| {
            // The error's `Display` would quote the line, which may contain a credential.
            let line = error.span().map(|at| 1 + text.bytes().take(at.start).filter(|byte| *byte == b'\n').count());
            let location = line.map(|line| format!("line {line}: ")).unwrap_or_default();
            StartError::cannot("use", path)(format!("{location}{}", error.message()))
        })?;
        let absolute = std::path::absolute(path).map_err(StartError::cannot("use", path))?;
        let directory = absolute.parent().unwrap_or(&absolute);
        for (name, receiver) in &mut notifications {
            let described = |why| format!("the receiver {}: {why}", printable(name));
            receiver.prepare(directory).map_err(described).map_err(StartError::cannot("use", path))?;
        }
        let connections = Connections::new(connections, directory);
        let connections = Arc::new(connections.map_err(StartError::cannot("use", path))?);
        let console = console.check(directory).map_err(|why| format!("[console]: {why}"));
        let console = console.map_err(StartError::cannot("use", path))?;
        let lease = Some(lease.unwrap_or(DEFAULT_LEASE)).filter(|lease| LEASE_RANGE.contains(lease));
        let lease = lease.ok_or("`lease` must be from 3s to 10m").map_err(StartError::cannot("use", path))?;
        Ok(Self {
            allow_scripts,
            next_host_keys,
            connections,
            notifications,
            console,
            proxies: proxy,
            oidc: Issuers::new(oidc, directory).map_err(StartError::cannot("use", path))?,
            shutdown_timeout: shutdown_timeout.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT),
            lease,
            keep_output,
            keep_torn_down,
        })
    }
}
