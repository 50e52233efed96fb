//! Routes for installing the agent: the details that go into user data, and the download of the binary.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use lastrites_model::api::{ControllerInfo, ErrorBody};
use tokio::task::spawn_blocking;
use utoipa_axum::routes;

use super::extract::Path;
use super::{AppState, Authenticated, Routes};
use crate::config::AgentBinary;
use crate::error::Result;
use crate::service::install;

/// Downloads are streamed in chunks of this size, because a whole fleet may boot at once.
const CHUNK: usize = 64 << 10;

pub(super) fn keyed_routes() -> Routes {
    Routes::new().routes(routes!(describe_controller))
}

pub(super) fn open_routes() -> Routes {
    Routes::new().routes(routes!(download_agent))
}

/// Describe the controller.
///
/// Returns its fleet id, addresses, CA certificate and release, and the agent binaries that it offers.
#[utoipa::path(get, path = "/v1/controller", tag = "install", responses((status = OK, body = ControllerInfo)))]
async fn describe_controller(
    State(context): AppState,
    Extension(caller): Authenticated,
) -> Result<Json<ControllerInfo>> {
    install::describe_controller(&context, &caller).await.map(Json)
}

/// Download the agent binary.
///
/// User data from every release downloads the agent from this path.
#[utoipa::path(get, path = "/v1/agents/{arch}", tag = "install",
    params(("arch" = String, Path, description = "`x86_64` or `aarch64`.")),
    responses((status = OK, content_type = "application/octet-stream"), (status = NOT_FOUND, body = ErrorBody)))]
async fn download_agent(State(context): AppState, Path(arch): Path<String>) -> Result<impl IntoResponse> {
    let AgentBinary { offer, file } = install::agent_binary(&context, &arch).await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream".to_owned()), (CONTENT_LENGTH, offer.bytes.to_string())];
    Ok((headers, streamed(file, offer.bytes)))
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
