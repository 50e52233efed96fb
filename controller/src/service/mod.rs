//! The use cases: everything that an operator or a tool can request of a controller.
//!
//! Each use case is an async function that takes the [`Context`], the [`Caller`](crate::store::Caller) and typed
//! arguments. It gets its [`Scope`] from [`access`], validates the arguments, waits if it must, and makes its change
//! in one [`transaction`] with its audit entry. Nothing here depends on HTTP. A function whose name ends in `_in` does
//! the same work inside its caller's transaction.
//!
//! Whoever calls a use case must authenticate the API key, as `api/auth.rs` and [`sessions`] do, and must run a use case that writes
//! to completion, for example in its own task. See [`Tx`] for the reason.

pub(crate) mod access;
pub(crate) mod audit;
pub(crate) mod binding;
pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod install;
pub(crate) mod joining;
pub(crate) mod keys;
pub(crate) mod locate;
pub(crate) mod namespaces;
pub(crate) mod nodes;
pub(crate) mod notices;
pub(crate) mod notifications;
pub(crate) mod oidc;
pub(crate) mod output;
pub(crate) mod preconditions;
pub(crate) mod provider_mirror;
pub(crate) mod resolve;
pub(crate) mod restore;
pub(crate) mod rolls;
pub(crate) mod runbook_history;
pub(crate) mod runbooks;
pub(crate) mod runs;
pub(crate) mod secrets;
pub(crate) mod sessions;
pub(crate) mod status;
pub(crate) mod tokens;
pub(crate) mod upgrades;
pub(crate) mod watch;

use self::access::{Scope, require_namespace};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::{Actor, Lock, Tx};

/// Runs `work` in a transaction that locks the fleet, and commits if it succeeds, unless the request is a dry run.
async fn transaction<T>(
    context: &Context,
    scope: &Scope,
    work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    transaction_under(context, scope, Lock::Fleet, work).await
}

/// Like [`transaction`], with another lock.
async fn transaction_under<T>(
    context: &Context,
    scope: &Scope,
    lock: Lock,
    work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    transaction_as(context, &scope.actor(), lock, async |tx| {
        // The namespace may have been deleted while the request waited.
        require_namespace(tx, scope.namespace()).await?;
        work(tx).await
    })
    .await
}

/// Like [`transaction`], for a change that is not within a caller's namespace.
async fn transaction_as<T>(
    context: &Context,
    actor: &Actor,
    lock: Lock,
    work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    let caller = if let Actor::Key(caller) = actor { Some(caller) } else { None };
    // A form's id is unique across nodes.
    let lock = if caller.is_some_and(|caller| caller.precondition.is_some()) { Lock::Fleet } else { lock };
    let mut tx = context.store.begin(lock, actor.clone()).await?;
    let result = async {
        if let Some(caller) = caller {
            preconditions::enforce(&mut tx, caller).await?;
        }
        work(&mut tx).await
    };
    match result.await {
        Ok(value) if !caller.is_some_and(|caller| caller.is_dry_run) => tx.commit().await.map(|()| value),
        // A refusal may be based on another change that is not on disk yet. Wait for that change, because callers act
        // on refusals: `--missing-ok` treats "unknown node" as success.
        result @ (Ok(_) | Err(Error::Refused(_))) => tx.rollback().await.and(result),
        Err(error) => Err(error),
    }
}
