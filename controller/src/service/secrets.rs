//! Lists, sets and deletes secrets.

use std::sync::Arc;

use lastrites_model::api::{Code, Page, Problem, SecretName, SecretRequest, SecretSummary};

use super::access::{Action, authorize};
use super::transaction;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, secrets};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, after: Option<&str>) -> Result<Page<SecretSummary>> {
    let scope = authorize(context, caller, Action::ListSecrets).await?;
    secrets::list(&mut context.store.read().await?, scope.namespace(), after).await
}

pub(crate) async fn set(
    context: &Context,
    caller: &Arc<Caller>,
    name: &SecretName,
    request: &SecretRequest,
) -> Result<SecretSummary> {
    let scope = authorize(context, caller, Action::ChangeSecrets).await?;
    request.check().map_err(Problem::invalid)?;
    transaction(context, &scope, async |tx| {
        let summary = secrets::set(tx, scope.namespace(), name, &request.value).await?;
        tx.audit(scope.namespace(), None, format!("secret {name} was set"));
        Ok(summary)
    })
    .await
}

pub(crate) async fn delete(context: &Context, caller: &Arc<Caller>, name: &SecretName) -> Result<SecretSummary> {
    let scope = authorize(context, caller, Action::ChangeSecrets).await?;
    transaction(context, &scope, async |tx| {
        let summary = secrets::delete(tx, scope.namespace(), name).await?.ok_or_else(|| not_found(name))?;
        tx.audit(scope.namespace(), None, format!("secret {name} was deleted"));
        Ok(summary)
    })
    .await
}

fn not_found(name: &SecretName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no secret {name}")).hint("`lastrites secret list` shows them.")
}
