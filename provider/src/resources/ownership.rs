//! Decides whether a `lastrites_runbook` may use a name, so that two states never share a runbook by accident.

use lastrites_client::Client;
use lastrites_model::api::{Node, Owner, RunbookSummary, TokenState};
use lastrites_model::random_id;
use lastrites_model::runbook::RunbookName;
use lastrites_terraform_core::evaluation::shared_runbook_error;
use lastrites_terraform_core::fleet::{describe_nodes, is_serving};
use lastrites_terraform_core::provider_contract::verdict_file::RunbookVerdict;

use crate::parent_plan::PARENT;
use crate::plugin::Diagnostic;
use crate::provider::{Provider, digest};

/// An owner starts with a digest of the state's location, so that a create can recognize its own earlier attempt.
pub(super) fn new_owner() -> Owner {
    random_id(&origin().unwrap_or("owner".to_owned())).parse().expect("an owner may have hex digits and a dash")
}

fn origin() -> Option<String> {
    PARENT.as_ref().ok().map(|parent| digest(&parent.state_location()))
}

pub(super) async fn verdict(provider: &Provider, name: &RunbookName) -> Option<RunbookVerdict> {
    provider.with_verdicts(|verdicts| verdicts.runbooks.get(name).cloned()).await?
}

/// The live nodes that use this runbook, even if the runbook is deleted.
pub(super) async fn users(client: &Client, name: &RunbookName) -> Result<Vec<Node>, Diagnostic> {
    let mut nodes = client.nodes(None).await?;
    nodes.retain(|node| node.runbook == *name && is_serving(node));
    Ok(nodes)
}

/// Fails unless the name is free, or is taken over from a resource of this state that the plan destroys.
pub(super) async fn require_name(
    provider: &Provider,
    name: &RunbookName,
    existing: Option<&RunbookSummary>,
) -> Result<(), Diagnostic> {
    let client = provider.client()?;
    let users = users(client, name).await?;
    if existing.is_none() && users.is_empty() {
        return Ok(());
    }
    let verdict = verdict(provider, name).await;
    let is_taken_over = verdict.as_ref().is_some_and(|verdict| match existing.map(|it| &it.owner) {
        _ if verdict.stays => false,
        None => verdict.owner.is_some() || !verdict.is_shared,
        Some(None) => verdict.is_destroyed && (verdict.owner.is_some() || !verdict.is_shared),
        Some(owner) => verdict.is_destroyed && verdict.owner == *owner,
    });
    if is_taken_over {
        return Ok(());
    }
    let Some(existing) = existing else {
        let users = describe_nodes(&users.iter().collect::<Vec<_>>());
        let detail = format!(
            "Its new text would run on {users}. Give this resource another name, or run `lastrites node forget` on \
             nodes whose hosts no longer exist. If the nodes are yours, set the runbook with `lastrites runbook set`, \
             and import it."
        );
        let summary = format!("Runbook {name} is deleted, but nodes in service still use it");
        return Err(Diagnostic::new(summary, detail).at("name"));
    };
    if users.is_empty() && verdict.is_none_or(|verdict| !verdict.stays) && is_own_leftover(client, existing).await? {
        return Ok(());
    }
    let detail = format!(
        "If two states shared it, each would run the other's edits on its hosts. Give this resource another name. If \
         no other state manages the runbook, import it instead: its id is \"{name}\"."
    );
    Err(Diagnostic::new(format!("Runbook {name} exists already, and this resource does not own it"), detail).at("name"))
}

/// Whether an apply of this state created the runbook, and crashed before it could record that in the state.
async fn is_own_leftover(
    client: &Client,
    RunbookSummary { name, owner, .. }: &RunbookSummary,
) -> Result<bool, Diagnostic> {
    let is_from_here = owner.as_ref().zip(origin()).is_some_and(|(owner, origin)| owner.as_str().starts_with(&origin));
    Ok(is_from_here && client.tokens().await?.iter().all(|it| it.runbook != *name || it.state == TokenState::Revoked))
}

/// For a runbook from a release that had no owners, which another state may also manage.
pub(super) async fn require_unshared(provider: &Provider, name: &RunbookName) -> Result<(), Diagnostic> {
    let users = users(provider.client()?, name).await?;
    if users.is_empty() || verdict(provider, name).await.is_some_and(|verdict| !verdict.is_shared) {
        return Ok(());
    }
    Err(shared_runbook_error("ADDRESS", name, &users.iter().collect::<Vec<_>>()).into())
}
