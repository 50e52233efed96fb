//! Reads the fields of a query or a form, and the id in a path.

use std::fmt::Display;
use std::str::FromStr;

use axum::body::{Body, to_bytes};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use lastrites_model::Labels;
use lastrites_model::api::Problem;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::extract::Path;
use crate::error::{Error, Result};

const FORM_LIMIT: usize = 64 << 10;

/// The `{id}` of the route.
pub(super) struct Id<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        #[derive(Deserialize)]
        struct Segments<T> {
            id: T,
        }
        Path::from_request_parts(parts, state).await.map(|Path(Segments { id })| Self(id))
    }
}

/// Values are trimmed, and a field that was left empty is absent.
#[derive(Clone, Default)]
pub(super) struct Params(Vec<(String, String)>);

impl Params {
    pub(super) fn parse(encoded: &[u8]) -> Result<Self, Problem> {
        let pairs = form_urlencoded::parse(encoded).map(|(name, value)| (name.into_owned(), value.trim().to_owned()));
        let pairs: Vec<_> = pairs.filter(|(_, value)| !value.is_empty()).collect();
        let has_nul = pairs.iter().any(|(_, value)| value.contains('\0'));
        if has_nul { Err(Problem::invalid("a field contains a NUL character")) } else { Ok(Self(pairs)) }
    }

    pub(super) async fn of_form(body: Body) -> Result<Self, Problem> {
        let unreadable = |_| Problem::invalid(format!("the form is incomplete, or over {} KiB", FORM_LIMIT >> 10));
        Self::parse(&to_bytes(body, FORM_LIMIT).await.map_err(unreadable)?)
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.get(name).map(|value| parse_field(name, value)).transpose()
    }

    pub(super) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.parsed(name)?.ok_or_else(|| Problem::invalid(format!("the field `{name}` is empty")))
    }

    pub(super) fn labels(&self, name: &str) -> Result<Labels, Problem> {
        parse_labels(self.get(name).unwrap_or_default()).map_err(Problem::invalid)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A link to the same page, with these fields replaced. An empty value removes its field.
    pub(super) fn link_with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = kept.filter(|(name, _)| changes.iter().all(|change| change.0 != *name));
        query(kept.chain(changes.iter().copied().filter(|(_, value)| !value.is_empty())))
    }
}

pub(super) fn parse_field<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T, Problem> {
    value.parse().map_err(|error| Problem::invalid(format!("the field `{name}` is invalid: {error}")))
}

/// Starts with `?`.
pub(super) fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

/// One label as [`parse_labels`] reads it.
pub(super) fn label_text(name: &str, value: &str) -> String {
    match value.contains(is_separator) || value.starts_with('"') {
        true => format!("{name}={}", serde_json::Value::from(value)),
        false => format!("{name}={value}"),
    }
}

/// Reads `K=V` pairs that commas or spaces separate. A value that contains either is written as a JSON string.
fn parse_labels(text: &str) -> Result<Labels, String> {
    const FORMAT: &str = r#"write labels like role=web, zone=a, and quote a value that has a space: team="site ops""#;
    let (mut labels, mut rest) = (Labels::new(), text.trim_start_matches(is_separator));
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=').ok_or(FORMAT)?;
        let (name, after) = (name.trim_end(), after.trim_start());
        let (value, length) = if after.starts_with('"') {
            let mut values = serde_json::Deserializer::from_str(after).into_iter::<String>();
            (values.next().and_then(Result::ok).ok_or(FORMAT)?, values.byte_offset())
        } else {
            let length = after.find(is_separator).unwrap_or(after.len());
            (after[..length].to_owned(), length)
        };
        if labels.insert(name.to_owned(), value.clone()).is_some_and(|other| other != value) {
            return Err("one label is given two values, which no node can have".to_owned());
        }
        rest = after[length..].trim_start_matches(is_separator);
    }
    lastrites_model::check_labels(&labels).map(|()| labels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_as_people_type_them() {
        let expected = Labels::from([("a".to_owned(), "1".to_owned()), ("b".to_owned(), "x=y".to_owned())]);
        for text in ["a=1,b=x=y", "a=1 b=x=y", " a = 1 ,\u{a0}b=\"x=y\", ", "a=1,a=1,b=x=y"] {
            assert_eq!(parse_labels(text).as_ref(), Ok(&expected), "{text}");
        }
        for text in ["a", "a=", "a=1 b", "a=\"1", "a=1,a=2", "=1", "team=site ops b=2"] {
            assert!(parse_labels(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_value_survives_a_link() {
        for value in ["plain", "a, b=c", "\"quoted\"", " back\\slash "] {
            assert_eq!(parse_labels(&label_text("k", value)).unwrap()["k"], value);
        }
    }
}
