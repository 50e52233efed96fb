//! HTTP to an outside system: one base URL, no redirects, and nothing taken from the environment.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::task::{Failure, Task};
use super::tls::{self, Identity};
use super::trust::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_LIMIT: usize = 16 << 20;
const SECRET_PART: usize = 16;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Its path may be a secret, as a webhook's is, so messages give only [`Self::origin`].
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(in crate::built_ins) struct BaseUrl(Url);

/// The files that a connection names for TLS.
#[derive(Default)]
pub(in crate::built_ins) struct Tls<'a> {
    /// In place of the system's authorities.
    pub(in crate::built_ins) ca_file: Option<&'a PathBuf>,
    pub(in crate::built_ins) cert_file: Option<&'a PathBuf>,
    pub(in crate::built_ins) key_file: Option<&'a PathBuf>,
}

pub(in crate::built_ins) struct Answer {
    pub(in crate::built_ins) status: StatusCode,
    pub(in crate::built_ins) body: Vec<u8>,
}

/// A request that got no whole answer.
pub(in crate::built_ins) struct Unanswered {
    pub(in crate::built_ins) may_have_arrived: bool,
    failure: Failure,
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        // The parser would take `https:///api` for the host `api`.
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
                if plain { Ok(Self(url)) } else { Err("the address may hold no user, password, query or fragment") }
            }
            _ => Err("expected an address such as https://example.com/api"),
        }
    }
}

impl BaseUrl {
    pub(in crate::built_ins) fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// `rest` is a path below the base, escaped, and may have a query.
    pub(in crate::built_ins) fn join(&self, rest: &str) -> Result<Url, String> {
        let path = rest.split(['?', '#']).next().unwrap_or_default();
        // Parsers and servers resolve these, and some servers decode the path first.
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        if decoded.split(['/', '\\']).any(|segment| [".", ".."].contains(&segment))
            || rest.contains(|c: char| c == '\\' || c == '#' || c.is_control())
            || rest.trim() != rest
        {
            return Err(
                "the path would hold `.` or `..` as a part, a backslash, a `#` or a control character".to_owned()
            );
        }
        let url = match path {
            "" => format!("{}{rest}", self.0),
            _ => format!("{}/{}", self.0.as_str().trim_end_matches('/'), rest.trim_start_matches('/')),
        };
        Url::parse(&url).map_err(|error| format!("the path is not valid: {error}"))
    }

    pub(in crate::built_ins) async fn client(&self, task: &Task, files: Tls<'_>) -> Result<Client, Failure> {
        // A server may echo the path, and in a webhook's the long parts are its secret.
        self.0.path().split('/').filter(|part| part.len() >= SECRET_PART).for_each(|part| task.conceal(part));
        let trust = match files.ca_file {
            Some(file) => Trust::Only(task.pem(file).await?.certificates()?),
            None if self.0.scheme() == "http" => Trust::Only(Vec::new()),
            None => Trust::System,
        };
        let identity = match (files.cert_file, files.key_file) {
            (Some(certificate), Some(key)) => {
                Some(Identity { certificate: task.pem(certificate).await?, key: task.pem(key).await? })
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

    pub(in crate::built_ins) async fn send(&self, task: &Task, request: RequestBuilder) -> Result<Answer, Unanswered> {
        let unanswered = |error: reqwest::Error| {
            let error = error.without_url();
            let verb = if error.is_connect() { "cannot reach" } else { "got no answer from" };
            let failure = match tls::failure(format!("{verb} {}", self.origin()), &error) {
                Failure::Passing(why) if error.is_builder() => Failure::Lasting(why),
                failure => failure,
            };
            Unanswered { may_have_arrived: !error.is_connect() && !error.is_builder(), failure }
        };
        let mut response = request.send().await.map_err(unanswered)?;
        task.retry_after().note(response.status(), response.headers());
        let mut answer = Answer { status: response.status(), body: Vec::new() };
        while answer.body.len() < BODY_LIMIT
            && let Some(chunk) = response.chunk().await.map_err(unanswered)?
        {
            answer.body.extend(chunk);
        }
        Ok(answer)
    }
}

impl From<Unanswered> for Failure {
    fn from(unanswered: Unanswered) -> Self {
        unanswered.failure
    }
}

impl Answer {
    /// For a status that the step cannot go on from. `asked` is what was asked for.
    pub(in crate::built_ins) fn refusal(&self, asked: impl Display) -> Failure {
        let said = match String::from_utf8_lossy(&self.body).trim() {
            _ if self.status.is_redirection() => ", and redirects are not followed".to_owned(),
            "" => String::new(),
            body => format!(": {body}"),
        };
        let why = format!("{asked} was answered with {}{said}", self.status);
        if matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504) {
            Failure::Passing(why)
        } else {
            Failure::Lasting(why)
        }
    }

    /// The body of a success.
    pub(in crate::built_ins) fn json<T: DeserializeOwned>(&self, asked: impl Display) -> Result<T, Failure> {
        if !self.status.is_success() {
            return Err(self.refusal(asked));
        }
        let foreign =
            |_| format!("the answer to {asked} is not the JSON that was expected: check the connection's `url`");
        Ok(serde_json::from_slice(&self.body).map_err(foreign)?)
    }
}

/// Makes a value text in a path, a query or a form. An empty one would name the whole collection.
pub(in crate::built_ins) fn escape(value: &str) -> Result<String, String> {
    if value.is_empty() { Err("is empty".to_owned()) } else { Ok(utf8_percent_encode(value, RESERVED).to_string()) }
}

/// For a header that holds a credential.
pub(in crate::built_ins) fn secret_header(value: &str, file: &std::path::Path) -> Result<HeaderValue, String> {
    let mut value =
        HeaderValue::from_str(value).map_err(|_| format!("{} must hold one line of text", file.display()))?;
    value.set_sensitive(true);
    Ok(value)
}
