//! Renders the shell script that installs the agent on a new host.
//!
//! Changed user data can restart or replace a host, so avoid changing the rendered text. The comments of the two
//! templates are removed during rendering, and are safe to edit.

use std::net::IpAddr;

use lastrites_model::api::{ControllerInfo, Problem};
use lastrites_model::{Endpoint, Secret};
use lastrites_protocol::metadata::{MetadataUrl, NoticesFrom};
use lastrites_protocol::upgrade::ReleaseKeys;
use lastrites_protocol::{PublicKey, Token};

use super::{NoProxy, ProxyUrl};

/// The script must be shorter than this, which leaves three quarters of AWS's limit on user data to the user.
const SCRIPT_LIMIT: usize = 4096;
/// With both a direct and an `https://` address, the script has two ways to download.
const SCRIPT_LIMIT_FOR_BOTH: usize = 5120;

const USER_DATA_TEMPLATE: &str = include_str!("../../scripts/user-data.sh");
const JOIN_SCRIPT: &str = include_str!("../../scripts/join.sh");
const GET_PUBLIC: &str = include_str!("../../scripts/get-public.sh");
const DOWNLOAD_COMMAND: &str = r#"get "https://$address/v1/agents/$(uname -m)""#;
const PUBLIC_DOWNLOAD_COMMAND: &str = r#"get_public "$address/v1/agents/$(uname -m)""#;
const INSTALL_COMMAND: &str = "$agent install --token-file token";
/// Also identifies user data that already installs the agent.
pub(super) const HEADER_COMMENT: &str = "# Installs the lastrites agent. Holds a token: keep it secret.";

/// What the script sets up on the host, besides the token.
#[derive(Debug, Default)]
pub struct HostSettings {
    pub proxy: Option<ProxyUrl>,
    pub no_proxy: Option<NoProxy>,
    pub notices: Option<NoticesFrom>,
    pub metadata_url: Option<MetadataUrl>,
    pub release_keys: Option<ReleaseKeys>,
}

/// The install script without its token, so that errors are found before a token is created.
#[derive(Debug)]
pub struct InstallScript {
    addresses: String,
    ca: String,
    proxy: Secret<String>,
    join: String,
    limit: usize,
}

impl InstallScript {
    pub fn new(controller: &ControllerInfo, settings: &HostSettings) -> Result<Self, Problem> {
        Self::check_reachable(controller)?;
        Self::new_allowing_loopback(controller, settings)
    }

    /// Fails if the controller advertises only loopback addresses.
    pub fn check_reachable(controller: &ControllerInfo) -> Result<(), Problem> {
        if !controller.addresses.iter().all(is_loopback) {
            return Ok(());
        }
        let only = controller.addresses.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(", ");
        Err(Problem::invalid(format!("the controller advertises only {only}, which no other host can reach"))
            .hint("Start it with an address that hosts can connect to: --listen 0.0.0.0:7422 --advertise HOST"))
    }

    /// Like [`Self::new`], but uses loopback addresses if there are no others. For a caller that may need only
    /// the token.
    pub fn new_allowing_loopback(
        controller: &ControllerInfo,
        HostSettings { proxy, no_proxy, notices, metadata_url, release_keys }: &HostSettings,
    ) -> Result<Self, Problem> {
        let (loopback, reachable): (Vec<_>, Vec<_>) =
            controller.addresses.iter().partition(|address| is_loopback(address));
        let usable = if reachable.is_empty() { loopback } else { reachable };
        let proxy = proxy.as_ref().map(|url| format!("https_proxy={}\n", url.0.expose()));
        let no_proxy = no_proxy.as_ref().map(|list| format!("no_proxy={}\n", list.0));
        let notices = notices.map(|from| format!(" --notices {from}"));
        let metadata_url = metadata_url.as_ref().map(|url| format!(" --metadata-url '{url}'"));
        let release_keys = release_keys.as_ref().map(|keys| format!(" --release-key '{keys}'"));
        let install_flags: String = notices.into_iter().chain(metadata_url).chain(release_keys).collect();
        let ca = normalize_certificate(&controller.ca_pem).ok_or_else(|| {
            Problem::invalid("the controller's CA is not in PEM format")
                .hint("Check ca.pem in the controller's data directory.")
        })?;
        let has_direct = usable.iter().any(|address| address.is_direct());
        let has_both = has_direct && !usable.iter().all(|address| address.is_direct());
        let script = Self {
            limit: if has_both { SCRIPT_LIMIT_FOR_BOTH } else { SCRIPT_LIMIT },
            join: join_script(&usable, &install_flags),
            ca: if has_direct { ca } else { String::new() },
            addresses: usable.into_iter().map(Endpoint::to_string).collect::<Vec<_>>().join("\n"),
            proxy: Secret::new(proxy.into_iter().chain(no_proxy).collect()),
        };
        script.render(&placeholder_token(&controller.addresses))?;
        Ok(script)
    }

