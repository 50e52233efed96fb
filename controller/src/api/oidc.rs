//! The route on which a CI job gets its API key.

use std::net::SocketAddr;

use axum::extract::{DefaultBodyLimit, State};
use axum::{Extension, Json};
use lastrites_model::api::{Code, CreatedKey, ErrorBody, ExchangeRequest, Problem};
use utoipa_axum::routes;

use super::extract::Body;
use super::{AppState, Routes};
use crate::error::Result;
use crate::service::oidc;

/// The route needs no API key, so anyone can make the controller buffer this much.
const BODY_LIMIT: usize = 32 << 10;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(exchange_id_token)).layer(DefaultBodyLimit::max(BODY_LIMIT))
}

/// Exchange an ID token for an API key.
///
/// A rule in the controller's config must admit the token. The key has that rule's role and time to live.
#[utoipa::path(post, path = "/v1/oidc/keys", tag = "access", request_body = ExchangeRequest,
    responses((status = OK, body = CreatedKey), (status = UNAUTHORIZED, body = ErrorBody)))]
async fn exchange_id_token(
    State(context): AppState,
    Extension(peer): Extension<SocketAddr>,
    Body(request): Body<ExchangeRequest>,
) -> Result<Json<CreatedKey>> {
    // Use a separate task, so that a caller that disconnects cannot cancel the request in the middle of a commit.
    let exchanged = tokio::spawn(async move { oidc::exchange(&context, &request, peer.ip()).await }).await;
    exchanged.map_err(|_| Problem::new(Code::Internal, "the controller failed: see its log"))?.map(Json)
}
