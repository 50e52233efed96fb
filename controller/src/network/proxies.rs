//! The reverse proxies in front of the controller, and the client addresses that they forward.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;
use serde::Deserialize;

/// The `[proxy]` table of the controller's config.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Proxies {
    trusted: Vec<Range>,
    #[serde(default)]
    allow_http: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Range(IpNet);

impl TryFrom<String> for Range {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) if range.prefix_len() == 0 => Err("this range would let every client choose its own address"),
            Ok(range) => Ok(Self(range)),
            Err(_) => Err("expected an IP address, or a range such as 10.0.0.0/8"),
        }
    }
}

impl Proxies {
    pub(crate) fn may_use_http(&self, peer: IpAddr) -> bool {
        self.allow_http && self.trusts(peer)
    }

    /// Each proxy appends its own peer to `X-Forwarded-For`. So the client is the last address that is not a trusted
    /// proxy's, and anything before that is only the client's claim.
    pub(crate) fn client(&self, peer: SocketAddr, headers: &HeaderMap) -> SocketAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter();
        let mut hops = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        let mut client = peer;
        while self.trusts(client.ip())
            && let Some(hop) = hops.next_back().and_then(parse_hop)
        {
            client = hop;
        }
        client
    }

    fn trusts(&self, ip: IpAddr) -> bool {
        self.trusted.iter().any(|range| range.0.contains(&ip.to_canonical()))
    }
}

/// Some load balancers add the client's port.
fn parse_hop(bytes: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(bytes).ok()?.trim();
    text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, 0).into())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_last_address_that_is_not_a_trusted_proxys() {
        let proxies: Proxies = toml::from_str("trusted = ['10.0.0.0/8', '2001:db8::1']").unwrap();
        for (peer, lines, client) in [
            ("192.0.2.1:1", &["192.0.2.2"][..], "192.0.2.1"),
            ("10.0.0.1:1", &[], "10.0.0.1"),
            ("10.0.0.1:1", &["192.0.2.9, 192.0.2.2"], "192.0.2.2"),
            ("[::ffff:10.0.0.1]:1", &["192.0.2.9", "192.0.2.2:80, 2001:db8::1"], "192.0.2.2"),
            ("10.0.0.1:1", &["192.0.2.9, unknown"], "10.0.0.1"),
        ] {
            let headers = lines.iter().map(|line| ("x-forwarded-for".parse().unwrap(), line.parse().unwrap()));
            assert_eq!(proxies.client(peer.parse().unwrap(), &headers.collect()).ip().to_string(), client, "{lines:?}");
        }
    }
}
