//! Sends one request over HTTPS, and reads its response.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lastrites_model::api::{Code, ControllerInfo, CreatedKey, ErrorBody, Problem};
use lastrites_model::{Secret, tls_provider};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::config::Credential;
use crate::{Config, diagnosis};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Three heartbeat intervals of a watch, and longer than any wait that a call can request.
const READ_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Client {
    http: reqwest::Client,
    pub(crate) config: Config,
    /// The key that an ID token was last exchanged for.
    pub(crate) job_key: Mutex<Option<Secret<String>>>,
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
        // This fails only if the process has already installed a provider.
        let _ = tls_provider().install_default();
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
        let (job_key, has_connected) = Default::default();
        Ok(Self { http, config, job_key, has_connected, on_connection_event: Box::new(|_| {}) })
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
        // During a move behind a proxy, the direct address is the one that will close.
        let reachable = controller.addresses.iter().filter(|address| !is_local(&address.url()));
        let advertised = reachable.min_by_key(|address| address.is_direct());
        let (mut config, namespace) = (self.config.clone(), &key.details.namespace);
        if let Some(address) = advertised.filter(|_| is_local(&config.url)) {
            config.url = address.url();
            config.ca.take_if(|_| !address.is_direct());
        }
        config.file_for(&key.api_key, namespace)
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub(crate) fn notify(&self, event: ConnectionEvent<'_>) {
        (self.on_connection_event)(event);
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_without_namespace(method, path).query(&[("namespace", &self.config.namespace)])
    }

    pub(crate) fn request_without_namespace(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.url()))
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        self.read(self.open(request).await?).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Problem> {
        self.decode(&response.bytes().await.map_err(|error| self.diagnose(&error))?)
    }

    /// Sends a request with the API key, and returns a successful response with its body unread.
    pub(crate) async fn open(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let source = match &self.config.credential {
            Credential::ApiKey(key) => return self.send(request.bearer_auth(key.expose())).await,
            Credential::IdToken(source) => source,
        };
        let (key, again) = (self.job_key(source, None).await?, request.try_clone());
        match (self.send(request.bearer_auth(key.expose())).await, again) {
            // A request whose key was refused has changed nothing, so it is safe to send again.
            (Err(problem), Some(again)) if problem.code == Code::Unauthorized => {
                self.send(again.bearer_auth(self.job_key(source, Some(&key)).await?.expose())).await
            }
            (response, _) => response,
        }
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response, Problem> {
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
