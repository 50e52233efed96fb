//! A step as its executor sees it: its fixed body, the context that is sent with it, and its outcome.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AttemptId, DecodeError, Encoding, NodeId, Secret, StepName};

/// Bytes kept from the start of an attempt's output. They are streamed as they are written.
pub const OUTPUT_HEAD: u64 = 4 << 20;
/// Bytes kept from the end of an attempt's output. They are sent when the attempt ends.
pub const OUTPUT_TAIL: u64 = 4 << 20;
/// The maximum size of an attempt's retained output, including the lines that mark gaps.
pub const OUTPUT_LIMIT: u64 = OUTPUT_HEAD + OUTPUT_TAIL + 1024;

/// On a node that is still alive, older results are stale.
pub const RESULT_MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// The prefix of each environment variable whose value is masked in a step's output.
pub const SECRET_PREFIX: &str = "LASTRITES_SECRET_";

pub type Vars = BTreeMap<String, String>;

/// What a step does. Its encoded bytes are fixed when the runbook is stored, and are sent unchanged.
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
    /// `with` is a JSON object whose [template fields](crate::template) are not filled in yet.
    BuiltIn {
        uses: String,
        with: String,
    },
}

impl StepBody {
    /// Prevents a signature that was made for another purpose from being accepted for a step.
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

/// Information about the node and the run. A script receives it only as environment variables.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepContext {
    pub node_id: NodeId,
    pub node_name: String,
    pub instance_id: String,
    /// A string, so that an old agent can pass on a reason that it does not know.
    pub reason: String,
    /// The newest node that joined later under the same name.
    pub successor: Option<NodeId>,
    pub vars: Vars,
    /// The secrets that the step lists. They are never written to disk.
    pub secrets: BTreeMap<String, Secret<String>>,
    /// When the cloud removes the host, in seconds since the Unix epoch.
    #[serde(default, with = "crate::added_field")]
    pub deadline: Option<i64>,
}

impl StepContext {
    pub fn environment(&self, attempt: &AttemptId) -> Vec<(String, String)> {
        let deadline = self.deadline.map(|seconds| seconds.to_string());
        let fixed = [
            ("NODE_ID", Some(self.node_id.as_str())),
            ("NODE_NAME", Some(&self.node_name)),
            ("INSTANCE_ID", Some(&self.instance_id)),
            ("RUN_ID", Some(attempt.run.as_str())),
            ("STEP", Some(attempt.step.as_str())),
            ("REASON", Some(&self.reason)),
            ("DEADLINE", deadline.as_deref()),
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
    /// Killed by a signal that was not sent for a timeout or a cancellation.
    Signalled(i32),
    TimedOut,
    Cancelled,
    /// The step certainly never started, for the given reason.
    NotStarted(String),
    /// The step may have started, and its result was not recorded.
    Lost,
    /// A built-in failed, for the given reason.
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
            Self::Lost => f.write_str("may have started, and its result is lost"),
        }
    }
}
