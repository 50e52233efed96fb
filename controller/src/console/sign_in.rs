//! Signing in, with an API key or a link, and signing out.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{Html, IntoResponse, Redirect, Response};
use lastrites_model::Secret;
use lastrites_model::api::{Code, NamespaceName, Problem};
use maud::html;

use super::params::Params;
use super::request::Request;
use super::{cookies, layout, middleware, widgets};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::service::sessions::{self, Credential};
use crate::store::Actor;

pub(super) async fn show(RawQuery(query): RawQuery) -> Html<String> {
    page(&Params::parse(query.unwrap_or_default().as_bytes()).unwrap_or_default(), None)
}

pub(super) async fn submit(
    State(context): State<Arc<Context>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let params = Params::of_form(body).await;
    let signed_in = async {
        let params = params.as_ref().map_err(Problem::clone)?;
        middleware::check_origin(&context, &headers)?;
        let link = params.text("code").map(|code| Credential::Link(Secret::new(code)));
        let key = || Credential::ApiKey(Secret::new(params.text("api_key").unwrap_or_default()));
        let session = sessions::sign_in(&context, link.unwrap_or_else(key), peer.ip()).await?;
        Ok::<_, Error>((cookies::set(&context, &session), Redirect::to(destination(params))).into_response())
    };
    let refusal = match signed_in.await {
        Ok(response) => return response,
        Err(error) => error.into_response(),
    };
    let problem = refusal.extensions().get::<Problem>();
    if let Some(Problem { code, message, .. }) = problem.filter(|problem| problem.code != Code::Internal) {
        context.metrics.keys_refused.inc_by((*code == Code::Unauthorized).into());
        let (actor, what) = (Actor::Anonymous(peer.ip()), format!("POST /ui/sign-in: {message}"));
        context.record_refusal(actor, peer.ip(), NamespaceName::default(), None, &what).await;
    }
    (refusal.status(), page(&params.unwrap_or_default(), problem)).into_response()
}

pub(super) async fn sign_out(request: Request) -> Result<impl IntoResponse> {
    sessions::sign_out(&request.context, &request.caller, &request.session).await?;
    Ok((cookies::clear(&request.context), Redirect::to("/ui/sign-in")))
}

/// Never another site, and never the empty response that an open page polls.
fn destination(params: &Params) -> &str {
    let is_page = |next: &&str| next.starts_with("/ui/ns/") || next.starts_with("/ui/runs/");
    params.get("next").filter(is_page).filter(|next| next.bytes().all(|byte| byte.is_ascii_graphic())).unwrap_or("/ui")
}

fn page(params: &Params, problem: Option<&Problem>) -> Html<String> {
    let body = html! {
        @if let Some(problem) = problem { (widgets::problem(problem)) }
        @if params.get("ended").is_some() { p { "Your session has expired, or its API key no longer works." } }
        form #sign-in .stack method="post" action="/ui/sign-in" {
            input type="hidden" name="next" value=(destination(params));
            input type="hidden" name="code";
            label .field {
                span { "API key" }
                input type="password" name="api_key" required autofocus autocomplete="current-password" placeholder="lrk1_…";
            }
            button .primary { "Sign in" }
        }
        p .muted { "Or run " code { "lastrites ui" } " for a link that signs you in." }
    };
    layout::bare("Sign in", body)
}
