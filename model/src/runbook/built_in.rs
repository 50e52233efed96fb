//! Validates a step's `uses` and `with` against the signature of the built-in.

use lastrites_protocol::{Work, template};
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use super::Side;
use super::fields::{Fields, Span, excerpt_name, nearest};
use crate::parse_duration;

/// Well below the depth that the JSON parser accepts when it reads `with` back.
const DEPTH_LIMIT: usize = 32;

/// A step's `with` table, before its template fields are filled in.
pub type With = Map<String, Value>;

/// Everything that the runbook parser needs to know about a built-in.
#[derive(Debug, Clone, Copy)]
pub struct Signature {
    pub name: &'static str,
    pub on: Side,
    pub settings: &'static [Setting],
    /// Checks the rules that the settings' shapes cannot express. It is called only with settings of the right
    /// shapes. Returns whether the step is repeatable, or a key and its error.
    pub check: fn(&With) -> Result<bool, (&'static str, String)>,
}

/// One key of `with`.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    key: &'static str,
    shape: Shape,
    required: bool,
}

/// The type of a setting's value. A template is a string that may contain `{{ … }}` fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A string with no template fields.
    Text,
    Template,
    /// A list of templates.
    Templates,
    /// A table of templates.
    Table,
    /// A template, or a table or list of any values, whose strings are templates.
    Document,
    Flag,
    Duration,
    /// A list of whole numbers.
    Numbers,
}

/// The parsed `uses` and `with` of a step.
pub(super) struct BuiltInStep {
    /// `None` if the built-in is unknown, or if the parser was given no signatures.
    pub(super) on: Option<Side>,
    pub(super) repeatable: bool,
    pub(super) work: Option<Work>,
}

impl Setting {
    pub fn key(&self) -> &'static str {
        self.key
    }

    pub const fn required(key: &'static str, shape: Shape) -> Self {
        Self { key, shape, required: true }
    }

    pub const fn optional(key: &'static str, shape: Shape) -> Self {
        Self { key, shape, required: false }
    }
}

impl Signature {
    /// A `check` for a built-in that has no further rules.
    pub const REPEATABLE: fn(&With) -> Result<bool, (&'static str, String)> = |_| Ok(true);
}

/// Returns `None` for a step that has no `uses`.
pub(super) fn read(fields: &mut Fields<'_, '_, '_>, signatures: Option<&[Signature]>) -> Option<BuiltInStep> {
    let at = fields.key("uses")?;
    for key in ["run", "file", "check", "user", "secrets"] {
        if let Some(span) = fields.key(key) {
            fields.report(span, format!("`{key}` is for a script, and this step `uses` a built-in: remove `{key}`"));
        }
    }
    let unchecked = BuiltInStep { on: None, repeatable: false, work: None };
    let Some(signatures) = signatures else { return Some(unchecked) };
    let signature = fields.parsed("uses", "a built-in's name in quotes", |name| {
        signatures.iter().find(|signature| signature.name == name).ok_or_else(|| {
            let names: Vec<_> = signatures.iter().map(|signature| signature.name).collect();
            format!("there is no built-in `{}`: did you mean `{}`?", excerpt_name(name), nearest(name, &names))
        })
    });
    let Some(signature) = signature else { return Some(unchecked) };
    let empty = DeTable::new();
    let table = match fields.key("with") {
        Some(_) => fields.typed("with", "a table: with = { … }", DeValue::as_table),
        None => Some(&empty),
    };
    let checked = table.and_then(|table| settings(fields, signature, table, fields.key("with").unwrap_or(at)));
    Some(BuiltInStep {
        on: Some(signature.on),
        repeatable: checked.as_ref().is_some_and(|(_, repeatable)| *repeatable),
        work: checked
            .map(|(with, _)| Work::BuiltIn { uses: signature.name.to_owned(), with: Value::Object(with).to_string() }),
    })
}

fn settings(
    step: &mut Fields<'_, '_, '_>,
    signature: &Signature,
    table: &DeTable<'_>,
    at: Span,
) -> Option<(With, bool)> {
    let keys: Vec<_> = signature.settings.iter().map(|setting| setting.key).collect();
    let mut fields = step.nested(table, &keys);
    let (mut with, mut is_valid) = (With::new(), true);
    for &Setting { key, shape, required } in signature.settings {
        let (span, why) = match fields.value(key) {
            Some(value) => match shape.read(value.get_ref()) {
                Ok(value) => {
                    with.insert(key.to_owned(), value);
                    continue;
                }
                Err(why) => (value.span(), format!("`{key}`: {why}")),
            },
            None if required => (at.clone(), format!("`{}` needs `{key}` in its `with`", signature.name)),
            None => continue,
        };
        fields.report(span, why);
        is_valid = false;
    }
    match is_valid.then(|| (signature.check)(&with))? {
        Ok(repeatable) => Some((with, repeatable)),
        Err((key, why)) => {
            fields.report(fields.value(key).map_or(at, |value| value.span()), format!("`{key}`: {why}"));
            None
        }
    }
}

impl Shape {
    fn read(self, value: &DeValue<'_>) -> Result<Value, String> {
        let value = json(value, DEPTH_LIMIT)?;
        let all = |is: fn(&Value) -> bool| value.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(is));
        let (matches, expected) = match self {
            Self::Text => (
                value.as_str().is_some_and(|text| !text.is_empty() && !text.contains("{{")),
                "text in quotes, with no template fields",
            ),
            Self::Template => (value.as_str().is_some_and(|text| !text.is_empty()), "text in quotes"),
            Self::Templates => (all(Value::is_string), "a list of strings in quotes"),
            Self::Table => (
                value.as_object().is_some_and(|table| table.values().all(Value::is_string)),
                "a table of strings in quotes",
            ),
            Self::Document => (value.is_string() || value.is_object() || value.is_array(), "text, a table or a list"),
            Self::Flag => (value.is_boolean(), "true or false, without quotes"),
            Self::Duration => {
                (value.as_str().map(parse_duration).transpose()?.is_some(), "a duration in quotes, such as \"90s\"")
            }
            Self::Numbers => (all(Value::is_u64), "a list of whole numbers"),
        };
        if matches { Ok(value) } else { Err(format!("expected {expected}")) }
    }
}

/// Converts a TOML value to JSON, and checks the template fields of each string.
fn json(value: &DeValue<'_>, levels: usize) -> Result<Value, String> {
    let inner = |item| json(item, levels.checked_sub(1).ok_or(format!("the value is nested over {DEPTH_LIMIT} deep"))?);
    Ok(match value {
        DeValue::String(text) => template::pieces(text).map(|_| text.as_ref().into())?,
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| "a number is too large")?.into()
        }
        DeValue::Float(number) => number
            .as_str()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or("a number is not finite")?
            .into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(list) => list.iter().map(|item| inner(item.get_ref())).collect::<Result<Vec<_>, _>>()?.into(),
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, item)| match key.get_ref().contains("{{") {
                true => Err("a key cannot contain a template field".to_owned()),
                false => Ok((key.get_ref().to_string(), inner(item.get_ref())?)),
            });
            entries.collect::<Result<With, _>>()?.into()
        }
    })
}
