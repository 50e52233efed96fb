//! The attributes of the provider's resources that are read from plans and states. The names must match the provider's
//! schema.

use std::collections::BTreeMap;

use lastrites_model::api::{FleetId, Key, NamespaceName, Owner};
use lastrites_model::runbook::{self, Format, RunbookName, Source};
use lastrites_model::{NodeId, Vars};
use serde::{Deserialize, Deserializer};

pub const GUARD: &str = "lastrites_guard";
pub const GROUP: &str = "lastrites_group";
pub const HOOK: &str = "lastrites_hook";
pub const RUNBOOK: &str = "lastrites_runbook";
pub const TOKEN: &str = "lastrites_token";

/// A guard, or the attributes of a hook that identify its node.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Guard {
    /// The key of the resource's verdict, and of a hook's run.
    pub(crate) id: Key,
    pub(crate) fleet_id: FleetId,
    /// None in a state from before namespaces.
    namespace: Option<NamespaceName>,
    /// The node's identifier as the configuration gives it.
    pub(crate) node: Option<String>,
    pub(crate) node_id: NodeId,
    pub(crate) instance_id: String,
    pub(crate) host_resource_id: Option<String>,
}

impl Guard {
    pub(crate) fn namespace(&self) -> NamespaceName {
        self.namespace.clone().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Hook {
    pub before: String,
    pub runbook: RunbookName,
    #[serde(default, deserialize_with = "non_null_values")]
    pub vars: Vars,
}

/// In a plan, attributes that are not known yet are missing.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Runbook {
    pub(crate) name: Option<RunbookName>,
    pub(crate) fleet_id: Option<FleetId>,
    pub(crate) namespace: Option<NamespaceName>,
    pub(crate) owner: Option<Owner>,
    script: Option<String>,
    toml: Option<String>,
    #[serde(deserialize_with = "non_null_values")]
    files: Vars,
}

impl Runbook {
    pub(crate) fn load(&self) -> Option<(Source, runbook::Runbook)> {
        let script = self.script.as_ref().map(|text| (Format::Script, text));
        let (format, text) = script.or(self.toml.as_ref().map(|text| (Format::Toml, text)))?;
        let mut read_file =
            |path: &str| self.files.get(path).map(|text| text.clone().into_bytes()).ok_or_else(String::new);
        Source::load(format, text.as_bytes(), None, &mut read_file).ok()
    }
}

/// The map may be null, and so may each of its values.
fn non_null_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vars, D::Error> {
    let vars = Option::<BTreeMap<String, Option<String>>>::deserialize(deserializer)?;
    Ok(vars.into_iter().flatten().filter_map(|(name, value)| Some((name, value?))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_var_of_a_hook_is_not_set() {
        let vars =
            |json| serde_json::from_str::<Hook>(&format!(r#"{{"before":"b","runbook":"r"{json}}}"#)).unwrap().vars;
        assert_eq!(vars(r#","vars":{"a":null,"b":"1"}"#), Vars::from([("b".into(), "1".into())]));
        assert!(vars(r#","vars":null"#).is_empty() && vars("").is_empty());
    }
}
