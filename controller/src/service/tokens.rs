//! Lists, creates, changes and revokes join tokens.

use std::sync::Arc;

use lastrites_model::api::{Code, CreatedToken, Page, Problem, Token, TokenRequest};
use lastrites_model::{Secret, TokenId, check_labels};
use lastrites_protocol::message::Introduce;
use lastrites_protocol::random_bytes;

use super::access::{Action, Scope, authorize};
use super::{runbooks, transaction};
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, Tx, tokens};

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, after: Option<&str>) -> Result<Page<Token>> {
    let scope = authorize(context, caller, Action::ReadTokens).await?;
    tokens::list(&mut context.store.read().await?, scope.namespace(), after, context.store.now()).await
}

/// One short page, newest first, and the number of all tokens.
pub(crate) async fn newest(context: &Context, caller: &Arc<Caller>, offset: u32) -> Result<(Vec<Token>, u64)> {
    let scope = authorize(context, caller, Action::ReadTokens).await?;
    tokens::newest(&mut context.store.read().await?, scope.namespace(), offset, context.store.now()).await
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, id: &TokenId) -> Result<Token> {
    let scope = authorize(context, caller, Action::ReadTokens).await?;
    let token = tokens::get(&mut context.store.read().await?, scope.namespace(), id, context.store.now()).await?;
    Ok(token.ok_or_else(|| not_found(id))?)
}

pub(crate) async fn create(context: &Context, caller: &Arc<Caller>, request: &TokenRequest) -> Result<CreatedToken> {
    let scope = authorize(context, caller, Action::ChangeTokens).await?;
    validate(request).map_err(Problem::invalid)?;
    let token = lastrites_protocol::Token {
        addresses: context.addresses.clone(),
        host_keys: context.host_keys.clone(),
        id: TokenId::random(),
        secret: Secret::new(random_bytes()),
    };
    transaction(context, &scope, async |tx| {
        runbooks::require(tx, &scope, &request.runbook).await?;
        tokens::insert(tx, scope.namespace(), &token.id, &token.secret, request).await?;
        let details = existing(tx, &scope, &token.id).await?;
        tx.audit(scope.namespace(), None, format!("{} was created for runbook {}", token.id, request.runbook));
        Ok(CreatedToken { token: token.encode(), details })
    })
    .await
}

pub(crate) async fn change(
    context: &Context,
    caller: &Arc<Caller>,
    id: &TokenId,
    request: &TokenRequest,
) -> Result<Token> {
    let scope = authorize(context, caller, Action::ChangeTokens).await?;
    validate(request).map_err(Problem::invalid)?;
    transaction(context, &scope, async |tx| {
        let token = existing(tx, &scope, id).await?;
        if token.runbook != request.runbook {
            runbooks::require(tx, &scope, &request.runbook).await?;
        }
        tokens::update(tx, &token, request).await?;
        tx.audit(scope.namespace(), None, format!("{id} was changed"));
        existing(tx, &scope, id).await
    })
    .await
}

pub(crate) async fn revoke(context: &Context, caller: &Arc<Caller>, id: &TokenId) -> Result<Token> {
    let scope = authorize(context, caller, Action::ChangeTokens).await?;
    transaction(context, &scope, async |tx| {
        existing(tx, &scope, id).await?;
        tokens::revoke(tx, id).await?;
        tx.audit(scope.namespace(), None, format!("{id} was revoked"));
        existing(tx, &scope, id).await
    })
    .await
}

fn validate(request: &TokenRequest) -> Result<(), String> {
    let is_valid =
        |pattern: &String| (1..=Introduce::FIELD_LIMIT).contains(&pattern.len()) && !pattern.contains(char::is_control);
    if request.uses == Some(0) || request.ttl_ms == Some(0) {
        return Err("a token's uses and time to live must be more than 0, or it could admit nobody".to_owned());
    }
    if !request.name_pattern.iter().all(is_valid) {
        return Err(format!("a name pattern must be 1 to {} bytes of printable text", Introduce::FIELD_LIMIT));
    }
    check_labels(&request.labels)
}

async fn existing(tx: &mut Tx<'_>, scope: &Scope, id: &TokenId) -> Result<Token> {
    let now = tx.now();
    Ok(tokens::get(tx, scope.namespace(), id, now).await?.ok_or_else(|| not_found(id))?)
}

fn not_found(id: &TokenId) -> Problem {
    Problem::new(Code::NotFound, format!("there is no token {id}")).hint("`lastrites token list` shows them.")
}
