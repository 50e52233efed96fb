//! The parts that several pages share.

pub(super) mod badges;
pub(super) mod chart;
pub(super) mod forms;
pub(super) mod tables;
pub(super) mod terminal;
pub(super) mod times;

use lastrites_model::api::Problem;
use lastrites_model::runbook::RunbookName;
use lastrites_model::{Labels, NodeId, printable};
use maud::{Markup, Render, html};

use self::badges::Tone;
use super::params::{label_text, query};
use super::request::Request;

pub(super) fn card(title: &str, beside_title: Markup, body: Markup) -> Markup {
    html! { section .card { header { h2 { (printable(title)) } (beside_title) } (body) } }
}

pub(super) fn callout(tone: Tone, body: Markup) -> Markup {
    html! { div class={ "callout " (tone.class()) } { (tone.icon()) div .stack { (body) } } }
}

pub(super) fn problem(Problem { message, hint: advice, .. }: &Problem) -> Markup {
    callout(
        Tone::Failure,
        html! { p { strong { (sentence(message)) } } @if let Some(advice) = advice { p { (hint(advice)) } } },
    )
}

/// A message may start with a name, whose case must be kept.
pub(super) fn sentence(message: &str) -> String {
    const OPENINGS: [&str; 15] = [
        "a", "an", "another", "at", "it", "its", "no", "nothing", "offline", "one", "step", "the", "there", "this",
        "two",
    ];
    let mut text = printable(message).into_owned();
    if text.split_once(' ').is_some_and(|(first, _)| OPENINGS.contains(&first)) {
        text[..1].make_ascii_uppercase();
    }
    text + "."
}

/// Shows what is between backticks as code.
pub(super) fn hint(text: &str) -> Markup {
    html! { @for (index, part) in printable(text).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn empty(text: &str) -> Markup {
    html! { p .empty { (hint(text)) } }
}

/// A row of a `dl.facts`.
pub(super) fn fact(label: &str, value: impl Render) -> Markup {
    html! { div { dt { (printable(label)) } dd { (value) } } }
}

/// Untrusted text. `bdi` keeps a right-to-left name from reordering the text around it.
pub(super) fn text(untrusted: &str) -> Markup {
    html! { bdi { (printable(untrusted)) } }
}

pub(super) fn id(id: &str) -> Markup {
    html! { code .id { (printable(id)) } }
}

pub(super) fn node_link(request: &Request, id: &NodeId, name: &str) -> Markup {
    html! { a href=(request.link(format_args!("/nodes/{id}"))) { (text(name)) } }
}

pub(super) fn runbook_link(request: &Request, name: &RunbookName) -> Markup {
    html! { a href=(request.link(format_args!("/runbooks/{name}"))) { (name) } }
}

/// Each label links to the nodes that have it.
pub(super) fn labels(request: &Request, labels: &Labels, limit: usize) -> Markup {
    if labels.is_empty() {
        return html! {};
    }
    html! {
        span .tags {
            @for (name, value) in labels.iter().take(limit) {
                a .tag href={ (request.link("/nodes")) (query([("selector", label_text(name, value).as_str())])) } {
                    (name) "=" (text(&shortened(value, 80)))
                }
            }
            @if labels.len() > limit { span .muted { "+" (labels.len() - limit) } }
        }
    }
}

pub(super) fn shortened(text: &str, max_chars: usize) -> String {
    text.char_indices().nth(max_chars).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// With a comma after the thousands.
pub(super) fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

pub(super) fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// Turns a value of the API, such as `torn-down`, into a label.
pub(super) fn words(value: &str) -> String {
    let mut text = value.replace('-', " ");
    text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    text
}
