//! Making and revoking API keys.

use lastrites_model::api::{ApiKey, Code, CreatedKey, KeyName, KeyRequest, KeyState, Problem, Role};
use lastrites_model::check_labels;

use crate::error::Result;
use crate::store::{Tx, keys};

pub(crate) async fn create_key(tx: &mut Tx<'_>, request: &KeyRequest) -> Result<CreatedKey> {
    let (KeyRequest { name, role, ttl_ms, selector }, now) = (request, tx.now());
    check_labels(selector).map_err(Problem::invalid)?;
    if *role == Role::Admin && !selector.is_empty() {
        return Err(Problem::invalid("no selector can confine an admin, who could make a key without one").into());
    }
    if *ttl_ms == Some(0) {
        return Err(Problem::invalid("a key with no time to live could do nothing").into());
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

pub(crate) async fn revoke_key(tx: &mut Tx<'_>, name: &KeyName) -> Result<ApiKey> {
    keys::revoke(tx, name).await?;
    tx.audit(None, format!("key {name} was revoked"));
    existing(tx, name).await
}

async fn existing(tx: &mut Tx<'_>, name: &KeyName) -> Result<ApiKey> {
    let now = tx.now();
    let missing =
        || Problem::new(Code::NotFound, format!("there is no key {name}")).hint("`lastrites key list` shows them.");
    Ok(keys::get(tx, name, now).await?.ok_or_else(missing)?)
}
