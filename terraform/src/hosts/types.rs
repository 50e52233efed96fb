//! Loads `types.toml`, which describes other providers' resource types and explains each key.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

pub(crate) static TYPES: LazyLock<Types> = LazyLock::new(|| {
    toml::from_str(include_str!("types.toml")).expect("types.toml is valid, because every test of a plan loads it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Types {
    pub(crate) not_hosts: Vec<String>,
    pub(crate) global: Vec<String>,
    pub(crate) abandoned_if: Vec<String>,
    pub(crate) protected_if: Vec<String>,
    pub(crate) off_if: Vec<String>,
    pub(crate) power_states: HashMap<String, PowerState>,
    pub(crate) fingerprint: FingerprintPaths,
    pub(crate) hosts: HashMap<String, KnownHost>,
    pub(crate) groups: HashMap<String, KnownGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PowerState {
    pub(crate) host: String,
    pub(crate) off_if: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FingerprintPaths {
    pub(crate) macs: Vec<String>,
    pub(crate) addresses: Vec<String>,
    pub(crate) host_names: Vec<String>,
    pub(crate) other_names: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct KnownHost {
    pub(crate) instance_id: Option<String>,
    pub(crate) zoned: bool,
    pub(crate) cloud: Option<String>,
    pub(crate) rebuilt_by: Vec<String>,
    pub(crate) stopped_by: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct KnownGroup {
    pub(crate) size: Vec<String>,
    pub(crate) max_size: Vec<String>,
    pub(crate) templates: Vec<String>,
    pub(crate) replaced_by: Vec<String>,
    pub(crate) replaced_if: Vec<String>,
    pub(crate) auto_scaling_groups: Vec<String>,
    pub(crate) in_metadata: bool,
}
