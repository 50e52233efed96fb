//! A client for the few AWS calls that the controller makes. `reqsign` finds the credentials and signs the requests.
//!
//! This file sends a request, and each API has a file with its calls.

pub(crate) mod auto_scaling;
mod credentials;
pub(crate) mod ec2;
pub(crate) mod elb;
mod error;
pub(crate) mod route53;
mod settings;

use std::sync::Mutex;
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use lastrites_protocol::random_bytes;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::Signer;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::credentials::Transport;
pub(crate) use self::error::Error;
use self::settings::Service;
pub(crate) use self::settings::Settings;
use crate::lock::lock;

const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Client {
    pub(crate) settings: Settings,
    transport: Transport,
    /// It caches the credentials until shortly before they expire.
    signer: Mutex<Signer<Credential>>,
}

/// The parameters of a call to a query API.
type Parameters = Vec<(String, String)>;

/// A list in the response of a query API. EC2 calls the elements `item`.
#[derive(Deserialize)]
struct List<T> {
    #[serde(default = "Vec::new", alias = "item")]
    member: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { member: Vec::new() }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "AWS client for {}", self.settings.region)
    }
}

impl Client {
    pub(crate) fn new(settings: Settings, tls: rustls::ClientConfig) -> Result<Self, String> {
        let transport = Transport::new(tls)?;
        Ok(Self { signer: Mutex::new(credentials::signer(&settings, &transport)), settings, transport })
    }

    /// Calls an API that takes a form and returns XML.
    async fn query<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        parameters: &Parameters,
    ) -> Result<T, Error> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.version())])
            .extend_pairs(parameters)
            .finish();
        let content_type = "application/x-www-form-urlencoded; charset=utf-8";
        parse(action, &self.call(service, action, (Method::POST, "/"), (content_type, &form)).await?)
    }

    /// Returns the body of a successful response. Every call that the controller makes is safe to repeat.
    async fn call(
        &self,
        service: Service,
        action: &str,
        target: (Method, &str),
        body: (&str, &str),
    ) -> Result<String, Error> {
        let mut attempt = 1;
        loop {
            match self.send(service, action, target.clone(), body).await {
                Err(error) if error.is_transient && attempt < ATTEMPTS => {
                    if error.has_stale_credentials() {
                        *lock(&self.signer) = credentials::signer(&self.settings, &self.transport);
                    }
                    tokio::time::sleep(with_jitter(FIRST_PAUSE * 2_u32.pow(attempt))).await;
                    attempt += 1;
                }
                result => return result,
            }
        }
    }

    async fn send(
        &self,
        service: Service,
        action: &str,
        (method, path): (Method, &str),
        (content_type, body): (&str, &str),
    ) -> Result<String, Error> {
        let (endpoint, region) = self.settings.endpoint(service);
        // Without this header, `reqsign` leaves the body unsigned, which only S3 accepts.
        let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, body.as_bytes()));
        let request = Request::builder().method(method).uri(format!("{endpoint}{path}"));
        let request = request.header(CONTENT_TYPE, content_type).header("x-amz-content-sha256", digest).body(());
        let (mut parts, ()) = request.map_err(|error| Error::permanent(action, error))?.into_parts();
        let signer = lock(&self.signer).clone().with_request_signer(RequestSigner::new(service.signing_name(), region));
        signer
            .sign(&mut parts, None)
            .await
            .map_err(|error| Error::no_credentials(action, self.settings.profile.as_deref(), &error))?;
        let response = self.transport.send(Request::from_parts(parts, body.to_owned().into())).await;
        let response = response.map_err(|error| Error::no_response(action, &endpoint, &error))?;
        let text = String::from_utf8_lossy(response.body()).into_owned();
        if response.status().is_success() {
            Ok(text)
        } else {
            Err(Error::of_response(action, response.status(), &text))
        }
    }
}

/// From half of `pause` to all of it, so that controllers that were throttled together do not retry together.
pub(crate) fn with_jitter(pause: Duration) -> Duration {
    let [random] = random_bytes();
    pause / 2 + pause * u32::from(random) / 510
}

fn parse<T: DeserializeOwned>(action: &str, xml: &str) -> Result<T, Error> {
    quick_xml::de::from_str(xml)
        .map_err(|error| Error::permanent(action, format!("the response is unexpected: {error}")))
}

fn parameters<const N: usize>(pairs: [(&str, &str); N]) -> Parameters {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// `PREFIX.1`, `PREFIX.2` and so on.
fn numbered<'a>(prefix: &'a str, values: &'a [&str]) -> impl Iterator<Item = (String, String)> {
    values.iter().zip(1..).map(move |(value, number)| (format!("{prefix}.{number}"), (*value).to_owned()))
}

/// Calls `page` until it returns no token for a next page.
async fn all_pages<T, F>(first: Parameters, page: impl Fn(Parameters) -> F) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<(Vec<T>, Option<String>), Error>>,
{
    let (mut all, mut token) = (Vec::new(), None);
    loop {
        let next = token.map(|token| ("NextToken".to_owned(), token));
        let (items, after) = page(first.iter().cloned().chain(next).collect()).await?;
        all.extend(items);
        token = after.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
}
