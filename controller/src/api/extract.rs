//! Wrappers of axum's extractors that reject a request with the API's own error body.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::http::uri::InvalidUri;
use lastrites_model::api::{NamespaceName, Problem};
use lastrites_protocol::InvalidName;
use serde::de::DeserializeOwned;

use super::{BODY_LIMIT, openapi};
use crate::error::{Error, Result};

/// A JSON body. The content type is ignored, and an empty body means `{}`.
pub(super) struct Body<T>(pub(super) T);
pub(crate) struct Path<T>(pub(crate) T);
pub(super) struct Query<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                invalid(format!("the request is over the limit of {} MiB", BODY_LIMIT >> 20))
            }
            _ => invalid(rejection.body_text()),
        })?;
        let json = if bytes.is_empty() { b"{}" } else { &bytes[..] };
        serde_json::from_slice(json)
            .map(Self)
            .map_err(|error| invalid(format!("the request's JSON is invalid: {error}")))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| invalid(rejection.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| invalid(rejection.body_text()))
    }
}

/// Removes `namespace` from the query, and returns it. It is not a header, which a controller without namespaces
/// would ignore.
pub(super) fn take_namespace(request: &mut Request) -> Result<Option<NamespaceName>> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let (selected, rest): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "namespace");
    let namespace = match &selected[..] {
        [] => return Ok(None),
        [(_, namespace)] => namespace.parse().map_err(|error: InvalidName| invalid(error.to_string()))?,
        _ => return Err(invalid("the query has more than one `namespace`".to_owned())),
    };
    let rest = form_urlencoded::Serializer::new(String::new()).extend_pairs(rest).finish();
    let uri = format!("{}?{rest}", request.uri().path()).parse();
    *request.uri_mut() = uri.map_err(|error: InvalidUri| invalid(error.to_string()))?;
    Ok(Some(namespace))
}

/// Refuses a query or a body that the route does not declare. Silently ignoring `?dry_run=true` would be
/// dangerous.
pub(super) async fn refuse_undeclared(route: &str, request: Request) -> Result<Request> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Nothing {}

    let inputs = openapi::inputs(request.method().as_str(), route);
    if !inputs.query && request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(invalid(format!("{} {route} takes no query", request.method())));
    }
    if inputs.body {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    let Body(Nothing {}) = Body::from_request(Request::from_parts(parts.clone(), body), &()).await?;
    Ok(Request::from_parts(parts, axum::body::Body::empty()))
}

/// Truncates the message, because parsers quote their input, which may be megabytes long.
fn invalid(message: String) -> Error {
    Problem::invalid(message.chars().take(1000).collect::<String>()).into()
}

/// The query of a list that has no filter.
#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    /// The `next` value of the previous page.
    pub(super) after: Option<String>,
}
