//! A step as whoever runs it sees it: its fixed body, what travels beside it, and how it ended.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, DecodeError, Encoding, NodeId, Secret, StepName};

/// Bytes kept from the start of an attempt's output. These stream as they are written.
pub const OUTPUT_HEAD: u64 = 4 << 20;
/// Bytes kept from the end of an attempt's output. These follow when it ends.
pub const OUTPUT_TAIL: u64 = 4 << 20;
/// The most that an attempt's kept output can be, with the lines that mark its gaps.
pub const OUTPUT_LIMIT: u64 = OUTPUT_HEAD + OUTPUT_TAIL + 1024;

/// Progress that is older is not trusted on a node that still lives.
pub const RESULT_MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// Begins the name of each variable whose value is masked in a step's output.
pub const SECRET_PREFIX: &str = "LASTRITES_SECRET_";

pub type Vars = BTreeMap<String, String>;

/// What a step does. Its bytes are fixed when the runbook is set, and travel unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepBody {
    pub name: StepName,
    pub work: Work,
    /// An SSH signature of [`Self::signed_bytes`], as `ssh-keygen -Y sign` writes it.
    pub signature: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    Script {
        script: String,
        check: Option<String>,
        user: Option<String>,
    },
    /// `with` is a JSON object, whose [fields](crate::template) are not filled yet.
    BuiltIn {
        uses: String,
        with: String,
    },
}

impl StepBody {
    /// Keeps a signature that was made for anything else from passing for a step's.
    pub const SIGNATURE_NAMESPACE: &str = "lastrites-step";

    pub fn signed_bytes(&self) -> Vec<u8> {
        Encoding::Bincode.encode(&(&self.name, &self.work))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        Encoding::Bincode.encode(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        Encoding::Bincode.decode(bytes)
    }
}

/// What a step is told about the node and the run. It reaches a script only as its environment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepContext {
    pub node_id: NodeId,
    pub node_name: String,
    pub instance_id: String,
    /// Text, so that an old agent passes on a reason that it has never heard of.
    pub reason: String,
    /// The newest node that joined later under the same name.
    pub successor: Option<NodeId>,
    pub vars: Vars,
    /// Those that the step lists. They are never written to a disk.
    pub secrets: BTreeMap<String, Secret<String>>,
}

impl StepContext {
    pub fn environment(&self, attempt: &AttemptId) -> Vec<(String, String)> {
        let fixed = [
            ("NODE_ID", Some(self.node_id.as_str())),
            ("NODE_NAME", Some(&self.node_name)),
            ("INSTANCE_ID", Some(&self.instance_id)),
            ("RUN_ID", Some(attempt.run.as_str())),
            ("STEP", Some(attempt.step.as_str())),
            ("REASON", Some(&self.reason)),
            ("SUCCESSOR", self.successor.as_ref().map(NodeId::as_str)),
        ];
        let fixed = fixed.into_iter().filter_map(|(name, value)| Some((format!("LASTRITES_{name}"), value?.into())));
        let vars = self.vars.iter().map(|(name, value)| (var_env_name(name), value.clone()));
        let secrets = self.secrets.iter().map(|(name, value)| (secret_env_name(name), value.expose().clone()));
        fixed.chain(vars).chain(secrets).collect()
    }
}

/// `data-dir` becomes `LASTRITES_VAR_DATA_DIR`.
pub fn var_env_name(var: &str) -> String {
    env_name("LASTRITES_VAR_", var)
}

pub fn secret_env_name(secret: &str) -> String {
    env_name(SECRET_PREFIX, secret)
}

fn env_name(prefix: &str, name: &str) -> String {
    prefix.to_owned() + &name.to_ascii_uppercase().replace('-', "_")
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Exited(i32),
    /// Killed by a signal that was neither the timeout's nor a cancel's.
    Signalled(i32),
    TimedOut,
    Cancelled,
    /// Certainly never began, for the reason given.
    NotStarted(String),
    /// May have begun, and nobody saw it end.
    Lost,
    /// A built-in did not succeed, for the reason given.
    Failed(String),
}

impl Outcome {
    pub const SUCCESS: Self = Self::Exited(0);
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("was cancelled"),
            Self::NotStarted(why) => write!(f, "could not start: {why}"),
            Self::Failed(why) => write!(f, "failed: {why}"),
            Self::Lost => f.write_str("may have begun, and its result is lost"),
        }
    }
}
