//! Lists, sets and deletes secrets.

use lastrites_model::api::{Code, Page, Problem, SecretName, SecretRequest, SecretSummary};

use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, secrets};

pub(crate) async fn list(context: &Context, after: Option<&str>) -> Result<Page<SecretSummary>> {
    secrets::list(&mut context.store.read().await?, after).await
}

pub(crate) async fn set(
    context: &Context,
    actor: &Actor,
    name: &SecretName,
    request: &SecretRequest,
) -> Result<SecretSummary> {
    request.check().map_err(Problem::invalid)?;
    transaction(context, actor, async |tx| {
        let summary = secrets::set(tx, name, &request.value).await?;
        tx.audit(None, format!("secret {name} was set"));
        Ok(summary)
    })
    .await
}

pub(crate) async fn delete(context: &Context, actor: &Actor, name: &SecretName) -> Result<SecretSummary> {
    transaction(context, actor, async |tx| {
        let summary = secrets::delete(tx, name).await?.ok_or_else(|| not_found(name))?;
        tx.audit(None, format!("secret {name} was deleted"));
        Ok(summary)
    })
    .await
}

fn not_found(name: &SecretName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no secret {name}")).hint("`lastrites secret list` shows them.")
}
