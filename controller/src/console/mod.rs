//! The web console, under `/ui`. The server renders each page, and `assets/console.js` fetches it again to keep it
//! current.
//!
//! A handler gets a [`Request`](request::Request), calls [`crate::service`] as the API does, and returns a
//! [`Page`](layout::Page) or an error. [`middleware`] has checked the session and the form's origin by then, and puts
//! either result into the [`layout`].
//!
//! Templates escape every value, and nothing here builds HTML from strings. A `GET` changes nothing, and a `POST`
//! calls its use case with a [precondition](crate::service::preconditions).

mod actions;
mod assets;
mod cookies;
mod layout;
mod middleware;
mod pages;
mod params;
mod request;
mod sign_in;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{get, post};
use lastrites_model::api::{Code, Problem};

use self::pages::{audit, findings, groups, keys, node, nodes, output, overview, roll, run, runbooks, runs, tokens};
use crate::context::Context;
use crate::error::Error;

pub(crate) fn router(context: &Arc<Context>) -> Router {
    let in_namespace = Router::new()
        .route("/", get(overview::show))
        .route("/findings/{id}", get(findings::list))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{id}", get(node::show))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(run::show))
        .route("/runs/{id}/output", get(output::show))
        .route("/runs/{id}/download", get(output::download))
        .route("/rolls/{id}", get(roll::show))
        .route("/confirm", get(actions::confirm).post(actions::submit))
        .route("/runbooks", get(runbooks::list))
        .route("/runbooks/{id}", get(runbooks::show))
        .route("/runbooks/{id}/diff", get(runbooks::diff))
        .route("/groups", get(groups::list))
        .route("/groups/{id}", get(groups::show))
        .route("/tokens", get(tokens::list).post(tokens::create))
        .route("/tokens/{id}/revoke", get(tokens::confirm_revocation).post(tokens::revoke))
        .route("/keys", get(keys::list).post(keys::create))
        .route("/keys/{id}/revoke", get(keys::confirm_revocation).post(keys::revoke))
        .route("/audit", get(audit::list));
    let to_console = get(async || Redirect::to("/ui"));
    Router::new()
        .nest("/ui/ns/{namespace}", in_namespace)
        .route("/ui", get(async |request: request::Request| Redirect::to(&request.link(""))))
        .route("/ui/runs/{id}", get(run::find))
        .route("/ui/ping", get(async || StatusCode::NO_CONTENT))
        .route("/ui/sign-out", post(sign_in::sign_out))
        .route("/ui/{*rest}", get(async || Error::from(Problem::new(Code::NotFound, "there is no such page"))))
        .route_layer(from_fn_with_state(context.clone(), middleware::with_session))
        .route("/ui/sign-in", get(sign_in::show).post(sign_in::submit))
        .route("/ui/assets/{id}", get(assets::serve))
        .route("/ui/", to_console.clone())
        .route("/", to_console)
        .route_layer(from_fn(middleware::protect))
        .with_state(context.clone())
}
