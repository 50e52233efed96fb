//! The HTTPS API. Each submodule holds the routes of one kind of thing.

mod admission;
mod audit;
mod errors;
mod extract;
mod install;
mod keys;
mod nodes;
mod openapi;
mod restore;
mod rights;
mod runbooks;
mod runs;
mod secrets;
mod service;
mod tokens;
mod watch;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::{Router, middleware};
use lastrites_model::api::{Code, Problem};
use utoipa_axum::router::OpenApiRouter;

use crate::context::Context;
use crate::error::Error;

/// A runbook at its limit can take six times as much in JSON's escapes.
const BODY_LIMIT: usize = 8 << 20;

type Shared = State<Arc<Context>>;
type Routes = OpenApiRouter<Arc<Context>>;

/// Every route in here needs a key, with no doing of its own: an admin's, unless `rights` says less.
fn keyed_routes() -> Routes {
    [
        runbooks::routes(),
        tokens::routes(),
        nodes::routes(),
        runs::routes(),
        watch::routes(),
        keys::routes(),
        audit::routes(),
        secrets::routes(),
        restore::routes(),
        install::keyed_routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}

fn open_routes() -> Routes {
    service::routes().merge(install::open_routes())
}

pub(crate) fn router(context: &Arc<Context>) -> Router {
    let no_route = || async {
        let message = concat!("this controller has no such route: its release is ", env!("CARGO_PKG_VERSION"));
        Error::from(Problem::new(Code::Unsupported, message).hint("If the client is newer, upgrade the controller."))
    };
    Router::from(keyed_routes())
        .route_layer(middleware::from_fn_with_state(context.clone(), admission::admit))
        .merge(Router::from(open_routes()))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(context.clone())
}
