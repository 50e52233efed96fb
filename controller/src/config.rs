//! The controller's `--config` file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use lastrites_model::{parse_duration, read_text};
use lastrites_protocol::PublicKey;
use serde::{Deserialize, Deserializer};

use crate::StartError;
use crate::built_ins::Connections;

const SIZE_LIMIT_MIB: usize = 1;

const LEASE: Duration = Duration::from_secs(30);
const LEASES: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(600);

#[derive(Debug)]
pub(crate) struct Config {
    /// Whether a runbook may run scripts on the controller, with its user's rights.
    pub(crate) allow_scripts: bool,
    /// Host keys that agents are to trust besides this controller's own, ahead of a change of key.
    pub(crate) next_host_keys: Vec<HostKey>,
    pub(crate) connections: Connections,
    /// On PostgreSQL, how long a controller may go unheard before the others take it for dead.
    pub(crate) lease: Duration,
    /// None for ever.
    pub(crate) keep_output: Option<Duration>,
    pub(crate) keep_torn_down: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        let (allow_scripts, next_host_keys, connections) = Default::default();
        Self { allow_scripts, next_host_keys, connections, lease: LEASE, keep_output: None, keep_torn_down: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct File {
    allow_scripts: bool,
    next_host_keys: Vec<HostKey>,
    connections: BTreeMap<String, toml::Table>,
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
        let key = parsed.as_ref().and_then(crate::gateway::ed25519);
        key.map(Self).ok_or_else(|| serde::de::Error::custom("expected a public key like \"ssh-ed25519 AAAA…\""))
    }
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, StartError> {
        let text = std::fs::File::open(path).and_then(|file| read_text(file, SIZE_LIMIT_MIB));
        let text = text.map_err(StartError::cannot("read", path))?;
        let File { allow_scripts, next_host_keys, connections, lease, keep_output, keep_torn_down } =
            toml::from_str(&text).map_err(|error| {
                // Its own form would quote the line, where someone may have put a credential.
                let line = error.span().map(|at| 1 + text.bytes().take(at.start).filter(|byte| *byte == b'\n').count());
                let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
                StartError::cannot("use", path)(format!("{place}{}", error.message()))
            })?;
        let whole = std::path::absolute(path).map_err(StartError::cannot("use", path))?;
        let connections = Connections::new(connections, whole.parent().unwrap_or(&whole));
        let connections = connections.map_err(StartError::cannot("use", path))?;
        let lease = Some(lease.unwrap_or(LEASE)).filter(|lease| LEASES.contains(lease));
        let lease = lease.ok_or("`lease` must be from 3s to 10m").map_err(StartError::cannot("use", path))?;
        Ok(Self { allow_scripts, next_host_keys, connections, lease, keep_output, keep_torn_down })
    }
}
