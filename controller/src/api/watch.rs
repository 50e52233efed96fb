//! The route that streams the state and output of runs.

use std::convert::Infallible;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use futures_util::StreamExt;
use lastrites_model::api::{Output, WatchEvent, WatchRequest};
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
    let lines = watch_runs(context, &caller, request).await?.map(|event| Ok::<_, Infallible>(json_line(event)));
    // Without the second header, nginx holds lines back until its buffer is full.
    let headers = [(CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, axum::body::Body::from_stream(lines)))
}

fn json_line(mut event: WatchEvent) -> Vec<u8> {
    // Base64 needs no escapes, and searching it for them takes longer than encoding it. `data` is the last field.
    let data = if let WatchEvent::Output(output) = &mut event { Some(std::mem::take(&mut output.data)) } else { None };
    let mut line = serde_json::to_string(&event).expect("the model's maps have string keys");
    if let Some(data) = data {
        let end = line.split_off(line.len() - r#""}"#.len());
        line.reserve(data.len() / 3 * 4 + 8);
        Output::base64().encode_string(data, &mut line);
        line += &end;
    }
    line.push('\n');
    line.into_bytes()
}

#[cfg(test)]
mod tests {
    use lastrites_model::RunId;

    use super::*;

    #[test]
    fn a_line_of_output_is_what_the_serializer_would_write() {
        for length in 0..5 {
            let (run_id, step) = (RunId::random(), "stop".parse().unwrap());
            let event = WatchEvent::Output(Output { run_id, seq: 1, step, attempt: 1, data: vec![0xff; length] });
            assert_eq!(json_line(event.clone()), (serde_json::to_string(&event).unwrap() + "\n").into_bytes());
        }
    }
}