    pub fn render(&self, token: &Secret<String>) -> Result<Secret<String>, Problem> {
        let token = token.expose().parse::<Token>().map_err(|error| Problem::invalid(error.to_string()))?.encode();
        let filled = code_lines(USER_DATA_TEMPLATE).map(|line| match line {
            "@TOKEN@" => token.expose(),
            "@CA@" => &self.ca,
            "@ADDRESSES@" => &self.addresses,
            "@PROXY@" => self.proxy.expose(),
            "@JOIN@" => &self.join,
            line => line,
        });
        let text =
            filled.flat_map(str::lines).fold(format!("#!/bin/sh\n{HEADER_COMMENT}\n"), |text, line| text + line + "\n");
        if text.len() >= self.limit {
            let why = format!("the script would take {} bytes, and must stay under {}", text.len(), self.limit);
            return Err(Problem::invalid(why)
                .hint("Give the controller fewer or shorter --advertise addresses, or shorten the proxy settings."));
        }
        Ok(Secret::new(text))
    }
}

/// Has only the functions that these addresses need, because the script's size is limited.
fn join_script(addresses: &[&Endpoint], install_flags: &str) -> String {
    let code = |script| code_lines(script).map(|line| format!("{line}\n")).collect::<String>();
    let script = code(JOIN_SCRIPT).replacen(INSTALL_COMMAND, &format!("{INSTALL_COMMAND}{install_flags}"), 1);
    let (get, fetch) = script.find("ca=$PWD").zip(script.find("fetch() {")).expect("the script has both");
    let (start, get, rest) = (&script[..get], &script[get..fetch], &script[fetch..]);
    let either = format!("case $address in\nhttps://*) {PUBLIC_DOWNLOAD_COMMAND} ;;\n*) {DOWNLOAD_COMMAND} ;;\nesac");
    let (functions, download) = match addresses.iter().filter(|address| address.is_direct()).count() {
        direct if direct == addresses.len() => (get.to_owned(), DOWNLOAD_COMMAND),
        0 => (code(GET_PUBLIC), PUBLIC_DOWNLOAD_COMMAND),
        _ => (get.to_owned() + &code(GET_PUBLIC), either.as_str()),
    };
    format!("{start}{functions}{}", rest.replacen(DOWNLOAD_COMMAND, download, 1))
}

