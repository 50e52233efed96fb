//! The fields of forms, and the typed confirmation.

use lastrites_model::api::Problem;
use lastrites_model::{millis, parse_duration, printable};
use maud::{Markup, html};

use crate::console::params::Params;

pub(crate) fn input(params: &Params, label: &str, name: &str, example: &str) -> Markup {
    html! {
        label .field {
            span { (label) }
            input name=(name) value=[params.get(name)] placeholder=(example) autocomplete="off" autocapitalize="none" spellcheck="false";
        }
    }
}

/// Each option is a value and its label.
pub(crate) fn select<V: AsRef<str>, L: AsRef<str>>(
    params: &Params,
    label: &str,
    name: &str,
    options: impl IntoIterator<Item = (V, L)>,
) -> Markup {
    html! {
        label .field {
            span { (label) }
            select name=(name) {
                @for (value, label) in options {
                    option value=(value.as_ref()) selected[params.get(name) == Some(value.as_ref())] { (label.as_ref()) }
                }
            }
        }
    }
}

/// A form that puts its fields into the URL. `page` is where it leads without any.
pub(crate) fn filters(params: &Params, page: &str, fields: Markup) -> Markup {
    html! {
        form #filters .fields role="search" action=(page) {
            (fields)
            div .buttons { button { "Search" } @if !params.is_empty() { a href=(page) { "Clear" } } }
        }
    }
}

/// The first is the default.
pub(crate) fn lifetime(params: &Params, choices: [(&str, &str); 4]) -> Markup {
    select(params, "Expires", "ttl", choices)
}

/// Reads the field of [`lifetime`], in milliseconds.
pub(crate) fn read_lifetime(params: &Params) -> Result<Option<u64>, Problem> {
    match params.required::<String>("ttl")?.as_str() {
        "never" => Ok(None),
        ttl => Ok(Some(millis(parse_duration(ttl).map_err(Problem::invalid)?))),
    }
}

/// The end of a form that destroys something: the field for its name, and the buttons.
pub(crate) fn confirmation(name: Option<&str>, button: &str, back: &str) -> Markup {
    html! {
        @if let Some(name) = name.map(typable) {
            label .field {
                span { "To confirm, type " code { bdi { (name) } } }
                input name="name" required autocomplete="off" autocapitalize="none" spellcheck="false" data-expected=(name);
            }
        }
        div .buttons { button .danger[name.is_some()] .primary[name.is_none()] { (button) } a .button href=(back) { "Go back" } }
    }
}

pub(crate) fn check_confirmation(params: &Params, name: &str) -> Result<(), Problem> {
    let expected = typable(name);
    match params.get("name") {
        Some(typed) if typed.split_whitespace().eq(expected.split_whitespace()) => Ok(()),
        _ => Err(Problem::invalid(format!("nothing was done, because the typed name is not {expected}"))),
    }
}

/// The name as a page shows it.
fn typable(name: &str) -> String {
    let words = printable(name).split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() { "unnamed".to_owned() } else { words }
}

/// A secret that has just been created.
pub(crate) fn shown_once(secret: &str) -> Markup {
    html! {
        p { strong { "Copy it now." } " It is shown only once, because the controller keeps only a hash." }
        pre #secret .code { (secret) }
        div .buttons { button type="button" data-copy="secret" { "Copy" } }
    }
}
