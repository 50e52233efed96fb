//! What a handler knows of a signed-in request, and the fields that make a form safe to submit.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use lastrites_model::api::{Code, Key, Problem};
use lastrites_model::{Secret, Time, random_id};
use maud::{Markup, html};
use ring::hmac;

use super::params::Params;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::service::access::Action;
use crate::service::preconditions;
use crate::store::{Caller, Precondition, Subject};

#[derive(Clone)]
pub(super) struct Request(pub(super) Arc<SignedIn>);

pub(super) struct SignedIn {
    pub(super) context: Arc<Context>,
    pub(super) caller: Arc<Caller>,
    /// The value of the cookie.
    pub(super) session: Secret<String>,
    pub(super) expires_at: Time,
    pub(super) now: Time,
    /// The form of a `POST`, and otherwise the query.
    pub(super) params: Params,
}

impl Deref for Request {
    type Target = SignedIn;

    fn deref(&self) -> &SignedIn {
        &self.0
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Request {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(parts.extensions.get().cloned().ok_or_else(|| Problem::new(Code::Internal, "the route has no session"))?)
    }
}

impl Request {
    /// The URL of a path within the namespace, such as `/nodes`.
    pub(super) fn link(&self, path: impl Display) -> String {
        format!("/ui/ns/{}{path}", self.caller.namespace)
    }

    /// Only for choosing what to show. The use case decides.
    pub(super) fn may(&self, action: Action) -> bool {
        action.check(&self.caller).is_ok()
    }

    /// Every `POST` form needs these.
    pub(super) fn form_fields(&self) -> Markup {
        html! {
            input type="hidden" name="csrf" value=(hex::encode(hmac::sign(&self.csrf_key(), b"csrf")));
            input type="hidden" name="submission" value=(random_id("form"));
        }
    }

    pub(super) fn check_csrf_token(&self) -> Result<(), Problem> {
        let token = hex::decode(self.params.get("csrf").unwrap_or_default()).unwrap_or_default();
        hmac::verify(&self.csrf_key(), b"csrf", &token).map_err(|_| {
            Problem::new(Code::Forbidden, "nothing was done, because the form is not from this session")
                .hint("Load the page again.")
        })
    }

    /// The caller for the change that this form asks for. `part` tells a form's changes apart, if it has several.
    pub(super) fn submitter(&self, part: &str, unchanged: Option<(Subject, String)>) -> Result<Arc<Caller>> {
        let submission = format!("{} {part}", self.params.required::<Key>("submission")?);
        let precondition = Some(Precondition { submission, expires_at: self.expires_at, unchanged });
        Ok(Arc::new(Caller { precondition, ..Caller::clone(&self.caller) }))
    }

    /// Turns a refusal into `None` if an earlier submission of the same form has made the change.
    pub(super) async fn unless_repeated<T>(&self, submitter: &Caller, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(Error::Refused(_)) if preconditions::is_repeat(&self.context, submitter).await? => Ok(None),
            result => result.map(Some),
        }
    }

    fn csrf_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.session.expose().as_bytes())
    }
}
