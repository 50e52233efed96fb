//! Ids and names that are sent over the link. Each is validated when it is parsed or decoded, so a value of
//! these types is always well formed.

use std::fmt;

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: {rule}")]
pub struct InvalidName {
    text: String,
    what: &'static str,
    rule: &'static str,
}

impl InvalidName {
    pub fn new(text: &str, what: &'static str, rule: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), what, rule }
    }
}

/// Declares a string type whose values all pass `$valid`.
#[macro_export]
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::InvalidName;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) { Ok(Self(text)) } else { Err($crate::InvalidName::new(&text, $what, $rule)) }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InvalidName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.to_owned().try_into()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_string!(NodeId, "node id", "expected node- and 16 hex digits", |text| is_id(text, "node"));
checked_string!(RunId, "run id", "expected run- and 16 hex digits", |text| is_id(text, "run"));
checked_string!(TokenId, "token id", "expected token- and 16 hex digits", |text| is_id(text, "token"));
checked_string!(
    /// The kernel's id for one boot of a host.
    BootId, "boot id", "expected 1 to 64 letters, digits or dashes", is_opaque
);
checked_string!(
    /// Identifies one continuous history of an agent's journal. A journal that may have lost records gets a new
    /// id.
    JournalId, "journal id", "expected 1 to 64 letters, digits or dashes", is_opaque
);
checked_string!(
    /// Progress is tracked by this name across versions of a runbook.
    StepName,
    "step name",
    "use 1 to 100 bytes of printable text, with no space at either end",
    |text| (1..=100).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control)
);

impl NodeId {
    pub fn random() -> Self {
        Self(random_id("node"))
    }
}

impl RunId {
    pub fn random() -> Self {
        Self(random_id("run"))
    }
}

impl TokenId {
    pub fn random() -> Self {
        Self(random_id("token"))
    }
}

/// Identifies one start of one step. The id is deterministic, so a controller that has lost its own record
/// generates the same id again. The agent then finds the attempt in its journal, and does not run it twice.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub run: RunId,
    pub step: StepName,
    /// Counts from 1 for each step of each run.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} step {} attempt {}", self.run, self.step, self.number)
    }
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has a source of randomness");
    bytes
}

/// `prefix`, a dash, and 64 random bits in hex.
pub fn random_id(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(random_bytes::<8>()))
}

fn is_id(text: &str, prefix: &str) -> bool {
    let digits = text.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('-'));
    digits.is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
}

pub(crate) fn is_opaque(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}
