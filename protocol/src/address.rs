//! Where a server listens, and how an agent reaches a controller there.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const HTTPS: &str = "https://";
const HTTPS_PORT: u16 = 443;

/// A `HOST:PORT`. A host name is resolved again for each connection.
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

/// One of a controller's advertised addresses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Endpoint {
    /// `HOST:PORT`: the controller's own port. The link is SSH over TCP, and HTTPS uses the controller's CA.
    Direct(Address),
    /// `https://HOST[:PORT]`: usually a proxy. The link is SSH inside a WebSocket, and TLS uses the system's CAs.
    Https(Address),
}

impl Endpoint {
    pub fn address(&self) -> &Address {
        let (Self::Direct(address) | Self::Https(address)) = self;
        address
    }

    pub fn is_direct(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    /// Where the API and the console are, without a path.
    pub fn url(&self) -> String {
        if self.is_direct() { format!("{HTTPS}{self}") } else { self.to_string() }
    }
}

impl FromStr for Endpoint {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some(rest) = text.strip_prefix(HTTPS) else { return text.parse().map(Self::Direct) };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let address = rest.parse().or_else(|_| format!("{rest}:{HTTPS_PORT}").parse());
        address.map(Self::Https).map_err(|_| InvalidAddress(text.to_owned()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address().to_string();
        match self {
            Self::Direct(_) => f.write_str(&address),
            Self::Https(_) => write!(f, "{HTTPS}{}", address.trim_end_matches(&format!(":{HTTPS_PORT}"))),
        }
    }
}

impl TryFrom<String> for Endpoint {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_https_endpoint_has_a_default_port_and_no_path() {
        for (text, shown, port) in [
            ("https://a.example/", "https://a.example", 443),
            ("https://a.example:443", "https://a.example", 443),
            ("https://a.example:8443", "https://a.example:8443", 8443),
            ("https://[::443]", "https://[::443]", 443),
            ("a.example:443", "a.example:443", 443),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.to_string().as_str(), endpoint.address().port()), (shown, port));
        }
        for text in ["https://", "https://a.example/x", "https://me@a.example", "http://a.example:80", "a.example"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
