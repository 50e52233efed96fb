//! The middleware of every route that needs an API key. It authenticates the key, reads the selected namespace, and
//! records refusals.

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
use lastrites_model::NodeId;
use lastrites_model::api::{Code, Problem};

use super::{AppState, actions, extract};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::keys::KeyHash;
use crate::store::wakeup::{Subscription, Topic};
use crate::store::{Actor, Caller, keys};

const READ_ONLY_POSTS: [&str; 2] = ["/v1/locate", "/v1/watch"];

/// Passes the caller to the handler as [`Authenticated`](super::Authenticated).
pub(super) async fn authenticate(
    State(context): AppState,
    Extension(peer): Extension<SocketAddr>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    // Use a separate task, so that a caller that disconnects cannot cancel the request in the middle of a commit.
    let handling = tokio::spawn(async move {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let mut actor = Actor::Anonymous(peer.ip());
        let response = serve(&context, &mut actor, peer, route.as_str(), request, next).await.into_response();
        if response.status().is_server_error() {
            context.metrics.store_errors.inc();
        } else if let Some(Problem { code, message, .. }) = response.extensions().get() {
            if *code == Code::Unauthorized {
                context.metrics.keys_refused.inc();
            }
            // A read that finds nothing is a normal result, and is not audited as a refusal.
            let is_lookup = method == Method::GET
                || READ_ONLY_POSTS.contains(&route.as_str())
                || (route.as_str() == "/v1/bind" && matches!(code, Code::UnknownNode | Code::NodeUnreachable));
            if !is_lookup || matches!(code, Code::Unauthorized | Code::Forbidden) {
                // Record the route and not the path, which may contain a key or a token by mistake.
                let what = format!("{method} {}: {message}", route.as_str());
                let namespace = actor.audited_in();
                context.record_refusal(actor, peer.ip(), namespace, node_in(&path), &what).await;
            }
        }
        response
    });
    let failed = |_| Error::from(Problem::new(Code::Internal, "the controller failed: see its log")).into_response();
    handling.await.unwrap_or_else(failed)
}

/// Sets `actor` as soon as the key is known, so that a later refusal is recorded under that key.
async fn serve(
    context: &Arc<Context>,
    actor: &mut Actor,
    peer: SocketAddr,
    route: &str,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let (store, method) = (&context.store, request.method().clone());
    let revocations = store.subscribe([Topic::Keys]);
    let secret = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let hint = "Check `api_key` or LASTRITES_API_KEY. The first key is in admin.toml, in the data directory.";
    let refusal = |why| Problem::new(Code::Unauthorized, why).hint(hint);
    let key_hash = KeyHash::of(secret.ok_or_else(|| refusal("the request has no API key"))?);
    let mut conn = store.look_up().await?;
    let key = keys::with_hash(&mut conn, &key_hash, store.now()).await?;
    let key = key.ok_or_else(|| refusal("the controller refused the API key"))?;
    drop(conn);
    let selected = extract::take_namespace(&mut request);
    let namespace = selected.as_ref().ok().cloned().flatten().unwrap_or_else(|| key.namespace.clone());
    let caller = Arc::new(Caller::new(key, key_hash, peer.ip(), namespace));
    *actor = Actor::Key(caller.clone());
    caller.refuse_unless_active(caller.key.state)?;
    selected?;
    actions::of(method.as_str(), route).map_or(Ok(()), |action| action.check(&caller))?;
    let mut request = extract::refuse_undeclared(route, request).await?;

    request.extensions_mut().insert(caller.clone());
    let mut key_expiry = Box::pin(key_expiry(context.clone(), caller, revocations));
    let only_reads = method == Method::GET || READ_ONLY_POSTS.contains(&route);
    // Only a read is cancelled when its key stops working. A write checks the key again in its transaction.
    let response = tokio::select! {
        response = next.run(request) => response,
        error = &mut key_expiry, if only_reads => return Err(error),
    };
    let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/x-ndjson");
    Ok(if is_stream {
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(key_expiry)))
    } else {
        response
    })
}

/// Parses the id in a path such as `/v1/nodes/{id}/teardown`.
fn node_in(path: &str) -> Option<NodeId> {
    percent_encoding::percent_decode_str(path.split('/').nth(3)?).decode_utf8().ok()?.parse().ok()
}

/// Resolves when the caller's key is revoked or expires.
async fn key_expiry(context: Arc<Context>, caller: Arc<Caller>, mut revocations: Subscription) -> Error {
    let store = &context.store;
    loop {
        match caller.key.expires_at {
            Some(at) => drop(tokio::time::timeout(at.since(store.now()), revocations.next()).await),
            None => drop(revocations.next().await),
        }
        if let Err(error) = async { caller.verify(&mut store.read().await?, store.now()).await }.await {
            return error;
        }
    }
}
