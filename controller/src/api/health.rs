//! Routes for health, metrics and the OpenAPI document. They need no API key.

use std::sync::LazyLock;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::{AppState, Routes, openapi};
use crate::error::Result;
use crate::service::health;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(metrics)).routes(routes!(describe))
}

/// Check the controller's health.
///
/// Succeeds if the controller can write to its store and read from it.
#[utoipa::path(get, path = "/healthz", tag = "service", responses((status = OK, body = str)))]
async fn health(State(context): AppState) -> Result<&'static str> {
    health::check_health(&context).await?;
    Ok("ok\n")
}

/// Get Prometheus metrics, in the OpenMetrics format.
#[utoipa::path(get, path = "/metrics", tag = "service", responses((status = OK, body = str)))]
async fn metrics(State(context): AppState) -> Result<impl IntoResponse> {
    let text = health::metrics(&context).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

/// Get this OpenAPI document.
#[utoipa::path(get, path = "/v1/openapi.json", tag = "service", responses((status = OK, body = Object)))]
async fn describe() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi::document().to_string());
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}
