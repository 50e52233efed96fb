//! Explains a failed request, or a response that no controller would send.

use std::io::{self, ErrorKind};

use lastrites_model::api::{Code, Problem};
use lastrites_model::{causes, last_cause};
use reqwest::StatusCode;
use rustls::CertificateError;

const CHECK_ADDRESS: &str = "Check `url` in the configuration, or LASTRITES_URL.";
const CHECK_RUNNING: &str = "Check that the controller is running and reachable, then run the command again.";
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

pub(crate) fn failed_request(url: &str, error: &reqwest::Error) -> Problem {
    if let Some(tls) = causes(error).find_map(|cause| cause.downcast_ref()) {
        return failed_handshake(url, tls);
    }
    let kinds: Vec<_> = causes(error).filter_map(|cause| cause.downcast_ref().map(io::Error::kind)).collect();
    let why = if error.is_timeout() {
        "the request timed out".to_owned()
    } else if kinds.contains(&ErrorKind::ConnectionRefused) {
        "the connection was refused".to_owned()
    } else if kinds.contains(&ErrorKind::UnexpectedEof) || kinds.contains(&ErrorKind::ConnectionReset) {
        "the connection was cut".to_owned()
    } else {
        last_cause(error)
    };
    if !error.is_connect() {
        return connection_lost(url, &why);
    }
    let proxy = PROXY_VARIABLES.into_iter().find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    let proxy = proxy.map(|name| format!(" {name} is set, and applies unless NO_PROXY names the host."));
    unreachable(format!("cannot reach the controller at {url}: {why}"))
        .hint(format!("Is `lastrites serve` running there?{}", proxy.unwrap_or_default()))
}

fn failed_handshake(url: &str, error: &rustls::Error) -> Problem {
    use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => unreachable(format!(
            "the certificate of {url} is not signed by the CA that this client trusts"
        ))
        .hint(
            "Give this controller's own CA as `ca_pem`, `ca_file` or LASTRITES_CA_FILE. The CA is in its admin.toml. \
             For a proxy with a public certificate, give none.",
        ),
        rustls::Error::InvalidCertificate(why @ (NotValidForName | NotValidForNameContext { .. })) => {
            unreachable(format!("the certificate of {url} is for another name: {why}"))
                .hint("Use an address that the controller advertises, or add this one with `serve --advertise`. A proxy has a certificate of its own.")
        }
        rustls::Error::InvalidCertificate(why) => unreachable(format!("the certificate of {url} is refused: {why}"))
            .hint("Check this host's clock, and the CA in `ca_pem`, `ca_file` or LASTRITES_CA_FILE."),
        rustls::Error::InvalidMessage(_) => not_a_controller(url, "it does not use TLS"),
        other => unreachable(format!("TLS with {url} failed: {other}")).hint(CHECK_ADDRESS),
    }
}

/// Explains an error status that came without the API's error body.
pub(crate) fn unexpected_status(url: &str, status: StatusCode) -> Problem {
    if status.is_server_error() {
        unreachable(format!("the controller at {url}, or a proxy in front of it, answered {status}"))
            .hint("Check the logs of the controller and the proxy.")
    } else if status.is_redirection() {
        not_a_controller(url, &format!("it answered {status}, and redirects are not followed"))
    } else {
        not_a_controller(url, &format!("it answered {status}"))
            .hint(format!("{CHECK_ADDRESS} A proxy must use HTTPS to the controller, and ask for no login of its own."))
    }
}

pub(crate) fn unexpected_body(url: &str, error: &serde_json::Error) -> Problem {
    // Do not use the parser's message: it may quote the body, and a body may contain a token.
    if !error.is_data() {
        return not_a_controller(url, "its response is not JSON");
    }
    let release = env!("CARGO_PKG_VERSION");
    not_a_controller(url, "its response is JSON in an unexpected format").hint(format!(
        "{CHECK_ADDRESS} If the address is right, use the controller's release of the client. This is {release}."
    ))
}

pub(crate) fn connection_lost(url: &str, why: &str) -> Problem {
    unreachable(format!("lost the controller at {url}: {why}")).hint(CHECK_RUNNING)
}

pub(crate) fn no_response(url: &str) -> Problem {
    unreachable(format!("the controller at {url} does not respond")).hint(CHECK_RUNNING)
}

fn unreachable(message: String) -> Problem {
    Problem::new(Code::ControllerUnreachable, message)
}

fn not_a_controller(url: &str, why: &str) -> Problem {
    unreachable(format!("{url} is not a lastrites controller: {why}")).hint(CHECK_ADDRESS)
}
