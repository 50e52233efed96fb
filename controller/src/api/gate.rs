//! What every request under `/v1` passes through: the key on its way in, and errors on their way out.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use lastrites_model::api::{Code, ErrorBody, Problem};

use super::Shared;
use crate::error::{Error, Result};
use crate::store::keys;

/// Hands the route its caller, as an `Extension<Actor>`.
pub(super) async fn admit(State(context): Shared, mut request: Request, next: Next) -> Result<Response> {
    let key = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let actor = match key {
        Some(key) => keys::holder(&mut *context.store.read().await?, key).await?,
        None => None,
    };
    let Some(actor) = actor else {
        context.metrics.keys_refused.inc();
        let why = if key.is_some() { "the controller refused the API key" } else { "the request has no API key" };
        let hint = "Check `api_key` or LASTRITES_API_KEY. The first key is in admin.toml, in the data folder.";
        return Err(Problem::new(Code::Unauthorized, why).hint(hint).into());
    };
    request.extensions_mut().insert(actor);

    // In a task of its own, so that a caller who hangs up cannot stop it in mid-commit.
    let response = tokio::spawn(next.run(request)).await;
    let response = response.map_err(|_| Problem::new(Code::Internal, "the controller failed: see its log"))?;
    if response.status().is_server_error() {
        context.metrics.store_errors.inc();
    }
    Ok(response)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let error = match self {
            Self::Refused(problem) => problem,
            failure => {
                tracing::error!("{failure}");
                Problem::new(Code::Internal, failure.to_string()).hint("See the controller's log.")
            }
        };
        let status = match error.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::NotFound | Code::UnknownNode => StatusCode::NOT_FOUND,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        (status, axum::Json(ErrorBody { error })).into_response()
    }
}
