//! A response that streams a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;

/// Small, because a whole fleet may boot at once.
const CHUNK: usize = 64 << 10;

pub(super) fn download(file: File, bytes: u64, content_type: &str) -> Response {
    ([(CONTENT_TYPE, content_type.to_owned()), (CONTENT_LENGTH, bytes.to_string())], streamed(file, bytes))
        .into_response()
}

fn streamed(file: File, bytes: u64) -> Body {
    let file = Arc::new(file);
    Body::from_stream(stream::iter((0..bytes).step_by(CHUNK)).then(move |offset| {
        let file = file.clone();
        let read = move || {
            let mut chunk = vec![0; (bytes - offset).min(CHUNK as u64) as usize];
            file.read_exact_at(&mut chunk, offset).map(|()| chunk)
        };
        async { spawn_blocking(read).await.map_err(io::Error::other)? }
    }))
}
