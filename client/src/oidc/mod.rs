//! Gets an API key for a CI job, in exchange for its OpenID Connect ID token.

mod cache;
mod source;

use lastrites_model::Secret;
use lastrites_model::api::{CreatedKey, ExchangeRequest, Problem};
use reqwest::Method;

use self::cache::KeyCache;
pub(crate) use self::source::TokenSource;
use crate::Client;

impl Client {
    /// Returns the job's key. It is a new one if the controller has just `refused` the last, which may have expired.
    pub(crate) async fn job_key(
        &self,
        source: &TokenSource,
        refused: Option<&Secret<String>>,
    ) -> Result<Secret<String>, Problem> {
        // It is held during an exchange, so that calls which are sent together share one.
        let mut current = self.job_key.lock().await;
        if let Some(key) = current.as_ref().filter(|key| Some(*key) != refused) {
            return Ok(key.clone());
        }
        let request = ExchangeRequest { id_token: source.token().await?, namespace: self.config.namespace.clone() };
        let scope = format!("{} {}", self.url(), request.namespace.as_ref().map_or("", |name| name.as_str()));
        let cache = matches!(source, TokenSource::Variable(_)).then(|| KeyCache::new(&request.id_token, &scope));
        if let Some(key) = cache.as_ref().and_then(KeyCache::read).filter(|key| Some(key) != refused) {
            return Ok(current.insert(key).clone());
        }
        let response = self.send(self.request_without_namespace(Method::POST, "oidc/keys").json(&request)).await?;
        let CreatedKey { api_key, .. } = self.read(response).await?;
        cache.and_then(|cache| cache.write(&api_key));
        Ok(current.insert(api_key).clone())
    }
}
