//! Lists, sets, renames and deletes runbooks.

use std::sync::Arc;

use lastrites_model::api::{self, Claim, Code, Namespace, Page, Problem, RunbookSummary};
use lastrites_model::printable;
use lastrites_model::runbook::{Runbook, RunbookName, Side, Source};
use lastrites_protocol::{StepBody, Work};
use lastrites_script::check_syntax;
use russh::keys::PublicKey;
use russh::keys::ssh_key::SshSig;

use super::access::{Action, Scope, authorize};
use super::{namespaces, transaction};
use crate::built_ins::signatures;
use crate::config::Config;
use crate::context::Context;
use crate::engine::grants;
use crate::error::Result;
use crate::store::{Caller, Conn, runbooks};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, after: Option<&str>) -> Result<Page<RunbookSummary>> {
    let scope = authorize(context, caller, Action::ReadRunbooks).await?;
    runbooks::list(&mut context.store.read().await?, scope.namespace(), after).await
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, name: &RunbookName) -> Result<api::Runbook> {
    let scope = authorize(context, caller, Action::ReadRunbooks).await?;
    existing(&mut context.store.read().await?, &scope, name).await
}

/// Creates the runbook, or adds a version if the source has changed. If `claim` has a previous name, that
/// runbook's nodes and tokens move to this one, and it is deleted.
pub(crate) async fn set(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    source: Source,
    claim: &Claim,
) -> Result<RunbookSummary> {
    let scope = authorize(context, caller, Action::ChangeRunbooks).await?;
    save(context, &scope, name, source, claim, None).await
}

/// `rollback_to` is the earlier version that `source` is from.
pub(super) async fn save(
    context: &Context,
    scope: &Scope,
    name: &RunbookName,
    source: Source,
    claim: &Claim,
    rollback_to: Option<u32>,
) -> Result<RunbookSummary> {
    let namespace = scope.namespace();
    let (source, runbook) = source.reload(&signatures()).map_err(|errors| Problem::invalid(errors.to_string()))?;
    let granted = namespaces::existing(&mut context.store.read().await?, namespace).await?;
    check_steps(&context.config, &granted, &runbook)?;
    check_controller_scripts(&runbook).await?;
    transaction(context, scope, async |tx| {
        let current = runbooks::get(tx, namespace, name).await?;
        current.iter().try_for_each(|current| check_owner(&current.summary, claim))?;
        if current.is_none_or(|current| current.source != source) {
            let version = runbooks::add_version(tx, namespace, name, &source, &runbook, rollback_to).await?;
            let origin = rollback_to.map(|earlier| format!(", a rollback to version {earlier}")).unwrap_or_default();
            tx.audit(namespace, None, format!("runbook {name} was set to version {version}{origin}"));
        }
        if let Some(owner) = &claim.owner {
            runbooks::set_owner(tx, namespace, name, owner).await?;
        }
        // If the request is a retry, the previous runbook is already deleted.
        if let Some(previous) = claim.previous_name.as_ref().filter(|previous| *previous != name)
            && let Some(old) = runbooks::get(tx, namespace, previous).await?
        {
            check_owner(&old.summary, claim)?;
            runbooks::move_nodes_and_tokens(tx, namespace, previous, name).await?;
            runbooks::delete(tx, namespace, previous).await?;
            tx.audit(namespace, None, format!("runbook {previous} was renamed to {name}"));
        }
        Ok(existing(tx, scope, name).await?.summary)
    })
    .await
}

pub(crate) async fn delete(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    claim: &Claim,
) -> Result<RunbookSummary> {
    let scope = authorize(context, caller, Action::ChangeRunbooks).await?;
    transaction(context, &scope, async |tx| {
        let summary = existing(tx, &scope, name).await?.summary;
        check_owner(&summary, claim)?;
        runbooks::delete(tx, scope.namespace(), name).await?;
        tx.audit(scope.namespace(), None, format!("runbook {name} was deleted"));
        Ok(summary)
    })
    .await
}

