//! One object that Terraform manages. Its attributes may be secrets, so they stay unparsed JSON until a caller requests
//! one by name.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) struct Object<'a> {
    pub(crate) address: String,
    /// Set for an earlier object at the same address, which a replacement has deposed.
    pub(crate) deposed: Option<String>,
    pub(crate) tainted: bool,
    /// States before version 4 store the `id` next to the attributes, and not always among them.
    pub(crate) old_id: Option<String>,
    pub(crate) resource_type: String,
    /// Resource addresses, without instance keys.
    pub(crate) depends_on: Vec<String>,
    pub(crate) values: Option<&'a RawValue>,
}

/// An object's top-level attributes.
#[derive(Default, Deserialize)]
pub(crate) struct Attributes<'a>(#[serde(borrow)] HashMap<Name<'a>, &'a RawValue>);

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    pub(crate) fn new(address: String, resource_type: String, values: Option<&'a RawValue>) -> Self {
        Self { address, deposed: None, tainted: false, old_id: None, resource_type, depends_on: Vec::new(), values }
    }

    /// The address as it is shown to users, and as `--match` accepts it.
    pub(crate) fn label(&self) -> String {
        match &self.deposed {
            Some(key) => format!("{} (deposed {key})", self.address),
            None => self.address.clone(),
        }
    }

    /// The address without the keys of `count` and `for_each`, as it appears in dependencies.
    pub(crate) fn resource(&self) -> String {
        self.split_address().0
    }

    /// The keys of `count` and `for_each` in the address, including those of its modules.
    pub(crate) fn keys(&self) -> String {
        self.split_address().1
    }

    fn split_address(&self) -> (String, String) {
        let (mut plain, mut keys, mut depth, mut quoted, mut escaped) = (String::new(), String::new(), 0, false, false);
        for c in self.address.chars() {
            keys.extend((depth > 0).then_some(c));
            match c {
                _ if escaped => escaped = false,
                '\\' if quoted => escaped = true,
                '"' => quoted = !quoted,
                _ if quoted => {}
                '[' => depth += 1,
                ']' => depth -= 1,
                _ if depth == 0 => plain.push(c),
                _ => {}
            }
        }
        (plain, keys)
    }

    pub(crate) fn attributes(&self) -> Attributes<'a> {
        Attributes::of(self.values)
    }

    pub(crate) fn id(&self) -> Option<String> {
        self.old_id.clone().or_else(|| self.attributes().text("id"))
    }

    pub(crate) fn read<T: Deserialize<'a>>(&self) -> Option<T> {
        serde_json::from_str(self.values?.get()).ok()
    }
}

impl<'a> Attributes<'a> {
    pub(crate) fn of(values: Option<&'a RawValue>) -> Self {
        values.and_then(|values| serde_json::from_str(values.get()).ok()).unwrap_or_default()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(&Name(name.to_owned().into()))
    }

    /// Returns the attribute if it is a non-empty string or a number.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        scalar(self.0.get(&Name(name.to_owned().into()))?)
    }

    /// The strings at a path such as `network.*.mac`. The attributes may be nested, or flat with such paths as their
    /// names.
    pub(crate) fn at(&self, path: &str) -> Vec<String> {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let matches = |name: &str| {
            let same_length = name.split('.').count() == path.split('.').count();
            same_length
                && name
                    .split('.')
                    .zip(path.split('.'))
                    .all(|(part, wanted)| part == wanted || (wanted == "*" && part != "#"))
        };
        let mut flat: Vec<_> =
            self.0.iter().filter(|(name, _)| name.0.starts_with(first) && matches(&name.0)).collect();
        flat.sort_by_key(|(name, _)| &name.0);
        let values = if rest.is_empty() { Vec::new() } else { self.values(path) };
        let nested = values.iter().filter_map(|value| Some(value.as_str()?.to_owned()));
        flat.into_iter().filter_map(|(_, value)| scalar(value)).chain(nested).collect()
    }

    /// The values at such a path in nested attributes. A `true` along the path stands for everything below it, as it
    /// does in a plan's `after_unknown`.
    pub(crate) fn values(&self, path: &str) -> Vec<Value> {
        let mut parts = path.split('.');
        let top = parts.next().and_then(|first| self.0.get(&Name(first.to_owned().into())));
        let mut values = Vec::from_iter(top.and_then(|value| serde_json::from_str::<Value>(value.get()).ok()));
        for part in parts {
            let below = |value: Value| match (value, part) {
                (Value::Array(items), "*") => items,
                (Value::Object(mut fields), _) => Vec::from_iter(fields.remove(part)),
                (all @ Value::Bool(true), _) => vec![all],
                _ => Vec::new(),
            };
            values = values.into_iter().flat_map(below).collect();
        }
        values
    }

    /// A condition is `PATH`, for an attribute that is set, or `PATH=VALUE`.
    pub(crate) fn meets(&self, condition: &str) -> bool {
        let (path, wanted) = condition.split_once('=').map_or((condition, None), |(path, value)| (path, Some(value)));
        let text = |leaf: Value| leaf.as_str().map_or_else(|| leaf.to_string(), str::to_owned);
        let mut set = self.values(path).into_iter().flat_map(leaves).map(text);
        set.any(|text| wanted.map_or(!text.is_empty(), |wanted| text.eq_ignore_ascii_case(wanted)))
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.0.values().copied().filter_map(scalar)
    }
}

/// The strings, numbers and booleans in a value, at any depth.
pub(crate) fn leaves(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.into_iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.into_values().flat_map(leaves).collect(),
        Value::Null => Vec::new(),
        leaf => vec![leaf],
    }
}

/// Quotes a string for HCL. An address quotes its instance key in the same way.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04x}", c as u32),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>().replace("${", "$${").replace("%{", "%%{"))
}

/// The `[…]` of an address.
pub(crate) fn index(key: &Value) -> String {
    format!("[{}]", key.as_str().map_or_else(|| key.to_string(), quoted))
}

/// A number is kept as it was written, because GCP's ids are too long for a float.
fn scalar(value: &RawValue) -> Option<String> {
    let json = value.get();
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).ok().filter(|text: &String| !text.is_empty()),
        b'0'..=b'9' => Some(json.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object<'a>(address: &str, values: &'a str) -> Object<'a> {
        Object::new(address.into(), String::new(), Some(serde_json::from_str(values).unwrap()))
    }

    #[test]
    fn a_key_may_contain_brackets_dots_and_quotes() {
        let address = r#"module.a["x].\"[y"].module.b[0].aws_instance.web["\\"]"#;
        assert_eq!(object(address, "{}").resource(), "module.a.module.b.aws_instance.web");
    }

    #[test]
    fn a_long_number_keeps_its_digits() {
        let values =
            object("a.b", r#"{"id": 18446744073709551617, "n\u0061me": "x", "empty": "", "none": null}"#).attributes();
        assert_eq!(values.text("id").unwrap(), "18446744073709551617");
        assert_eq!(values.text("name").unwrap(), "x");
        assert_eq!((values.text("empty"), values.text("none"), values.has("none")), (None, None, true));
    }
}
