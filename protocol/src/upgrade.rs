//! The messages with which an agent replaces its own program, and the keys that must have signed the new one.
//!
//! ```text
//! agent                         controller
//!                         ◀──   Upgrade
//!   FetchAgent            ──▶                    until a chunk is empty
//!                         ◀──   AgentChunk
//!   UpgradeReady          ──▶                    repeated while the node has a run
//!                         ◀──   UpgradeDecided   and a disconnect, if it is to be installed
//!
//!   the new program connects once with `Trial`, and the agent then connects again as one of the two programs
//!
//!                         ◀──   CheckUpgrade
//!   UpgradeEnded          ──▶                    also at any earlier point
//! ```

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::PublicKey;

/// Prevents a signature that was made for another purpose from being accepted for an agent.
pub const SIGNATURE_NAMESPACE: &str = "lastrites-agent";
pub const RELEASE_KEY_VARIABLE: &str = "LASTRITES_AGENT_RELEASE_KEY";

const ALGORITHM: &str = "ssh-ed25519";
/// What precedes the key in SSH's encoding of it.
const BLOB_PREFIX: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";

crate::checked_string!(
    /// The caller chooses it, so that a request can be repeated.
    UpgradeId,
    "upgrade id",
    "expected 1 to 64 letters, digits or dashes",
    crate::ids::is_opaque
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub id: UpgradeId,
    /// As `ssh-keygen -Y sign` writes them. One must be for the program of the node's architecture.
    pub signatures: Vec<String>,
    pub allow_downgrade: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchAgent {
    pub id: UpgradeId,
    pub arch: String,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentChunk {
    pub id: UpgradeId,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// A program that the node has verified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    pub id: UpgradeId,
    pub sha256: [u8; 32],
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeOutcome {
    Upgraded,
    /// The node already had this program.
    Unchanged,
    /// The program belongs to a package.
    Packaged,
    /// The node still runs its earlier program.
    Failed(String),
}

/// SSH public keys, any of which may sign an agent. The text form is one line without comments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReleaseKeys(pub Vec<PublicKey>);

/// If a message about a command's arguments quotes a private key, returns the message to print instead.
pub fn instead_of_private_key(message: &str) -> Option<&'static str> {
    let instead = "an argument is a private key, and is not shown: give the text of the public key, from its .pub file";
    message.contains("PRIVATE KEY-----").then_some(instead)
}

impl FromStr for ReleaseKeys {
    type Err = &'static str;

    /// Also takes the content of one or more `.pub` files.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected the text of a public key, like \"ssh-ed25519 AAAA…\", or one on each line";
        let decode = |blob: &str| BASE64_STANDARD.decode(blob).ok()?.strip_prefix(BLOB_PREFIX)?.try_into().ok();
        let mut keys = Vec::new();
        let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let words: Vec<_> = line.split_whitespace().collect();
            if words[0] != ALGORITHM {
                return Err(EXPECTED);
            }
            for (at, _) in words.iter().enumerate().filter(|(_, word)| **word == ALGORITHM) {
                keys.push(PublicKey(words.get(at + 1).and_then(|blob| decode(blob)).ok_or(EXPECTED)?));
            }
        }
        if keys.is_empty() { Err(EXPECTED) } else { Ok(Self(keys)) }
    }
}

impl fmt::Display for ReleaseKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode =
            |key: &PublicKey| format!("{ALGORITHM} {}", BASE64_STANDARD.encode([BLOB_PREFIX, &key.0].concat()));
        f.write_str(&self.0.iter().map(encode).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_from_files_with_comments_and_from_their_own_text() {
        let [a, b] = [1, 2].map(|byte| ReleaseKeys(vec![PublicKey([byte; 32])]));
        let both: ReleaseKeys = format!("\u{feff}{a} ana's key\r\n\n# next\n{b}\n").parse().unwrap();
        assert_eq!(both.0, [a.0[0], b.0[0]]);
        assert_eq!(both.to_string().parse(), Ok(both));
        for text in [String::new(), "release.pub".into(), format!("{a}\nssh-rsa AAAA"), a.to_string()[..60].into()] {
            assert!(text.parse::<ReleaseKeys>().is_err(), "{text}");
        }
    }
}
