//! Converts an [`Error`] to an HTTP response.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lastrites_model::api::{Code, ErrorBody, Problem};

use crate::error::Error;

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
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound | Code::UnknownNode | Code::Unsupported => StatusCode::NOT_FOUND,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::CONFLICT,
        };
        (status, Extension(error.clone()), axum::Json(ErrorBody { error })).into_response()
    }
}
