//! Lists, creates and revokes API keys.

use std::sync::Arc;

use lastrites_model::Time;
use lastrites_model::api::{ApiKey, Code, CreatedKey, KeyName, KeyRequest, KeyState, NamespaceName, Page, Problem};

use super::access::{Action, authorize, require_namespace};
use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, Conn, Tx, keys};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, after: Option<&str>) -> Result<Page<ApiKey>> {
    let scope = authorize(context, caller, Action::ManageKeys).await?;
    keys::list(&mut context.store.read().await?, scope.namespace(), after, context.store.now()).await
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, name: &KeyName) -> Result<ApiKey> {
    let scope = authorize(context, caller, Action::ManageKeys).await?;
    existing(&mut context.store.read().await?, scope.namespace(), name, context.store.now()).await
}

pub(crate) async fn create(context: &Context, caller: &Arc<Caller>, request: &KeyRequest) -> Result<CreatedKey> {
    let scope = authorize(context, caller, Action::ManageKeys).await?;
    transaction(context, &scope, async |tx| create_in(tx, scope.namespace(), request).await).await
}

pub(crate) async fn create_in(tx: &mut Tx<'_>, namespace: &NamespaceName, request: &KeyRequest) -> Result<CreatedKey> {
    let (KeyRequest { name, role, selector, other_namespaces, .. }, now) = (request, tx.now());
    request.check(namespace)?;
    for namespace in other_namespaces.iter().chain([namespace]) {
        require_namespace(tx, namespace).await?;
    }
    if keys::get(tx, namespace, name, now).await?.is_some_and(|key| key.state == KeyState::Active) {
        let hint = format!("Choose another name, or run `lastrites key revoke {name}` first.");
        return Err(Problem::invalid(format!("there is a key {name} already")).hint(hint).into());
    }
    let key = keys::create(tx, namespace, request).await?;
    let confined: String = selector.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    tx.audit(namespace, None, format!("key {name} was created as {role}{confined}"));
    for other in other_namespaces.iter().filter(|other| *other != namespace) {
        tx.audit(other, None, format!("key {name} of namespace {namespace} was created as {role}{confined}"));
    }
    Ok(CreatedKey { api_key: key, details: existing(tx, namespace, name, now).await? })
}

pub(crate) async fn revoke(context: &Context, caller: &Arc<Caller>, name: &KeyName) -> Result<ApiKey> {
    let scope = authorize(context, caller, Action::ManageKeys).await?;
    transaction(context, &scope, async |tx| {
        keys::revoke(tx, scope.namespace(), name).await?;
        let (namespace, now) = (scope.namespace(), tx.now());
        let key = existing(tx, namespace, name, now).await?;
        tx.audit(namespace, None, format!("key {name} was revoked"));
        for other in key.other_namespaces.iter().filter(|other| *other != namespace) {
            tx.audit(other, None, format!("key {name} of namespace {namespace} was revoked"));
        }
        Ok(key)
    })
    .await
}

async fn existing(conn: &mut Conn, namespace: &NamespaceName, name: &KeyName, now: Time) -> Result<ApiKey> {
    let missing = || {
        Problem::new(Code::NotFound, format!("there is no key {name} in namespace {namespace}"))
            .hint("Select the namespace that it was created in. `lastrites key list` shows that one first.")
    };
    Ok(keys::get(conn, namespace, name, now).await?.ok_or_else(missing)?)
}
