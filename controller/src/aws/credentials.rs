//! Gives `reqsign` its HTTP client and its cryptography, for the standard credential chain.

use std::time::Duration;

use axum::body::Bytes;
use hyper::{Request, Response};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, HttpSend, OsEnv, Signer};
use reqsign_file_read_tokio::TokioFileRead;
use ring::{digest, hmac};

use super::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub(super) struct Transport {
    /// For HTTPS. It follows `HTTPS_PROXY` and `NO_PROXY`, as AWS's own clients do.
    proxied: reqwest::Client,
    /// For the instance's or the container's credentials, which must never pass through a proxy.
    direct: reqwest::Client,
}

impl Transport {
    pub(super) fn new(tls: rustls::ClientConfig) -> Result<Self, String> {
        let builder = || {
            reqwest::Client::builder()
                .user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(TIMEOUT)
                .tls_backend_preconfigured(tls.clone())
        };
        let failed = |error| format!("cannot set up TLS: {error}");
        Ok(Self { proxied: builder().build().map_err(failed)?, direct: builder().no_proxy().build().map_err(failed)? })
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, reqwest::Error> {
        let client = if request.uri().scheme_str() == Some("https") { &self.proxied } else { &self.direct };
        let received = client.execute(request.try_into()?).await?;
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (received.status(), received.headers().clone());
        let body = received.bytes().await?;
        Ok(response.map(|()| body))
    }
}

impl HttpSend for Transport {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let failed = |error: reqwest::Error| reqsign_core::Error::unexpected(error.without_url().to_string());
        self.send(request).await.map_err(failed)
    }
}

/// `reqsign`'s own provider would bring the crate `rsa`, which `deny.toml` bans.
#[derive(Debug)]
struct Ring;

fn to_array<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    Ok(bytes.as_ref().try_into().expect("each algorithm has its own length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        to_array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        to_array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

/// A signer with no cached credentials. Each request sets its own service and region.
pub(super) fn signer(settings: &Settings, transport: &Transport) -> Signer<Credential> {
    let context = Context::new()
        .with_env(OsEnv)
        .with_file_read(TokioFileRead)
        .with_command_execute(TokioCommandExecute)
        .with_http_send(transport.clone())
        .with_crypto(Ring);
    let chain = DefaultCredentialProvider::builder();
    // A mistyped profile must not fall back to the controller's own role, which may be in another account.
    let chain = match &settings.profile {
        Some(profile) => chain.with_profile(profile).no_env().no_web_identity().no_ecs().no_imds(),
        None => chain,
    };
    Signer::new(context, chain.build(), RequestSigner::new("sts", settings.region.as_str()))
}
