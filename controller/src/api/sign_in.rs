//! The route for a link into the console.

use axum::extract::State;
use axum::{Extension, Json};
use lastrites_model::api::SignInLink;
use utoipa_axum::routes;

use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::sessions;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(create_sign_in_link))
}

/// Create a link that signs a browser in to the console.
///
/// It works once, within five minutes. The session has the permissions of the API key, and ends with it.
#[utoipa::path(post, path = "/v1/sign-in-links", tag = "access", responses((status = OK, body = SignInLink)))]
async fn create_sign_in_link(State(context): AppState, Extension(caller): Authenticated) -> Result<Json<SignInLink>> {
    sessions::create_link(&context, &caller).await.map(Json)
}
