//! Terraform's values, any part of which may be null or not known until the apply.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::Diagnostic;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    Null,
    Unknown,
    Bool(bool),
    /// In decimal, since Terraform's numbers have any size and precision.
    Number(String),
    String(String),
    /// A list or a set.
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

/// A resource's configuration, planned state or state. It has every attribute of its schema, and using any other name
/// panics. A state contains no unknown values, and neither does the configuration during the apply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Object(pub(super) BTreeMap<String, Value>);

impl Value {
    pub(crate) fn is_null(&self) -> bool {
        *self == Self::Null
    }

    /// Whether every part of the value is known. Null counts as known.
    pub(crate) fn is_known(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::List(items) => items.iter().all(Self::is_known),
            Self::Map(entries) => entries.values().all(Self::is_known),
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::String(_) => true,
        }
    }

    /// The text of a string or a number.
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::String(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }
}

impl Object {
    pub(crate) fn get(&self, name: &str) -> &Value {
        &self.0[name]
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        *self.0.get_mut(name).expect("the schema has this attribute") = value.into();
    }

    /// None if the attribute is null or unknown.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.get(name).text()
    }

    /// None if the attribute is null or unknown. `read` is a function such as `str::parse` or `parse_duration`.
    pub(crate) fn parse<T, E: Display>(
        &self,
        name: &'static str,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Diagnostic> {
        let invalid = |why: E| Diagnostic::new(format!("Invalid `{name}`"), why.to_string()).at(name);
        self.text(name).map(read).transpose().map_err(invalid)
    }

    /// Like [`Self::parse`], for an attribute that can no longer be null or unknown.
    pub(crate) fn require<T, E: Display>(
        &self,
        name: &'static str,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Diagnostic> {
        self.parse(name, read)?.ok_or_else(|| {
            Diagnostic::new(
                format!("`{name}` has no value"),
                format!("Set `{name}`, or restore it if the state was edited by hand."),
            )
            .at(name)
        })
    }

    /// The entries of a map of strings, without those that are null or unknown.
    pub(crate) fn map(&self, name: &str) -> BTreeMap<String, String> {
        let Value::Map(entries) = self.get(name) else { return BTreeMap::new() };
        entries.iter().filter_map(|(key, value)| Some((key.clone(), value.text()?.to_owned()))).collect()
    }

    /// The items of a list or set of strings, without those that are null or unknown.
    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        let Value::List(items) = self.get(name) else { return Vec::new() };
        items.iter().filter_map(Value::text).map(str::to_owned).collect()
    }

    pub(crate) fn is_known(&self) -> bool {
        self.0.values().all(Value::is_known)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Number(number.to_string())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<Vec<String>> for Value {
    fn from(items: Vec<String>) -> Self {
        Self::List(items.into_iter().map(Self::String).collect())
    }
}

impl From<BTreeMap<String, String>> for Value {
    fn from(entries: BTreeMap<String, String>) -> Self {
        Self::Map(entries.into_iter().map(|(key, text)| (key, Self::String(text))).collect())
    }
}
