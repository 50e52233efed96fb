//! Lists, sets, renames and deletes runbooks.

use lastrites_model::api::{self, Claim, Code, Page, Problem, RunbookSummary};
use lastrites_model::runbook::{Runbook, RunbookName, Side, Source};
use lastrites_protocol::{StepBody, Work};
use lastrites_script::check_syntax;
use russh::keys::PublicKey;
use russh::keys::ssh_key::SshSig;

use super::transaction;
use crate::built_ins::signatures;
use crate::config::Config;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, Conn, runbooks};

pub(crate) async fn list(context: &Context, after: Option<&str>) -> Result<Page<RunbookSummary>> {
    runbooks::list(&mut context.store.read().await?, after).await
}

pub(crate) async fn get(context: &Context, name: &RunbookName) -> Result<api::Runbook> {
    existing(&mut context.store.read().await?, name).await
}

/// Creates the runbook, or adds a version if the source has changed. If `claim` has a previous name, that
/// runbook's nodes and tokens move to this one, and it is deleted.
pub(crate) async fn set(
    context: &Context,
    actor: &Actor,
    name: &RunbookName,
    source: Source,
    claim: &Claim,
) -> Result<RunbookSummary> {
    let (source, runbook) = source.reload(&signatures()).map_err(|errors| Problem::invalid(errors.to_string()))?;
    check_steps(&context.config, &runbook)?;
    check_controller_scripts(&runbook).await?;
    transaction(context, actor, async |tx| {
        let current = runbooks::get(tx, name).await?;
        current.iter().try_for_each(|current| check_owner(&current.summary, claim))?;
        if current.is_none_or(|current| current.source != source) {
            let version = runbooks::add_version(tx, name, &source, &runbook).await?;
            tx.audit(None, format!("runbook {name} was set to version {version}"));
        }
        if let Some(owner) = &claim.owner {
            runbooks::set_owner(tx, name, owner).await?;
        }
        // If the request is a retry, the previous runbook is already deleted.
        if let Some(previous) = claim.previous_name.as_ref().filter(|previous| *previous != name)
            && let Some(old) = runbooks::get(tx, previous).await?
        {
            check_owner(&old.summary, claim)?;
            runbooks::move_nodes_and_tokens(tx, previous, name).await?;
            runbooks::delete(tx, previous).await?;
            tx.audit(None, format!("runbook {previous} was renamed to {name}"));
        }
        Ok(existing(tx, name).await?.summary)
    })
    .await
}

pub(crate) async fn delete(
    context: &Context,
    actor: &Actor,
    name: &RunbookName,
    claim: &Claim,
) -> Result<RunbookSummary> {
    transaction(context, actor, async |tx| {
        let summary = existing(tx, name).await?.summary;
        check_owner(&summary, claim)?;
        runbooks::delete(tx, name).await?;
        tx.audit(None, format!("runbook {name} was deleted"));
        Ok(summary)
    })
    .await
}

/// Fails if the runbook does not exist or is deleted.
pub(super) async fn require(conn: &mut Conn, name: &RunbookName) -> Result<()> {
    if runbooks::exists(conn, name).await? { Ok(()) } else { Err(not_found(name).into()) }
}

async fn existing(conn: &mut Conn, name: &RunbookName) -> Result<api::Runbook> {
    Ok(runbooks::get(conn, name).await?.ok_or_else(|| not_found(name))?)
}

fn not_found(name: &RunbookName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no runbook {name}"))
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

/// Refuses a step that this controller's config does not allow, or that has an invalid signature.
fn check_steps(config: &Config, runbook: &Runbook) -> Result<(), Problem> {
    for (step, body) in runbook.outline.steps.iter().zip(&runbook.bodies) {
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
            Problem::invalid(format!("step {}: {why}", step.name))
                .hint("Connections are `[connections.NAME]` in the file given to `lastrites serve --config`.")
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
