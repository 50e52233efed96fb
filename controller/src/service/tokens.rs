//! Lists, creates, changes and revokes join tokens.

use lastrites_model::api::{Code, CreatedToken, Page, Problem, Token, TokenRequest};
use lastrites_model::{Secret, TokenId, check_labels};
use lastrites_protocol::message::Introduce;
use lastrites_protocol::random_bytes;

use super::{runbooks, transaction};
use crate::context::Context;
use crate::error::Result;
use crate::store::{Actor, Tx, tokens};

pub(crate) async fn list(context: &Context, after: Option<&str>) -> Result<Page<Token>> {
    tokens::list(&mut context.store.read().await?, after, context.store.now()).await
}

pub(crate) async fn get(context: &Context, id: &TokenId) -> Result<Token> {
    let token = tokens::get(&mut context.store.read().await?, id, context.store.now()).await?;
    Ok(token.ok_or_else(|| not_found(id))?)
}

pub(crate) async fn create(context: &Context, actor: &Actor, request: &TokenRequest) -> Result<CreatedToken> {
    validate(request).map_err(Problem::invalid)?;
    let token = lastrites_protocol::Token {
        addresses: context.addresses.clone(),
        host_keys: context.host_keys.clone(),
        id: TokenId::random(),
        secret: Secret::new(random_bytes()),
    };
    transaction(context, actor, async |tx| {
        runbooks::require(tx, &request.runbook).await?;
        tokens::insert(tx, &token.id, &token.secret, request).await?;
        let details = existing(tx, &token.id).await?;
        tx.audit(None, format!("{} was created for runbook {}", token.id, request.runbook));
        Ok(CreatedToken { token: token.encode(), details })
    })
    .await
}

pub(crate) async fn change(context: &Context, actor: &Actor, id: &TokenId, request: &TokenRequest) -> Result<Token> {
    validate(request).map_err(Problem::invalid)?;
    transaction(context, actor, async |tx| {
        let token = existing(tx, id).await?;
        if token.runbook != request.runbook {
            runbooks::require(tx, &request.runbook).await?;
        }
        tokens::update(tx, &token, request).await?;
        tx.audit(None, format!("{id} was changed"));
        existing(tx, id).await
    })
    .await
}

pub(crate) async fn revoke(context: &Context, actor: &Actor, id: &TokenId) -> Result<Token> {
    transaction(context, actor, async |tx| {
        tokens::revoke(tx, id).await?;
        tx.audit(None, format!("{id} was revoked"));
        existing(tx, id).await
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

async fn existing(tx: &mut Tx<'_>, id: &TokenId) -> Result<Token> {
    let now = tx.now();
    Ok(tokens::get(tx, id, now).await?.ok_or_else(|| not_found(id))?)
}

fn not_found(id: &TokenId) -> Problem {
    Problem::new(Code::NotFound, format!("there is no token {id}")).hint("`lastrites token list` shows them.")
}
