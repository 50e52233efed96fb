//! The proxy settings in user data. They are validated here, because nobody would see an error on the new host.

use std::str::FromStr;

use lastrites_protocol::{HttpProxy, Secret};

/// `http://[USER:PASSWORD@]HOST[:PORT]`, the only kind of proxy that the agent can use.
#[derive(Debug, Clone)]
pub struct ProxyUrl(pub(super) Secret<String>);

/// A comma-separated list of hosts to connect to without the proxy.
#[derive(Debug, Clone)]
pub struct NoProxy(pub(super) String);

/// Each setting becomes one line of a file, and the script that reads the file strips quotes.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte))
}

impl FromStr for ProxyUrl {
    /// The error never quotes the URL, which may contain a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let HttpProxy { address, login } = text.parse().ok()?;
            // Stricter than the agent, because curl and wget read this URL too.
            let authority = text.strip_prefix("http://").filter(|_| is_plain(text))?.trim_end_matches('/');
            if authority.contains(['/', '?', '#']) || authority.matches('@').count() > 1 {
                return None;
            }
            // The port is always written: curl's default is 1080, while wget and the agent use 80.
            let login = login.map(|login| format!("{}@", login.expose())).unwrap_or_default();
            Some(Self(Secret::new(format!("http://{login}{address}"))))
        };
        parse().ok_or("expected http://[USER:PASSWORD@]HOST[:PORT], with the login percent-encoded")
    }
}

impl FromStr for NoProxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let list = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        is_plain(&list).then_some(Self(list)).ok_or("expected a comma-separated list of hosts or domains")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_with_no_port_gets_the_agent_s_default_port() {
        let shown = ["http://proxy/", "http://me:p%40ss@[fd00::1]:3128"].map(|url| url.parse::<ProxyUrl>().unwrap());
        assert_eq!(shown.each_ref().map(|url| url.0.expose()), ["http://proxy:80", "http://me:p%40ss@[fd00::1]:3128"]);
    }

    #[test]
    fn a_setting_that_a_host_would_misread_is_refused() {
        for url in
            ["", "proxy:3128", "https://proxy", "http://", "http://a@b@proxy", "http://a/b@proxy", "http://p\nEND"]
        {
            assert!(url.parse::<ProxyUrl>().is_err(), "{url}");
        }
        assert!("a\nEND".parse::<NoProxy>().is_err() && "".parse::<NoProxy>().is_err());
        assert_eq!("a, .b".parse::<NoProxy>().unwrap().0, "a,.b");
    }
}
