//! Sends requests to a metadata service: directly, and with no redirects.

use std::io::Read;

use minreq::{Method, Request};
use serde::de::DeserializeOwned;

const BODY_LIMIT: u64 = 1 << 20;
const HEAD_LIMIT: usize = 16 << 10;

pub(super) struct Service(String);

pub(super) struct Response {
    path: String,
    pub(super) status: u16,
    body: String,
}

impl Service {
    pub(super) fn new(url: &str) -> Self {
        Self(url.trim_end_matches('/').to_owned())
    }

    /// `prepare` adds the headers and the body, and may change the timeout of 2 s.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        prepare: impl FnOnce(Request) -> Request,
    ) -> Result<Response, String> {
        let request = Request::new(method, format!("{}{path}", self.0)).with_timeout(2).with_follow_redirects(false);
        let request = prepare(request.with_max_headers_size(HEAD_LIMIT).with_max_status_line_length(HEAD_LIMIT));
        let failed = |error: &dyn std::fmt::Display| format!("no response from {}: {error}", self.0);
        let (response, mut body) = (request.send_lazy().map_err(|error| failed(&error))?, String::new());
        let status = response.status_code;
        Read::take(response, BODY_LIMIT).read_to_string(&mut body).map_err(|error| failed(&error))?;
        Ok(Response { path: path.to_owned(), status, body })
    }
}

impl Response {
    pub(super) fn text(self) -> Result<String, String> {
        match self.status {
            200 => Ok(self.body.trim().to_owned()),
            status => Err(format!("{} returned the status {status}", self.path)),
        }
    }

    /// None for 404.
    pub(super) fn optional_text(self) -> Result<Option<String>, String> {
        if self.status == 404 { Ok(None) } else { self.text().map(Some) }
    }

    pub(super) fn json<T: DeserializeOwned>(self) -> Result<T, String> {
        let path = self.path.clone();
        serde_json::from_str(&self.text()?).map_err(|error| format!("{path} returned something unexpected: {error}"))
    }
}
