//! Parses the URL of an HTTP proxy, for the agent and for the code that generates user data.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use crate::{Address, Secret};

/// `[http://][USER:PASSWORD@]HOST[:PORT]`. The default port is 80.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpProxy {
    pub address: Address,
    /// `USER:PASSWORD`, percent-encoded as in the URL.
    pub login: Option<Secret<String>>,
}

impl HttpProxy {
    /// The credentials for a `Proxy-Authorization: Basic` header.
    pub fn basic_auth(&self) -> Option<Secret<String>> {
        let login = self.login.as_ref()?.expose();
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = [user, password].map(|part| percent_decode_str(part).collect::<Vec<_>>());
        Some(Secret::new(BASE64_STANDARD.encode(decoded.join(&b':'))))
    }
}

impl FromStr for HttpProxy {
    /// The error never quotes the URL, which may contain a password.
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err("expected a URL that starts with http://, the only kind of proxy that is supported");
        }
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let host = rest.split('/').next().unwrap_or_default();
        let address = host.parse().or_else(|_| format!("{host}:80").parse());
        Ok(Self {
            address: address.map_err(|_| "expected http://[USER:PASSWORD@]HOST[:PORT]")?,
            login: login.map(|login| Secret::new(login.to_owned())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_and_the_port_are_optional() {
        for (url, address) in [("proxy:3128", "proxy:3128"), ("HTTP://proxy", "proxy:80"), ("[::1]", "[::1]:80")] {
            assert_eq!(url.parse(), Ok(HttpProxy { address: address.parse().unwrap(), login: None }));
        }
    }

    #[test]
    fn other_kinds_of_proxy_and_malformed_urls_are_refused() {
        for url in ["socks5://proxy:1080", "https://proxy", "http://", "http://me:secret"] {
            assert!(url.parse::<HttpProxy>().is_err(), "{url}");
        }
    }
}
