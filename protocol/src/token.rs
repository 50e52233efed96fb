//! The join token of a new host. It contains the controller's addresses, the controller's SSH host keys, and a
//! secret that authorizes the host to join.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Encoding, Endpoint, Secret, TokenId};

const PREFIX: &str = "lrt";
const FIRST_FORMAT: u32 = 1;
/// Has the same fields, and at least one [`Endpoint::Https`]. An agent that cannot use that asks to be upgraded.
const FORMAT: u32 = 2;
const CHECKSUM_LEN: usize = 4;
const TEXT_LIMIT: usize = 16 * 1024;

/// An ed25519 public key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub addresses: Vec<Endpoint>,
    pub host_keys: Vec<PublicKey>,
    pub id: TokenId,
    pub secret: Secret<[u8; 32]>,
}

/// No variant quotes the token, which may be a valid token with one wrong character.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidToken {
    #[error("the token is empty: create one with `lastrites token create`")]
    Empty,
    #[error(
        "this is not a lastrites token: a token starts with {PREFIX}{FIRST_FORMAT}_ or {PREFIX}{FORMAT}_ and comes from `lastrites token create`"
    )]
    NotAToken,
    #[error("the token has format {0}, and this agent reads up to {FORMAT}: upgrade the agent")]
    Newer(u32),
    #[error("the token is damaged: it was truncated or changed, so copy it again")]
    Damaged,
}

impl Token {
    /// `lrt1_` or `lrt2_`, then the fields and a checksum in URL-safe base64. The result needs no quoting in a shell, YAML
    /// or HCL.
    pub fn encode(&self) -> Secret<String> {
        let mut bytes = Encoding::Bincode.encode(self);
        bytes.extend(checksum(&bytes));
        let format = if self.addresses.iter().all(Endpoint::is_direct) { FIRST_FORMAT } else { FORMAT };
        Secret::new(format!("{PREFIX}{format}_{}", URL_SAFE_NO_PAD.encode(bytes)))
    }
}

impl FromStr for Token {
    type Err = InvalidToken;

    /// Ignores what editors and terminals add: a byte order mark, and whitespace anywhere.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').take(TEXT_LIMIT).collect();
        if text.is_empty() {
            return Err(InvalidToken::Empty);
        }
        let (format, body) =
            text.strip_prefix(PREFIX).and_then(|t| t.split_once('_')).ok_or(InvalidToken::NotAToken)?;
        match format.parse() {
            Ok(FIRST_FORMAT..=FORMAT) => {}
            Ok(newer) if newer > FORMAT => return Err(InvalidToken::Newer(newer)),
            _ => return Err(InvalidToken::NotAToken),
        }
        let decode = || {
            let bytes = URL_SAFE_NO_PAD.decode(body).ok()?;
            let (fields, _) = bytes.split_last_chunk().filter(|(fields, sum)| checksum(fields) == **sum)?;
            Encoding::Bincode.decode::<Self>(fields).ok().filter(|t| !t.addresses.is_empty() && !t.host_keys.is_empty())
        };
        decode().ok_or(InvalidToken::Damaged)
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    std::array::from_fn(|i| digest.as_ref()[i])
}
