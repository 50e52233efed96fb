//! One request and its answer, over HTTPS.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lastrites_model::api::{Code, ErrorBody, Problem};
use reqwest::{Certificate, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use crate::{Config, diagnosis};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Three of a watch's heartbeats, and more than the longest wait that a call can ask for.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Client {
    http: reqwest::Client,
    config: Config,
    /// Whether the controller has ever answered. Until it has, a failure is more likely a wrong
    /// address than a restart, and is not waited out.
    met: AtomicBool,
    on_connection_event: Box<dyn Fn(ConnectionEvent<'_>) + Send + Sync>,
}

/// A change in whether the controller answers, while a call waits for it.
#[derive(Debug, Clone, Copy)]
pub enum ConnectionEvent<'a> {
    Lost(&'a Problem),
    Regained,
}

impl Client {
    /// Dials nothing yet.
    pub fn new(config: Config) -> Result<Self, Problem> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the project's one backend")]
        let mut provider = rustls::crypto::ring::default_provider();
        // The first is the one that is tried, and ring's P-384 takes many times as long.
        provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        // This fails only if the process has chosen a provider already.
        let _ = provider.install_default();
        let build = || {
            let mut builder = reqwest::Client::builder()
                .user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION")))
                .https_only(true)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .tcp_nodelay(true)
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(SILENCE_TIMEOUT);
            if let Some(ca) = &config.ca {
                let roots: Result<Vec<_>, _> = ca.iter().map(|der| Certificate::from_der(der)).collect();
                builder = builder.tls_certs_only(roots?);
            }
            if config.use_proxy { builder } else { builder.no_proxy() }.build()
        };
        let http = build().map_err(|error| {
            let why = std::error::Error::source(&error).unwrap_or(&error);
            Problem::invalid(format!("cannot set up TLS: {why}"))
                .hint("Give the controller's CA as `ca_pem`, `ca_file` or LASTRITES_CA_FILE.")
        })?;
        Ok(Self { http, config, met: AtomicBool::new(false), on_connection_event: Box::new(|_| {}) })
    }

    #[must_use]
    pub fn on_connection_event(self, tell: impl Fn(ConnectionEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { on_connection_event: Box::new(tell), ..self }
    }

    pub fn url(&self) -> &str {
        &self.config.url
    }

    pub(crate) fn has_met(&self) -> bool {
        self.met.load(Ordering::Relaxed)
    }

    pub(crate) fn tell(&self, contact: ConnectionEvent<'_>) {
        (self.on_connection_event)(contact);
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.url())).bearer_auth(self.config.api_key.expose())
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        let body = self.open(request).await?.bytes().await.map_err(|error| self.failed(&error))?;
        self.decode(&body)
    }

    /// Sends a request, and returns a successful response with its body unread.
    pub(crate) async fn open(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = request.send().await.map_err(|error| self.failed(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.failed(&error))?;
        let Ok(ErrorBody { error: mut problem }) = serde_json::from_slice(&body) else {
            return Err(diagnosis::foreign_status(self.url(), status));
        };
        if !status.is_server_error() {
            self.met.store(true, Ordering::Relaxed);
        }
        if problem.exit_code == 0 {
            problem.exit_code = problem.code.exit_code();
        }
        if problem.code == Code::Unauthorized {
            problem.message = format!("{}: {}", self.url(), problem.message);
        }
        Err(problem)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Problem> {
        let value = serde_json::from_slice(json).map_err(|error| diagnosis::foreign_body(self.url(), &error))?;
        self.met.store(true, Ordering::Relaxed);
        Ok(value)
    }

    pub(crate) fn failed(&self, error: &reqwest::Error) -> Problem {
        diagnosis::failed_request(self.url(), error)
    }
}