/// Fails if the runbook does not exist or is deleted.
pub(super) async fn require(conn: &mut Conn, scope: &Scope, name: &RunbookName) -> Result<()> {
    if runbooks::exists(conn, scope.namespace(), name).await? { Ok(()) } else { Err(not_found(scope, name).into()) }
}

async fn existing(conn: &mut Conn, scope: &Scope, name: &RunbookName) -> Result<api::Runbook> {
    Ok(runbooks::get(conn, scope.namespace(), name).await?.ok_or_else(|| not_found(scope, name))?)
}

pub(super) fn not_found(scope: &Scope, name: &RunbookName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no runbook {name}{}", scope.location()))
        .hint(format!("`lastrites runbook list` shows them, and `lastrites runbook set {name} FILE` creates it."))
}

/// Prevents one Terraform state from changing a runbook that another state manages.
fn check_owner(RunbookSummary { name, owner, .. }: &RunbookSummary, claim: &Claim) -> Result<(), Problem> {
    if claim.owner.is_none() || [&None, &claim.owner, &claim.previous_owner].contains(&owner) {
        return Ok(());
    }
    Err(Problem::new(Code::Conflict, format!("runbook {name} is managed by another Terraform resource"))
        .hint("Choose another name, or remove the other resource first."))
}

/// Refuses a step that this controller's config or the namespace's grants do not allow, or that has an invalid signature.
fn check_steps(config: &Config, granted: &Namespace, runbook: &Runbook) -> Result<(), Problem> {
    for (step, body) in runbook.steps() {
        if step.on == Side::Controller {
            grants::check(granted, body)?;
        }
        let is_script = matches!(body.work, Work::Script { .. });
        if is_script && step.on == Side::Controller && !config.allow_scripts {
            let message = format!("step {} is a script on the controller, which its config does not allow", step.name);
            let hint = "Put `allow_scripts = true` in the file given to `lastrites serve --config`.";
            return Err(Problem::invalid(message).hint(hint));
        }
        check_signature(body).map_err(|why| {
            Problem::invalid(format!("the signature of step {} {why}", step.name))
                .hint("Sign the runbook again, with an ssh-ed25519 key.")
        })?;
        config.connections.check_step(body).map_err(|why| {
            let mut usable = config.connections.suitable_for(body);
            usable.retain(|name| granted.allows_connection(name));
            let usable = if usable.is_empty() { "none".to_owned() } else { usable.join(", ") };
            Problem::invalid(format!("step {}: {why}", step.name)).hint(format!(
                "Of that kind, this runbook can use {}. Connections are `[connections.NAME]` in the file given to \
                 `lastrites serve --config`.",
                printable(&usable)
            ))
        })?;
    }
    Ok(())
}

/// Checks the syntax of the scripts that run on the controller, with the controller's own shell. Each node checks
/// the scripts that run on it.
async fn check_controller_scripts(runbook: &Runbook) -> Result<(), Problem> {
    for script in runbook.scripts().filter(|script| script.step.on == Side::Controller) {
        let (text, user) = (script.text.to_owned(), script.user.map(str::to_owned));
        if let Ok(Err(why)) = tokio::task::spawn_blocking(move || check_syntax(&text, user.as_deref())).await {
            return Err(Problem::invalid(format!("{script}: {why}")));
        }
    }
    Ok(())
}

/// Only a node knows which signers it trusts. This refuses a signature that no node could accept, so that the
/// error appears now and not during a teardown.
fn check_signature(body: &StepBody) -> Result<(), &'static str> {
    let Some(text) = &body.signature else { return Ok(()) };
    let signature = SshSig::from_pem(text).ok().filter(|signature| signature.public_key().is_ed25519());
    let signature = signature.ok_or("is not by an ssh-ed25519 key")?;
    let signer = PublicKey::from(signature.public_key().clone());
    signer
        .verify(StepBody::SIGNATURE_NAMESPACE, &body.signed_bytes(), &signature)
        .map_err(|_| "does not match the step")
}
