//! Takes typed values out of a TOML table, noting each mistake and going on. Serde would stop at
//! the first.

use std::ops::{Range, RangeInclusive};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::RunbookError;
use crate::excerpt;

pub(super) type Span = Range<usize>;

pub(super) struct Fields<'a, 'i, 'm> {
    table: &'a DeTable<'i>,
    mistakes: &'m mut Vec<RunbookError>,
}

impl<'a, 'i, 'm> Fields<'a, 'i, 'm> {
    /// Notes every key that is not among `keys`. `elsewhere` are the keys of the other kind of
    /// table, with where they belong.
    pub(super) fn new(
        table: &'a DeTable<'i>,
        keys: &[&str],
        elsewhere: (&[&str], &str),
        mistakes: &'m mut Vec<RunbookError>,
    ) -> Self {
        let mut fields = Self { table, mistakes };
        for key in table.keys().filter(|key| !keys.contains(&key.get_ref().as_ref())) {
            let name: &str = key.get_ref();
            let advice = if elsewhere.0.contains(&name) {
                format!("it belongs {}", elsewhere.1)
            } else {
                format!("did you mean `{}`?", nearest(name, keys))
            };
            fields.note(key.span(), format!("unknown key `{}`: {advice}", shown(name)));
        }
        fields
    }

    /// A table inside this one.
    pub(super) fn within<'b, 'j>(&mut self, table: &'b DeTable<'j>, keys: &[&str]) -> Fields<'b, 'j, '_> {
        Fields::new(table, keys, (&["timeout", "retries", "on_failure"], "in the [[step]] itself"), self.mistakes)
    }

    pub(super) fn note(&mut self, span: Span, message: impl Into<String>) {
        self.mistakes.push(RunbookError { message: message.into(), span: Some(span) });
    }

    pub(super) fn value(&self, key: &str) -> Option<&'a Spanned<DeValue<'i>>> {
        self.table.get(key)
    }

    /// Where the key itself stands, if it does.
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
            self.note(value.span(), format!("`{key}` must be {expected}"));
        }
        typed
    }

    /// A string, passed through `parse`, whose error is the mistake's message.
    pub(super) fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.typed(key, expected, DeValue::as_str)?;
        let span = self.value(key)?.span();
        parse(text).map_err(|message| self.note(span, message)).ok()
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

pub(super) fn nearest<'k>(name: &str, keys: &[&'k str]) -> &'k str {
    let name = shown(name).to_lowercase();
    // Words that other tools use for the same thing are nearer than any spelling.
    let name = match name.as_str() {
        "script" | "command" | "cmd" | "shell" | "inline" => "run",
        "env" => "vars",
        other => other,
    };
    let likeness = |key: &str| strsim::jaro_winkler(name, key);
    keys.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

pub(super) fn shown(text: &str) -> String {
    excerpt(text, 60)
}
