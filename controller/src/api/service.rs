//! The routes that need no key: health, metrics and the API's own description.

use std::sync::LazyLock;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::{Routes, Shared, openapi};
use crate::error::Result;
use crate::metrics::Census;
use crate::store::{health, nodes, runs};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(metrics)).routes(routes!(describe))
}

/// Whether the controller is up, and can change and read its store.
#[utoipa::path(get, path = "/healthz", tag = "service", responses((status = OK, body = str)))]
async fn health(State(context): Shared) -> Result<&'static str> {
    health::check(&context).await?;
    Ok("ok\n")
}

/// Counts for Prometheus, in the OpenMetrics format.
#[utoipa::path(get, path = "/metrics", tag = "service", responses((status = OK, body = str)))]
async fn metrics(State(context): Shared) -> Result<impl IntoResponse> {
    let (census, mut conn) = (Census::default(), context.store.read().await?);
    nodes::count(&mut conn, &census).await?;
    runs::count_open(&mut conn, &census).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], context.metrics.render(census)))
}

/// This document.
#[utoipa::path(get, path = "/v1/openapi.json", tag = "service", responses((status = OK, body = Object)))]
async fn describe() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi::document().to_string());
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}
