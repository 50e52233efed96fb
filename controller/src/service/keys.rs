//! Lists, creates and revokes API keys.

use lastrites_model::api::{ApiKey, Code, CreatedKey, KeyName, KeyRequest, KeyState, Page, Problem, Role};
use lastrites_model::check_labels;

use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, Tx, keys};

pub(crate) async fn list(context: &Context, after: Option<&str>) -> Result<Page<ApiKey>> {
    keys::list(&mut context.store.read().await?, after, context.store.now()).await
}

pub(crate) async fn create(context: &Context, actor: &Actor, request: &KeyRequest) -> Result<CreatedKey> {
    transaction(context, actor, async |tx| create_in(tx, request).await).await
}

pub(crate) async fn create_in(tx: &mut Tx<'_>, request: &KeyRequest) -> Result<CreatedKey> {
    let (KeyRequest { name, role, ttl_ms, selector }, now) = (request, tx.now());
    check_labels(selector).map_err(Problem::invalid)?;
    if *role == Role::Admin && !selector.is_empty() {
        let message = "a selector cannot confine an admin key, because an admin can create a key that has none";
        return Err(Problem::invalid(message).hint("Choose a lower role, or remove the selector.").into());
    }
    if *ttl_ms == Some(0) {
        return Err(Problem::invalid("a key's time to live must be more than 0").into());
    }
    if keys::get(tx, name, now).await?.is_some_and(|key| key.state == KeyState::Active) {
        let hint = format!("Choose another name, or run `lastrites key revoke {name}` first.");
        return Err(Problem::invalid(format!("there is a key {name} already")).hint(hint).into());
    }
    let key = keys::create(tx, request).await?;
    let confined: String = selector.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    tx.audit(None, format!("key {name} was created as {role}{confined}"));
    Ok(CreatedKey { api_key: key, details: existing(tx, name).await? })
}

pub(crate) async fn revoke(context: &Context, actor: &Actor, name: &KeyName) -> Result<ApiKey> {
    transaction(context, actor, async |tx| {
        keys::revoke(tx, name).await?;
        tx.audit(None, format!("key {name} was revoked"));
        existing(tx, name).await
    })
    .await
}

async fn existing(tx: &mut Tx<'_>, name: &KeyName) -> Result<ApiKey> {
    let now = tx.now();
    let missing =
        || Problem::new(Code::NotFound, format!("there is no key {name}")).hint("`lastrites key list` shows them.");
    Ok(keys::get(tx, name, now).await?.ok_or_else(missing)?)
}
