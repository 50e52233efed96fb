//! Exchanges a CI job's ID token for an API key, which may outlast the token.

use std::net::IpAddr;

use lastrites_model::api::{Code, CreatedKey, ExchangeRequest, NamespaceName};

use super::access::require_namespace;
use super::transaction_as;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::oidc::Admitted;
use crate::store::keys::{self, KeyHash};
use crate::store::{Actor, Lock};

pub(crate) async fn exchange(context: &Context, request: &ExchangeRequest, from: IpAddr) -> Result<CreatedKey> {
    let admitted = context.config.oidc.admit(request.id_token.expose(), request.namespace.as_ref()).await;
    if let Err(problem) = &admitted {
        context.metrics.keys_refused.inc_by((problem.code == Code::Unauthorized).into());
        context.record_refusal(Actor::Anonymous(from), from, NamespaceName::default(), None, &problem.message).await;
    }
    let Admitted { rule, identity } = admitted?;
    transaction_as(context, &Actor::Job(rule.key.name.clone(), identity.clone(), from), Lock::Fleet, async |tx| {
        require_namespace(tx, &rule.namespace).await?;
        let (api_key, now) =
            (keys::create_for_job(tx, &rule.namespace, &rule.key, &rule.hash, &identity).await?, tx.now());
        tx.audit(&rule.namespace, None, format!("an ID token was exchanged for a key as {}", rule.key.role));
        let details = keys::with_hash(tx, &KeyHash::of(api_key.expose().as_bytes()), now).await?;
        Ok(CreatedKey { api_key, details: details.ok_or_else(|| Error::Corrupt("a new key is missing".to_owned()))? })
    })
    .await
}
