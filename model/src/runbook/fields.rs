//! Reads typed values from a TOML table and collects every error. Serde would stop at the first error.

use std::ops::{Range, RangeInclusive};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::RunbookError;
use crate::excerpt;

pub(super) type Span = Range<usize>;

pub(super) struct Fields<'a, 'i, 'm> {
    table: &'a DeTable<'i>,
    errors: &'m mut Vec<RunbookError>,
}

impl<'a, 'i, 'm> Fields<'a, 'i, 'm> {
    /// Reports every key that is not in `keys`. `misplaced` has the keys that belong in another table, and a
    /// description of that table.
    pub(super) fn new(
        table: &'a DeTable<'i>,
        keys: &[&str],
        misplaced: (&[&str], &str),
        errors: &'m mut Vec<RunbookError>,
    ) -> Self {
        let mut fields = Self { table, errors };
        for key in table.keys().filter(|key| !keys.contains(&key.get_ref().as_ref())) {
            let name: &str = key.get_ref();
            let advice = if misplaced.0.contains(&name) {
                format!("it belongs {}", misplaced.1)
            } else {
                format!("did you mean `{}`?", nearest(name, keys))
            };
            fields.report(key.span(), format!("unknown key `{}`: {advice}", excerpt_name(name)));
        }
        fields
    }

    /// The fields of a built-in's `with` table, inside this step.
    pub(super) fn nested<'b, 'j>(&mut self, table: &'b DeTable<'j>, keys: &[&str]) -> Fields<'b, 'j, '_> {
        Fields::new(table, keys, (&["timeout", "retries", "on_failure"], "in the [[step]] itself"), self.errors)
    }

    pub(super) fn report(&mut self, span: Span, message: impl Into<String>) {
        self.errors.push(RunbookError { message: message.into(), span: Some(span) });
    }

    pub(super) fn value(&self, key: &str) -> Option<&'a Spanned<DeValue<'i>>> {
        self.table.get(key)
    }

    /// The location of the key itself, if the table has the key.
    pub(super) fn key(&self, key: &str) -> Option<Span> {
        self.table.get_key_value(key).map(|(key, _)| key.span())
    }

    pub(super) fn typed<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a DeValue<'i>) -> Option<T>,
    ) -> Option<T> {
        let value = self.value(key)?;
        let typed = read(value.get_ref());
        if typed.is_none() {
            self.report(value.span(), format!("`{key}` must be {expected}"));
        }
        typed
    }

    /// Reads a string and passes it to `parse`. An error from `parse` is reported at the value.
    pub(super) fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.typed(key, expected, DeValue::as_str)?;
        let span = self.value(key)?.span();
        parse(text).map_err(|message| self.report(span, message)).ok()
    }

    pub(super) fn flag(&mut self, key: &str) -> bool {
        self.typed(key, "true or false, without quotes", DeValue::as_bool).unwrap_or(false)
    }

    pub(super) fn number(&mut self, key: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.typed(key, &expected, |value| {
            let integer = value.as_integer()?;
            u32::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|number| range.contains(number))
        })
    }

    pub(super) fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<String> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        self.typed(key, &names.join(" or "), |value| {
            choices.iter().find(|(name, _)| value.as_str() == Some(name)).map(|(_, choice)| *choice)
        })
    }
}

/// The entry of `keys` that is most similar to `name`.
pub(super) fn nearest<'k>(name: &str, keys: &[&'k str]) -> &'k str {
    let name = excerpt_name(name).to_lowercase();
    // Other tools' names for the same setting take priority over similar spelling.
    let name = match name.as_str() {
        "script" | "command" | "cmd" | "shell" | "inline" => "run",
        "env" => "vars",
        other => other,
    };
    let similarity = |key: &str| strsim::jaro_winkler(name, key);
    keys.iter().copied().max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or_default()
}

pub(super) fn excerpt_name(text: &str) -> String {
    excerpt(text, 60)
}
