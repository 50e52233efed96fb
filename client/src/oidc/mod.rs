//! Gets an API key for a CI job, in exchange for its OpenID Connect ID token.

mod cache;

use lastrites_model::Secret;
use lastrites_model::api::{Code, CreatedKey, ExchangeRequest, Problem};
use reqwest::Method;

use self::cache::KeyCache;
use crate::Client;
use crate::id_token::TokenSource;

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
        let cache = |namespace: &str| {
            let scope = format!("{} {namespace}", self.url());
            matches!(source, TokenSource::Variable(_)).then(|| KeyCache::new(&request.id_token, &scope))
        };
        let cached = |namespace| cache(namespace)?.read().filter(|key| Some(key) != refused);
        let namespace = request.namespace.as_ref().map_or("", |name| name.as_str());
        if let Some(key) = cached(namespace) {
            return Ok(current.insert(key).clone());
        }
        let api_key = match self.send(self.request_without_namespace(Method::POST, "oidc/keys").json(&request)).await {
            Ok(response) => self.read::<CreatedKey>(response).await?.api_key,
            // The token may have expired, and the key of a command that selected no namespace may cover this one.
            Err(problem) if problem.code == Code::Unauthorized => cached("").ok_or(problem)?,
            Err(problem) => return Err(problem),
        };
        cache(namespace).and_then(|cache| cache.write(&api_key));
        Ok(current.insert(api_key).clone())
    }
}
