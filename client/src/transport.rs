//! Sends one request over HTTPS, and reads its response.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lastrites_model::Secret;
use lastrites_model::api::{Code, ControllerInfo, CreatedKey, ErrorBody, Problem};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;

use crate::{Config, diagnosis};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Three heartbeat intervals of a watch, and longer than any wait that a call can request.
const READ_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Client {
    http: reqwest::Client,
    config: Config,
    /// Whether the controller has ever responded. Before that, a failure is more likely a wrong address than a
    /// restart, so it is not retried.
    has_connected: AtomicBool,
    on_connection_event: Box<dyn Fn(ConnectionEvent<'_>) + Send + Sync>,
}

/// Reports that the controller stopped or resumed responding while a call was being retried.
#[derive(Debug, Clone, Copy)]
pub enum ConnectionEvent<'a> {
    Lost(&'a Problem),
    Regained,
}

impl Client {
    /// Does not connect until the first call.
    pub fn new(config: Config) -> Result<Self, Problem> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the project's one backend")]
        let mut provider = rustls::crypto::ring::default_provider();
        // TLS tries the first group, and ring's P-384 is many times slower than X25519.
        provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        // This fails only if the process has already installed a provider.
        let _ = provider.install_default();
        let build = || {
            let mut builder = reqwest::Client::builder()
                .user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION")))
                .https_only(true)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .tcp_nodelay(true)
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT);
            if let Some(ca) = &config.ca {
                let roots: Result<Vec<_>, _> = ca.iter().map(|der| Certificate::from_der(der)).collect();
                builder = builder.tls_certs_only(roots?);
            }
            if config.use_proxy { builder } else { builder.no_proxy() }.build()
        };
        let http = build().map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Problem::invalid(format!("cannot set up TLS: {cause}"))
                .hint("Give the controller's CA as `ca_pem`, `ca_file` or LASTRITES_CA_FILE.")
        })?;
        Ok(Self { http, config, has_connected: AtomicBool::new(false), on_connection_event: Box::new(|_| {}) })
    }

    #[must_use]
    pub fn on_connection_event(self, callback: impl Fn(ConnectionEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { on_connection_event: Box::new(callback), ..self }
    }

    pub fn url(&self) -> &str {
        &self.config.url
    }

    /// The text of a configuration file for the holder of a new key. A loopback address would not work for them, so
    /// it is replaced with one that the controller advertises.
    pub fn config_file_for(&self, controller: &ControllerInfo, key: &CreatedKey) -> Secret<String> {
        let is_local = |url: &String| {
            let host = Url::parse(url).ok().and_then(|url| Some(url.host_str()?.trim_matches(['[', ']']).to_owned()));
            host.is_some_and(|host| host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()))
        };
        let advertised = controller.addresses.iter().map(|address| format!("https://{address}"));
        let url = [self.config.url.clone()].into_iter().chain(advertised).find(|url| !is_local(url));
        self.config.file_for(url.as_deref().unwrap_or(self.url()), &key.api_key, &key.details.namespace)
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub(crate) fn notify(&self, event: ConnectionEvent<'_>) {
        (self.on_connection_event)(event);
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{path}", self.url()));
        request.bearer_auth(self.config.api_key.expose()).query(&[("namespace", &self.config.namespace)])
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        let body = self.open(request).await?.bytes().await.map_err(|error| self.diagnose(&error))?;
        self.decode(&body)
    }

    /// Sends a request, and returns a successful response with its body unread.
    pub(crate) async fn open(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = request.send().await.map_err(|error| self.diagnose(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.diagnose(&error))?;
        let Ok(ErrorBody { error: mut problem }) = serde_json::from_slice(&body) else {
            return Err(diagnosis::unexpected_status(self.url(), status));
        };
        if !status.is_server_error() {
            self.has_connected.store(true, Ordering::Relaxed);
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
        let value = serde_json::from_slice(json).map_err(|error| diagnosis::unexpected_body(self.url(), &error))?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(value)
    }

    pub(crate) fn diagnose(&self, error: &reqwest::Error) -> Problem {
        diagnosis::failed_request(self.url(), error)
    }
}
