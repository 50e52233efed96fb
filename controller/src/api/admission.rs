//! What every request under `/v1` passes through: its key is checked, and a refusal is recorded.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use lastrites_model::Secret;
use lastrites_model::api::{Code, Problem};

use super::{Shared, extract, rights};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::{Actor, Caller, keys};
use crate::wake::{Subscription, Topic};

/// Hands the route its caller, as an `Extension<Actor>`, and records a refusal.
pub(super) async fn admit(
    State(context): Shared,
    Extension(peer): Extension<SocketAddr>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    // In a task of its own, so that a caller who hangs up cannot stop it in mid-commit.
    let answer = tokio::spawn(async move {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let mut actor = Actor::Anonymous(peer.ip());
        let response = serve(&context, &mut actor, peer, route.as_str(), request, next).await.into_response();
        if response.status().is_server_error() {
            context.metrics.store_errors.inc();
        } else if let Some(Problem { code, message, .. }) = response.extensions().get() {
            if *code == Code::Unauthorized {
                context.metrics.keys_refused.inc();
            }
            // That something is not there, or not yet, is an answer and no refusal.
            let only_looks = method == Method::GET
                || route.as_str() == "/v1/watch"
                || (route.as_str() == "/v1/bind" && matches!(code, Code::UnknownNode | Code::NodeUnreachable));
            if !only_looks || matches!(code, Code::Unauthorized | Code::Forbidden) {
                // The route and not the path, where a key or a token may have been put by mistake.
                let what = format!("{method} {}: {message}", route.as_str());
                context.record_refusal(actor, peer.ip(), rights::id_in(&path), &what).await;
            }
        }
        response
    });
    let failed = |_| Error::from(Problem::new(Code::Internal, "the controller failed: see its log")).into_response();
    answer.await.unwrap_or_else(failed)
}

/// Sets `actor` as soon as the key is known.
async fn serve(
    context: &Arc<Context>,
    actor: &mut Actor,
    peer: SocketAddr,
    route: &str,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (store, method) = (&context.store, request.method().clone());
    let revocations = store.subscribe([Topic::Keys]);
    let secret = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let hint = "Check `api_key` or LASTRITES_API_KEY. The first key is in admin.toml, in the data folder.";
    let refusal = |why| Problem::new(Code::Unauthorized, why).hint(hint);
    let secret = Secret::new(secret.ok_or_else(|| refusal("the request has no API key"))?.to_vec());
    let mut conn = store.read().await?;
    let key = keys::with_secret(&mut conn, &secret, store.now()).await?;
    let key = key.ok_or_else(|| refusal("the controller refused the API key"))?;
    let caller = Arc::new(Caller { key, secret, from: peer.ip() });
    *actor = Actor::Key(caller.clone());
    caller.refuse_unless_active(caller.key.state)?;
    rights::check(&mut conn, actor, &caller, method.as_str(), route, request.uri().path()).await?;
    drop(conn);
    let mut request = extract::only_declared(route, request).await?;

    request.extensions_mut().insert(actor.clone());
    let mut lapse = Box::pin(lapse(context.clone(), caller, revocations));
    let (mark, only_reads) = (store.mark(), method == Method::GET || route == "/v1/watch");
    // What writes is never raced. Its transaction looks at the key again.
    let response = tokio::select! {
        response = next.run(request) => response,
        error = &mut lapse, if only_reads => return Err(error),
    };
    // A refusal may rest on a change that is not on disk yet, and `--missing-ok` takes one for success.
    if !only_reads && response.status().is_client_error() {
        store.settle(mark).await?;
    }
    let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/x-ndjson");
    Ok(if is_stream {
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(lapse)))
    } else {
        response
    })
}

/// Resolves when the caller's key stops working.
async fn lapse(context: Arc<Context>, caller: Arc<Caller>, mut revocations: Subscription) -> Error {
    let store = &context.store;
    loop {
        match caller.key.expires_at {
            Some(at) => drop(tokio::time::timeout(at.since(store.now()), revocations.next()).await),
            None => drop(revocations.next().await),
        }
        if let Err(error) = async { caller.vouch(&mut store.read().await?, store.now()).await }.await {
            return error;
        }
    }
}
