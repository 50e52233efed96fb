//! The HTTPS API. Each resource has a file of routes. A handler only extracts the request, calls one function of
//! [`crate::service`], and wraps the result.
//!
//! To add a route:
//!
//! 1. Define its request and response types in `model/src/api/`.
//! 2. Write the use case in [`crate::service`]. Its authorization, checks, transaction and audit entry belong there.
//! 3. Write the handler in its resource's file, under a `#[utoipa::path]` that declares its query and body. A
//!    query or body that is not declared is refused. The function's name is the `operationId`, and the first line
//!    of its doc comment is the summary in the API reference.
//! 4. Add the handler to `routes()` in the same file. For a new file, also add a line to [`keyed_routes`].
//! 5. Add the route and the use case's action to the table in [`actions`].
//! 6. Update the snapshot of the OpenAPI document: run the tests with `INSTA_UPDATE=always`.

mod actions;
mod audit;
mod auth;
mod download;
mod errors;
pub(crate) mod extract;
mod groups;
mod health;
mod install;
mod keys;
mod namespaces;
mod nodes;
mod notices;
mod notifications;
mod oidc;
mod openapi;
mod provider_mirror;
mod restore;
mod rolls;
mod runbooks;
mod runs;
mod secrets;
mod sign_in;
mod status;
mod tokens;
mod upgrades;
mod watch;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::{Extension, Router, middleware};
use lastrites_model::api::{Code, Problem};
use utoipa_axum::router::OpenApiRouter;

use crate::context::Context;
use crate::error::Error;
use crate::store::Caller;

/// JSON escapes can make a runbook of the maximum size six times larger.
const BODY_LIMIT: usize = 8 << 20;

type AppState = State<Arc<Context>>;
/// The sender of a request that needs an API key.
type Authenticated = Extension<Arc<Caller>>;
type Routes = OpenApiRouter<Arc<Context>>;

/// The routes that need an API key. [`auth`] checks the key, so the handlers do not.
fn keyed_routes() -> Routes {
    [
        runbooks::routes(),
        tokens::routes(),
        nodes::routes(),
        upgrades::routes(),
        runs::routes(),
        watch::routes(),
        status::routes(),
        rolls::routes(),
        notifications::routes(),
        notices::routes(),
        groups::routes(),
        namespaces::routes(),
        keys::routes(),
        sign_in::routes(),
        audit::routes(),
        secrets::routes(),
        restore::routes(),
        install::keyed_routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}

/// The routes that need no API key.
fn open_routes() -> Routes {
    health::routes().merge(install::open_routes()).merge(oidc::routes()).merge(provider_mirror::routes())
}

pub(crate) fn router(context: &Arc<Context>) -> Router {
    let no_route = || async {
        let message = concat!("this controller has no such route: its release is ", env!("CARGO_PKG_VERSION"));
        Error::from(Problem::new(Code::Unsupported, message).hint("If the client is newer, upgrade the controller."))
    };
    Router::from(keyed_routes())
        .route_layer(middleware::from_fn_with_state(context.clone(), auth::authenticate))
        .merge(Router::from(open_routes()))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(context.clone())
}