fn code_lines(template: &str) -> impl Iterator<Item = &str> {
    template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn is_loopback(address: &Endpoint) -> bool {
    let host = address.address().host().trim_end_matches('.').to_ascii_lowercase();
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The certificate goes into a script that runs as root, so none of its lines may be able to end a here-document.
fn normalize_certificate(pem: &str) -> Option<String> {
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let body: String = pem.split_once(begin)?.1.split_once(end)?.0.split_whitespace().collect();
    let is_base64 = body.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    (is_base64 && !body.is_empty() && body.len().is_multiple_of(4))
        .then(|| format!("{begin}\n{}\n{end}", lines.join("\n")))
}

/// Has the same length as a real token, unless the controller announces additional host keys.
fn placeholder_token(addresses: &[Endpoint]) -> Secret<String> {
    let id = "token-0000000000000000".parse().expect("this is the form of a token's id");
    Token { addresses: addresses.to_vec(), host_keys: vec![PublicKey([0; 32])], id, secret: Secret::new([0; 32]) }
        .encode()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CA has the same length as a real one.
    fn controller(addresses: &[&str]) -> ControllerInfo {
        ControllerInfo {
            namespace: Default::default(),
            has_other_namespaces: false,
            key: None,
            role: None,
            selector: lastrites_model::Labels::new(),
            restored_at: None,
            fleet_id: lastrites_model::api::FleetId::random(),
            release: "1.2.3".to_owned(),
            addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
            ca_pem: format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", "A".repeat(592)),
            agents: Vec::new(),
        }
    }

    fn rendered(controller: &ControllerInfo, proxy: Option<&str>) -> Result<String, Problem> {
        let script = InstallScript::new(
            controller,
            &HostSettings { proxy: proxy.map(|url| url.parse().unwrap()), ..Default::default() },
        )?;
        Ok(script.render(&placeholder_token(&controller.addresses))?.expose().clone())
    }

    #[test]
    fn three_addresses_and_a_proxy_fit_in_the_script_and_no_release_is_pinned() {
        let addresses = ["lastrites.internal.eu-central-1.example.com:7422", "[2001:db8::1]:7422", "192.0.2.1:443"];
        let script = rendered(&controller(&addresses), Some("http://me:$ecret@proxy.example.com:3128")).unwrap();
        assert!(script.contains(&format!("\n{}\nEND\n", addresses.join("\n"))));
        assert!(script.contains("\nhttps_proxy=http://me:$ecret@proxy.example.com:3128\nEND\n"));
        assert!(!script.contains("1.2.3") && !script.lines().any(|line| line.starts_with('@')));
    }

    #[test]
    fn a_direct_address_an_https_address_and_a_release_key_fit_in_the_script() {
        let controller = controller(&["lastrites.internal.example.com:7422", "https://lastrites.example.com"]);
        let settings = HostSettings { release_keys: Some(ReleaseKeys(vec![PublicKey([1; 32])])), ..Default::default() };
        assert!(InstallScript::new(&controller, &settings).is_ok());
    }

    #[test]
    fn the_embedded_join_script_cannot_end_its_own_here_document() {
        assert!(code_lines(JOIN_SCRIPT).all(|line| line != "END"));
    }

    #[test]
    fn loopback_addresses_are_omitted_and_are_refused_if_there_are_no_others() {
        let loopback = ["127.8.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "LocalHost.:1", "a.localhost:1"];
        assert!(rendered(&controller(&loopback), None).unwrap_err().message.contains("127.8.0.1:1"));
        assert!(!rendered(&controller(&["127.8.0.1:1", "a.example:1"]), None).unwrap().contains("127.8.0.1"));
    }

    #[test]
    fn loopback_addresses_are_used_if_the_caller_allows_them_and_there_are_no_others() {
        let controller = controller(&["127.0.0.1:1"]);
        let script = InstallScript::new_allowing_loopback(&controller, &HostSettings::default()).unwrap();
        assert!(script.render(&placeholder_token(&controller.addresses)).unwrap().expose().contains("\n127.0.0.1:1\n"));
    }

    #[test]
    fn too_many_addresses_are_refused_before_there_is_a_token() {
        let problem =
            InstallScript::new(&controller(&["lastrites.internal.example.com:7422"; 16]), &HostSettings::default())
                .unwrap_err();
        assert!(problem.message.contains("4096"), "{problem}");
    }

    #[test]
    fn an_invalid_ca_or_token_never_reaches_the_script() {
        let mut controller = controller(&["a.example:1"]);
        assert!(
            InstallScript::new(&controller, &HostSettings::default())
                .unwrap()
                .render(&Secret::new("END\nreboot".into()))
                .is_err()
        );
        controller.ca_pem = controller.ca_pem.replacen("AAAA", "\nEND\nreboot;\n", 1);
        assert!(rendered(&controller, None).is_err());
    }
}
