//! The file in which the gate tells the provider what to do with each guard and hook that is destroyed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Owner, Problem, Reason, Role};
use lastrites_model::runbook::{IfUnreachable, RunbookName};
use serde::{Deserialize, Serialize};

/// The environment variable with the file's path. The gate also sets it while Terraform plans, when the file contains
/// no verdicts yet.
pub const VARIABLE: &str = "LASTRITES_VERDICTS";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    pub if_unreachable: Option<IfUnreachable>,
    pub wait_ms: Option<u64>,
    /// Keyed by the `id` of a guard, a hook or a group.
    pub verdicts: BTreeMap<String, Verdict>,
    /// Nodes whose hosts no longer exist, so that no run waits for them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub vanished: BTreeSet<NodeId>,
    /// Nodes that are spared, and have no guard afterwards.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unguarded: BTreeSet<NodeId>,
    /// The instance ids of hosts that are rebuilt in place, and so join again as new nodes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rebuilt: BTreeSet<String>,
    /// The runbooks whose hosts are replaced under `create_before_destroy` and `max_unavailable`. A new guard waits
    /// until its node is ready, because Terraform destroys the old guard next.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaits_readiness: BTreeSet<RunbookName>,
    /// One for each runbook that the state has, or that the plan creates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runbooks: BTreeMap<RunbookName, RunbookVerdict>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub required_role: Option<RequiredRole>,
    /// The file to which the provider appends each run that it starts: see [`run_file`](super::run_file).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunbookVerdict {
    /// A resource that the plan keeps has this name.
    pub stays: bool,
    /// A resource that the plan destroys has this name.
    #[serde(rename = "goes")]
    pub is_destroyed: bool,
    /// The owner that the existing resource has in the state.
    pub owner: Option<Owner>,
    /// A resource that the plan creates has this name.
    #[serde(rename = "comes")]
    pub is_created: bool,
    /// Nodes in service that do not belong to this state use the runbook.
    pub is_shared: bool,
}

/// The highest role that applying the plan requires, and one resource that requires it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequiredRole {
    pub role: Role,
    pub address: String,
}

impl RequiredRole {
    /// `role` is the role of the API key that applies the plan. An unrecognized role passes, although it sorts lowest:
    /// only the controller knows what that role allows.
    pub fn check(&self, role: Option<Role>) -> Result<(), Problem> {
        let is_too_low = |role: &Role| !matches!(role, Role::Unrecognized(_)) && *role < self.role;
        let Some(role) = role.filter(is_too_low) else { return Ok(()) };
        let Self { role: required, address } = self;
        let message =
            format!("the API key has the role {role}, but this plan's change to {address} requires {required}");
        Err(Problem::new(Code::Forbidden, message)
            .hint(format!("Apply the plan with a key that has the role {required}.")))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Tear the node down, or run the hook.
    Run(Reason),
    /// Destroy the guard or hook without running anything, because what it protects stays.
    Spare,
}

#[derive(Serialize, Deserialize)]
struct File<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Verdicts {
    /// None outside the gate.
    pub fn from_environment() -> Result<Option<Self>, Problem> {
        let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return Ok(None) };
        let path = Path::new(&path);
        let read = std::fs::read(path).map_err(|error| error.to_string()).and_then(|json| Self::parse(&json));
        read.map(Some).map_err(|why| {
            Problem::invalid(format!("cannot use the gate's verdicts in {}: {why}", path.display())).hint(format!(
                "Only `lastrites terraform` should set {VARIABLE}. Run that command again, or unset the variable."
            ))
        })
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        let File { format, content } = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if format > FORMAT {
            return Err(format!("they have format {format}, from a newer release: upgrade the provider"));
        }
        serde_json::from_value(content).map_err(|error| error.to_string())
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&File { format: FORMAT, content: self }).expect("its maps have strings as keys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str =
        r#"{"format":1,"if_unreachable":"skip","wait_ms":5,"verdicts":{"guard-1":{"run":"taint"},"hook-1":"spare"}}"#;

    #[test]
    fn the_file_keeps_its_format() {
        let verdicts = Verdicts::parse(SAMPLE.as_bytes()).unwrap();
        assert_eq!(verdicts.verdicts["guard-1"], Verdict::Run(Reason::Taint));
        assert_eq!(verdicts.to_json(), SAMPLE.as_bytes());
    }

    #[test]
    fn a_runbook_verdict_keeps_its_field_names() {
        let verdict = RunbookVerdict { is_destroyed: true, ..RunbookVerdict::default() };
        let json = r#"{"stays":false,"goes":true,"owner":null,"comes":false,"is_shared":false}"#;
        assert_eq!(serde_json::to_string(&verdict).unwrap(), json);
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(Verdicts::parse(br#"{"format":2,"verdicts":[]}"#).unwrap_err().contains("format 2"));
    }

    #[test]
    fn only_a_known_role_that_is_too_low_fails_the_role_check() {
        let required = RequiredRole { role: Role::Operator, address: "lastrites_guard.web".to_owned() };
        let check = |role: &str| required.check(serde_json::from_value(role.into()).unwrap()).err().map(|it| it.code);
        assert_eq!(["viewer", "operator", "admin", "owner"].map(check), [Some(Code::Forbidden), None, None, None]);
    }
}
