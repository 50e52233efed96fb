//! Whether a `lastrites_runbook` may have a name, so that two states never share a runbook unawares.

use lastrites_client::Client;
use lastrites_model::api::{Node, NodeState, Owner, RunbookSummary, TokenState};
use lastrites_model::random_id;
use lastrites_model::runbook::RunbookName;
use lastrites_terraform_core::verdict::{listed, shared_runbook};
use lastrites_terraform_core::verdict_file::RunbookVerdict;

use crate::oversight::PARENT;
use crate::plugin::Diagnostic;
use crate::provider::{Provider, digest};

/// It begins with where its state is, by which a create knows its own earlier try.
pub(crate) fn new_owner() -> Owner {
    random_id(&origin().unwrap_or("owner".to_owned())).parse().expect("it is hex digits and a dash")
}

fn origin() -> Option<String> {
    PARENT.as_ref().ok().map(|parent| digest(&parent.state_location()))
}

pub(crate) async fn verdict(provider: &Provider, name: &RunbookName) -> Option<RunbookVerdict> {
    provider.verdicts().await?.runbooks.remove(name)
}

/// Those in service that have this runbook, even if it is deleted.
pub(crate) async fn users(client: &Client, name: &RunbookName) -> Result<Vec<Node>, Diagnostic> {
    let mut nodes = client.nodes(None).await?;
    nodes.retain(|node| node.runbook == *name && matches!(node.state, NodeState::InService | NodeState::TearingDown));
    Ok(nodes)
}

/// Fails unless the name is free, or passes from a resource of this state that goes.
pub(crate) async fn require_name(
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
    let passes = verdict.as_ref().is_some_and(|verdict| match existing.map(|it| &it.owner) {
        _ if verdict.stays => false,
        None => verdict.owner.is_some() || !verdict.is_shared,
        Some(None) => verdict.goes && (verdict.owner.is_some() || !verdict.is_shared),
        Some(owner) => verdict.goes && verdict.owner == *owner,
    });
    if passes {
        return Ok(());
    }
    let Some(existing) = existing else {
        let users = listed(&users.iter().collect::<Vec<_>>());
        let detail = format!(
            "Its new text would run on {users}. Give this one another name, or use `lastrites node forget` on hosts that \
             are gone. If they are yours, set it with `lastrites runbook set`, and import it."
        );
        let summary = format!("Runbook {name} is deleted, but nodes in service still use it");
        return Err(Diagnostic::new(summary, detail).at("name"));
    };
    if users.is_empty() && verdict.is_none_or(|verdict| !verdict.stays) && is_own_leftover(client, existing).await? {
        return Ok(());
    }
    let detail = format!(
        "Two states that shared it would run each other's edits on their hosts. Give this one another name. If no other \
         state manages it, import it instead: its id is \"{name}\"."
    );
    Err(Diagnostic::new(format!("Runbook {name} exists already, and is not this resource's"), detail).at("name"))
}

/// An apply from here has made it, and died before it could write that in the state.
async fn is_own_leftover(
    client: &Client,
    RunbookSummary { name, owner, .. }: &RunbookSummary,
) -> Result<bool, Diagnostic> {
    let is_from_here = owner.as_ref().zip(origin()).is_some_and(|(owner, origin)| owner.as_str().starts_with(&origin));
    Ok(is_from_here && client.tokens().await?.iter().all(|it| it.runbook != *name || it.state == TokenState::Revoked))
}

/// For a runbook from before there were owners, which another state may have too.
pub(crate) async fn require_unshared(provider: &Provider, name: &RunbookName) -> Result<(), Diagnostic> {
    let users = users(provider.client()?, name).await?;
    if users.is_empty() || verdict(provider, name).await.is_some_and(|verdict| !verdict.is_shared) {
        return Ok(());
    }
    Err(shared_runbook("ADDRESS", name, &users.iter().collect::<Vec<_>>()).into())
}
