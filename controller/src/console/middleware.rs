//! What happens around every handler: security headers, the checks against forged requests, the session, and the audit
//! of refusals.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, RawPathParams, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, RequestPartsExt};
use lastrites_model::api::{Code, NamespaceName, Problem};

use super::cookies;
use super::layout::{self, Page};
use super::params::{Params, parse_field, query};
use super::request::{Request, SignedIn};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::service::sessions;
use crate::store::Actor;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// For every route of the console.
pub(super) async fn protect(request: axum::extract::Request, next: Next) -> Response {
    // Use a separate task, so that a browser that disconnects cannot cancel the request in the middle of a commit.
    let failed = |_| layout::bare_error(Problem::new(Code::Internal, "the controller failed: see its log").into());
    let mut response = tokio::spawn(next.run(request)).await.unwrap_or_else(failed);
    for (name, value) in HEADERS {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a form that a page of another origin has sent. That includes another port of this host, which `SameSite`
/// does not exclude.
pub(super) fn check_origin(context: &Context, headers: &HeaderMap) -> Result<(), Problem> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin == context.console_url || origin.strip_prefix("https://") == text("host"),
        // Every browser sends one of the two with a form.
        (None, None) => true,
    };
    if is_own {
        Ok(())
    } else {
        Err(Problem::new(Code::Forbidden, "nothing was done, because another site sent the form"))
    }
}

/// For every route that needs a session.
pub(super) async fn with_session(
    State(context): State<Arc<Context>>,
    Extension(peer): Extension<SocketAddr>,
    route: MatchedPath,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let (method, session) = (parts.method.clone(), cookies::read(&context, &parts.headers));
    let had_cookie = session.is_some();
    let found = match &session {
        Some(session) => sessions::authenticate(&context, session, peer.ip()).await,
        None => Ok(None),
    };
    let (session, (mut caller, expires_at)) = match (session, found) {
        (_, Err(error)) => return layout::bare_error(error),
        (Some(session), Ok(Some(found))) => (session, found),
        _ if method == Method::POST => {
            let problem = Problem::new(Code::Unauthorized, "nothing was done, because your session has ended");
            return layout::bare_error(problem.into());
        }
        _ => {
            let wanted = parts.uri.path_and_query().map_or("/ui", |wanted| wanted.as_str());
            return Redirect::to(&format!(
                "/ui/sign-in{}",
                query([("next", wanted)].into_iter().chain(had_cookie.then_some(("ended", "true"))))
            ))
            .into_response();
        }
    };
    let params = read_input(&mut parts, body, &mut caller.namespace).await;
    let (caller, now) = (Arc::new(caller), context.store.now());
    let signed_in = SignedIn { context, caller, session, expires_at, now, params: params.clone().unwrap_or_default() };
    let request = Request(Arc::new(signed_in));
    let checked = params.and_then(|_| match method {
        Method::POST => check_origin(&request.context, &parts.headers).and_then(|()| request.check_csrf_token()),
        _ => Ok(()),
    });
    let mut response = match checked {
        Ok(()) => {
            parts.extensions.insert(request.clone());
            next.run(axum::extract::Request::from_parts(parts, Body::empty())).await
        }
        Err(problem) => Error::from(problem).into_response(),
    };
    let problem = response.extensions_mut().remove::<Problem>();
    if let Some(problem) = &problem {
        record(&request, &method, route.as_str(), problem).await;
    }
    match response.extensions_mut().remove::<Page>().or_else(|| problem.map(|problem| Page::of_problem(&problem))) {
        Some(page) => {
            let content_type = [(header::CONTENT_TYPE, "text/html; charset=utf-8")];
            (response.status(), content_type, layout::render(&request, page).await.into_string()).into_response()
        }
        None => response,
    }
}

/// Reads the query or the form, and replaces `namespace` with the one in the path.
async fn read_input(parts: &mut Parts, body: Body, namespace: &mut NamespaceName) -> Result<Params, Problem> {
    let segments = parts.extract::<RawPathParams>().await.map_err(|error| Problem::invalid(error.body_text()))?;
    if let Some((name, value)) = segments.iter().find(|(name, _)| *name == "namespace") {
        *namespace = parse_field(name, value)?;
    }
    match parts.method {
        Method::POST => Params::of_form(body).await,
        _ => Params::parse(parts.uri.query().unwrap_or_default().as_bytes()),
    }
}

/// As in the API, a read that finds nothing is no refusal.
async fn record(request: &Request, method: &Method, route: &str, Problem { code, message, .. }: &Problem) {
    if *code == Code::Internal {
        request.context.metrics.store_errors.inc();
    } else if method == Method::POST || *code == Code::Forbidden {
        let actor = Actor::Key(request.caller.clone());
        let (namespace, what) = (actor.audited_in(), format!("{method} {route}: {message}"));
        request.context.record_refusal(actor, request.caller.from, namespace, None, &what).await;
    }
}
