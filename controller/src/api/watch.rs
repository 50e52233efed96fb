//! The route that streams the state and output of runs.

use std::convert::Infallible;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use lastrites_model::api::{WatchEvent, WatchRequest};
use utoipa_axum::routes;

use super::extract::Body;
use super::{AppState, Authenticated, Routes};
use crate::error::Result;
use crate::service::watch::watch_runs;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(watch))
}

/// Stream the state and output of runs.
///
/// Each line is one JSON object. If the stream ends before a run does, send the request again with the last `seq`
/// that you received.
#[utoipa::path(post, path = "/v1/watch", tag = "runs", request_body = WatchRequest,
    responses((status = OK, body = WatchEvent, content_type = "application/x-ndjson")))]
async fn watch(
    State(context): AppState,
    Extension(caller): Authenticated,
    Body(request): Body<WatchRequest>,
) -> Result<impl IntoResponse> {
    let lines = watch_runs(context, &caller, request).await?.map(|event| Ok::<_, Infallible>(json_line(&event)));
    // Without the second header, nginx holds lines back until its buffer is full.
    let headers = [(CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, axum::body::Body::from_stream(lines)))
}

fn json_line(event: &WatchEvent) -> Vec<u8> {
    let mut line = serde_json::to_vec(event).expect("the model's maps have string keys");
    line.push(b'\n');
    line
}
