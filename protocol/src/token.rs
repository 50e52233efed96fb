//! The join token of a new host. It contains the controller's addresses, the controller's SSH host keys, and a
//! secret that authorizes the host to join.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Encoding, Secret, TokenId};

const PREFIX: &str = "lrt";
const FORMAT: u32 = 1;
const CHECKSUM_LEN: usize = 4;
const TEXT_LIMIT: usize = 16 * 1024;

/// An ed25519 public key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// A controller's `HOST:PORT`. A host name is resolved again for each connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address: expected HOST:PORT, such as lastrites.example.com:7422 or [2001:db8::1]:7422")]
pub struct InvalidAddress(String);

impl Address {
    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|port| *port != 0)?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok())?,
                None => Some(host).filter(|name| {
                    (1..=253).contains(&name.len())
                        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
                })?,
            };
            Some(Self { host: host.to_owned(), port })
        };
        parse().ok_or_else(|| InvalidAddress(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl TryFrom<String> for Address {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub addresses: Vec<Address>,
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
        "this is not a lastrites token: a token starts with {PREFIX}{FORMAT}_ and comes from `lastrites token create`"
    )]
    NotAToken,
    #[error("the token has format {0}, and this agent reads format {FORMAT}: upgrade the agent")]
    Newer(u32),
    #[error("the token is damaged: it was truncated or changed, so copy it again")]
    Damaged,
}

impl Token {
    /// `lrt1_`, then the fields and a checksum in URL-safe base64. The result needs no quoting in a shell, YAML
    /// or HCL.
    pub fn encode(&self) -> Secret<String> {
        let mut bytes = Encoding::Bincode.encode(self);
        bytes.extend(checksum(&bytes));
        Secret::new(format!("{PREFIX}{FORMAT}_{}", URL_SAFE_NO_PAD.encode(bytes)))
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
            Ok(FORMAT) => {}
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
