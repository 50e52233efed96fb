//! Routes for join tokens.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::TokenId;
use lastrites_model::api::{CreatedToken, Page, Token, TokenRequest};
use utoipa_axum::routes;

use super::extract::{Body, PageQuery, Path, Query};
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::tokens;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(show_token, change_token, revoke_token))
}

/// List join tokens.
///
/// The list is sorted oldest first, and contains no secrets.
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", params(PageQuery),
    responses((status = OK, body = Page<Token>)))]
async fn list_tokens(
    State(context): AppState,
    Extension(caller): Authenticated,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<Token>>> {
    tokens::list(&context, &caller, query.after.as_deref()).await.map(Json)
}

/// Create a join token for new hosts.
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", request_body = TokenRequest,
    responses((status = OK, body = CreatedToken)))]
async fn create_token(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<TokenRequest>,
) -> Result<Json<CreatedToken>> {
    tokens::create(&context, &caller, &request).await.map(Json)
}

/// Show a join token, without its secret.
#[utoipa::path(get, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    responses((status = OK, body = Token)))]
async fn show_token(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<TokenId>,
) -> Result<Json<Token>> {
    tokens::get(&context, &caller, &id).await.map(Json)
}

/// Change a join token's runbook, labels and limits.
///
/// The time to live still counts from the token's creation. Nodes that have already joined do not change, and a
/// revoked token stays revoked.
#[utoipa::path(put, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    request_body = TokenRequest, responses((status = OK, body = Token)))]
async fn change_token(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<TokenId>,
    Body(request): Body<TokenRequest>,
) -> Result<Json<Token>> {
    tokens::change(&context, &caller, &id, &request).await.map(Json)
}

/// Revoke a join token.
///
/// No more hosts can join with the token. Nodes that have already joined are not affected.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    responses((status = OK, body = Token)))]
async fn revoke_token(
    State(context): AppState,
    Extension(caller): Authenticated,
    Path(id): Path<TokenId>,
) -> Result<Json<Token>> {
    tokens::revoke(&context, &caller, &id).await.map(Json)
}
