//! The findings of the status.

use lastrites_model::Time;
use lastrites_model::api::{Finding, FindingKind, StatusQuery};
use maud::{Markup, html};

use crate::console::layout::Page;
use crate::console::params::Id;
use crate::console::request::Request;
use crate::console::widgets::badges::{Tone, badge};
use crate::console::widgets::tables::Pager;
use crate::console::widgets::{self, card, count, empty, times, words};
use crate::error::Result;
use crate::service::status;

pub(crate) async fn list(request: Request, Id(kind): Id<FindingKind>) -> Result<Page> {
    let mut findings = status::get(&request.context, &request.caller, &StatusQuery::default()).await?.findings;
    findings.retain(|finding| finding.kind == kind);
    let (pager, total) = (Pager::new(&request.params)?, findings.len() as u64);
    let list = html! {
        @if findings.is_empty() { (empty("There is none now.")) }
        ul .findings { @for finding in pager.slice(&findings) { (item(&request, finding)) } }
        (pager.links(&request.params, total))
    };
    Ok(Page::new("Overview", words(kind.as_str()), card(&count(total, "finding"), html! {}, list)).refreshed_every(10))
}

pub(super) fn item(request: &Request, finding: &Finding) -> Markup {
    let Finding { kind, is_warning, subject, node_id, message, hint } = finding;
    let tone = match kind {
        FindingKind::NeedsDecision => Tone::Unknown,
        _ if *is_warning => Tone::Warning,
        _ => Tone::Failure,
    };
    let path = match (node_id, kind) {
        (Some(id), _) => Some(format!("/nodes/{id}")),
        (None, FindingKind::NotRehearsed) => Some(format!("/nodes?runbook={subject}")),
        (None, FindingKind::GroupBroken) => Some(format!("/groups/{subject}")),
        (None, FindingKind::UnfinishedRoll) => Some(format!("/rolls/{subject}")),
        (None, FindingKind::Missed) => Some("/groups#notices".to_owned()),
        (None, _) => None,
    };
    html! {
        li {
            div { (badge(tone, &words(kind.as_str()))) }
            div {
                @if let Some(path) = path {
                    a .strong href=(request.link(path)) { (widgets::text(subject)) }
                } @else {
                    strong { (widgets::text(subject)) }
                }
                p { (with_relative_times(&widgets::sentence(message), request.now)) }
                // The node's page has buttons for these.
                @if !matches!(kind, FindingKind::NeedsDecision | FindingKind::Conflict) { p .muted { (widgets::hint(hint)) } }
            }
        }
    }
}

/// A finding's message has its times in RFC 3339, after "at" or "since".
fn with_relative_times(message: &str, now: Time) -> Markup {
    let found = message.split(' ').find_map(|word| {
        let word = word.trim_end_matches([',', '.']);
        Some((word.parse().ok()?, message.split_once(word)?))
    });
    let Some((time, (before, after))) = found else { return widgets::hint(message) };
    let before = before
        .strip_suffix(" at ")
        .map_or(before.strip_prefix("At ").unwrap_or(before).to_owned(), |it| format!("{it} "));
    html! { (widgets::hint(&before)) (times::relative(time, now)) (widgets::hint(after)) }
}
