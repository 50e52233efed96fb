//! An issuer's public keys. They are found by OpenID Connect Discovery, and fetched again when they are old, or when a
//! token names another.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use lastrites_model::api::{Code, Problem};
use lastrites_model::{excerpt, last_cause, read_text};
use reqwest::{Certificate, Client};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use crate::lock::lock;

/// A key that the issuer has withdrawn is accepted for at most this long.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);
/// So that tokens with made-up key ids cannot make the controller flood the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
const DOCUMENT_LIMIT: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct KeySet {
    issuer: String,
    client: Client,
    keys: Mutex<Option<(Instant, Vec<Jwk>)>>,
    /// When the last fetch ended, and how. It is held during a fetch.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Document {
    /// One key of an unknown type must not hide the others.
    keys: Vec<serde_json::Value>,
}

impl KeySet {
    pub(super) fn new(issuer: &str, ca_file: Option<&Path>) -> Result<Self, String> {
        let mut builder = Client::builder().https_only(true).timeout(TIMEOUT);
        if let Some(path) = ca_file {
            let pem = File::open(path).and_then(|file| read_text(file, 1));
            let pem = pem.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            builder = builder
                .tls_certs_only(roots.ok_or_else(|| format!("{} contains no certificate in PEM", path.display()))?);
        }
        let client = builder.user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION"))).build();
        let client = client.map_err(|error| format!("cannot set up TLS: {}", last_cause(&error)))?;
        Ok(Self { issuer: issuer.to_owned(), client, keys: Mutex::default(), last_fetch: Default::default() })
    }

    /// A token with a known key never waits for a fetch. All others that arrive together share one.
    pub(super) async fn find(&self, id: &str, algorithm: Algorithm) -> Result<Option<DecodingKey>, Problem> {
        if let Some(key) = self.cached(id, algorithm) {
            return Ok(Some(key));
        }
        let (arrived, mut last_fetch) = (Instant::now(), self.last_fetch.lock().await);
        let result = match &*last_fetch {
            Some((ended, result)) if *ended > arrived => result.clone(),
            earlier => {
                sleep_until(earlier.as_ref().map_or(arrived, |(ended, _)| *ended + FETCH_INTERVAL)).await;
                let result = self.fetch().await.map(|keys| *lock(&self.keys) = Some((Instant::now(), keys)));
                last_fetch.insert((Instant::now(), result)).1.clone()
            }
        };
        result.map_err(|why| {
            Problem::new(Code::Internal, format!("the controller cannot get the keys of {}: {why}", self.issuer))
                .hint("It must be able to reach the issuer, directly or through HTTPS_PROXY, and trust its CA, which `ca_file` can name.")
        })?;
        Ok(self.cached(id, algorithm))
    }

    fn cached(&self, id: &str, algorithm: Algorithm) -> Option<DecodingKey> {
        let cached = lock(&self.keys);
        let (_, keys) = cached.as_ref().filter(|(fetched, _)| fetched.elapsed() < MAX_AGE)?;
        let is_wanted = |Jwk { common, .. }: &&Jwk| {
            common.key_id.as_deref().unwrap_or_default() == id
                && common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
                && common
                    .key_algorithm
                    .as_ref()
                    .is_none_or(|own| own.to_string().parse().is_ok_and(|own: Algorithm| own == algorithm))
        };
        let mut keys = keys.iter().filter(is_wanted).filter_map(|key| DecodingKey::from_jwk(key).ok());
        keys.find(|key| key.family().algorithms().contains(&algorithm))
    }

    async fn fetch(&self) -> Result<Vec<Jwk>, String> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let Discovery { issuer, jwks_uri } = self.get(&url).await?;
        if issuer != self.issuer {
            return Err(format!("it calls itself {}", excerpt(&issuer, 200)));
        }
        let Document { keys } = self.get(&jwks_uri).await?;
        Ok(keys.into_iter().filter_map(|key| serde_json::from_value(key).ok()).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, String> {
        let response = self.client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        let (mut response, mut body) = (response.map_err(|error| last_cause(&error))?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| last_cause(&error))? {
            body.extend(chunk);
            if body.len() > DOCUMENT_LIMIT {
                return Err("its response is over the limit of 1 MiB".to_owned());
            }
        }
        serde_json::from_slice(&body).map_err(|_| format!("{} is not the expected JSON", excerpt(url, 200)))
    }
}
