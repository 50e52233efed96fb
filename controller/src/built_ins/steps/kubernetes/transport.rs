//! The HTTP transport for kube's API. kube's own transport accepts no custom certificate verifier, and hides
//! response headers.

use hyper::Response;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::ClientConfig;
use tower::{BoxError, ServiceBuilder};

use crate::built_ins::client::retry_after::RetryAfter;

/// Takes the address, the TLS server name, the token and the impersonation settings from `config`.
pub(super) fn client(config: &Config, tls: ClientConfig, retry_after: RetryAfter) -> Result<Client, String> {
    let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| "the kubeconfig's `tls-server-name` is not a host name")?;
        connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let unusable = |error| format!("cannot use the kubeconfig's user: {error}");
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .map_response(move |response: Response<Incoming>| {
            retry_after.note(response.status(), response.headers());
            response
        })
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector.enable_http1().build()));
    Ok(Client::new(service, config.default_namespace.clone()))
}
