//! Routes for tokens.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::{Code, CreatedToken, Page, Problem, Token, TokenRequest};
use lastrites_model::{Secret, TokenId, check_labels};
use lastrites_protocol::message::Introduce;
use lastrites_protocol::random_bytes;
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{Routes, Shared};
use crate::error::Result;
use crate::fleet::membership::require_runbook;
use crate::store::{Actor, Tx, tokens};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(show_token, change_token, revoke_token))
}

/// Every token, oldest first, without its secret.
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", params(PageQuery), responses((status = OK, body = Page<Token>)))]
async fn list_tokens(State(context): Shared, Query(query): Query<PageQuery>) -> Result<Json<Page<Token>>> {
    let store = &context.store;
    Ok(Json(tokens::list(&mut store.read().await?, query.after.as_deref(), store.now()).await?))
}

/// Makes a token for new hosts to join with.
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", request_body = TokenRequest,
    responses((status = OK, body = CreatedToken)))]
async fn create_token(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Body(request): Body<TokenRequest>,
) -> Result<Json<CreatedToken>> {
    check(&request).map_err(Problem::invalid)?;
    let token = lastrites_protocol::Token {
        addresses: context.addresses.clone(),
        host_keys: context.host_keys.clone(),
        id: TokenId::random(),
        secret: Secret::new(random_bytes()),
    };
    let mut tx = context.store.begin(actor).await?;
    require_runbook(&mut tx, &request.runbook).await?;
    tokens::insert(&mut tx, &token.id, &token.secret, &request).await?;
    let details = existing(&mut tx, &token.id).await?;
    tx.audit(None, format!("{} was created for runbook {}", token.id, request.runbook));
    tx.commit().await?;
    Ok(Json(CreatedToken { token: token.encode(), details }))
}

/// One token, without its secret.
#[utoipa::path(get, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    responses((status = OK, body = Token)))]
async fn show_token(State(context): Shared, Path(id): Path<TokenId>) -> Result<Json<Token>> {
    let store = &context.store;
    Ok(Json(tokens::get(&mut store.read().await?, &id, store.now()).await?.ok_or_else(|| no_token(&id))?))
}

/// Changes what a token grants, and its limits. Its time to live still counts from its creation.
/// Nodes that have joined keep what they were given, and a revoked token stays revoked.
#[utoipa::path(put, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    request_body = TokenRequest, responses((status = OK, body = Token)))]
async fn change_token(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<TokenId>,
    Body(request): Body<TokenRequest>,
) -> Result<Json<Token>> {
    check(&request).map_err(Problem::invalid)?;
    let mut tx = context.store.begin(actor).await?;
    let token = existing(&mut tx, &id).await?;
    if token.runbook != request.runbook {
        require_runbook(&mut tx, &request.runbook).await?;
    }
    tokens::update(&mut tx, &token, &request).await?;
    let token = existing(&mut tx, &id).await?;
    tx.audit(None, format!("{id} was changed"));
    tx.commit().await?;
    Ok(Json(token))
}

/// Stops a token from admitting more nodes. Those that have joined carry on.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    responses((status = OK, body = Token)))]
async fn revoke_token(
    State(context): Shared,
    Extension(actor): Extension<Actor>,
    Path(id): Path<TokenId>,
) -> Result<Json<Token>> {
    let mut tx = context.store.begin(actor).await?;
    tokens::revoke(&mut tx, &id).await?;
    let token = existing(&mut tx, &id).await?;
    tx.audit(None, format!("{id} was revoked"));
    tx.commit().await?;
    Ok(Json(token))
}

fn check(request: &TokenRequest) -> std::result::Result<(), String> {
    let fits =
        |pattern: &String| (1..=Introduce::FIELD_LIMIT).contains(&pattern.len()) && !pattern.contains(char::is_control);
    if request.uses == Some(0) || request.ttl_ms == Some(0) {
        return Err("a token with no uses or no time to live could admit nobody".to_owned());
    }
    if !request.name_pattern.iter().all(fits) {
        return Err(format!("a name pattern must be 1 to {} bytes of printable text", Introduce::FIELD_LIMIT));
    }
    check_labels(&request.labels)
}

async fn existing(tx: &mut Tx<'_>, id: &TokenId) -> Result<Token> {
    let now = tx.now();
    Ok(tokens::get(tx, id, now).await?.ok_or_else(|| no_token(id))?)
}

fn no_token(id: &TokenId) -> Problem {
    Problem::new(Code::NotFound, format!("there is no token {id}")).hint("`lastrites token list` shows them.")
}
