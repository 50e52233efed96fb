//! Lists, creates and deletes namespaces, and changes their grants.

use std::sync::Arc;

use lastrites_model::api::{Code, GrantChange, Namespace, NamespaceName, NamespaceRequest, Page, Problem};
use lastrites_model::printable;

use super::access::{Action, authorize};
use super::transaction_as;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, Conn, Lock, Tx, namespaces};

/// Lists the namespaces that the key may use.
pub(crate) async fn list(context: &Context, caller: &Arc<Caller>) -> Result<Page<Namespace>> {
    let scope = authorize(context, caller, Action::ReadNamespaces).await?;
    let mut items = namespaces::list(&mut context.store.read().await?).await?;
    items.retain(|namespace| scope.key().may_use(&namespace.name));
    Ok(Page { items, next: None })
}

pub(crate) async fn create(context: &Context, caller: &Arc<Caller>, request: NamespaceRequest) -> Result<Namespace> {
    const LIMIT: usize = 500;
    let (scope, name) = (authorize(context, caller, Action::ManageNamespaces).await?, request.name);
    transaction_as(context, &scope.actor(), Lock::Fleet, async |tx| {
        let all = namespaces::list(tx).await?;
        if all.iter().any(|namespace| namespace.name == name) {
            let hint = format!("To change its grants, run `lastrites namespace grant {name}`.");
            return Err(Problem::invalid(format!("there is a namespace {name} already")).hint(hint).into());
        }
        if all.len() >= LIMIT {
            return Err(Problem::invalid(format!("there are {LIMIT} namespaces, which is the limit")).into());
        }
        save(context, tx, Namespace::new(name), request.grants, "created").await
    })
    .await
}

/// A step that has started is not affected.
pub(crate) async fn change(
    context: &Context,
    caller: &Arc<Caller>,
    name: &NamespaceName,
    change: GrantChange,
) -> Result<Namespace> {
    let scope = authorize(context, caller, Action::ManageNamespaces).await?;
    transaction_as(context, &scope.actor(), Lock::Fleet, async |tx| {
        let namespace = existing(tx, name).await?;
        save(context, tx, namespace, change, "changed").await
    })
    .await
}

async fn save(
    context: &Context,
    tx: &mut Tx<'_>,
    mut namespace: Namespace,
    GrantChange { allow_scripts, grant_connections, revoke_connections }: GrantChange,
    verb: &str,
) -> Result<Namespace> {
    let (configured, all) = (Vec::from_iter(context.config.connections.names()), Namespace::ALL_CONNECTIONS);
    let is_unknown = |name: &&String| *name != all && !configured.contains(&name.as_str());
    if let Some(name) = grant_connections.iter().find(is_unknown) {
        let message = format!("the controller's config has no connection {}", printable(name));
        let has = if configured.is_empty() { "none".to_owned() } else { configured.join(", ") };
        return Err(Problem::invalid(message).hint(format!("It has {}.", printable(&has))).into());
    }
    for name in &revoke_connections {
        let granted = &mut namespace.connections;
        if name == all {
            granted.clear();
        } else if granted.contains(all) {
            return Err(Problem::invalid(format!("namespace {} has a grant for all connections", namespace.name))
                .hint("Revoke `*`, and grant the connections that it needs by name."))?;
        } else if !granted.remove(name) && is_unknown(&name) {
            return Err(Problem::invalid(format!("there is no connection {} to revoke", printable(name))).into());
        }
    }
    namespace.connections.extend(grant_connections);
    namespace.allow_scripts = allow_scripts.unwrap_or(namespace.allow_scripts);
    namespaces::set(tx, &namespace).await?;
    let Namespace { name, allow_scripts, connections } = &namespace;
    let what = format!("namespace {name} was {verb}: allow_scripts {allow_scripts}, connections {connections:?}");
    tx.audit(name, None, what);
    Ok(namespace)
}

pub(crate) async fn delete(context: &Context, caller: &Arc<Caller>, name: &NamespaceName) -> Result<Namespace> {
    let scope = authorize(context, caller, Action::ManageNamespaces).await?;
    if name.is_default() {
        return Err(Problem::invalid("the namespace default cannot be deleted").into());
    }
    transaction_as(context, &scope.actor(), Lock::Fleet, async |tx| {
        let (namespace, now) = (existing(tx, name).await?, tx.now());
        let contents = namespaces::contents(tx, name, now).await?;
        if !contents.is_empty() {
            return Err(Problem::invalid(format!("namespace {name} still has {}", contents.join(", ")))
                .hint("Remove its groups, forget its nodes, delete its runbooks and secrets, and revoke its tokens and keys first."))?;
        }
        namespaces::delete(tx, name).await?;
        tx.audit(name, None, format!("namespace {name} was deleted"));
        Ok(namespace)
    })
    .await
}

pub(super) async fn existing(conn: &mut Conn, name: &NamespaceName) -> Result<Namespace> {
    let missing = || {
        Problem::new(Code::NotFound, format!("there is no namespace {name}"))
            .hint("`lastrites namespace list` shows them.")
    };
    Ok(namespaces::get(conn, name).await?.ok_or_else(missing)?)
}
