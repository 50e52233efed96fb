//! The cookie of a session.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use cookie::{Cookie, CookieBuilder, SameSite};
use lastrites_model::Secret;

use crate::context::Context;

pub(super) fn read(context: &Context, headers: &HeaderMap) -> Option<Secret<String>> {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let name = name(context);
    let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?;
    Some(Secret::new(cookie.value().to_owned()))
}

pub(super) fn set(context: &Context, secret: &Secret<String>) -> [(HeaderName, String); 1] {
    let age = context.config.console.session.try_into().unwrap_or_default();
    [(SET_COOKIE, build(context, secret.expose()).max_age(age).to_string())]
}

pub(super) fn clear(context: &Context) -> [(HeaderName, String); 1] {
    [(SET_COOKIE, build(context, "").removal().to_string())]
}

/// With `Strict`, a link in an alert would always lead to the sign-in page.
fn build<'a>(context: &Context, value: &'a str) -> CookieBuilder<'a> {
    Cookie::build((name(context), value)).path("/").secure(true).http_only(true).same_site(SameSite::Lax)
}

/// Cookies ignore ports, so two controllers on one host need different names.
fn name(context: &Context) -> String {
    format!("__Host-{}", context.fleet)
}
