//! An HTTP client for an external system. It uses one base URL, follows no redirects, and ignores proxy settings
//! in the environment.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::tls::{self, Identity};
use super::trust::Trust;
use crate::built_ins::{Failure, Invocation};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_LIMIT: usize = 16 << 20;
/// A path segment of at least this length is treated as a secret.
const SECRET_SEGMENT_LENGTH: usize = 16;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The path may be a secret, as in a webhook's URL, so messages show only [`Self::origin`].
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(in crate::built_ins) struct BaseUrl(Url);

/// The TLS files that a connection names.
#[derive(Default)]
pub(in crate::built_ins) struct TlsFiles<'a> {
    /// Replaces the system's certificate authorities.
    pub(in crate::built_ins) ca_file: Option<&'a PathBuf>,
    pub(in crate::built_ins) cert_file: Option<&'a PathBuf>,
    pub(in crate::built_ins) key_file: Option<&'a PathBuf>,
}

pub(in crate::built_ins) struct Response {
    pub(in crate::built_ins) status: StatusCode,
    pub(in crate::built_ins) body: Vec<u8>,
}

/// A request that got no complete response.
pub(in crate::built_ins) struct NoResponse {
    pub(in crate::built_ins) may_have_arrived: bool,
    failure: Failure,
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        // The URL parser would read `https:///api` as the host `api`.
        let has_host = text.split_once("://").is_some_and(|(_, rest)| !rest.starts_with(['/', '\\']));
        match Url::parse(&text) {
            _ if text.trim().is_empty() => Err("the address is empty"),
            Ok(url) if ["0.0.0.0", "[::]"].contains(&url.host_str().unwrap_or_default()) => {
                Err("the address is a wildcard")
            }
            Ok(url) if has_host && ["http", "https"].contains(&url.scheme()) => {
                let plain = url.username().is_empty()
                    && url.password().is_none()
                    && url.query().is_none()
                    && url.fragment().is_none();
                if plain { Ok(Self(url)) } else { Err("the address may contain no user, password, query or fragment") }
            }
            _ => Err("expected an address such as https://example.com/api"),
        }
    }
}

impl BaseUrl {
    pub(in crate::built_ins) fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// `rest` is an escaped path below the base URL, with an optional query.
    pub(in crate::built_ins) fn join(&self, rest: &str) -> Result<Url, String> {
        let path = rest.split(['?', '#']).next().unwrap_or_default();
        // Refuse `.` and `..`: parsers and servers resolve them, and some servers decode the path first.
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        if decoded.split(['/', '\\']).any(|segment| [".", ".."].contains(&segment))
            || rest.contains(|c: char| c == '\\' || c == '#' || c.is_control())
            || rest.trim() != rest
        {
            return Err(
                "the path would contain a `.` or `..` segment, a backslash, a `#` or a control character".to_owned()
            );
        }
        let url = match path {
            "" => format!("{}{rest}", self.0),
            _ => format!("{}/{}", self.0.as_str().trim_end_matches('/'), rest.trim_start_matches('/')),
        };
        Url::parse(&url).map_err(|error| format!("the path is not valid: {error}"))
    }

    pub(in crate::built_ins) async fn client(
        &self,
        invocation: &Invocation,
        files: TlsFiles<'_>,
    ) -> Result<Client, Failure> {
        // A server may echo the path, and the long segments of a webhook's path are its secret.
        self.0
            .path()
            .split('/')
            .filter(|part| part.len() >= SECRET_SEGMENT_LENGTH)
            .for_each(|part| invocation.mask_credential(part));
        let trust = match files.ca_file {
            Some(file) => Trust::Only(invocation.pem(file).await?.certificates()?),
            None if self.0.scheme() == "http" => Trust::Only(Vec::new()),
            None => Trust::System,
        };
        let identity = match (files.cert_file, files.key_file) {
            (Some(certificate), Some(key)) => {
                Some(Identity { certificate: invocation.pem(certificate).await?, key: invocation.pem(key).await? })
            }
            (None, None) => None,
            _ => return Err("the connection needs both `cert_file` and `key_file`, or neither".to_owned().into()),
        };
        let builder = Client::builder()
            .user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_backend_preconfigured(tls::client_config(trust, identity)?);
        Ok(builder.build().map_err(|error| format!("cannot set up TLS: {error}"))?)
    }

    pub(in crate::built_ins) async fn send(
        &self,
        invocation: &Invocation,
        request: RequestBuilder,
    ) -> Result<Response, NoResponse> {
        let no_response = |error: reqwest::Error| {
            let error = error.without_url();
            let verb = if error.is_connect() { "cannot reach" } else { "got no response from" };
            let failure = match tls::failure(format!("{verb} {}", self.origin()), &error) {
                Failure::Transient(why) if error.is_builder() => Failure::Permanent(why),
                failure => failure,
            };
            NoResponse { may_have_arrived: !error.is_connect() && !error.is_builder(), failure }
        };
        let mut stream = request.send().await.map_err(no_response)?;
        invocation.retry_after().note(stream.status(), stream.headers());
        let mut response = Response { status: stream.status(), body: Vec::new() };
        // A longer body is truncated and is not an error, because the status still shows the result.
        while response.body.len() < BODY_LIMIT
            && let Some(chunk) = stream.chunk().await.map_err(no_response)?
        {
            response.body.extend(chunk);
        }
        Ok(response)
    }
}

impl From<NoResponse> for Failure {
    fn from(no_response: NoResponse) -> Self {
        no_response.failure
    }
}

impl Response {
    /// Turns an unexpected status into a failure. `description` names the request.
    pub(in crate::built_ins) fn refusal(&self, description: impl Display) -> Failure {
        let detail = match String::from_utf8_lossy(&self.body).trim() {
            _ if self.status.is_redirection() => ", and redirects are not followed".to_owned(),
            "" => String::new(),
            body => format!(": {body}"),
        };
        let why = format!("{description} returned {}{detail}", self.status);
        if matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504) {
            Failure::Transient(why)
        } else {
            Failure::Permanent(why)
        }
    }

    /// Parses the body of a successful response.
    pub(in crate::built_ins) fn json<T: DeserializeOwned>(&self, description: impl Display) -> Result<T, Failure> {
        if !self.status.is_success() {
            return Err(self.refusal(description));
        }
        let unexpected = |_| {
            format!("the response to {description} is not the JSON that was expected: check the connection's `url`")
        };
        Ok(serde_json::from_slice(&self.body).map_err(unexpected)?)
    }
}

/// Percent-encodes a value for a path, a query or a form. An empty value is an error, because the path would then
/// refer to the whole collection.
pub(in crate::built_ins) fn escape(value: &str) -> Result<String, String> {
    if value.is_empty() { Err("is empty".to_owned()) } else { Ok(utf8_percent_encode(value, RESERVED).to_string()) }
}

/// Builds the value of a header that contains a credential.
pub(in crate::built_ins) fn secret_header(value: &str, file: &std::path::Path) -> Result<HeaderValue, String> {
    let mut value =
        HeaderValue::from_str(value).map_err(|_| format!("{} must contain one line of text", file.display()))?;
    value.set_sensitive(true);
    Ok(value)
}
